package simulation

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
)

// Info returns a pod's PodInfo. It ignores a bad affinity term, as the scheduler's own cache does.
func Info(pod *corev1.Pod) fwk.PodInfo {
	info, _ := framework.NewPodInfo(pod)
	return info
}

// LargestFirst compares two pods by their extended resources, which are the scarcest, then by CPU and by memory.
func LargestFirst(a, b fwk.PodInfo) int {
	extended := func(r fwk.Resource) (sum int64) {
		for _, n := range r.GetScalarResources() {
			sum += n
		}
		return sum
	}
	x := a.CalculateResource().Resource
	y := b.CalculateResource().Resource
	return cmp.Or(
		cmp.Compare(extended(y), extended(x)),
		cmp.Compare(y.GetMilliCPU(), x.GetMilliCPU()),
		cmp.Compare(y.GetMemory(), x.GetMemory()),
	)
}
