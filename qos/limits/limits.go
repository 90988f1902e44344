// Package limits enforces the CPU and memory limits that the kubelet knows nothing of: those
// on lent resources, and those in the limits annotation. See docs/operate/limits.md.
package limits

import (
	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/cgroup"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/qos/policy"
)

// Policy has no state.
type Policy struct{}

// Info declares the policy. It has no Enabled, since nothing else holds a borrower to its limits.
func (Policy) Info() policy.Info {
	return policy.Info{
		Name: api.FeatureLimits,
		Requires: policy.Requirement{
			Needs:   "the memory controller",
			Fix:     "boot with cgroup_enable=memory",
			Check:   policy.CgroupFile("memory.limit_in_bytes", "memory.max"),
			Partial: true,
		},
		// CPU Suppress sets the same quotas on every tick. Without these settings beside it,
		// its value would be written even if it were looser.
		Pace:            policy.EveryTick,
		OnAgentExit:     policy.Keep,
		BoundsBorrowers: true,
	}
}

// Decide limits each container, and its pod to their sum.
func (Policy) Decide(in *policy.Input) policy.Result {
	result := policy.Result{State: api.StateActive}
	pods := 0
	for i := range in.Pods {
		if pod := &in.Pods[i]; isLimited(pod, in.Settings) {
			l := resolve(pod, in.Settings)
			result.Settings = append(result.Settings, l.settings(in.Layout, pod)...)
			result.Refusals = append(result.Refusals, l.refusals...)
			pods++
		}
	}
	result.OnContainerStart = func(pod *metrics.PodSample, _ *plan.Pins) []plan.Setting {
		if !isLimited(pod, in.Settings) {
			return nil
		}
		return resolve(pod, in.Settings).settings(in.Layout, pod)
	}
	result.Reason = policy.Summary("pods with lent resources or annotated limits", pods, result.Refusals)
	if !in.Settings.Limits.Enabled {
		result.Reason = policy.Summary("limits.enabled is false; pods with lent resources", pods, result.Refusals)
	}
	if !in.Settings.Limits.Enabled && pods == 0 {
		result.State = api.StateOff
	}
	return result
}

func isLimited(pod *metrics.PodSample, settings api.Settings) bool {
	return pod.Borrows() || settings.Limits.Enabled && pod.HasHeadroomLimits()
}

func (l podLimits) settings(layout cgroup.Layout, pod *metrics.PodSample) (settings []plan.Setting) {
	set := func(path workload.CgroupPath, container string, value plan.Value, rule string) {
		events := plan.EventsOnSetAndRelease
		if container != "" {
			events = plan.EventsOnEveryChange
		}
		settings = append(settings, plan.Setting{
			Cgroup:     path,
			Value:      value,
			Owner:      pod.Owner.WithContainer(container),
			Reason:     plan.Reason{Rule: rule},
			EventLevel: events,
		})
	}
	const rule = "the pod asks for this limit"
	started := pod.Sandboxed() && !pod.Starting
	limited := false
	for _, r := range pod.Running {
		own := l.containers[r.Name]
		started = started || r.Name != ""
		if own.CPU > 0 {
			set(r.Cgroup, r.Name, plan.Quota(own.CPU), rule)
		}
		if own.Memory > 0 {
			set(r.Cgroup, r.Name, plan.MemoryMax(own.Memory), rule)
		}
		if layout.Version == cgroup.V2 && pod.Memory.OK && r.Borrowed.Memory > r.MemoryRequest && r.MemoryLimit > 0 {
			const why = "the kubelet's memoryThrottlingFactor counts from a request that was moved to lent memory"
			set(r.Cgroup, r.Name, plan.MemoryHigh(plan.Unlimited), why)
		}
		// This divides the pod's CPU among its containers. The pod's own weight stays the lowest.
		if r.Borrowed.CPU > 0 && r.Request == 0 {
			why := "the container requests " + r.Borrowed.CPU.String() + " of lent CPU"
			set(r.Cgroup, r.Name, plan.Weight(r.Borrowed.CPU).AsFloor(), why)
		}
	}
	for _, own := range l.containers {
		limited = limited || own != workload.Amount{}
	}
	// The runtime sets a pod up from inside its cgroup, and a small quota would slow
	// that. On v1 it could not create a container whose own limit is above the pod's.
	if limited && l.pod.CPU > 0 && started && (layout.Version == cgroup.V2 || !pod.HasCPULimit) {
		set(pod.Cgroup, "", plan.Quota(l.pod.CPU), "the sum of the containers' limits")
	}
	if limited && l.pod.Memory > 0 {
		set(pod.Cgroup, "", plan.MemoryMax(l.pod.Memory), "the sum of the containers' limits")
	}
	return settings
}
