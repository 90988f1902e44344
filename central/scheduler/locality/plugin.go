// Package locality places pods near their data, and away from busy disks and networks.
// docs/jobs/locality.md has the rules.
package locality

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/headroom-dev/headroom/central/jobs"
	"github.com/headroom-dev/headroom/central/reports"
	"github.com/headroom-dev/headroom/central/scheduler/internal/control"
	"github.com/headroom-dev/headroom/central/scheduler/internal/simulation"
	"github.com/headroom-dev/headroom/central/scheduler/load"
)

// Name is the plugin's name in a KubeSchedulerConfiguration.
const Name = "HeadroomLocality"

// Plugin is the instance for one scheduler profile.
type Plugin struct {
	args    args
	handle  simulation.Framework
	locator locator
	store   *reports.Store[reports.Metric]
	waiting reports.Waiting
}

var _ interface {
	fwk.PreFilterPlugin
	fwk.FilterPlugin
	fwk.ScorePlugin
	fwk.ReservePlugin
	fwk.EnqueueExtensions
} = (*Plugin)(nil)

// New checks the arguments before it opens the store, which can take a while.
func New(
	ctx context.Context, object runtime.Object, h simulation.Framework,
	open func() (*reports.Store[reports.Metric], error),
) (*Plugin, error) {
	a, err := parseArgs(object)
	if err != nil {
		return nil, fmt.Errorf("its args: %w", err)
	}
	store, err := open()
	if err != nil {
		return nil, err
	}
	core := h.SharedInformerFactory().Core().V1()
	// The scheduler's pod informer has no namespace index, and a lister without one logs a warning on every List.
	if pods := core.Pods().Informer(); pods.GetIndexer().GetIndexers()[cache.NamespaceIndex] == nil {
		if err := pods.AddIndexers(cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc}); err != nil {
			return nil, err
		}
	}
	p := &Plugin{args: a, handle: h, store: store, locator: locator{
		pods:       core.Pods().Lister(),
		claims:     core.PersistentVolumeClaims().Lister(),
		volumes:    core.PersistentVolumes().Lister(),
		visibility: jobs.Grants{Namespaces: core.Namespaces().Lister(), Key: jobs.VisibleToKey},
	}}
	go p.waiting.Run(ctx, store.Version, h.Activate)
	return p, nil
}

// Name implements fwk.Plugin.
func (*Plugin) Name() string { return Name }

// cycle is the state that PreFilter computes once for a pod's scheduling cycle.
type cycle struct {
	space space
	now   time.Time
	// retryOnReport registers the pod to be retried when a report changes.
	retryOnReport func()
}

// Clone returns the same state, which is read-only after PreFilter.
func (c *cycle) Clone() fwk.StateData { return c }

// PreFilter restricts the pod to the nodes nearest to its data that have room for it.
func (p *Plugin) PreFilter(
	ctx context.Context, state fwk.CycleState, pod *corev1.Pod, nodes []fwk.NodeInfo,
) (*fwk.PreFilterResult, *fwk.Status) {
	need, err := parseSpace(pod)
	if err != nil {
		return nil, control.Refuse(control.Waiting(err))
	}
	now := time.Now()
	version := p.store.Version()
	state.Write(Name, &cycle{need, now, sync.OnceFunc(func() { p.waiting.Add(pod, version, now) })})
	if _, given := pod.Annotations[dataKey]; !given {
		if need.bytes == 0 {
			return nil, fwk.NewStatus(fwk.Skip)
		}
		return nil, nil
	}
	d, err := parseData(pod)
	if err != nil {
		return nil, control.Refuse(control.Waiting(err))
	}
	dataNodes, missing := p.locator.locate(d, pod.Namespace, nodes)
	if len(missing) > 0 && !simulation.Running(state) {
		p.handle.EventRecorder().Eventf(pod, nil, corev1.EventTypeWarning, "DataNotFound", "Scheduling",
			"no node is known for %.800s", strings.Join(missing, ", or for "))
	}
	if len(dataNodes) == 0 {
		return nil, nil
	}
	holding := sets.New(dataNodes...)
	distance := simulation.Distance(p.args.TopologyKeys, dataNodes)
	return simulation.Prefer(ctx, p.handle, state, pod, nodes, func(node *corev1.Node) int {
		if holding.Has(node) {
			return 0
		}
		return 1 + distance(node)
	}), nil
}

// PreFilterExtensions is not needed, since Filter reads the pods off the node that it is given.
func (*Plugin) PreFilterExtensions() fwk.PreFilterExtensions { return nil }

// Filter rejects a node with too little local space. A node with no fresh report passes, so that an outage of the
// agents blocks no pod.
func (p *Plugin) Filter(_ context.Context, state fwk.CycleState, _ *corev1.Pod, info fwk.NodeInfo) *fwk.Status {
	c := simulation.Read[*cycle](state, Name)
	if c == nil {
		return fwk.AsStatus(fmt.Errorf("%s must also be enabled at preFilter", Name))
	}
	if c.space.bytes == 0 {
		return nil
	}
	if report := p.store.Get(info.Node().Name); report.Fresh(c.now, maxReportAge) {
		if reason := c.space.rejectionReason(report, load.PodsOf(info)); reason != "" {
			c.retryOnReport()
			// Preemption cannot help: a victim may leave its files behind.
			return control.Refuse(errors.New(reason))
		}
	}
	return nil
}

// Score is the headroom of the node's disks and network. A node with no fresh report gets none.
func (p *Plugin) Score(_ context.Context, state fwk.CycleState, _ *corev1.Pod, info fwk.NodeInfo) (int64, *fwk.Status) {
	c := simulation.Read[*cycle](state, Name)
	report := p.store.Get(info.Node().Name)
	if c == nil || !report.Fresh(c.now, maxReportAge) {
		return 0, nil
	}
	return int64(math.Round(float64(fwk.MaxScore) * p.args.headroom(report, c.space))), nil
}

// headroom is 1 minus the weighted root mean square of disk and network use, so that an idle resource does not hide a
// full one. A metric that is not reported is left out.
func (a *args) headroom(report *reports.Metric, need space) float64 {
	var squares, total float64
	weigh := func(weight int, share float64) {
		squares += float64(weight) * min(share, 1) * min(share, 1)
		total += float64(weight)
	}
	if busy, known := report.DiskBusy(); known {
		weigh(a.Weights.DiskBusy, float64(busy)/100)
	}
	if disk := need.disk(report); disk != nil && disk.Size > 0 {
		weigh(a.Weights.DiskFull, 1-float64(disk.Free-need.bytes)/float64(disk.Size))
	}
	if busy, known := report.NetworkBusy(a.NetworkMbps); known {
		weigh(a.Weights.Network, float64(busy)/100)
	}
	if total == 0 {
		return 0
	}
	return 1 - math.Sqrt(squares/total)
}

// ScoreExtensions is not needed.
func (*Plugin) ScoreExtensions() fwk.ScoreExtensions { return nil }

// Reserve stops retrying the pod on new reports.
func (p *Plugin) Reserve(_ context.Context, _ fwk.CycleState, pod *corev1.Pod, _ string) *fwk.Status {
	p.waiting.Remove(pod)
	return nil
}

// Unreserve has nothing to undo.
func (*Plugin) Unreserve(context.Context, fwk.CycleState, *corev1.Pod, string) {}

// EventsToRegister lists the cluster events that can make room. New reports are handled by reports.Waiting.
func (*Plugin) EventsToRegister(context.Context) ([]fwk.ClusterEventWithHint, error) {
	nodeAdded := fwk.ClusterEventWithHint{Event: fwk.ClusterEvent{Resource: fwk.Node, ActionType: fwk.Add}}
	return []fwk.ClusterEventWithHint{control.Freed(), control.Edited(), nodeAdded}, nil
}
