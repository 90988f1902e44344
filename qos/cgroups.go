package qos

import (
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics"
)

// withoutIncompleteCgroups holds back the settings for pods whose cgroup the kubelet has yet to finish.
// The kernel's default would otherwise be taken for the value to restore. The kubelet writes no cpuset there.
func withoutIncompleteCgroups(settings []plan.Setting, pods []metrics.PodSample) []plan.Setting {
	var incomplete []types.UID
	for i := range pods {
		if pods[i].CgroupIncomplete {
			incomplete = append(incomplete, pods[i].Owner.UID)
		}
	}
	if len(incomplete) == 0 {
		return settings
	}
	return slices.DeleteFunc(settings, func(s plan.Setting) bool {
		return s.Value.Knob != plan.KnobCPUs && slices.Contains(incomplete, s.Owner.UID)
	})
}

// withNestedCopies repeats a container's settings for the cgroup below it in which crun keeps the processes.
func withNestedCopies(settings []plan.Setting, pods []metrics.PodSample) []plan.Setting {
	nested := map[workload.CgroupPath]workload.CgroupPath{}
	for i := range pods {
		for j := range pods[i].Running {
			if c := &pods[i].Running[j]; c.Nested != "" {
				nested[c.Cgroup] = c.Nested
			}
		}
	}
	if len(nested) == 0 {
		return settings
	}
	// These have no effect, or are not seen from inside, unless both cgroups have them.
	copied := []plan.Knob{
		plan.KnobQuota, plan.KnobBurst, plan.KnobPeriod, plan.KnobMemoryMax, plan.KnobMemoryMin, plan.KnobMemoryLow,
		plan.KnobSwapMax,
	}
	for _, s := range settings {
		if inner, found := nested[s.Cgroup]; found && slices.Contains(copied, s.Value.Knob) {
			s.Cgroup = inner
			s.EventLevel = plan.NoEvents
			settings = append(settings, s)
		}
	}
	return settings
}
