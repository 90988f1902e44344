// Package load places pods by what nodes really use: it filters on thresholds,
// and prefers the node with the most headroom. See docs/jobs/scheduler.md.
package load

import (
	"context"
	"fmt"
	"math"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/utils/ptr"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/central/reports"
	"github.com/headroom-dev/headroom/internal/workload"
)

// Name is the plugin's name in a KubeSchedulerConfiguration.
const Name = "HeadroomLoad"

// Plugin is the instance for one scheduler profile.
type Plugin struct {
	args      args
	loadCache loadCache
	waiting   reports.Waiting
	now       func() time.Time
}

var _ interface {
	fwk.PreFilterPlugin
	fwk.FilterPlugin
	fwk.PostFilterPlugin
	fwk.ScorePlugin
	fwk.ReservePlugin
	fwk.EnqueueExtensions
} = (*Plugin)(nil)

// New checks the arguments before it opens the store, which can take a while.
func New(
	ctx context.Context, object runtime.Object, h fwk.Handle, open func() (*reports.Store[reports.Metric], error),
) (*Plugin, error) {
	a, err := parseArgs(object)
	if err != nil {
		return nil, fmt.Errorf("its args: %w", err)
	}
	store, err := open()
	if err != nil {
		return nil, err
	}
	namespaces := h.SharedInformerFactory().Core().V1().Namespaces().Lister()
	estimator := Estimator{Signal: a.Signal, Siblings: Siblings{}, Namespaces: namespaces}
	p := &Plugin{args: a, loadCache: loadCache{Estimator: estimator, store: store}, now: time.Now}
	go p.waiting.Run(ctx, store.Version, h.Activate)
	return p, nil
}

// Name implements fwk.Plugin.
func (*Plugin) Name() string { return Name }

// cycle is the state that PreFilter computes once for a pod's scheduling cycle.
type cycle struct {
	need  workload.Amount
	batch bool
	// shape is nil unless the plugin is type-aware.
	shape *shape
	// retryOnReport registers the pod to be retried when a report changes.
	retryOnReport func()
	// cpuReason and memoryReason are the ends of the rejection messages. They are formatted once, since hundreds of
	// nodes may need them.
	cpuReason, memoryReason string
	// thresholds are those that apply to the pod. overThreshold is set once they have kept it off a node.
	thresholds    Thresholds
	overThreshold atomic.Bool
}

// Clone returns the same state, in which no simulation changes anything.
func (c *cycle) Clone() fwk.StateData { return c }

func cycleOf(state fwk.CycleState) (*cycle, *fwk.Status) {
	data, err := state.Read(Name)
	if err != nil {
		return nil, fwk.AsStatus(fmt.Errorf("%s must also be enabled at preFilter: %w", Name, err))
	}
	return data.(*cycle), nil
}

// PreFilter brings every node's load up to date, and estimates the pod.
func (p *Plugin) PreFilter(
	_ context.Context, state fwk.CycleState, pod *corev1.Pod, nodes []fwk.NodeInfo,
) (*fwk.PreFilterResult, *fwk.Status) {
	now := p.now()
	if p.args.TypeAware || p.loadCache.updateDue(len(nodes), now) {
		p.loadCache.update(nodes, now)
	}
	parsed := readRequestsAndClass(pod, p.loadCache.Namespaces)
	owner := WorkloadOf(pod)
	version := p.loadCache.version
	c := &cycle{
		need:          p.loadCache.Siblings.estimate(owner, parsed),
		batch:         parsed.Batch(),
		retryOnReport: sync.OnceFunc(func() { p.waiting.Add(pod, version, now) }),
	}
	if p.args.TypeAware {
		c.shape = newShape(p.loadCache.list, c, parsed)
	}
	if wait := p.args.ThresholdWait.Duration; wait == 0 || now.Sub(pod.CreationTimestamp.Time) < wait {
		c.thresholds = p.args.Thresholds
	}
	state.Write(Name, c)
	if owner.Kind == "DaemonSet" || c.thresholds == (Thresholds{}) && p.args.OnStale == avoidStale {
		return nil, fwk.NewStatus(fwk.Skip)
	}
	reason := func(resource, need string, threshold *api.Percent) string {
		return fmt.Sprintf("%% %s (%v, with %s for this pod) against a threshold of %g%%",
			resource, p.args.Signal, need, float64(ptr.Deref(threshold, 0)))
	}
	c.cpuReason = reason("CPU", c.need.CPU.String(), p.args.Thresholds.CPU)
	c.memoryReason = reason("memory", c.need.Memory.Mi(), p.args.Thresholds.Memory)
	return nil, nil
}

// PreFilterExtensions is not needed, since Filter reads the pods off the node that it is given.
func (*Plugin) PreFilterExtensions() fwk.PreFilterExtensions { return nil }

// Filter refuses a node that the pod would take above a threshold.
func (p *Plugin) Filter(_ context.Context, state fwk.CycleState, _ *corev1.Pod, info fwk.NodeInfo) *fwk.Status {
	c, status := cycleOf(state)
	if status != nil {
		return status
	}
	reasons := p.rejectionReasons(c, p.loadCache.get(info))
	if len(reasons) == 0 {
		return nil
	}
	c.retryOnReport()
	// Preemption cannot help: a victim's load stays in the window for minutes, so more victims would follow.
	return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, reasons...)
}

// rejectionReasons says why the node cannot take the pod. It rounds to whole percentages, since the scheduler groups
// nodes by the text of their reason.
func (p *Plugin) rejectionReasons(c *cycle, n *node) (reasons []string) {
	if !n.fresh {
		if p.args.OnStale == rejectStale && 2*p.loadCache.reporting > len(p.loadCache.list) {
			return []string{fmt.Sprintf("node(s) had no NodeMetric from the last %v", p.args.MaxReportAge.Duration)}
		}
		return nil
	}
	load := n.load(c.batch).Plus(c.need)
	excess := c.thresholds.Excess(load, n.allocatable)
	share := ShareOf(load, n.allocatable)
	reject := func(share float64, end string) {
		c.overThreshold.Store(true)
		reasons = append(reasons, "node(s) would reach "+strconv.Itoa(int(math.Ceil(100*share-1e-9)))+end)
	}
	if excess.CPU > 0 {
		reject(share.CPU, c.cpuReason)
	}
	if excess.Memory > 0 {
		reject(share.Memory, c.memoryReason)
	}
	return reasons
}

// PostFilter says that a pod which only a threshold refuses gets no new node. Autoscalers go by requests, and see room.
func (p *Plugin) PostFilter(
	_ context.Context, state fwk.CycleState, _ *corev1.Pod, _ fwk.NodeToStatusReader,
) (*fwk.PostFilterResult, *fwk.Status) {
	status := fwk.NewStatus(fwk.Unschedulable)
	if c, missing := cycleOf(state); missing == nil && c.overThreshold.Load() && p.args.ThresholdWait.Duration == 0 {
		status.AppendReason("autoscalers add no node for a load threshold: raise the requests of the nodes' pods, " +
			"or set scheduler.load.thresholdWait.")
	}
	return nil, status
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
	return []fwk.ClusterEventWithHint{
		{Event: fwk.ClusterEvent{Resource: fwk.Node, ActionType: fwk.Add | fwk.UpdateNodeAllocatable}},
		{Event: fwk.ClusterEvent{Resource: fwk.AssignedPod, ActionType: fwk.Delete}},
	}, nil
}
