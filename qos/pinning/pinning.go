// Package pinning puts each pinned container on its CPUs, and every other pod off them. See docs/operate/pinning.md.
package pinning

import (
	"fmt"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/qos/policy"
)

// Policy enforces what the Allocator has chosen.
type Policy struct{}

// Info declares the policy.
func (Policy) Info() policy.Info {
	return policy.Info{
		Name:       api.FeatureCPUPinning,
		EnabledKey: "cpu.pinning.enabled",
		Enabled:    func(s api.Settings) bool { return s.CPU.Pinning.Enabled },
		Requires: policy.Requirement{
			Needs:   "the cpuset controller, and the kubelet's CPU manager policy none",
			Fix:     "set the kubelet's cpuManagerPolicy to none, or leave pinning to it",
			Check:   checkCPUSets,
			Partial: true,
		},
		// CPU Suppress sets batch pods' cpusets on every tick, and must never do so without these settings beside it.
		Pace:        policy.EveryTick,
		OnAgentExit: policy.Keep,
	}
}

func checkCPUSets(s *metrics.Snapshot) (string, bool) {
	switch why := s.CPUSets.UnavailableReason; {
	case why != "" && s.CPUSets.StaleReason != "":
		return why + " (run as root, or give --kubelet-dir)", false
	case why != "":
		return why, false
	}
	return "the kubelet's CPU manager policy is none", true
}

// Decide sets every pod's CPUs while any pod is pinned.
func (Policy) Decide(in *policy.Input) policy.Result {
	if in.Topology.CPUs.IsEmpty() {
		const reason = "the node's CPUs are unknown, so pins stay as they are"
		return policy.Result{State: api.StateFailing, Reason: reason, KeepPrevious: true}
	}
	result := policy.Result{
		State:       api.StateActive,
		SkippedPods: in.NothingNew(),
		OnContainerStart: func(pod *metrics.PodSample, pins *plan.Pins) []plan.Setting {
			return assignedBy(pins).confine(pod, in.Settings, true)
		},
	}
	if in.Pins != nil {
		for _, r := range in.Pins.Refusals {
			result.Refusals = append(result.Refusals, plan.Record{Owner: r.Owner, Reason: plan.Reason{Rule: r.Why}})
		}
	}
	if why := in.CPUSets.UnavailableReason; why != "" {
		result.State = api.StateUnsupported
		result.Reason = "nothing is pinned, since " + why
		return result
	}
	result.Reason = describe(in, result.Refusals)
	assigned := assignedBy(in.Pins)
	for i := range in.Pods {
		if pod := &in.Pods[i]; !result.SkippedPods || pod.Batch() {
			result.Settings = append(result.Settings, assigned.confine(pod, in.Settings, false)...)
		}
	}
	return result
}

func describe(in *policy.Input, refusals []plan.Record) string {
	reason := "no container is pinned"
	switch {
	case in.Pins.Any():
		reason = fmt.Sprintf("%d CPUs are shared; ", in.Pins.Shared.Size())
		reason += policy.Summary("pinned containers", len(in.Pins.List), refusals)
	case len(refusals) > 0:
		reason = policy.Summary("pinned containers", 0, refusals)
	}
	if unbound := countUnbound(in); unbound > 0 {
		const format = "; containers whose memory is not bound, since their NUMA node could not hold it: %d"
		reason += fmt.Sprintf(format, unbound)
	}
	if in.CPUSets.StaleReason != "" {
		reason += "; it goes by what it last knew, since " + in.CPUSets.StaleReason
	}
	return reason
}

func countUnbound(in *policy.Input) (count int) {
	if !in.Pins.Any() || len(in.Topology.Nodes) < 2 {
		return 0
	}
	for _, pin := range in.Pins.List {
		if pin.Memory > 0 && pin.Mems.IsEmpty() {
			count++
		}
	}
	return count
}
