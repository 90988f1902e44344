// Package disklimits enforces the disks of the limits annotation. See docs/operate/limits.md.
package disklimits

import (
	"fmt"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/cgroup"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/qos/policy"
)

// Policy has no state.
type Policy struct{}

// Info declares the policy.
func (Policy) Info() policy.Info {
	requires := policy.DiskThrottling()
	requires.Partial = true
	return policy.Info{
		Name:        api.FeatureDiskLimits,
		EnabledKey:  "limits.enabled",
		Enabled:     func(s api.Settings) bool { return s.Limits.Enabled },
		Requires:    requires,
		Pace:        policy.EverySecond,
		OnAgentExit: policy.Keep,
	}
}

// Decide sets each limit whose block device has been found.
func (Policy) Decide(in *policy.Input) policy.Result {
	result := policy.Result{State: api.StateActive}
	pods := 0
	for i := range in.Pods {
		pod := &in.Pods[i]
		if len(pod.Disks) > 0 {
			pods++
		}
		for _, d := range pod.Disks {
			name := fmt.Sprintf("device %.64s", d.Limits.Device)
			if d.Limits.Volume != "" {
				name = fmt.Sprintf("volume %.64s", d.Limits.Volume)
			}
			if d.Disk != "" {
				result.Settings = append(result.Settings, diskSettings(in, pod, d, name)...)
			} else if d.Problem != "" {
				result.Refusals = append(result.Refusals, policy.Refusal(pod, "", name+": "+d.Problem))
			}
		}
	}
	result.Reason = policy.Summary("pods with disk limits", pods, result.Refusals)
	if in.Layout.Version == cgroup.V1 {
		result.Reason += "; on cgroup v1 each container has the whole limit, and buffered writes escape it"
	}
	return result
}

func diskSettings(in *policy.Input, pod *metrics.PodSample, d metrics.PodDisk, name string) []plan.Setting {
	settings := in.DiskSettings(pod, d.Disk, d.Limits)
	for i := range settings {
		settings[i].Reason = plan.Reason{Rule: "the pod asks for this limit on " + name}
		settings[i].EventLevel = plan.EventsOnEveryChange
	}
	return settings
}
