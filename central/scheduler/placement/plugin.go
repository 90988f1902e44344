// Package placement sends pods that want CPUs of their own, or several GPUs, to
// nodes whose agent can give them a good set.
package placement

import (
	"context"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/headroom-dev/headroom/central/reports"
	"github.com/headroom-dev/headroom/central/scheduler/load"
)

// Name is the plugin's name in a KubeSchedulerConfiguration.
const Name = "HeadroomTopology"

// Plugin is the instance for one scheduler profile.
type Plugin struct {
	store      *reports.Store[reports.Topology]
	namespaces corelisters.NamespaceLister
	waiting    reports.Waiting
}

var _ interface {
	fwk.PreFilterPlugin
	fwk.FilterPlugin
	fwk.PreScorePlugin
	fwk.ScorePlugin
	fwk.ReservePlugin
	fwk.EnqueueExtensions
} = (*Plugin)(nil)

// New returns a plugin that reads a store.
func New(ctx context.Context, h fwk.Handle, store *reports.Store[reports.Topology]) *Plugin {
	p := &Plugin{store: store, namespaces: h.SharedInformerFactory().Core().V1().Namespaces().Lister()}
	go p.waiting.Run(ctx, store.Version, h.Activate)
	return p
}

// Name implements fwk.Plugin.
func (*Plugin) Name() string { return Name }

// cycle is the state of a pod's scheduling cycle.
type cycle struct {
	request request
	now     time.Time
	// retryOnReport registers the pod to be retried when a report changes.
	retryOnReport func()

	mu sync.Mutex
	// merits carries each forecast from Filter to Score.
	merits map[fwk.NodeInfo]float64
}

// Clone returns the same state. That is safe because merits is keyed by NodeInfo, so a copy of a node has its own
// entry.
func (c *cycle) Clone() fwk.StateData { return c }

// cycleOf returns nil for a pod that the plugin leaves alone.
func cycleOf(state fwk.CycleState) *cycle {
	data, _ := state.Read(Name)
	c, _ := data.(*cycle)
	return c
}

// PreFilter skips all but the pods that want pinned CPUs or several GPUs. It skips DaemonSet pods too.
func (p *Plugin) PreFilter(
	_ context.Context, state fwk.CycleState, pod *corev1.Pod, _ []fwk.NodeInfo,
) (*fwk.PreFilterResult, *fwk.Status) {
	req := requestOf(pod, p.namespaces)
	if !req.pins && req.gpus < 2 || load.WorkloadOf(pod).Kind == "DaemonSet" {
		return nil, fwk.NewStatus(fwk.Skip)
	}
	now := time.Now()
	version := p.store.Version()
	state.Write(Name, &cycle{
		request:       req,
		now:           now,
		retryOnReport: sync.OnceFunc(func() { p.waiting.Add(pod, version, now) }),
		merits:        map[fwk.NodeInfo]float64{},
	})
	return nil, nil
}

// PreFilterExtensions is not needed, since Filter reads the pods off the node that it is given.
func (*Plugin) PreFilterExtensions() fwk.PreFilterExtensions { return nil }

// Filter rejects a node whose agent would refuse the pod. A node with no fresh report passes, and scores 0.
func (p *Plugin) Filter(_ context.Context, state fwk.CycleState, _ *corev1.Pod, info fwk.NodeInfo) *fwk.Status {
	c := cycleOf(state)
	if c == nil {
		return fwk.AsStatus(fmt.Errorf("%s must also be enabled at preFilter", Name))
	}
	f := forecast{report: p.store.Get(info.Node().Name), incoming: c.request}
	if !f.report.Fresh(c.now) {
		return nil
	}
	for _, pod := range load.PodsOf(info) {
		f.existing = append(f.existing, requestOf(pod, p.namespaces))
	}
	merit, err := f.run()
	if err != nil {
		c.retryOnReport()
		return fwk.NewStatus(fwk.Unschedulable, "node(s) "+err.Error())
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.merits[info] = merit
	return nil
}

// PreScore skips the same pods as PreFilter.
func (*Plugin) PreScore(_ context.Context, state fwk.CycleState, _ *corev1.Pod, _ []fwk.NodeInfo) *fwk.Status {
	if cycleOf(state) == nil {
		return fwk.NewStatus(fwk.Skip)
	}
	return nil
}

// Score returns the node's merit, in thousandths.
func (*Plugin) Score(_ context.Context, state fwk.CycleState, _ *corev1.Pod, info fwk.NodeInfo) (int64, *fwk.Status) {
	c := cycleOf(state)
	if c == nil {
		return 0, nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return int64(1000 * c.merits[info]), nil
}

// ScoreExtensions implements fwk.ScorePlugin.
func (p *Plugin) ScoreExtensions() fwk.ScoreExtensions { return p }

// NormalizeScore gives half of the maximum to any node that is known to serve the pod, and the rest by its merit.
func (*Plugin) NormalizeScore(
	_ context.Context, _ fwk.CycleState, _ *corev1.Pod, scores fwk.NodeScoreList,
) *fwk.Status {
	var best int64
	for _, s := range scores {
		best = max(best, s.Score)
	}
	for i, s := range scores {
		if s.Score > 0 {
			scores[i].Score = fwk.MaxScore/2 + fwk.MaxScore/2*s.Score/best
		}
	}
	return nil
}

// Reserve stops retrying the pod on new reports.
func (p *Plugin) Reserve(_ context.Context, _ fwk.CycleState, pod *corev1.Pod, _ string) *fwk.Status {
	p.waiting.Remove(pod)
	return nil
}

// Unreserve has nothing to undo.
func (*Plugin) Unreserve(context.Context, fwk.CycleState, *corev1.Pod, string) {}

// EventsToRegister lists the cluster events that can make room. New reports are handled by reports.Waiting.
func (*Plugin) EventsToRegister(context.Context) ([]fwk.ClusterEventWithHint, error) {
	const freesRoom = fwk.Delete | fwk.UpdatePodScaleDown | fwk.UpdatePodLabel
	return []fwk.ClusterEventWithHint{
		{Event: fwk.ClusterEvent{Resource: fwk.Node, ActionType: fwk.Add}},
		{Event: fwk.ClusterEvent{Resource: fwk.Pod, ActionType: freesRoom}},
	}, nil
}
