// Package weight is CPU QoS. It puts services before batch pods, which costs those
// nothing while the node has CPU to spare. See docs/operate/cpu.md.
package weight

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/qos/policy"
)

const (
	// deadlineWeight is the CPU request whose weight a batch pod with a deadline gets, on a saturated node.
	deadlineWeight api.Millicores = 250
	// agentWeight is the same for the agent, which requests nothing so that it fits on a full node.
	agentWeight api.Millicores = 25
)

// Policy has no state.
type Policy struct{}

// Info declares the policy.
func (Policy) Info() policy.Info {
	return policy.Info{
		Name:       api.FeatureCPUQoS,
		EnabledKey: "cpu.qos.enabled",
		Enabled:    func(s api.Settings) bool { return s.CPU.QoS.Enabled },
		Requires: policy.Requirement{
			Needs: "the cpu controller",
			Fix:   "use a kernel with CONFIG_FAIR_GROUP_SCHED",
			Check: policy.CgroupFile("cpu.shares", "cpu.weight"),
		},
		Pace:            policy.EveryTick,
		OnAgentExit:     policy.Keep,
		BoundsBorrowers: true,
	}
}

// Decide gives batch pods the lowest weight, and services short time slices.
func (Policy) Decide(in *policy.Input) policy.Result {
	burstable := burstableWeight(in)
	wantsSlices := in.Settings.CPU.QoS.ShortSlices
	useSlices := wantsSlices && in.Kernel.Threads.TimeSlices
	settingsFor := func(pod *metrics.PodSample, _ *plan.Pins) []plan.Setting {
		switch {
		case pod.Batch():
			return batchSettings(in, pod, burstable)
		case useSlices:
			return shortSlices(in, pod)
		}
		return nil
	}

	result := policy.Result{
		State:            api.StateActive,
		OnContainerStart: settingsFor,
		SkippedPods:      in.NothingNew(),
		WatchProbes:      in.CPU.Saturated() && in.HasExecProbes(),
	}
	batch := 0
	for i := range in.Pods {
		pod := &in.Pods[i]
		if pod.Batch() {
			batch++
		}
		// The kubelet rewrites weights, so every tick checks those.
		if pod.Batch() || !result.SkippedPods {
			result.Settings = append(result.Settings, settingsFor(pod, nil)...)
		}
	}
	result.Settings = append(result.Settings, agentSettings(in)...)
	result.Reason = fmt.Sprintf("batch pods at the lowest weight: %d", batch)
	if useSlices {
		result.Reason += "; services have short time slices"
	} else if wantsSlices {
		result.Reason += "; the kernel cannot give services short time slices"
	}
	return result
}

// burstableWeight is the weight of the Burstable pods' parent, from the requests that are to count towards it.
func burstableWeight(in *policy.Input) plan.Value {
	var requested, protected, forDeadlines api.Millicores
	forBorrower := false
	for i := range in.Pods {
		pod := &in.Pods[i]
		if pod.Key.QoS != corev1.PodQOSBurstable {
			continue
		}
		requested += pod.Request
		switch {
		case pod.Self:
			protected += max(pod.Request, agentWeight)
		case !pod.Batch():
			protected += pod.Request
		case in.NeedsWeight(pod) != "":
			forDeadlines = deadlineWeight
			forBorrower = forBorrower || onlyBorrowsCPU(pod)
		}
	}
	weight := plan.Weight(protected + forDeadlines)
	if forBorrower && protected+forDeadlines > requested {
		return weight.AsFloor()
	}
	return weight
}

// onlyBorrowsCPU reports whether a pod was promised CPU that the kubelet's weights leave out. Its weight may then
// exceed its request. The chart's borrow-status.yaml keeps Kubernetes from counting that weight as a request.
func onlyBorrowsCPU(pod *metrics.PodSample) bool {
	return pod.Borrowed.CPU > 0 && pod.Request == pod.Overhead.CPU
}

// agentSettings keeps the agent running on a saturated node, while any pod there has a class.
func agentSettings(in *policy.Input) []plan.Setting {
	var self *metrics.PodSample
	anyMarked := false
	unrequested := in.Allocatable.CPU
	for i := range in.Pods {
		pod := &in.Pods[i]
		if pod.Self {
			self = pod
		}
		anyMarked = anyMarked || pod.Class != api.ClassNone
		unrequested -= pod.Request
	}
	// From Kubernetes 1.36 the kubelet shows a pod's weight as its request. On a node that is fully requested, a
	// kubelet that restarts would then reject some other pod.
	if self == nil || self.Request > 0 || !anyMarked || self.StatusFromCgroup && unrequested < agentWeight {
		return nil
	}
	return []plan.Setting{{
		Cgroup: self.Cgroup, Value: plan.Weight(agentWeight).AsFloor(), Owner: self.Owner,
		Reason:     plan.Reason{Rule: "the agent requests no CPU, and must run on a saturated node"},
		EventLevel: plan.NoEvents,
	}}
}

func batchSettings(in *policy.Input, pod *metrics.PodSample, burstable plan.Value) []plan.Setting {
	own := plan.Setting{
		Cgroup: pod.Cgroup, Value: plan.Weight(0), Owner: pod.Owner,
		Reason: plan.Reason{Rule: "batch work yields the CPU"},
	}
	deadline := in.NeedsWeight(pod)
	if deadline != "" {
		own.Value = plan.Weight(deadlineWeight)
		own.Reason = plan.Reason{Rule: deadline}
	}
	if deadline != "" && onlyBorrowsCPU(pod) {
		own.Value = own.Value.AsFloor()
		own.EventLevel = plan.NoEvents
	}
	parent := plan.Setting{Cgroup: in.Layout.Parent(pod.Key.QoS)}
	switch pod.Key.QoS {
	case corev1.PodQOSBestEffort:
		// Its weight is the lowest already. Only a pod that borrows CPU was promised any.
		if !own.Value.Floor {
			return nil
		}
		parent.Value = own.Value
		parent.Reason = own.Reason
	case corev1.PodQOSBurstable:
		// A weight counts among siblings only. Against a Guaranteed pod, this one
		// competes with its parent's weight, which the kubelet sums from requests.
		parent.Value = burstable
		parent.Reason = plan.Reason{Rule: "batch requests do not count towards the burstable weight"}
		if burstable.Floor {
			parent.Reason = plan.Reason{Rule: "a pod on lent capacity has a deadline"}
		}
	default:
		return []plan.Setting{own}
	}
	return []plan.Setting{own, parent}
}

// shortSlices is for services that share CPUs with batch work. However low its weight, a batch thread that has
// just been given a CPU may keep it until the next timer tick, unless the thread that wakes has a shorter slice.
func shortSlices(in *policy.Input, pod *metrics.PodSample) []plan.Setting {
	// The guard sets the slices of the threads that it schedules.
	if pod.Class.Base() != api.ClassLatency && pod.Class != api.ClassPinned || in.IsGuarded(pod) {
		return nil
	}
	return in.ThreadSettings(pod, plan.ShortSlices(), plan.Reason{Rule: "a service preempts other work as it wakes"})
}
