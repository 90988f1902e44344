// Package protect keeps reclaim away from the memory that services have requested. See docs/operate/memory.md.
package protect

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/qos/policy"
)

type protection struct{ min, low api.Bytes }

// Policy has no state.
type Policy struct{}

// Info declares the policy.
func (Policy) Info() policy.Info {
	return policy.Info{
		Name:       api.FeatureMemoryProtection,
		EnabledKey: policy.MemoryQoSKey,
		Enabled:    policy.MemoryQoSEnabled,
		Requires: policy.Requirement{
			Needs: "cgroup v2",
			Fix:   policy.BootWithCgroupV2,
			Check: policy.CgroupFile("", "memory.min"),
		},
		Pace:        policy.EverySecond,
		OnAgentExit: policy.Keep,
	}
}

// Decide protects each container, its pod and every cgroup above: an ancestor at zero cancels all protection below it.
func (Policy) Decide(in *policy.Input) policy.Result {
	const rule = "requested memory is protected from reclaim"
	var settings []plan.Setting
	ancestors := map[workload.CgroupPath]protection{}
	pods := 0
	for i := range in.Pods {
		pod := &in.Pods[i]
		ofPod := protectionOf(pod, pod.MemoryRequest, in.Settings)
		if ofPod == (protection{}) || !pod.Memory.OK && len(pod.Running) == 0 {
			continue
		}
		pods++
		settings = ofPod.appendTo(settings, pod.Cgroup, pod.Owner, rule)
		for _, path := range pod.Cgroup.Ancestors() {
			ancestors[path] = protection{ancestors[path].min + ofPod.min, ancestors[path].low + ofPod.low}
		}
		// What only the pod requests is for the containers that request nothing.
		unassigned := pod.MemoryRequest
		for _, c := range pod.Containers {
			unassigned -= c.MemoryRequest
		}
		for _, c := range pod.Running {
			if c.Name != "" {
				own := protectionOf(pod, cmp.Or(c.MemoryRequest, max(0, unassigned)), in.Settings)
				settings = own.appendTo(settings, c.Cgroup, pod.Owner.WithContainer(c.Name), rule)
			}
		}
	}
	for _, path := range slices.Sorted(maps.Keys(ancestors)) {
		settings = ancestors[path].appendTo(settings, path, workload.Owner{}, "a parent carries its pods' protection")
	}
	return policy.Result{State: api.StateActive, Reason: fmt.Sprintf("protected pods: %d", pods), Settings: settings}
}

func (p protection) appendTo(
	settings []plan.Setting, path workload.CgroupPath, owner workload.Owner, rule string,
) []plan.Setting {
	for _, value := range []plan.Value{plan.MemoryMin(p.min), plan.MemoryLow(p.low)} {
		if value.Number > 0 {
			settings = append(settings, plan.Setting{
				Cgroup: path,
				Value:  value,
				Owner:  owner,
				Reason: plan.Reason{Rule: rule},
			})
		}
	}
	return settings
}

func protectionOf(pod *metrics.PodSample, request api.Bytes, settings api.Settings) protection {
	if pod.Batch() || pod.Class == api.ClassNone {
		return protection{}
	}
	config := pod.Overrides.Apply(settings).Memory.QoS
	if !config.Enabled {
		return protection{}
	}
	return protection{config.MinPercent.OfBytes(request), config.LowPercent.OfBytes(request)}
}

// ReservedCache is the page cache of a pod that is not batch work's to take: all that
// its protection covers, or else its active cache, as far as its request does.
func ReservedCache(pod *metrics.PodSample, settings api.Settings) api.Bytes {
	if pod.Batch() || !pod.Memory.OK {
		return 0
	}
	amount := protectionOf(pod, pod.MemoryRequest, settings)
	stat := pod.MemoryStat
	covered := min(stat.Cache, max(amount.min, amount.low)-stat.Unreclaimable())
	return max(0, covered, min(stat.Cache-stat.Inactive, pod.MemoryRequest-stat.Unreclaimable()))
}
