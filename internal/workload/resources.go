package workload

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	resourcehelper "k8s.io/component-helpers/resource"
	"k8s.io/utils/ptr"

	"github.com/headroom-dev/headroom/api"
)

// ReadResources fills in a pod's containers, requests and limits. They are what
// the kubelet has granted, which differs from the spec while a resize is pending or refused.
func (p *Pod) ReadResources(source *corev1.Pod) {
	statuses := slices.Concat(
		source.Status.InitContainerStatuses,
		source.Status.ContainerStatuses,
		source.Status.EphemeralContainerStatuses,
	)
	granted := &corev1.Pod{Spec: corev1.PodSpec{
		InitContainers: slices.Clone(source.Spec.InitContainers), Containers: slices.Clone(source.Spec.Containers),
		Overhead: source.Spec.Overhead,
	}}
	p.StatusFromCgroup = source.Status.Resources != nil
	granted.Spec.Resources, p.ResourcesUncertain = podLevelResources(source)
	p.ResizeAsked = p.ResourcesUncertain || resizeAsked(source, statuses)
	p.RuntimeClass = ptr.Deref(source.Spec.RuntimeClassName, "")
	add := func(c *corev1.Container, kind ContainerKind) {
		spec, status := newContainerSpec(c.Name, kind, statuses)
		spec.Borrowed = Lent(c.Resources.Requests)
		spec.BorrowLimit = Lent(c.Resources.Limits)
		spec.Probes = readProbes(c, status)
		spec.HugePages = hasHugePages(&c.Resources) || hasHugePages(source.Spec.Resources)
		for name := range c.Resources.Limits {
			p.WantsGPU = p.WantsGPU || name == api.GPUResource || strings.HasPrefix(string(name), "nvidia.com/")
		}
		wanted := Native(c.Resources.Limits).CPU
		if status.Resources != nil {
			c.Resources = *status.Resources
		}
		limit := Native(c.Resources.Limits)
		request := Native(c.Resources.Requests)
		spec.Request = request.CPU
		spec.Limit = limit.CPU
		spec.MemoryRequest = request.Memory
		spec.MemoryLimit = limit.Memory
		p.HasCPULimit = p.HasCPULimit || wanted > 0 || limit.CPU > 0
		// A container that has ended keeps its last status, and the kubelet reports no limit below 10m.
		limitDiffers := wanted > 0 && max(wanted, MinQuota) != max(limit.CPU, MinQuota)
		p.Resizing = p.Resizing || status.State.Running != nil && limitDiffers
		p.Containers = append(p.Containers, spec)
	}
	for i, c := range granted.Spec.InitContainers {
		kind := Init
		if c.RestartPolicy != nil && *c.RestartPolicy == corev1.ContainerRestartPolicyAlways {
			kind = Sidecar
		}
		add(&granted.Spec.InitContainers[i], kind)
	}
	for i := range granted.Spec.Containers {
		add(&granted.Spec.Containers[i], Regular)
	}
	for _, c := range source.Spec.EphemeralContainers {
		spec, _ := newContainerSpec(c.Name, Ephemeral, statuses)
		p.Containers = append(p.Containers, spec)
	}

	request := Native(resourcehelper.PodRequests(granted, resourcehelper.PodResourcesOptions{}))
	limit := podLimits(granted)
	p.Request = request.CPU
	p.MemoryRequest = request.Memory
	p.Limit = limit.CPU
	p.MemoryLimit = limit.Memory
	p.Borrowed = Lent(resourcehelper.PodRequests(source, resourcehelper.PodResourcesOptions{}))
	p.Overhead = Native(source.Spec.Overhead)
	p.HasCPULimit = p.HasCPULimit || limit.CPU > 0
	p.NextLimit = podLimits(source).CPU
	// A resize that is deferred or infeasible can stay so for ever.
	p.Resizing = p.Resizing && !slices.ContainsFunc(source.Status.Conditions, func(c corev1.PodCondition) bool {
		isCurrent := c.ObservedGeneration == 0 || c.ObservedGeneration == source.Generation
		return c.Type == corev1.PodResizePending && isCurrent
	})
}

// podLevelResources never reads status.resources. The kubelet fills that from the pod's cgroup, so it
// shows what we have written there. A container's status comes from the runtime's own record, and is safe.
func podLevelResources(pod *corev1.Pod) (resources *corev1.ResourceRequirements, mayBeResizing bool) {
	if pod.Spec.Resources == nil {
		return nil, false
	}
	unseen := pod.Status.ObservedGeneration != 0 && pod.Status.ObservedGeneration < pod.Generation
	mayBeResizing = unseen || slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodResizePending || c.Type == corev1.PodResizeInProgress
	})
	if mayBeResizing && pod.Status.AllocatedResources != nil {
		return &corev1.ResourceRequirements{
			Requests: pod.Status.AllocatedResources,
			Limits:   pod.Spec.Resources.Limits,
		}, true
	}
	return pod.Spec.Resources, mayBeResizing
}

func hasHugePages(resources *corev1.ResourceRequirements) bool {
	if resources == nil {
		return false
	}
	for name, amount := range resources.Limits {
		if strings.HasPrefix(string(name), corev1.ResourceHugePagesPrefix) && !amount.IsZero() {
			return true
		}
	}
	return false
}

// resizeAsked reports a resize from the moment of the request, before the kubelet has acted on it.
func resizeAsked(pod *corev1.Pod, statuses []corev1.ContainerStatus) bool {
	// The kubelet raises amounts that are below the kernel's minimum, and reports the raised ones.
	least := Amount{CPU: MinQuota}
	differ := func(asked, granted corev1.ResourceList) bool {
		return Native(asked).Max(least) != Native(granted).Max(least)
	}
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		_, status := newContainerSpec(c.Name, Regular, statuses)
		if status.State.Running == nil || status.Resources == nil {
			continue
		}
		asked, granted := c.Resources, status.Resources
		if differ(asked.Requests, granted.Requests) || differ(asked.Limits, granted.Limits) {
			return true
		}
	}
	return false
}

// Classify sets the class, once the resources are read. A pod that borrows, and
// names no class itself, is batch work. The error is as for api.ClassOf.
func (p *Pod) Classify(source, namespace metav1.Object) (err error) {
	p.Class, err = api.ClassOf(source, namespace)
	if p.Borrowed != (Amount{}) && !NamesClass(source) {
		p.Class = api.ClassBatch
	}
	return err
}

// NamesClass reports whether a pod has the class annotation or label, valid or not.
func NamesClass(pod metav1.Object) bool {
	_, annotated := pod.GetAnnotations()[api.ClassKey]
	_, labelled := pod.GetLabels()[api.ClassKey]
	return annotated || labelled
}

func newContainerSpec(
	name string, kind ContainerKind, statuses []corev1.ContainerStatus,
) (spec ContainerSpec, status corev1.ContainerStatus) {
	if i := slices.IndexFunc(statuses, func(s corev1.ContainerStatus) bool { return s.Name == name }); i >= 0 {
		status = statuses[i]
	}
	spec = ContainerSpec{Name: name, Kind: kind}
	_, spec.ID, _ = strings.Cut(status.ContainerID, "://")
	if running := status.State.Running; running != nil {
		spec.Started = running.StartedAt.Time
	}
	return spec, status
}

// podLimits leaves a resource unlimited unless the pod, or each container, has a limit on it.
func podLimits(p *corev1.Pod) Amount {
	sum := resourcehelper.PodLimits(p, resourcehelper.PodResourcesOptions{})
	for name := range sum {
		unlimited := func(c corev1.Container) bool { return c.Resources.Limits.Name(name, "").IsZero() }
		hasPodLimit := p.Spec.Resources != nil && !p.Spec.Resources.Limits.Name(name, "").IsZero()
		anyUnlimited := slices.ContainsFunc(p.Spec.Containers, unlimited) ||
			slices.ContainsFunc(p.Spec.InitContainers, unlimited)
		if !hasPodLimit && anyUnlimited {
			delete(sum, name)
		}
	}
	return Native(sum)
}
