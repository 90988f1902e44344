package preempt

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	schedulinghelper "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/headroom-dev/headroom/central/scheduler/internal/simulation"
	"github.com/headroom-dev/headroom/central/scheduler/quota"
)

// step is a set of victims that are preempted together or not at all.
type step struct {
	pods []*corev1.Pod
	// leaving is set if they are already terminating, or were chosen by an earlier preemption.
	leaving bool
	// reclaim is the message, if they are preempted to take back borrowed quota. breaks names their gang, if they are
	// all that is left of it.
	reclaim, breaks string
}

func reclaims(steps []step) bool {
	return slices.ContainsFunc(steps, func(s step) bool { return s.reclaim != "" })
}

// attempt removes victims, in one order, from copies of a node and of the preemptor's cycle state.
type attempt struct {
	*search
	claim *quota.Claim
	state fwk.CycleState
	// node changes, and original does not.
	node, original fwk.NodeInfo
	gone           sets.Set[types.UID]
}

func (s *search) attempt(state fwk.CycleState, node fwk.NodeInfo) *attempt {
	return &attempt{s, s.claim.Fork(), state.Clone(), node.Snapshot(), node, sets.New[types.UID]()}
}

// run removes victims until the pod fits, and then puts back those that it can do without.
func (a *attempt) run(ctx context.Context, local []candidate) (steps []step, status *fwk.Status) {
	fits := func() *fwk.Status {
		return a.plugin.handle.RunFilterPluginsWithNominatedPods(ctx, a.state, a.pod, a.node)
	}
	status = fwk.NewStatus(fwk.UnschedulableAndUnresolvable, "No preemption victims found for incoming pod")
	for i, c := range slices.Concat(local, a.blockers) {
		// The blockers are worth removing only while the quota still blocks the pod.
		if status.IsSuccess() || i >= len(local) && !quota.Blocked(a.state) {
			break
		}
		if next, allowed := a.choose(c); allowed {
			if failure := a.move(ctx, next, true); !failure.IsSuccess() {
				return nil, failure
			}
			steps = append(steps, next)
			status = fits()
		}
	}
	if !status.IsSuccess() {
		return nil, status
	}

	broken := sets.New[gangName]()
	// The last step is never put back: the pod did not fit without it, even with all the others gone.
	for i, step := range slices.Backward(steps) {
		// A gang member that was chosen alone cannot be put back if a later step takes the rest of its gang.
		if i < len(steps)-1 && !broken.Has(gangOf(step.pods[0])) {
			if failure := a.move(ctx, step, false); !failure.IsSuccess() {
				return nil, failure
			}
			if fits().IsSuccess() {
				steps[i].pods = nil
				continue
			}
			if failure := a.move(ctx, step, true); !failure.IsSuccess() {
				return nil, failure
			}
		}
		if step.breaks != "" {
			broken.Insert(gangOf(step.pods[0]))
		}
	}
	return slices.DeleteFunc(steps, func(s step) bool { return s.pods == nil }), nil
}

// choose makes a step of a candidate, with the rest of its gang if that would fall below its minimum, and reports
// whether the quotas allow it.
func (a *attempt) choose(c candidate) (next step, allowed bool) {
	first := c.pods[0]
	if a.gone.Has(first.UID) {
		return next, false
	}
	next = step{pods: c.pods, leaving: c.leaving}
	if c.leaving {
		return next, true
	}
	members, least := a.staying(first)
	chosen := func(pod *corev1.Pod) bool { return a.gone.Has(pod.UID) || pod.UID == first.UID }
	rest := slices.DeleteFunc(members, chosen)
	if len(rest) < least {
		next.pods = slices.Concat(c.pods, rest)
		next.breaks = gangOf(first).name
	}
	next.reclaim, allowed = a.claim.Take(next.pods, schedulinghelper.PodPriority(a.pod))
	return next, allowed
}

// move removes a step's pods, or puts them back. For a pod on another node, only the cycle state is updated.
func (a *attempt) move(ctx context.Context, s step, remove bool) *fwk.Status {
	h := a.plugin.handle
	for _, pod := range s.pods {
		a.gone.Delete(pod.UID)
		if remove {
			a.gone.Insert(pod.UID)
		}
		node := a.original
		here := pod.Spec.NodeName == a.node.Node().Name
		if !here {
			node, _ = h.SnapshotSharedLister().NodeInfos().Get(pod.Spec.NodeName)
		}
		// A gang's list of members can be a moment ahead of the snapshot.
		if node == nil || !hosts(node, pod) {
			continue
		}
		info := simulation.Info(pod)
		notify := h.RunPreFilterExtensionAddPod
		if remove {
			notify = h.RunPreFilterExtensionRemovePod
		}
		switch {
		case here && remove:
			if err := a.node.RemovePod(klog.FromContext(ctx), pod); err != nil {
				return fwk.AsStatus(err)
			}
		case here:
			a.node.AddPodInfo(info)
		}
		if status := notify(ctx, a.state, a.pod, info, node); !status.IsSuccess() {
			return status
		}
	}
	return nil
}
