package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/test/cluster"
)

const (
	// everything turns on the features that are off by default, and that need no other project's CRD.
	everything = "cpu: {burst: {kernelBurst: true}}\ngpu: {devicePlugin: true}\n"
	// costWindow holds two of the agent's reports, and a garbage collection that the Go runtime forces.
	costWindow = 2 * time.Minute
)

// replica is an idle service, named as a Deployment names its pods.
func (b *bench) replica(class api.Class) *corev1.Pod {
	return cluster.Workload{
		Name:          "frontend-7d9c6b5f48-" + rand.String(5),
		Class:         class,
		Request:       "2m",
		Limit:         "500m",
		MemoryRequest: "16Mi",
		MemoryLimit:   "64Mi",
	}.Manifest(b.node)
}

func (b *bench) addReplicas(ctx context.Context, count int) error {
	manifests := make([]*corev1.Pod, count)
	for i := range manifests {
		manifests[i] = b.replica(api.ClassLatency)
	}
	_, err := b.node.Start(ctx, manifests...)
	return err
}

// emptyNode takes the agent off last, so that it has no limits left to restore.
func (b *bench) emptyNode(ctx context.Context) error {
	_, err := cluster.Run(ctx, "kubectl", "delete", "pods", "--all")
	return errors.Join(err, b.stopAgent(ctx))
}

// fill installs the chart, and starts an idle batch pod beside so many idle services.
func (b *bench) fill(ctx context.Context, services int) (batch *cluster.Pod, err error) {
	if err := b.install(ctx); err != nil {
		return nil, err
	}
	w := cluster.Workload{Name: "batch", Class: api.ClassBatch, Request: "100m", Args: []string{"-spin=0"}}
	pods, err := b.node.Start(ctx, w.Manifest(b.node))
	if err != nil {
		return nil, err
	}
	return pods[0], b.addReplicas(ctx, services)
}

// usualFootprint measures the chart's agent beside 100 pods.
func (b *bench) usualFootprint(ctx context.Context) (results []result, err error) {
	defer func() { err = errors.Join(err, b.emptyNode(ctx)) }()
	add := func(beside string, mostCPU api.Millicores, mostRSS api.Bytes) error {
		c, err := b.agentCost(ctx)
		progress("%s  %+v", beside, c)
		results = append(results, c.against("footprint-100", beside, mostCPU, mostRSS)...)
		return err
	}
	batch, err := b.fill(ctx, 100)
	if err != nil {
		return nil, err
	}
	service := cluster.Workload{
		Name: "service", Class: api.ClassLatency, Request: b.cpu(1000), Limit: b.cpu(2000),
		Args: []string{fmt.Sprintf("-serve=%d", 2*b.scale)},
	}
	err = inTurn(
		func() error { return b.startAgent(ctx, everything) },
		func() error { return add("100 idle pods", 6, 55<<20) },
		func() error {
			_, err := b.node.Start(ctx, service.Manifest(b.node))
			return errors.Join(err, batch.Spin(ctx, 4*b.scale))
		},
		func() error { return add("100 pods, two busy", 12, 0) },
	)
	return results, err
}

// footprint measures it on a full node.
func (b *bench) footprint(ctx context.Context) (results []result, err error) {
	defer func() { err = errors.Join(err, b.emptyNode(ctx)) }()
	// The agent, the controller and the batch pod are three of the kubelet's 250.
	batch, err := b.fill(ctx, 247)
	if err != nil {
		return nil, err
	}
	start, err := b.firstEnforcement(ctx, batch)
	if err != nil {
		return nil, err
	}
	if err := b.awaitSteadyOffer(ctx); err != nil {
		return nil, err
	}
	const beside = "250 pods"
	c, costErr := b.agentCost(ctx)
	progress("%s  %+v", beside, c)
	size, sizeErr := reportSize(ctx)
	connected, err := b.connections(ctx)
	return slices.Concat(
		[]result{delayResult("footprint", "start to first limit", start, 2*time.Second)},
		c.against("footprint", beside, 25, 62<<20), c.steadyWrites(beside), []result{size}, connected,
	), errors.Join(costErr, sizeErr, err)
}

func reportSize(ctx context.Context) (result, error) {
	object, err := cluster.Run(ctx, "kubectl", "get", "--raw", "/apis/headroom.dev/v1alpha1/nodemetrics/host")
	var report api.NodeMetric
	if err := errors.Join(err, json.Unmarshal([]byte(object), &report)); err != nil {
		return result{}, err
	}
	if listed := len(report.Status.Pods); listed != 250 {
		return result{}, fmt.Errorf("the NodeMetric lists %d of 250 pods", listed)
	}
	size := fmt.Sprintf("%.1f KiB", float64(len(object))/1024)
	return result{"footprint", "NodeMetric, 250 pods", "", size, "<= 40 KiB", len(object) <= 40<<10}, nil
}

// against judges the CPU, and the RSS if it has a bound.
func (c cost) against(name, beside string, mostCPU api.Millicores, mostRSS api.Bytes) []result {
	cpu := fmt.Sprintf("%.1fm", c.cpu)
	results := []result{{name, "CPU, " + beside, "", cpu, fmt.Sprint("<= ", mostCPU), c.cpu <= mostCPU}}
	if mostRSS > 0 {
		rss := fmt.Sprintf("%.1f MiB", float64(c.rss)/(1<<20))
		results = append(results, result{name, "RSS, " + beside, "", rss, "<= " + mostRSS.Mi(), c.rss <= mostRSS})
	}
	return results
}

func (c cost) steadyWrites(beside string) []result {
	const name = "footprint"
	return []result{
		{name, "cgroup writes but repairs, " + beside, "", fmt.Sprint(c.cgroupWrites), "0", c.cgroupWrites == 0},
		{name, "API writes a minute, " + beside, "", fmt.Sprintf("%.1f", c.apiWrites), "<= 2", c.apiWrites <= 2},
	}
}

// firstEnforcement times a new agent, on an untouched node, from the start of its process until a batch pod has the
// lowest CPU weight. It leaves the last agent running.
func (b *bench) firstEnforcement(ctx context.Context, batch *cluster.Pod) (delays []time.Duration, err error) {
	for round := range min(b.rounds, 3) {
		if round > 0 {
			if err := b.stopAgent(ctx); err != nil {
				return nil, err
			}
		}
		started := make(chan error, 1)
		go func() { started <- b.startAgent(ctx, everything) }()
		weight := b.node.WeightFile(batch.Cgroup)
		if _, err := timeUntil(5*time.Millisecond, func() error { return nil }, func() (bool, error) {
			text, err := os.ReadFile(weight)
			return string(text) == b.node.Either("2\n", "1\n"), err
		}); err != nil {
			return nil, err
		}
		age, err := agentAge()
		if err := errors.Join(err, <-started); err != nil {
			return nil, err
		}
		delays = append(delays, age)
	}
	report, err := b.node.Report(ctx)
	if err == nil {
		failing := func(f api.Feature) bool { return f.State == api.StateFailing }
		if i := slices.IndexFunc(report.Status.Features, failing); i >= 0 {
			err = fmt.Errorf("a feature is failing: %+v", report.Status.Features[i])
		}
	}
	return delays, err
}
