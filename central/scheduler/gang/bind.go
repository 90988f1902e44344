package gang

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/headroom-dev/headroom/central/scheduler/internal/simulation"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/headroom-dev/headroom/central/scheduler/internal/control"
)

// idleRetry is how often every gang is requeued. It covers changes for which we register no event, such as the arrival
// of a pod that a member has affinity to.
const idleRetry = time.Minute

// Reserve ends the member's hold, since the scheduler counts it on its node now.
func (p *Plugin) Reserve(_ context.Context, state fwk.CycleState, pod *corev1.Pod, node string) *fwk.Status {
	if simulation.Running(state) {
		return nil
	}
	p.vacancies.placed(pod)
	if nameOf(pod).Name != "" {
		p.holds.Restore()
		p.holds.Release(pod)
		p.vacancies.census.Expect(pod, node)
		if cycleOf(state).plan == nil {
			p.plans.release(pod)
		}
	}
	return nil
}

// Unreserve aborts the whole plan when any member is unreserved.
func (p *Plugin) Unreserve(_ context.Context, state fwk.CycleState, pod *corev1.Pod, node string) {
	if simulation.Running(state) {
		return
	}
	if pl := cycleOf(state).plan; pl != nil {
		p.abort(pl, fmt.Errorf("%s lost its place on %s", pod.Name, node), pod, shortBackoff)
	}
	p.plans.cancelRelease(pod)
}

// Permit keeps the members waiting until they all have their room.
func (p *Plugin) Permit(
	_ context.Context, state fwk.CycleState, pod *corev1.Pod, _ string,
) (*fwk.Status, time.Duration) {
	pl := cycleOf(state).plan
	if pl == nil {
		return nil, 0
	}
	last, err := p.plans.advance(pl, pod.UID, reserved)
	if err != nil {
		return control.Refuse(err), 0
	}
	if pl.inOrder {
		p.retryDue(pl)
	}
	// A shared claim is allocated in PreBind, so the members that have one all meet there.
	if !last && !pl.sharesClaims {
		// Wait past the plan's deadline, so that sweep ends the wait first and gives the reason.
		return fwk.NewStatus(fwk.Wait), time.Until(pl.deadline) + 5*time.Second
	}
	for uid := range pl.members {
		if waiting := p.handle.GetWaitingPod(uid); waiting != nil {
			waiting.Allow(Name)
		}
	}
	return nil, 0
}

// PreBindPreFlight skips PreBind for a pod that is in no plan.
func (*Plugin) PreBindPreFlight(
	_ context.Context, state fwk.CycleState, _ *corev1.Pod, _ string,
) (*fwk.PreBindPreFlightResult, *fwk.Status) {
	if cycleOf(state).plan == nil {
		return nil, fwk.NewStatus(fwk.Skip)
	}
	return nil, nil
}

// PreBind runs after the plugins for volumes and devices, which can take minutes and can fail. It waits until every
// member has passed them.
func (p *Plugin) PreBind(ctx context.Context, state fwk.CycleState, pod *corev1.Pod, _ string) *fwk.Status {
	pl := cycleOf(state).plan
	if pl == nil {
		return nil
	}
	if last, _ := p.plans.advance(pl, pod.UID, prepared); last {
		p.retry(pl.gang)
	}
	select {
	case <-ctx.Done():
		p.abort(pl, fmt.Errorf("%s was stopped: %w", pod.Name, context.Cause(ctx)), nil, shortBackoff)
	case <-pl.done:
	}
	return fwk.AsStatus(pl.failure)
}

func (p *Plugin) abort(pl *plan, cause error, culprit *corev1.Pod, backoff time.Duration) {
	if p.plans.fail(pl, cause, culprit, backoff) {
		p.dismiss(pl)
	}
}

// dismiss releases a failed plan's holds, and rejects its members that wait in Permit or PreBind.
func (p *Plugin) dismiss(pl *plan) {
	p.holds.Release(slices.Collect(maps.Values(pl.members))...)
	for uid := range pl.members {
		if waiting := p.handle.GetWaitingPod(uid); waiting != nil {
			waiting.Reject(Name, pl.failure.Error())
		}
		if preparing := p.handle.GetPodInPreBind(uid); preparing != nil {
			preparing.CancelPod(pl.failure.Error())
		}
	}
}

// sweep enforces the plans' deadlines and backoffs. It also repairs two races: a member that began to wait just after
// its plan failed, and one that went back to the queue just after it was activated.
func (p *Plugin) sweep(now time.Time) {
	expired, open := p.plans.sweep(now, func(member *corev1.Pod) bool {
		pod := p.current(member)
		return pod == nil || pod.Spec.NodeName != ""
	})
	for _, pl := range expired {
		p.retry(pl.gang)
	}
	for _, pl := range open {
		if current, failure := p.plans.of(pl.gang); current == pl && failure != nil {
			p.dismiss(pl)
			continue
		}
		if now.After(pl.deadline) {
			culprit, cause := p.plans.overdue(pl)
			p.abort(pl, cause, culprit, min(pl.timeout, longBackoff))
		}
		p.retryDue(pl)
	}
	p.closeVacancies(now)
	if now.Sub(p.retried) >= idleRetry {
		p.retried = now
		for _, name := range p.names() {
			p.retry(name)
		}
	}
}

// retryDue requeues the members whose turn it is to be reserved, and aborts the plan if one has left.
func (p *Plugin) retryDue(pl *plan) {
	_, due := p.plans.progress(pl)
	for i, member := range due {
		pod := p.current(member)
		if pod == nil || pod.DeletionTimestamp != nil || pod.Spec.NodeName != "" || nameOf(pod) != pl.gang {
			p.abort(pl, fmt.Errorf("%s has left it", member.Name), nil, shortBackoff)
		} else if i == 0 || !pl.inOrder {
			control.Retry(p.handle, []*corev1.Pod{pod})
		}
	}
}

// Waits reports whether the pod was refused because of its gang, so that preempting for it alone would not help. The
// shortfall is set if preempting for the whole gang could. A nil Plugin has no gangs.
func (p *Plugin) Waits(state fwk.CycleState, pod *corev1.Pod) (waits bool, short *Shortfall) {
	c := cycleOf(state)
	if p == nil || c.refused || c.plan != nil {
		return p != nil, c.shortfall
	}
	// An earlier plugin's PreFilter has refused the pod, as that for devices does while a shared claim is allocated.
	pl, failure := p.plans.of(nameOf(pod))
	return pl != nil && failure == nil && pl.members[pod.UID] != nil, nil
}

// Standing lists the members of a pod's gang that are reserved or bound, and the fewest that may remain unless all are
// preempted.
func (p *Plugin) Standing(pod *corev1.Pod) (members []*corev1.Pod, least int) {
	name := nameOf(pod)
	if name.Name == "" {
		return nil, 0
	}
	// The plan is read first, or one that succeeds meanwhile would be missed.
	var holding []*corev1.Pod
	if pl, failure := p.plans.of(name); pl != nil && failure == nil {
		holding, _ = p.plans.progress(pl)
	}
	g := p.gather(name)
	byUID := map[types.UID]*corev1.Pod{}
	for _, member := range slices.Concat(holding, g.placed) {
		byUID[member.UID] = member
	}
	members = slices.Collect(maps.Values(byUID))
	if g.problem != nil || len(holding) > 0 {
		return members, len(members)
	}
	return members, g.Minimum - g.done
}

// Withdraw takes a pod that is to be preempted out of its gang, and aborts any plan. It returns true if the pod is
// neither bound nor binding, and so need not be deleted.
func (p *Plugin) Withdraw(pod *corev1.Pod) bool {
	name := nameOf(pod)
	if name.Name == "" {
		return false
	}
	if pl, _ := p.plans.of(name); pl != nil {
		p.abort(pl, fmt.Errorf("%s was preempted", pod.Name), nil, shortBackoff)
	}
	binding := p.plans.binding(name)[pod.UID] != nil
	if now := p.current(pod); !binding && now != nil && now.Spec.NodeName == "" {
		return true
	}
	p.plans.markEvicting(pod)
	return false
}

// Reinstate undoes Withdraw, for a pod that could not be preempted.
func (p *Plugin) Reinstate(pod *corev1.Pod) {
	p.plans.unmarkEvicting(pod)
	p.retry(nameOf(pod))
}
