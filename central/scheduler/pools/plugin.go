// Package pools fills node pools in the order of a ResourcePolicy.
package pools

import (
	"context"
	"fmt"
	"maps"

	"github.com/headroom-dev/headroom/central/jobs/kinds"
	"github.com/headroom-dev/headroom/central/jobs/resourcepolicy"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/headroom-dev/headroom/central/jobs/apis/alibaba"
	"github.com/headroom-dev/headroom/central/scheduler/internal/control"
	"github.com/headroom-dev/headroom/central/scheduler/internal/simulation"
)

// Name is the plugin's name in a KubeSchedulerConfiguration.
const Name = "HeadroomPools"

// Plugin applies the ResourcePolicies for one scheduler profile.
type Plugin struct {
	handle  simulation.Framework
	holds   *simulation.Holds
	objects *kinds.Kind[alibaba.ResourcePolicySpec, alibaba.ResourcePolicyStatus]
	ledger  *ledger
}

// ledger counts the pods in each pool, from the scheduler's snapshot. It changes only at the start of a cycle.
type ledger struct {
	resourcepolicy.Policies
	version uint64
	census  simulation.Census
	placed  resourcepolicy.Counts
}

var _ interface {
	fwk.PreFilterPlugin
	fwk.FilterPlugin
	fwk.EnqueueExtensions
} = (*Plugin)(nil)

// New returns once it has listed every policy.
func New(ctx context.Context, h simulation.Framework, holds *simulation.Holds) (*Plugin, error) {
	resource := alibaba.Resource("resourcepolicies")
	objects, err := kinds.Watch[alibaba.ResourcePolicySpec, alibaba.ResourcePolicyStatus](
		ctx, h.KubeConfig(), resource, control.RetryAllOnEdit(h))
	return &Plugin{handle: h, holds: holds, objects: objects}, err
}

// Name implements fwk.Plugin.
func (*Plugin) Name() string { return Name }

// cycle is the cycle state of a pod that a policy selects.
type cycle struct {
	ledger *ledger
	// key is the pod's, with the pool still to be filled in.
	key  resourcepolicy.CapKey
	held map[types.UID]simulation.Hold
	// delta is what the ledger does not count: holds, and the pods that a simulation adds or removes.
	delta resourcepolicy.Counts
}

// Clone copies the part that a simulation changes.
func (c *cycle) Clone() fwk.StateData { return &cycle{c.ledger, c.key, c.held, maps.Clone(c.delta)} }

func (c *cycle) full(pool int) bool {
	key := c.key
	key.Pool = pool
	limit := key.Policy.Spec.Units[pool].Max
	return limit != nil && c.ledger.placed[key]+c.delta[key] >= *limit
}

// PreFilter restricts the pod to the first pool that is under its cap and has room. If none has, preemption may look in
// all of them.
func (p *Plugin) PreFilter(
	ctx context.Context, state fwk.CycleState, pod *corev1.Pod, nodes []fwk.NodeInfo,
) (*fwk.PreFilterResult, *fwk.Status) {
	if version := p.objects.Version(); p.ledger == nil || p.ledger.version != version {
		policies := resourcepolicy.New(p.objects.List())
		p.ledger = &ledger{Policies: policies, version: version, placed: resourcepolicy.Counts{}}
	}
	l := p.ledger
	policy := l.Of(pod)
	if policy == nil {
		return nil, fwk.NewStatus(fwk.Skip)
	}
	if policy.Problem != nil {
		invalid := fmt.Errorf("ResourcePolicy %s is invalid: %w", policy.Name, policy.Problem)
		return nil, control.Refuse(control.Waiting(invalid))
	}
	l.census.Update(nodes,
		func(pod *corev1.Pod, node *corev1.Node) { l.placed.Add(l.Policies, pod, node, -1) },
		func(pod *corev1.Pod, node *corev1.Node) { l.placed.Add(l.Policies, pod, node, 1) })
	c := &cycle{ledger: l, key: policy.CapKeyOf(pod, 0), held: p.holds.Others(pod), delta: resourcepolicy.Counts{}}
	for _, hold := range c.held {
		if info, err := p.handle.SnapshotSharedLister().NodeInfos().Get(hold.Node); err == nil {
			c.delta.Add(l.Policies, hold.Pod, info.Node(), 1)
		}
	}
	state.Write(Name, c)
	full := make([]bool, len(policy.Spec.Units))
	for pool := range full {
		full[pool] = c.full(pool)
	}
	return simulation.Prefer(ctx, p.handle, state, pod, nodes, func(node *corev1.Node) int {
		if pool := policy.PoolOf(node); pool >= 0 && !full[pool] {
			return pool
		}
		return simulation.Last
	}), nil
}

// PreFilterExtensions implements fwk.PreFilterPlugin.
func (p *Plugin) PreFilterExtensions() fwk.PreFilterExtensions { return p }

// AddPod counts a pod that a simulation places, or that is nominated.
func (*Plugin) AddPod(
	_ context.Context, state fwk.CycleState, _ *corev1.Pod, added fwk.PodInfo, on fwk.NodeInfo,
) *fwk.Status {
	simulation.Read[*cycle](state, Name).count(added.GetPod(), on, 1)
	return nil
}

// RemovePod stops counting a preemption victim.
func (*Plugin) RemovePod(
	_ context.Context, state fwk.CycleState, _ *corev1.Pod, removed fwk.PodInfo, on fwk.NodeInfo,
) *fwk.Status {
	simulation.Read[*cycle](state, Name).count(removed.GetPod(), on, -1)
	return nil
}

func (c *cycle) count(pod *corev1.Pod, on fwk.NodeInfo, n int32) {
	if c != nil && c.held[pod.UID].Pod == nil {
		c.delta.Add(c.ledger.Policies, pod, on.Node(), n)
	}
}

// Filter refuses a node that is in no pool, or in a full one.
func (*Plugin) Filter(_ context.Context, state fwk.CycleState, _ *corev1.Pod, info fwk.NodeInfo) *fwk.Status {
	c := simulation.Read[*cycle](state, Name)
	if c == nil {
		return fwk.AsStatus(fmt.Errorf("%s must also be enabled at preFilter", Name))
	}
	switch policy, pool := c.key.Policy, c.key.Policy.PoolOf(info.Node()); {
	case pool < 0:
		return control.Refuse(fmt.Errorf("node(s) were in no pool of ResourcePolicy %s", policy.Name))
	case c.full(pool):
		reason := fmt.Sprintf("node(s) were in the pool %s, which has its %d pods",
			policy.PoolName(pool), *policy.Spec.Units[pool].Max)
		return fwk.NewStatus(fwk.Unschedulable, reason)
	}
	return nil
}

// EventsToRegister lists what, besides a policy's own change, can make room.
func (*Plugin) EventsToRegister(context.Context) ([]fwk.ClusterEventWithHint, error) {
	return []fwk.ClusterEventWithHint{
		control.Freed(), control.Edited(),
		{Event: fwk.ClusterEvent{Resource: fwk.Node, ActionType: fwk.Add | fwk.UpdateNodeLabel}},
	}, nil
}
