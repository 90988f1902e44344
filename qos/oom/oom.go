// Package oom makes batch work the OOM killer's first choice. The kubelet scores a pod by its
// requests, which would put a Guaranteed batch pod behind most services. See docs/operate/memory.md.
package oom

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/qos/policy"
)

// Policy has no state.
type Policy struct{}

// Info declares the policy.
func (Policy) Info() policy.Info {
	return policy.Info{
		Name:            api.FeatureOOMPriority,
		EnabledKey:      policy.MemoryQoSKey,
		Enabled:         policy.MemoryQoSEnabled,
		Pace:            policy.EverySecond,
		OnAgentExit:     policy.Keep,
		BoundsBorrowers: true,
	}
}

// Decide raises the score of each batch container.
func (Policy) Decide(in *policy.Input) policy.Result {
	result := policy.Result{
		State:  api.StateActive,
		Reason: "batch pods have the highest OOM score",
		OnContainerStart: func(pod *metrics.PodSample, _ *plan.Pins) []plan.Setting {
			return settingsFor(pod, in.Settings)
		},
	}
	for _, pod := range in.BatchPods() {
		result.Settings = append(result.Settings, settingsFor(pod, in.Settings)...)
	}
	return result
}

func settingsFor(pod *metrics.PodSample, config api.Settings) (settings []plan.Setting) {
	// A BestEffort pod has the highest score already.
	if !pod.Batch() || pod.Key.QoS == corev1.PodQOSBestEffort || !pod.Overrides.Apply(config).Memory.QoS.Enabled {
		return nil
	}
	for _, c := range pod.Running {
		// Killing the sandbox would free nothing.
		if c.Name != "" {
			settings = append(settings, plan.Setting{
				Cgroup: c.Cgroup, Value: plan.KilledFirst(), Owner: pod.Owner.WithContainer(c.Name),
				Reason: plan.Reason{Rule: "batch work is killed first in an OOM"}, EventLevel: plan.NoEvents,
			})
		}
	}
	return settings
}
