package quota

import (
	"fmt"
	"maps"
	"sync/atomic"

	"github.com/headroom-dev/headroom/central/jobs"
	"github.com/headroom-dev/headroom/central/jobs/elasticquota"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	schedulinghelper "k8s.io/component-helpers/scheduling/corev1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/apis/scheduling"

	"github.com/headroom-dev/headroom/central/scheduler/internal/simulation"
)

// Claim decides which victims the quotas allow for some unschedulable pods, the preemptors. A nil Claim ignores quotas,
// and decides by priority alone.
type Claim struct {
	ledger *ledger
	// quota is nil for pods that have none.
	quota   *elasticquota.Quota
	request jobs.Amounts
	// borrows is the lowest quota, from the preemptors' own upwards, that they would take above its minimum.
	borrows *elasticquota.Quota
	// leaving is the requests of chosen victims that have no deletion timestamp yet.
	leaving elasticquota.Usage
	// unbound are the pods that are reserved and may still fail to bind, such as a gang that waits for volumes.
	// unboundUse is the requests of those of them that are not leaving.
	unbound    sets.Set[types.UID]
	unboundUse elasticquota.Usage
	// early is what Early reports. It is shared with the forks.
	early *atomic.Bool
}

// Claim must be called from the scheduling cycle. earlierVictims are the pods that earlier preemptions chose.
func (p *Plugin) Claim(nodes []fwk.NodeInfo, pods, earlierVictims []*corev1.Pod) *Claim {
	if p == nil {
		return nil
	}
	l := p.current()
	l.update(nodes)
	unbound := sets.New[types.UID]()
	known := p.handle.SharedInformerFactory().Core().V1().Pods().Lister()
	for uid, pod := range l.unconfirmed {
		now, err := known.Pods(pod.Namespace).Get(pod.Name)
		if err != nil || now.UID != uid || now.Spec.NodeName == "" {
			unbound.Insert(uid)
		}
	}
	return newClaim(l, pods, p.holds.Others(pods[0]), earlierVictims, unbound)
}

func newClaim(
	l *ledger, pods []*corev1.Pod, held map[types.UID]simulation.Hold, earlierVictims []*corev1.Pod,
	unbound sets.Set[types.UID],
) *Claim {
	c := &Claim{
		ledger:     l,
		quota:      l.ChargeOf(pods[0]).Quota,
		request:    jobs.Amounts{},
		leaving:    elasticquota.Usage{},
		unbound:    unbound,
		unboundUse: elasticquota.Usage{},
		early:      new(atomic.Bool),
	}
	for uid := range unbound {
		if v := l.charges[uid]; v.Pod.DeletionTimestamp == nil {
			c.unboundUse.Add(v, 1)
		}
	}
	c.Leave(earlierVictims)
	for _, pod := range pods {
		delete(held, pod.UID)
		for name, n := range jobs.RequestOf(pod) {
			c.request[name] += n
		}
	}
	promised := elasticquota.Usage{}
	for _, hold := range held {
		other := l.ChargeOf(hold.Pod)
		promised.Add(other, 1)
	}
	committed := func(key elasticquota.Key) int64 { return c.staying(key) + promised[key] }
	c.borrows = c.quota
	for c.borrows != nil && within(c.borrows, c.request, committed) {
		c.borrows = c.borrows.Parent
	}
	return c
}

// staying is a quota's use once the terminating pods and the chosen victims have gone.
func (c *Claim) staying(key elasticquota.Key) int64 {
	return c.ledger.used[key] - c.ledger.terminating[key] - c.leaving[key]
}

// Fork returns a copy on which to try victims.
func (c *Claim) Fork() *Claim {
	if c == nil {
		return nil
	}
	fork := *c
	fork.leaving = maps.Clone(c.leaving)
	fork.unboundUse = maps.Clone(c.unboundUse)
	return &fork
}

// Leave counts pods as gone, without checking that they may be preempted.
func (c *Claim) Leave(pods []*corev1.Pod) {
	if c == nil {
		return
	}
	for _, pod := range pods {
		if v := c.ledger.charges[pod.UID]; v.Quota != nil && v.Pod.DeletionTimestamp == nil {
			c.leaving.Add(v, 1)
			if c.unbound.Has(pod.UID) {
				c.unboundUse.Add(v, -1)
			}
		}
	}
}

// Early reports whether a victim was refused only because other pods of its quota are not bound yet.
func (c *Claim) Early() bool { return c != nil && c.early.Load() }

// Guaranteed reports whether the pods are within their quota's minimum.
func (c *Claim) Guaranteed() bool {
	return c != nil && c.quota != nil && c.borrows != c.quota && hasMinimum(c.quota, c.request)
}

func hasMinimum(q *elasticquota.Quota, request jobs.Amounts) bool {
	for name := range request {
		if q.Min[name] > 0 {
			return true
		}
	}
	return false
}

// Take allows all of the victims or none, and counts the allowed ones as gone. The first is the one whose room is
// wanted, and the others must go with it. reclaim is the message for their Events, if borrowed quota is being taken
// back.
func (c *Claim) Take(victims []*corev1.Pod, priority int32) (reclaim string, allowed bool) {
	fork := c.Fork()
	for i, victim := range victims {
		v, foreign := c.foreign(victim)
		switch {
		case foreign && !fork.canSpare(v, i == 0):
			return "", false
		case foreign && c.mayReclaim(v):
			reclaim = fmt.Sprintf("quota %v uses more than its minimum, and another quota takes back its own", v.Quota)
		case reclaim != "" && !isCritical(victim):
			// One member cannot shield a gang that borrows.
		case schedulinghelper.PodPriority(victim) >= priority:
			return "", false
		}
		fork.Leave(victims[i : i+1])
	}
	if c != nil {
		c.leaving = fork.leaving
		c.unboundUse = fork.unboundUse
	}
	return reclaim, true
}

// foreign returns the victim's charge, and reports whether it has a quota other than the preemptors'.
func (c *Claim) foreign(victim *corev1.Pod) (elasticquota.Charge, bool) {
	if c == nil || c.quota == nil {
		return elasticquota.Charge{}, false
	}
	v := c.ledger.charges[victim.UID]
	return v, v.Quota != nil && v.Quota != c.quota
}

// canSpare checks the victim's quota and its ancestors, up to the first that it shares with the preemptors. None may
// fall below its minimum in any resource, even if its unbound pods fail to bind. If borrowing is set, each must also be
// above its minimum in a resource that both the victim and the preemptors request.
func (c *Claim) canSpare(v elasticquota.Charge, borrowing bool) bool {
	for q := v.Quota; q != nil && !c.quota.Under(q); q = q.Parent {
		contested := q == v.Quota
		over := false
		for name, minimum := range q.Min {
			use := c.staying(q.Key(name))
			unboundUse := c.unboundUse[q.Key(name)]
			if c.unbound.Has(v.Pod.UID) {
				unboundUse -= v.Request[name]
			}
			if rest := use - v.Request[name]; use >= minimum && rest < use && rest-unboundUse < minimum {
				if rest >= minimum {
					c.early.Store(true)
				}
				return false
			}
			if v.Request[name] > 0 && c.request[name] > 0 && !q.OnlyCapsPods(name) {
				contested = true
				over = over || use > minimum
			}
		}
		if borrowing && contested && !over {
			return false
		}
	}
	return true
}

// mayReclaim reports whether the victim may be preempted at any priority. The preemptors must be within the minimum of
// each of their quotas below the ancestor that they share with it.
func (c *Claim) mayReclaim(v elasticquota.Charge) bool {
	preemptible := !isCritical(v.Pod) && !c.isShielded(v)
	return c.Guaranteed() && (c.borrows == nil || v.Quota.Under(c.borrows)) && preemptible
}

func isCritical(pod *corev1.Pod) bool {
	return schedulinghelper.PodPriority(pod) >= scheduling.SystemCriticalPriority
}

// isShielded honours a pod's label only while all the pods with it are within their quota's minimum. They may have got
// beyond it by a new label, a lower minimum or another scheduler.
func (c *Claim) isShielded(v elasticquota.Charge) bool {
	for name, minimum := range v.Quota.Min {
		wanted := c.request[name] > 0 && c.quota.Min[name] > 0 && !v.Quota.OnlyCapsPods(name)
		if wanted && c.staying(v.Quota.ShieldedKey(name)) > minimum {
			return false
		}
	}
	return v.Shielded
}

// Blocked reports whether the cycle's pod would exceed a quota's maximum.
func Blocked(state fwk.CycleState) bool {
	c := simulation.Read[*cycle](state, Name)
	return c != nil && c.full != nil
}

// Guarantees reports whether the cycle's pod is within its quota's minimum, and so may take room back from borrowers.
func Guarantees(state fwk.CycleState) bool {
	c := simulation.Read[*cycle](state, Name)
	return c != nil && within(c.Quota, c.Request, c.use) && hasMinimum(c.Quota, c.Request)
}

// Blockers lists the pods, on any node, that are charged to the same quota tree as the cycle's pod, if that pod would
// exceed a maximum.
func Blockers(state fwk.CycleState) (pods []*corev1.Pod) {
	if !Blocked(state) {
		return nil
	}
	c := simulation.Read[*cycle](state, Name)
	top := c.full
	for top.Parent != nil {
		top = top.Parent
	}
	for _, other := range c.ledger.charges {
		if other.Quota.Under(top) {
			pods = append(pods, other.Pod)
		}
	}
	return pods
}
