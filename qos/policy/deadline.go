package policy

import (
	"slices"
	"time"

	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics"
)

// longestDeadline bounds how long a pod gets extra CPU for a long grace period or startup probe.
const longestDeadline = 5 * time.Minute

// Deadline says why a batch pod that gets no CPU now would be killed, not just slowed. It is empty if it would not.
func (in *Input) Deadline(pod *metrics.PodSample) string {
	now := in.Time
	starting := func(c workload.ContainerSpec) bool {
		return c.Probes.StartWithin > 0 && now.Sub(c.Started) < min(c.Probes.StartWithin, longestDeadline)
	}
	deletedAt := pod.EndsBy.Add(-pod.Grace)
	switch {
	case !pod.EndsBy.IsZero() && now.Before(pod.EndsBy) && now.Sub(deletedAt) < longestDeadline:
		return "the pod is terminating, and may need to save its work"
	case pod.BeingProbed:
		return "an exec probe is running"
	case slices.ContainsFunc(pod.Containers, starting):
		return "a container must start before its probe gives up"
	}
	return ""
}

// NeedsWeight is Deadline, on a node so full that the pod's low weight is what holds it back.
func (in *Input) NeedsWeight(pod *metrics.PodSample) string {
	if !in.CPU.Saturated() {
		return ""
	}
	return in.Deadline(pod)
}

// HasExecProbes reports whether any batch pod has an exec probe.
func (in *Input) HasExecProbes() bool {
	hasExec := func(c workload.ContainerSpec) bool { return c.Probes.Exec }
	for i := range in.Pods {
		if pod := &in.Pods[i]; pod.Batch() && slices.ContainsFunc(pod.Containers, hasExec) {
			return true
		}
	}
	return false
}
