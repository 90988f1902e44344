package qos

import (
	"cmp"
	"slices"
	"sync"

	"github.com/opencontainers/runtime-spec/specs-go"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/cpuset"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/cgroup"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics"
)

// KubeletValues derives from the pods what each knob would be, had Headroom never touched it.
func KubeletValues(s *metrics.Snapshot) plan.KubeletValues { return kubeletValues(s, s.Pods) }

// kubeletValuesWith is KubeletValues with one pod added to the snapshot, or replacing its older version.
func kubeletValuesWith(s *metrics.Snapshot, pod metrics.PodSample) plan.KubeletValues {
	return func(path workload.CgroupPath, knob plan.Knob) (plan.Value, bool) {
		pods := []metrics.PodSample{pod}
		// Only a parent's value depends on the other pods.
		if len(path) < len(pod.Cgroup) {
			isSame := func(other metrics.PodSample) bool { return other.Key == pod.Key }
			pods = append(pods, slices.DeleteFunc(slices.Clone(s.Pods), isSame)...)
		}
		return kubeletValues(s, pods)(path, knob)
	}
}

func kubeletValues(s *metrics.Snapshot, pods []metrics.PodSample) plan.KubeletValues {
	// The index is built lazily: most ticks ask for no value, and the first asks for every knob's.
	index := sync.OnceValue(func() map[workload.CgroupPath]*metrics.PodSample {
		byCgroup := make(map[workload.CgroupPath]*metrics.PodSample, len(pods))
		for i := range pods {
			byCgroup[pods[i].Cgroup] = &pods[i]
		}
		return byCgroup
	})
	return func(path workload.CgroupPath, knob plan.Knob) (plan.Value, bool) {
		for _, qos := range []corev1.PodQOSClass{corev1.PodQOSBurstable, corev1.PodQOSBestEffort} {
			if knob == plan.KnobWeight && path == s.Layout.Parent(qos) {
				return plan.Weight(sumRequests(pods, qos)), true
			}
		}
		resources, found := resourcesAt(index(), path)
		switch {
		case !found:
			return plan.Value{}, false
		case knob != plan.KnobCPUs:
			return plan.ValueIn(resources, knob)
			// On v2 a cgroup inherits its set. Writing the current CPUs would permanently
			// leave out one that is offline.
		case s.Layout.Version == cgroup.V2:
			return plan.CPUs(cpuset.New()), true
		}
		return plan.CPUs(s.CPUSets.Usable), !s.CPUSets.Usable.IsEmpty()
	}
}

// resourcesAt finds the pod or the container that a cgroup is for.
func resourcesAt(
	pods map[workload.CgroupPath]*metrics.PodSample, path workload.CgroupPath,
) (specs.LinuxResources, bool) {
	if pod := pods[path]; pod != nil {
		return pod.LinuxResources(), true
	}
	if pod := cmp.Or(pods[path.Parent()], pods[path.Parent().Parent()]); pod != nil {
		for _, c := range pod.Running {
			if c.Cgroup == path || c.Nested == path {
				return pod.ContainerLinuxResources(c.ContainerSpec), true
			}
		}
	}
	return specs.LinuxResources{}, false
}

func sumRequests(pods []metrics.PodSample, qos corev1.PodQOSClass) (sum api.Millicores) {
	for i := range pods {
		if pods[i].Key.QoS == qos {
			sum += pods[i].Request
		}
	}
	return sum
}
