// Package quota gives teams a guaranteed minimum, lets them borrow up to a maximum, and says
// what may be reclaimed from whom. docs/jobs/quotas.md has the rules.
package quota

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/headroom-dev/headroom/central/jobs"
	"github.com/headroom-dev/headroom/central/jobs/elasticquota"
	"github.com/headroom-dev/headroom/central/jobs/kinds"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/headroom-dev/headroom/central/jobs/apis/sigs"
	"github.com/headroom-dev/headroom/central/scheduler/internal/control"
	"github.com/headroom-dev/headroom/central/scheduler/internal/simulation"
)

// Name is the plugin's name in a KubeSchedulerConfiguration.
const Name = "HeadroomQuota"

// Plugin enforces the ElasticQuotas for one scheduler profile.
type Plugin struct {
	handle fwk.Handle
	holds  *simulation.Holds
	quotas *kinds.Kind[sigs.ElasticQuotaSpec, sigs.ElasticQuotaStatus]
	// accepted is which namespaces' quotas each namespace accepts, and acceptedVersion counts its changes.
	accepted        jobs.Grants
	acceptedVersion atomic.Uint64
	ledger          *ledger
}

var _ interface {
	fwk.PreFilterPlugin
	fwk.FilterPlugin
	fwk.BindPlugin
	fwk.EnqueueExtensions
} = (*Plugin)(nil)

// New returns once it has every quota.
func New(ctx context.Context, h fwk.Handle, holds *simulation.Holds) (*Plugin, error) {
	namespaces := h.SharedInformerFactory().Core().V1().Namespaces()
	p := &Plugin{handle: h, holds: holds}
	p.accepted = jobs.Grants{Namespaces: namespaces.Lister(), Key: elasticquota.FromKey}
	retry := control.RetryAllOnEdit(h)
	_, err := namespaces.Informer().AddEventHandler(p.accepted.Handler(func() {
		p.acceptedVersion.Add(1)
		retry(cache.ObjectName{}, true)
	}))
	if err != nil {
		return nil, err
	}
	p.quotas, err = kinds.Watch[sigs.ElasticQuotaSpec, sigs.ElasticQuotaStatus](
		ctx, h.KubeConfig(), sigs.Resource("elasticquotas"), retry)
	return p, err
}

// Name implements fwk.Plugin.
func (*Plugin) Name() string { return Name }

// current returns the ledger, which it replaces if the tree has changed. Call update on it before reading its sums.
func (p *Plugin) current() *ledger {
	if version := p.quotas.Version() + p.acceptedVersion.Load(); p.ledger == nil || p.ledger.version != version {
		p.ledger = newLedger(elasticquota.NewTree(p.quotas.List(), p.accepted), version)
	}
	return p.ledger
}

// cycle is the cycle state of a pod that has a quota.
type cycle struct {
	elasticquota.Charge
	ledger *ledger
	held   map[types.UID]simulation.Hold
	// delta is what the ledger does not count: holds, and the pods that a simulation adds or removes.
	delta elasticquota.Usage
	// full is the quota whose maximum the pod would exceed, and refusal is the message that says so.
	full    *elasticquota.Quota
	refusal string
	// reclaimed has the nodes on which room is being reclaimed for another quota. A pod that borrows must stay off
	// them.
	reclaimed map[string]bool
}

// Clone copies the part that a simulation changes.
func (c *cycle) Clone() fwk.StateData {
	clone := *c
	clone.delta = maps.Clone(c.delta)
	return &clone
}

// PreFilter refuses a pod that would take a quota above its maximum.
func (p *Plugin) PreFilter(
	_ context.Context, state fwk.CycleState, pod *corev1.Pod, nodes []fwk.NodeInfo,
) (*fwk.PreFilterResult, *fwk.Status) {
	l := p.current()
	q, err := l.Admit(elasticquota.MarksOf(pod))
	switch {
	case jobs.Resident(pod) || q == nil && err == nil:
		return nil, fwk.NewStatus(fwk.Skip)
	case err != nil:
		return nil, control.Refuse(control.Waiting(err))
	}
	l.update(nodes)
	c := &cycle{
		Charge:    l.ChargeOf(pod),
		ledger:    l,
		held:      p.holds.Others(pod),
		delta:     elasticquota.Usage{},
		reclaimed: map[string]bool{},
	}
	for _, hold := range c.held {
		other := l.ChargeOf(hold.Pod)
		c.delta.Add(other, 1)
		if hold.Reclaimed && other.Quota != q {
			c.reclaimed[hold.Node] = true
		}
	}
	if p.holds.Node(pod) != "" || within(q, c.Request, c.use) {
		c.reclaimed = nil
	}
	state.Write(Name, c)
	c.checkMax()
	if c.full != nil {
		return nil, c.status()
	}
	return nil, nil
}

func (c *cycle) use(key elasticquota.Key) int64 { return c.ledger.used[key] + c.delta[key] }

// status can be resolved by preemption, but not by a new node.
func (c *cycle) status() *fwk.Status {
	return fwk.NewStatus(fwk.Unschedulable).WithError(control.Waiting(errors.New(c.refusal)))
}

// checkShield reports whether the pod may have the label that keeps it from being reclaimed. It may not borrow then.
func (c *cycle) checkShield() bool {
	for _, name := range c.Request.Names() {
		_, guaranteed := c.Quota.Spec.Min[name]
		used, minimum := c.use(c.Quota.ShieldedKey(name)), c.Quota.Min[name]
		if guaranteed && used+c.Request[name] > minimum && !c.Quota.OnlyCapsPods(name) {
			c.refusal = fmt.Sprintf(
				"pods labelled %s=false use %v of the minimum of %v %s of quota %v, and may not borrow",
				elasticquota.PreemptibleLabel, jobs.Quantity(name, used), jobs.Quantity(name, minimum), name, c.Quota)
			return false
		}
	}
	return true
}

// checkMax sets full to the lowest quota that has no room for the pod, or to nil.
func (c *cycle) checkMax() {
	if c.Shielded && !c.checkShield() {
		c.full = c.Quota
		return
	}
	for c.full = c.Quota; c.full != nil; c.full = c.full.Parent {
		for _, name := range c.full.Max.Names() {
			used := c.use(c.full.Key(name))
			if wanted := c.Request[name]; wanted > 0 && used+wanted > c.full.Max[name] {
				c.refusal = c.describeMax(name, used)
				return
			}
		}
	}
}

// describeMax gives neither the name nor the figures of an ancestor that is closed to the pod's namespace.
func (c *cycle) describeMax(name corev1.ResourceName, used int64) string {
	if !c.full.OpenTo(c.Pod.Namespace) {
		return fmt.Sprintf("a quota above %v has too little %s left under its maximum", c.Quota, name)
	}
	return fmt.Sprintf("quota %v uses %v of its maximum of %v %s, and this pod needs %v", c.full,
		jobs.Quantity(name, used), jobs.Quantity(name, c.full.Max[name]), name, jobs.Quantity(name, c.Request[name]))
}

// within reports whether a request keeps one quota inside its minimum.
func within(q *elasticquota.Quota, request jobs.Amounts, use func(elasticquota.Key) int64) bool {
	for name, minimum := range q.Min {
		if request[name] > 0 && use(q.Key(name))+request[name] > minimum && !q.OnlyCapsPods(name) {
			return false
		}
	}
	return true
}

// PreFilterExtensions implements fwk.PreFilterPlugin.
func (p *Plugin) PreFilterExtensions() fwk.PreFilterExtensions { return p }

// AddPod counts a pod that a simulation places, or that is nominated.
func (*Plugin) AddPod(
	_ context.Context, state fwk.CycleState, _ *corev1.Pod, added fwk.PodInfo, _ fwk.NodeInfo,
) *fwk.Status {
	simulation.Read[*cycle](state, Name).count(added.GetPod(), 1)
	return nil
}

// RemovePod stops counting a preemption victim.
func (*Plugin) RemovePod(
	_ context.Context, state fwk.CycleState, _ *corev1.Pod, removed fwk.PodInfo, _ fwk.NodeInfo,
) *fwk.Status {
	simulation.Read[*cycle](state, Name).count(removed.GetPod(), -1)
	return nil
}

func (c *cycle) count(pod *corev1.Pod, sign int64) {
	if c == nil || c.held[pod.UID].Pod != nil {
		return
	}
	other, known := c.ledger.charges[pod.UID]
	if !known {
		other = c.ledger.ChargeOf(pod)
	}
	if other.Quota != nil {
		c.delta.Add(other, sign)
		c.checkMax()
	}
}

// Filter repeats PreFilter's check, since a simulation may have added or removed pods.
func (*Plugin) Filter(_ context.Context, state fwk.CycleState, _ *corev1.Pod, info fwk.NodeInfo) *fwk.Status {
	switch c := simulation.Read[*cycle](state, Name); {
	case c == nil:
		return fwk.AsStatus(fmt.Errorf("%s must also be enabled at preFilter", Name))
	case c.full != nil:
		return c.status()
	case c.reclaimed[info.Node().Name]:
		// A nomination alone would not keep out a borrower of higher priority, who would then be evicted again.
		return control.Refuse(errors.New("node(s) were being reclaimed for another quota"))
	}
	return nil
}

// EventsToRegister lists what, besides a quota's own change, can make room.
func (*Plugin) EventsToRegister(context.Context) ([]fwk.ClusterEventWithHint, error) {
	return []fwk.ClusterEventWithHint{
		control.Freed(), control.Edited(),
		{Event: fwk.ClusterEvent{Resource: fwk.AssignedPod, ActionType: fwk.UpdatePodLabel}},
	}, nil
}

// Bind records the pod's quota in the same request. It acts only if it comes before DefaultBinder in the profile.
func (p *Plugin) Bind(ctx context.Context, state fwk.CycleState, pod *corev1.Pod, node string) *fwk.Status {
	c := simulation.Read[*cycle](state, Name)
	if c == nil {
		return fwk.NewStatus(fwk.Skip)
	}
	binding := &corev1.Binding{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID,
			Annotations: map[string]string{elasticquota.BoundKey: c.Quota.String()},
		},
		Target: corev1.ObjectReference{Kind: "Node", Name: node},
	}
	return fwk.AsStatus(p.handle.ClientSet().CoreV1().Pods(pod.Namespace).Bind(ctx, binding, metav1.CreateOptions{}))
}
