package qos

import (
	"time"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/qos/policy"
)

// usualStartup is longer than an agent takes to hear from a reachable API server.
const usualStartup = 10 * time.Second

// Shutdown is a stopping agent's final plan.
func (d *Decision) Shutdown(now time.Time) plan.Plan {
	return plan.Plan{
		Time:         now,
		Shutdown:     true,
		KubeletValue: d.Plan.KubeletValue,
		KeepPrevious: policiesWith(policy.Keep),
	}
}

// AtStart is a new agent's first plan: the part of a killed agent's final one that cannot wait, and needs no pods.
func AtStart(now time.Time) plan.Plan {
	return plan.Plan{
		Time:     now,
		Shutdown: true,
		KubeletValue: func(_ workload.CgroupPath, knob plan.Knob) (plan.Value, bool) {
			return plan.MemoryHigh(plan.Unlimited), knob == plan.KnobMemoryHigh
		},
		NotRunThisTick: append(policiesWith(policy.Keep), policiesWith(policy.Release)...),
	}
}

// WhilePodsUnknown is the plan of an agent that cannot list its pods yet. Once it has waited for usualStartup,
// it releases the settings that a killed agent has left and that are safe only while an agent watches them.
func WhilePodsUnknown(now time.Time, waited time.Duration) plan.Plan {
	p := plan.Plan{Time: now, PodsUnknown: true, KeepPrevious: policiesWith(policy.Keep)}
	if waited < usualStartup {
		p.KeepPrevious = append(p.KeepPrevious, policiesWith(policy.Release)...)
	}
	return p
}

func policiesWith(do policy.OnAgentExit) (names []api.FeatureName) {
	for _, info := range Policies() {
		if info.OnAgentExit == do {
			names = append(names, info.Name)
		}
	}
	return names
}
