package gang

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	corehelpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/central/jobs"
	"github.com/headroom-dev/headroom/central/scheduler/internal/control"
	"github.com/headroom-dev/headroom/central/scheduler/internal/simulation"
	"github.com/headroom-dev/headroom/central/scheduler/quota"
)

// promise is the part of a started gang's minResources that it has no pods for yet, as Spark's driver has no executors
// at first. Other gangs with minResources leave it free.
type promise struct {
	// whole is the minResources, and rest what the members leave of it.
	whole, rest jobs.Amounts
	// node is that of the first member.
	node  string
	until time.Time
}

// admit lets a gang start only if its minResources are free, beside those that are promised to other gangs. It returns
// what to promise the gang once it has a plan, or nil if its first members request all that it needs.
func (p *Plugin) admit(ctx context.Context, g *gang, nodes []fwk.NodeInfo) (*promise, error) {
	first := g.pending[0]
	whole := asRequested(g.Resources, first)
	rest := beyond(whole, g.pending[:g.need()])
	if len(rest) == 0 || len(g.placed)+g.done > 0 {
		return nil, nil
	}
	delete(p.promises, g.name)
	p.updatePromises()
	pool := poolOf(first, whole, g.Timeout, nodes)
	inPool, inNamespace := maps.Clone(whole), maps.Clone(whole)
	for name, other := range p.promises {
		if slices.ContainsFunc(pool, func(n fwk.NodeInfo) bool { return n.Node().Name == other.node }) {
			inPool.Add(other.rest, 1)
		}
		if name.Namespace == g.name.Namespace {
			inNamespace.Add(other.rest, 1)
		}
	}

	made := &promise{whole: whole, rest: rest, until: time.Now().Add(g.Timeout)}

	// The quota is asked about one pod of the whole size. Within its minimum, later members can take room back.
	probe := simulation.Prepare(ctx, p.profileOf(first), resized(first, inNamespace))
	if state, err := simulation.New(p.handle, nil).State(ctx, probe); err == nil && quota.Guarantees(state) {
		return made, nil
	}
	if control.IsWaiting(probe.Refusal()) {
		return nil, fmt.Errorf("gang %s waits for its minResources: %w", g.name.Name, probe.Refusal())
	}
	for _, name := range rest.Names() {
		// A resource that no node has is another scheduler's name for something.
		if size, free := roomFor(first, name, pool); size > 0 && free < inPool[name] {
			left := max(0, free-inPool[name]+whole[name])
			return nil, fmt.Errorf("gang %s waits for its minResources of %v %s (%v is free on %d nodes)", g.name.Name,
				jobs.Quantity(name, whole[name]), name, jobs.Quantity(name, left), len(pool))
		}
	}
	return made, nil
}

// updatePromises drops those that are kept, have run out, or whose gang has gone.
func (p *Plugin) updatePromises() {
	for name, pr := range p.promises {
		placed := p.gather(name).placed
		if len(placed) > 0 {
			pr.rest = beyond(pr.whole, placed)
		}
		pl, _ := p.plans.of(name)
		if len(pr.rest) == 0 || time.Now().After(pr.until) || len(placed) == 0 && pl == nil {
			delete(p.promises, name)
		}
	}
}

// asRequested turns CPU and memory into the lent resources, for a gang whose pods have been moved there.
func asRequested(amounts jobs.Amounts, member *corev1.Pod) jobs.Amounts {
	if len(amounts) == 0 {
		return nil
	}
	amounts = maps.Clone(amounts)
	request := jobs.RequestOf(member)
	for own, lent := range map[corev1.ResourceName]corev1.ResourceName{
		corev1.ResourceCPU: api.BatchCPU, corev1.ResourceMemory: api.BatchMemory,
	} {
		if request[lent] > 0 && amounts[own] > 0 {
			amounts[lent] += amounts[own]
			delete(amounts, own)
		}
	}
	return amounts
}

func beyond(whole jobs.Amounts, members []*corev1.Pod) jobs.Amounts {
	rest := maps.Clone(whole)
	for i := 0; i < len(members) && len(rest) > 0; i++ {
		rest.Add(jobs.RequestOf(members[i]), -1)
		maps.DeleteFunc(rest, func(_ corev1.ResourceName, n int64) bool { return n < 0 })
	}
	return rest
}

func resized(member *corev1.Pod, request jobs.Amounts) *corev1.Pod {
	container := corev1.Container{Resources: corev1.ResourceRequirements{Requests: request.List()}}
	return &corev1.Pod{ObjectMeta: member.ObjectMeta, Spec: corev1.PodSpec{Containers: []corev1.Container{container}}}
}

// poolOf guesses the nodes of members that do not exist yet: those that the first may use. It takes all nodes if those
// are too small, or once the member has waited for the gang's time-out.
func poolOf(member *corev1.Pod, whole jobs.Amounts, timeout time.Duration, nodes []fwk.NodeInfo) []fwk.NodeInfo {
	all := slices.DeleteFunc(slices.Clone(nodes), func(n fwk.NodeInfo) bool { return n.Node().Spec.Unschedulable })
	affinity := nodeaffinity.GetRequiredNodeAffinity(member)
	keepsOff := func(t *corev1.Taint) bool { return t.Effect != corev1.TaintEffectPreferNoSchedule }
	own := slices.DeleteFunc(slices.Clone(all), func(n fwk.NodeInfo) bool {
		selected, _ := affinity.Match(n.Node())
		taints, tolerations := n.Node().Spec.Taints, member.Spec.Tolerations
		_, tainted := corehelpers.FindMatchingUntoleratedTaint(klog.Background(), taints, tolerations, keepsOff, true)
		return !selected || tainted
	})
	tooSmall := slices.ContainsFunc(whole.Names(), func(name corev1.ResourceName) bool {
		size := sizeOf(name, own)
		return size < whole[name] && size < sizeOf(name, all)
	})
	if tooSmall || time.Since(member.CreationTimestamp.Time) > timeout {
		return all
	}
	return own
}

func sizeOf(name corev1.ResourceName, nodes []fwk.NodeInfo) (size int64) {
	for _, node := range nodes {
		size += amountOf(node.GetAllocatable(), name)
	}
	return size
}

// roomFor counts as free what pods of a lower priority hold, since later members can preempt those.
func roomFor(member *corev1.Pod, name corev1.ResourceName, nodes []fwk.NodeInfo) (size, free int64) {
	for _, node := range nodes {
		left := amountOf(node.GetAllocatable(), name)
		for _, info := range node.GetPods() {
			if corehelpers.PodPriority(info.GetPod()) >= corehelpers.PodPriority(member) {
				left -= amountOf(info.CalculateResource().Resource, name)
			}
		}
		free += max(0, left)
	}
	return sizeOf(name, nodes), free
}

func amountOf(r fwk.Resource, name corev1.ResourceName) int64 {
	switch name {
	case corev1.ResourceCPU:
		return r.GetMilliCPU()
	case corev1.ResourceMemory:
		return r.GetMemory()
	case corev1.ResourceEphemeralStorage:
		return r.GetEphemeralStorage()
	default:
		return r.GetScalarResources()[name]
	}
}
