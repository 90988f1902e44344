// Package gang binds all of a gang's minimum members, or none. It finds room for them all on copies of
// the nodes before it takes any, so a gang that does not fit holds nothing. docs/jobs/gangs.md has the rules.
package gang

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	policylisters "k8s.io/client-go/listers/policy/v1"

	"github.com/headroom-dev/headroom/central/controller/work"
	"github.com/headroom-dev/headroom/central/jobs/kinds"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/utils/lru"

	"github.com/headroom-dev/headroom/central/jobs/apis/sigs"
	"github.com/headroom-dev/headroom/central/scheduler/internal/control"
	"github.com/headroom-dev/headroom/central/scheduler/internal/simulation"
)

// Name is the plugin's name in a KubeSchedulerConfiguration.
const Name = "HeadroomGang"

// Plugin schedules gangs. One instance serves every profile, since they all share the nodes.
type Plugin struct {
	// handle is for what the profiles have in common. profiles holds those that have this plugin, by name.
	handle            simulation.Framework
	profiles          map[string]simulation.Framework
	client            kubernetes.Interface
	holds             *simulation.Holds
	groups            *kinds.Kind[sigs.PodGroupSpec, sigs.PodGroupStatus]
	budgets           policylisters.PodDisruptionBudgetLister
	live, ended, jobs cache.Indexer
	plans             *plans
	vacancies         vacancies
	stuck             work.Queue[cache.ObjectName]

	// Only the scheduling cycle uses these.
	resumed  sync.Once
	refusals *lru.Cache
	promises map[cache.ObjectName]*promise
	// retried is when sweep last requeued every gang. Only sweep uses it.
	retried time.Time
	// stuckSince holds when each stuck gang was first seen so. Only syncStuck uses it.
	stuckSince map[cache.ObjectName]time.Time
}

var _ interface {
	fwk.PreFilterPlugin
	fwk.FilterPlugin
	fwk.PostFilterPlugin
	fwk.ReservePlugin
	fwk.PermitPlugin
	fwk.PreBindPlugin
	fwk.EnqueueExtensions
} = (*Plugin)(nil)

// New starts the plugin's informers and its timers. It serves no profile yet.
func New(ctx context.Context, h simulation.Framework, holds *simulation.Holds) (*Plugin, error) {
	// This client has a rate limit of its own, so that no binding waits behind an eviction.
	client, err := kubernetes.NewForConfig(h.KubeConfig())
	if err != nil {
		return nil, err
	}
	p := &Plugin{
		handle:     h,
		profiles:   map[string]simulation.Framework{},
		client:     client,
		holds:      holds,
		budgets:    h.SharedInformerFactory().Policy().V1().PodDisruptionBudgets().Lister(),
		plans:      newPlans(),
		stuck:      work.NewQueue[cache.ObjectName](ctx, "stuck gangs"),
		refusals:   lru.New(1024),
		promises:   map[cache.ObjectName]*promise{},
		stuckSince: map[cache.ObjectName]time.Time{},
	}
	if err := p.watchMembers(ctx); err != nil {
		return nil, err
	}
	changed := func(name cache.ObjectName, edited bool) {
		if edited {
			p.retry(name)
		}
	}
	p.groups, err = kinds.Watch[sigs.PodGroupSpec, sigs.PodGroupStatus](
		ctx, h.KubeConfig(), sigs.Resource("podgroups"), changed)
	if err != nil {
		return nil, err
	}
	go wait.UntilWithContext(ctx, func(context.Context) { p.sweep(time.Now()) }, time.Second/2)
	go p.stuck.Run(ctx, p.syncStuck)
	return p, nil
}

// Serve adds a profile. It must not be called once pods are being scheduled.
func (p *Plugin) Serve(h simulation.Framework) { p.profiles[h.ProfileName()] = h }

func (p *Plugin) profileOf(pod *corev1.Pod) simulation.Framework {
	return cmp.Or(p.profiles[pod.Spec.SchedulerName], p.handle)
}

// Name implements fwk.Plugin.
func (*Plugin) Name() string { return Name }

// cycle is the cycle state that PreFilter writes for a member, and for any pod while there are vacancies.
type cycle struct {
	// lost holds, by node, the members of other gangs whose room is kept.
	lost map[string][]*corev1.Pod
	// plan is nil for a member beyond the minimum, and for one that is refused.
	plan      *plan
	refused   bool
	shortfall *Shortfall
	// outside reports whether a node is outside the topology domain of the placed members. It is set for a member
	// beyond the minimum, if the topology is required.
	outside func(fwk.NodeInfo) bool
}

// Clone returns the same state, which never changes after PreFilter.
func (c *cycle) Clone() fwk.StateData { return c }

func cycleOf(state fwk.CycleState) *cycle {
	if c := simulation.Read[*cycle](state, Name); c != nil {
		return c
	}
	return new(cycle)
}

// PreFilter plans a gang when the first of its members is scheduled, and restricts each member to its planned node.
func (p *Plugin) PreFilter(
	ctx context.Context, state fwk.CycleState, pod *corev1.Pod, nodes []fwk.NodeInfo,
) (*fwk.PreFilterResult, *fwk.Status) {
	inSimulation := simulation.Running(state)
	if !inSimulation {
		p.holds.Restore()
		p.noteLosses(nodes)
		p.resumed.Do(func() { p.resume(ctx, nodes) })
	}
	name := nameOf(pod)
	isMember := name.Name != "" && !inSimulation
	lost := p.vacancies.against(pod)
	if !isMember && len(lost) == 0 {
		return nil, fwk.NewStatus(fwk.Skip)
	}
	c := &cycle{lost: lost}
	state.Write(Name, c)
	if !isMember {
		return nil, nil
	}
	pl, err := p.plans.of(name)
	if pl == nil {
		g := p.gather(name)
		if p.goesAlone(g, pod) {
			return p.join(ctx, state, pod, g, nodes), nil
		}
		pl, c.shortfall, err = p.plan(ctx, g, pod.UID, nodes)
	}
	if err == nil {
		err = p.takeTurn(pl, pod)
	}
	c.refused = err != nil
	if c.refused {
		return nil, control.Refuse(err)
	}
	c.plan = pl
	simulation.Settle(state)
	return &fwk.PreFilterResult{NodeNames: sets.New(pl.members[pod.UID].Spec.NodeName)}, nil
}

// takeTurn lets a member follow its gang's plan, or says what it waits for. Where the order matters, the member must
// meet the nodes as it did in the search: with the members before it, and without those after it.
func (p *Plugin) takeTurn(pl *plan, pod *corev1.Pod) error {
	if pl.members[pod.UID] == nil {
		const text = "gang %s places its first %d members before this one"
		return control.Waiting(fmt.Errorf(text, pl.gang.Name, len(pl.members)))
	}
	if !pl.inOrder {
		return nil
	}
	_, due := p.plans.progress(pl)
	if len(due) == 0 || due[0].UID != pod.UID {
		return control.Waiting(fmt.Errorf("gang %s places its members in order", pl.gang.Name))
	}
	elsewhere := func(later *corev1.Pod) bool { return later.Spec.NodeName != due[0].Spec.NodeName }
	p.holds.Lift(slices.DeleteFunc(due[1:], elsewhere))
	return nil
}

// join places a member beyond the minimum on its own, as near to the others as it can.
func (p *Plugin) join(
	ctx context.Context, state fwk.CycleState, pod *corev1.Pod, g *gang, nodes []fwk.NodeInfo,
) *fwk.PreFilterResult {
	anchors := p.anchors(g)
	if len(g.Keys) == 0 || len(anchors) == 0 {
		return nil
	}
	distance := simulation.Distance(g.Keys, anchors)
	if g.Required {
		outside := func(n fwk.NodeInfo) bool { return distance(n.Node()) == len(g.Keys) }
		cycleOf(state).outside = outside
		nodes = slices.DeleteFunc(slices.Clone(nodes), outside)
	}
	return simulation.Narrow(ctx, p.profileOf(pod), state, pod, nodes, distance)
}

// PreFilterExtensions is not needed: a plan does not depend on other pods.
func (*Plugin) PreFilterExtensions() fwk.PreFilterExtensions { return nil }

// Filter restricts a member to its planned node, or to its gang's domain. PreFilter's result is not enough: the
// scheduler tries a nominated node regardless of it. It also keeps any pod out of other gangs' vacancies.
func (p *Plugin) Filter(ctx context.Context, state fwk.CycleState, pod *corev1.Pod, info fwk.NodeInfo) *fwk.Status {
	switch c := cycleOf(state); {
	case c.plan != nil && c.plan.members[pod.UID].Spec.NodeName != info.Node().Name:
		return control.Refuse(errors.New("node(s) were not in the gang's plan"))
	case c.outside != nil && c.outside(info):
		return control.Refuse(errors.New("node(s) were outside the gang's domain"))
	case len(c.lost[info.Node().Name]) > 0:
		return p.fitsBeside(ctx, state, pod, info, c.lost[info.Node().Name])
	}
	return nil
}

// PostFilter aborts the plan if a member no longer fits on its planned node.
func (p *Plugin) PostFilter(
	_ context.Context, state fwk.CycleState, pod *corev1.Pod, _ fwk.NodeToStatusReader,
) (*fwk.PostFilterResult, *fwk.Status) {
	if pl := cycleOf(state).plan; pl != nil {
		cause := fmt.Errorf("%s no longer fits on %s", pod.Name, pl.members[pod.UID].Spec.NodeName)
		p.abort(pl, cause, pod, shortBackoff)
	}
	return nil, fwk.NewStatus(fwk.Unschedulable)
}

// EventsToRegister includes the events that the filter plugins would register. When a gang is refused, the queue sees
// only this plugin as the cause, and not the filter that failed.
func (*Plugin) EventsToRegister(context.Context) ([]fwk.ClusterEventWithHint, error) {
	const nodeChanges = fwk.Add | fwk.UpdateNodeAllocatable | fwk.UpdateNodeLabel | fwk.UpdateNodeTaint
	return []fwk.ClusterEventWithHint{
		control.Freed(), control.Edited(),
		{Event: fwk.ClusterEvent{Resource: fwk.Node, ActionType: nodeChanges}},
		{Event: fwk.ClusterEvent{Resource: fwk.PersistentVolumeClaim, ActionType: fwk.Add | fwk.Update}},
		{Event: fwk.ClusterEvent{Resource: fwk.PersistentVolume, ActionType: fwk.Add | fwk.Update}},
		{Event: fwk.ClusterEvent{Resource: fwk.ResourceClaim, ActionType: fwk.All}},
		{Event: fwk.ClusterEvent{Resource: fwk.ResourceSlice, ActionType: fwk.Add | fwk.Update}},
		{Event: fwk.ClusterEvent{Resource: fwk.DeviceClass, ActionType: fwk.Add | fwk.Update}},
	}, nil
}
