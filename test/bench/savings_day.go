package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/cpuset"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/qos"
	"github.com/headroom-dev/headroom/test/fleet"
	"github.com/headroom-dev/headroom/topology"
)

// day is a node's traces, replayed through the agent's own policies.
type day struct {
	load []api.Millicores
	// lowestOffer leaves out the first two hours, in which the agent is learning. lastOffer is at the day's end.
	lowestOffer workload.Amount
	lastOffer   *plan.Offer
}

func (f *tracedFleet) dayOf(node string) day {
	d := day{load: make([]api.Millicores, f.steps), lowestOffer: f.Size}
	var memory api.Bytes
	for _, pod := range f.pods {
		if pod.Spec.NodeName == node && borrowedBy(pod) == (workload.Amount{}) {
			memory += f.traces[pod.Name].use(0).Memory
			for step := range d.load {
				d.load[step] = min(f.Size.CPU, d.load[step]+f.traces[pod.Name].use(step).CPU)
			}
		}
	}
	cpus, _ := cpuset.Parse(fmt.Sprintf("0-%.0f", float64(f.Size.CPU/1000-1)))
	engine := qos.New(qos.Start{})
	for step, load := range d.load {
		// This is the least that the forecast takes for one measured minute.
		for _, at := range []time.Duration{0, 30 * time.Second, time.Minute} {
			d.lastOffer = engine.Decide(&metrics.Snapshot{
				Time: time.Unix(0, 0).Add(time.Duration(step)*traceStep + at), Full: true,
				Topology: topology.Topology{CPUs: cpus}, Node: metrics.Reading{CPU: metrics.Some(load)},
				MemoryScopes: []metrics.MemoryScope{{Size: f.Size.Memory, Used: memory}},
			}, api.DefaultSettings()).Offer
		}
		if step >= traceWarmUp {
			d.lowestOffer = d.lowestOffer.Min(d.lastOffer.Amount)
		}
	}
	return d
}

// report publishes what each node's agent would at the day's end, in observe mode. No agent runs, so the command
// gets no history of the pods, and has only their last use.
func (f *tracedFleet) report(ctx context.Context) error {
	return fleet.Each(f.Nodes, func(node string) error {
		d := f.dayOf(node)
		cpu := func(m api.Millicores) resource.Quantity {
			return *resource.NewMilliQuantity(int64(m), resource.DecimalSI)
		}
		memory := func(b api.Bytes) resource.Quantity { return *resource.NewQuantity(int64(b), resource.BinarySI) }
		sorted := slices.Sorted(slices.Values(d.load))
		load := api.Load{Windows: []api.Window{{
			Duration: metav1.Duration{Duration: 24 * time.Hour}, Samples: 24 * 60 * 60,
			CPU: api.Distribution{Avg: cpu(mean(sorted)), P99: cpu(sorted[len(sorted)*99/100])},
		}}}
		status := api.NodeMetricStatus{
			UpdateTime: metav1.Now(), Node: load, Protected: &load, Pods: map[types.UID]api.PodUse{},
			Config: api.ConfigStatus{Mode: api.ModeObserve},
			Lending: &api.Lending{
				CPU: lendingSum(d.lastOffer.CPU, cpu), Memory: lendingSum(d.lastOffer.Memory, memory),
			},
		}
		for _, pod := range f.pods {
			if use := f.traces[pod.Name].use(f.steps - 1); pod.Spec.NodeName == node {
				resources := api.Resources{CPU: new(cpu(use.CPU)), Memory: new(memory(use.Memory))}
				status.Pods[pod.UID] = api.PodUse{Class: api.ClassNone, Use: api.Use{Resources: resources}}
			}
		}
		return f.Replay(ctx, node, status)
	})
}

func lendingSum[T api.Millicores | api.Bytes](s *plan.Sum[T], quantity func(T) resource.Quantity) api.LendingSum {
	return api.LendingSum{
		Rule: s.Rule, Capacity: quantity(s.Capacity), Margin: quantity(s.Margin),
		Predicted: quantity(s.Predicted), Lendable: quantity(s.Lendable),
	}
}
