package park

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/qos/policy"
)

// keepServicesInMemory takes away the swap that the kubelet may have given Burstable pods, the only ones that get any.
// What is in swap already stays there.
func keepServicesInMemory(in *policy.Input) (settings []plan.Setting) {
	for i := range in.Pods {
		pod := &in.Pods[i]
		if !pod.Batch() && pod.Key.QoS == corev1.PodQOSBurstable && pod.Memory.OK && !isNearALimit(pod) {
			settings = append(settings, plan.Setting{
				Cgroup: pod.Cgroup, Value: plan.SwapMax(0), Owner: pod.Owner, EventLevel: plan.NoEvents,
				Reason: plan.Reason{Rule: "batch work is swapped before any service"},
			})
		}
	}
	return settings
}

// isNearALimit reports a pod that may swap for its own sake, and would be killed if it could not.
func isNearALimit(pod *metrics.PodSample) bool {
	isNear := func(limit api.Bytes) bool { return limit > 0 && pod.MemoryStat.Unreclaimable()+pod.Swapped > limit/2 }
	return isNear(pod.MemoryLimit) ||
		slices.ContainsFunc(pod.Containers, func(c workload.ContainerSpec) bool { return isNear(c.MemoryLimit) })
}
