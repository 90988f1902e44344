package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/test/cluster"
)

const (
	// span is the length of the service's cycle of arrivals.
	span = 10 * time.Second
	// settle keeps the work of changing condition out of the next window.
	settle = 2 * time.Second
	// A window in which the hypervisor withheld more than maxStolen of the CPU
	// measures the hypervisor. It is taken again, whatever its condition or result.
	maxStolen api.Percent = 0.3
	maxTakes  int         = 12
	// agentLabel on the node lets the DaemonSet run there.
	agentLabel = "agent"
)

type bench struct {
	cluster *cluster.Cluster
	node    *cluster.Node
	// scale multiplies the workloads, which are sized for 2 CPUs.
	scale  int
	rounds int
}

// window is one measurement.
type window struct {
	p99          time.Duration
	batch        api.Millicores
	busy, stolen api.Percent
}

func (w window) String() string {
	return fmt.Sprintf("p99 %.2f ms, batch %v, node %.1f%% busy, %.2f%% stolen",
		w.p99.Seconds()*1000, w.batch, float64(w.busy), float64(w.stolen))
}

func (b *bench) measure(ctx context.Context, p pair, batchThreads int) (w window, err error) {
	if err := p.batch.Spin(ctx, batchThreads); err != nil {
		return w, err
	}
	time.Sleep(settle)
	return retake(func() (window, error) { return b.takeWindow(ctx, p) })
}

func retake(take func() (window, error)) (window, error) {
	for n := 1; ; n++ {
		w, err := take()
		if err != nil || w.stolen <= maxStolen || n == maxTakes {
			return w, err
		}
		progress("  (again, since the hypervisor interfered: %v)", w)
	}
}

// inTurn runs the steps in order, and stops at the first error.
func inTurn(steps ...func() error) error {
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

// install installs the chart. The agent stays off the node until startAgent.
func (b *bench) install(ctx context.Context) error {
	return b.cluster.Install(ctx, "agent.nodeSelector."+agentLabel+"=yes")
}

func (b *bench) takeWindow(ctx context.Context, p pair) (w window, err error) {
	before, err := b.readMeters(p)
	if err != nil {
		return w, err
	}
	time.Sleep(span)
	after, err := b.readMeters(p)
	if err != nil {
		return w, err
	}
	w.batch, w.busy, w.stolen = after.since(before)
	w.p99, err = p.service.P99(ctx)
	return w, err
}

// admitAgent lets the DaemonSet onto a node.
func (b *bench) admitAgent(ctx context.Context, node *cluster.Node) error {
	const addLabel = `{"metadata":{"labels":{"` + agentLabel + `":"yes"}}}`
	return b.cluster.Patch(ctx, "/api/v1/nodes/"+node.Name, addLabel)
}

// startAgent lets the DaemonSet onto the node, and waits for its first report.
func (b *bench) startAgent(ctx context.Context, config string) error {
	if _, err := b.cluster.SetConfig(ctx, config); err != nil {
		return err
	}
	if err := b.admitAgent(ctx, b.node); err != nil {
		return err
	}
	return b.node.Configure(ctx, config)
}

// stopAgent has the agent restore the kubelet's values, and then takes it off the node.
func (b *bench) stopAgent(ctx context.Context) error {
	ready := cluster.Await(ctx, func() error { return b.node.AgentRestarts(ctx, 0) })
	if err := cmp.Or(ready, b.node.Configure(ctx, "mode: observe")); err != nil {
		return err
	}
	const removeLabel = `{"metadata":{"labels":{"` + agentLabel + `":null}}}`
	if err := b.cluster.Patch(ctx, "/api/v1/nodes/host", removeLabel); err != nil {
		return err
	}
	return cluster.Await(ctx, func() error {
		agents, err := b.node.Agents(ctx)
		if len(agents) > 0 {
			return errors.New("the agent is still running")
		}
		return err
	})
}

func medianOf[T cmp.Ordered](values []T) T {
	return slices.Sorted(slices.Values(values))[len(values)/2]
}

// median takes each figure's own median.
func median(windows []window) window {
	var p99s []time.Duration
	var batch []api.Millicores
	var busy []api.Percent
	for _, w := range windows {
		p99s = append(p99s, w.p99)
		batch = append(batch, w.batch)
		busy = append(busy, w.busy)
	}
	return window{p99: medianOf(p99s), batch: medianOf(batch), busy: medianOf(busy)}
}
