package limits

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

// A memory limit under tooLittleMemory is taken for a number that lacks its unit.
// The runtime itself needs startingMemory to start a container.
const tooLittleMemory, startingMemory api.Bytes = 4 << 20, 16 << 20

// largestPage is more than the kernel rounds a memory limit down by.
const largestPage api.Bytes = 64 << 10

// podLimits is the CPU and memory limits that Headroom sets on a pod. Zero is none.
type podLimits struct {
	pod        workload.Amount
	containers map[string]workload.Amount
	refusals   []plan.Record
}

// resolve starts from the limits on lent resources, and applies the annotation.
func resolve(pod *metrics.PodSample, settings api.Settings) podLimits {
	l := podLimits{containers: make(map[string]workload.Amount, len(pod.Containers))}
	var annotated map[string]api.ContainerLimits
	if settings.Limits.Enabled {
		annotated = l.annotated(pod)
	}
	for _, spec := range pod.Containers {
		limit := spec.BorrowLimit
		asked := annotated[spec.Name]
		if asked.CPU > 0 && spec.Limit > 0 || asked.Memory > 0 && spec.MemoryLimit > 0 {
			l.refuse(pod, spec.Name, "Kubernetes sets this limit, so change it with the resize subresource")
			asked = api.ContainerLimits{}
		}
		limit = workload.Amount{CPU: cmp.Or(asked.CPU, limit.CPU), Memory: cmp.Or(asked.Memory, limit.Memory)}
		// The API server takes 500m or 2 for batch-cpu, which are one and two millicores.
		if limit.CPU > 0 && limit.CPU < workload.MinQuota {
			const format = "%s counts millicores, so this limit is %v; it gets the kernel's least, %v"
			l.refuse(pod, spec.Name, fmt.Sprintf(format, api.BatchCPU, limit.CPU, workload.MinQuota))
			limit.CPU = workload.MinQuota
		}
		if limit.Memory > 0 && limit.Memory < tooLittleMemory {
			const format = "%s counts bytes, so this limit is %d bytes; it gets %s, in which a container can start"
			l.refuse(pod, spec.Name, fmt.Sprintf(format, api.BatchMemory, limit.Memory, startingMemory.Mi()))
			limit.Memory = startingMemory
		}
		l.noteLowerLimits(pod, spec, limit)
		hasName := func(r metrics.ContainerSample) bool { return r.Name == spec.Name }
		if i := slices.IndexFunc(pod.Running, hasName); i >= 0 {
			limit.Memory = l.fitMemory(pod, pod.Running[i], limit.Memory)
		}
		l.containers[spec.Name] = limit
	}
	l.pod.CPU = podLimit(pod, pod.Overhead.CPU, func(s workload.ContainerSpec) api.Millicores {
		return cmp.Or(l.containers[s.Name].CPU, s.Limit)
	})
	l.pod.Memory = podLimit(pod, pod.Overhead.Memory, func(s workload.ContainerSpec) api.Bytes {
		return cmp.Or(l.containers[s.Name].Memory, s.MemoryLimit)
	})
	return l
}

// noteLowerLimits records an ordinary limit that is lower than the one on lent resources, and so wins.
// The pod's owner may never have written it.
func (l *podLimits) noteLowerLimits(pod *metrics.PodSample, spec workload.ContainerSpec, limit workload.Amount) {
	const lower = "its ordinary %s limit of %v, which a LimitRange may have added, holds it below its %s limit of %v"
	if spec.Limit > 0 && spec.Limit < limit.CPU {
		l.refuse(pod, spec.Name, fmt.Sprintf(lower, "cpu", spec.Limit, api.BatchCPU, limit.CPU))
	}
	if spec.MemoryLimit > 0 && spec.MemoryLimit < limit.Memory {
		why := fmt.Sprintf(lower, "memory", spec.MemoryLimit.Mi(), api.BatchMemory, limit.Memory.Mi())
		l.refuse(pod, spec.Name, why)
	}
}

// annotated gives the annotation's limits by container.
func (l *podLimits) annotated(pod *metrics.PodSample) map[string]api.ContainerLimits {
	asked := pod.Overrides.Limits
	annotated := map[string]api.ContainerLimits{}
	if asked.ContainerLimits != (api.ContainerLimits{}) {
		regular := slices.DeleteFunc(slices.Clone(pod.Containers), func(s workload.ContainerSpec) bool {
			return s.Kind != workload.Regular
		})
		if len(regular) == 1 {
			annotated[regular[0].Name] = asked.ContainerLimits
		} else {
			l.refuse(pod, "", "the pod has several containers, so put cpu and memory under containers.NAME")
		}
	}
	for _, name := range slices.Sorted(maps.Keys(asked.Containers)) {
		if slices.ContainsFunc(pod.Containers, func(s workload.ContainerSpec) bool { return s.Name == name }) {
			own := asked.Containers[name]
			annotated[name] = api.ContainerLimits{
				CPU:    cmp.Or(own.CPU, annotated[name].CPU),
				Memory: cmp.Or(own.Memory, annotated[name].Memory),
			}
		} else {
			l.refuse(pod, "", fmt.Sprintf("the pod has no container named %.64q", name))
		}
	}
	if len(annotated) > 0 && !pod.Batch() {
		l.refuse(pod, "", "cpu and memory are for batch pods; change this pod's with the resize subresource")
		return nil
	}
	return annotated
}

// fitMemory returns the new limit, unless that would get the container OOM-killed. It then keeps the limit that
// Headroom has set before. A borrower that has none is held a little above its use, so that it grows no further.
func (l *podLimits) fitMemory(pod *metrics.PodSample, running metrics.ContainerSample, limit api.Bytes) api.Bytes {
	now, floor := running.MemoryMax, running.MemoryFloor
	// The file holds whole pages, so a limit that is in force is never above this one.
	if limit == 0 || !now.OK || !floor.OK || limit >= now.Value || limit > floor.Value {
		return limit
	}
	kept := now.Value
	rule := "the memory limit is below current use, so it waits until use falls"
	kubeletLimit := cmp.Or(running.MemoryLimit, pod.MemoryLimit, plan.Unlimited)
	if lent := running.BorrowLimit.Memory; lent > 0 && kubeletLimit-now.Value < largestPage {
		kept = min(kept, max(lent, floor.Value+max(floor.Value/8, startingMemory)))
		rule = "the memory limit is below current use, so the container is held near its current use until that falls"
	}
	l.refusals = append(l.refusals, plan.Record{
		Owner: pod.Owner.WithContainer(running.Name), Cgroup: running.Cgroup, New: limit.Mi(),
		Reason: plan.Reason{
			Rule: rule, Measured: floor.Value.Mi() + " in use without page cache", Threshold: limit.Mi(), Public: true,
		},
	})
	if kept == plan.Unlimited {
		return 0
	}
	return kept
}

func (l *podLimits) refuse(pod *metrics.PodSample, container, why string) {
	l.refusals = append(l.refusals, policy.Refusal(pod, container, why))
}

// podLimit sums as the kubelet does. It is zero unless every container has a limit.
func podLimit[T api.Millicores | api.Bytes](
	pod *metrics.PodSample, overhead T, limitOf func(workload.ContainerSpec) T,
) T {
	var sidecars, regular, most T
	for _, spec := range pod.Containers {
		limit := limitOf(spec)
		if limit == 0 && spec.Kind != workload.Ephemeral {
			return 0
		}
		switch spec.Kind {
		case workload.Sidecar:
			sidecars += limit
		case workload.Init:
			most = max(most, sidecars+limit)
		case workload.Regular:
			regular += limit
		case workload.Ephemeral:
			most = max(most, limit)
		}
	}
	return max(most, sidecars+regular) + overhead
}

// Applied returns a pod as if the kubelet had set its limits, which is how other policies must see it.
func Applied(pod *metrics.PodSample, settings api.Settings) *metrics.PodSample {
	if !pod.HasHeadroomLimits() {
		return pod
	}
	view, spec := *pod, *pod.Pod
	view.Pod = &spec
	spec.Request = max(pod.Request, pod.Borrowed.CPU)
	l := resolve(pod, settings)
	spec.Limit = workload.LowerLimit(spec.Limit, l.pod.CPU)
	spec.MemoryLimit = workload.LowerLimit(spec.MemoryLimit, l.pod.Memory)
	for _, limit := range l.containers {
		spec.HasCPULimit = spec.HasCPULimit || limit.CPU > 0
	}
	view.Running = slices.Clone(pod.Running)
	for i, r := range view.Running {
		view.Running[i].Limit = workload.LowerLimit(r.Limit, l.containers[r.Name].CPU)
	}
	return &view
}
