package agent

import (
	"encoding/hex"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/cgroup"
	"github.com/headroom-dev/headroom/metrics"
)

// podObject is the little that the agent keeps of a Pod.
type podObject struct {
	metav1.TypeMeta
	metav1.ObjectMeta
	phase corev1.PodPhase
	// pod lacks its class, which also depends on the namespace.
	pod metrics.Pod
}

// DeepCopyObject shares what is never changed.
func (p *podObject) DeepCopyObject() runtime.Object {
	clone := *p
	return &clone
}

func trimPod(p *corev1.Pod) runtime.Object {
	pod := metrics.Pod{
		Owner: cgroup.Owner{UID: p.UID, Namespace: p.Namespace, Name: p.Name},
		Key:   cgroup.PodKey{UID: kubeletUID(p), QoS: p.Status.QOSClass},
	}
	statuses := slices.Concat(p.Status.InitContainerStatuses, p.Status.ContainerStatuses, p.Status.EphemeralContainerStatuses)
	// granted is the pod with the resources that the kubelet has really given it,
	// which differ from the spec while a resize is pending or refused.
	granted := &corev1.Pod{Spec: corev1.PodSpec{
		InitContainers: slices.Clone(p.Spec.InitContainers), Containers: slices.Clone(p.Spec.Containers),
		Resources: p.Spec.Resources, Overhead: p.Spec.Overhead,
	}}
	allLimited := true
	for _, containers := range [][]corev1.Container{granted.Spec.InitContainers, granted.Spec.Containers} {
		for i := range containers {
			c := &containers[i]
			status := statusOf(statuses, c.Name)
			pod.Limited = pod.Limited || cpu(c.Resources.Limits) > 0
			if status.Resources != nil {
				c.Resources = *status.Resources
			}
			limit := cpu(c.Resources.Limits)
			allLimited, pod.Limited = allLimited && limit > 0, pod.Limited || limit > 0
			pod.Containers = append(pod.Containers, metrics.ContainerSpec{Name: c.Name, ID: containerID(status), Limit: limit})
		}
	}
	for _, c := range p.Spec.EphemeralContainers {
		pod.Containers = append(pod.Containers, metrics.ContainerSpec{Name: c.Name, ID: containerID(statusOf(statuses, c.Name))})
	}
	pod.Starting = !slices.ContainsFunc(pod.Containers, func(c metrics.ContainerSpec) bool { return c.ID != "" })
	pod.Request = cpu(resourcehelper.PodRequests(granted, resourcehelper.PodResourcesOptions{}))
	if allLimited || p.Spec.Resources != nil && cpu(p.Spec.Resources.Limits) > 0 {
		pod.Limit, pod.Limited = cpu(resourcehelper.PodLimits(granted, resourcehelper.PodResourcesOptions{})), true
	}
	return &podObject{ObjectMeta: trimMeta(p.ObjectMeta), phase: p.Status.Phase, pod: pod}
}

// kubeletUID is the UID in the pod's cgroup path. A static pod's is in an
// annotation of its mirror pod. That must have a hash's form, so that nobody
// can aim an annotation at an ordinary pod.
func kubeletUID(p *corev1.Pod) string {
	hash, mirror := p.Annotations[corev1.MirrorPodAnnotationKey]
	if raw, err := hex.DecodeString(hash); mirror && err == nil && len(raw) == 16 {
		return hash
	}
	return string(p.UID)
}

func statusOf(statuses []corev1.ContainerStatus, name string) corev1.ContainerStatus {
	if i := slices.IndexFunc(statuses, func(s corev1.ContainerStatus) bool { return s.Name == name }); i >= 0 {
		return statuses[i]
	}
	return corev1.ContainerStatus{}
}

func containerID(status corev1.ContainerStatus) string {
	_, id, _ := strings.Cut(status.ContainerID, "://")
	return id
}

func cpu(resources corev1.ResourceList) api.Millicores {
	return api.Millicores(resources.Cpu().MilliValue())
}

// trimMeta keeps an object's identity and Headroom's own keys.
func trimMeta(m metav1.ObjectMeta) metav1.ObjectMeta {
	ours := func(all map[string]string) map[string]string {
		kept := map[string]string{}
		for key, value := range all {
			if strings.HasPrefix(key, api.Group+"/") {
				kept[key] = value
			}
		}
		return kept
	}
	return metav1.ObjectMeta{
		Namespace: m.Namespace, Name: m.Name, UID: m.UID, ResourceVersion: m.ResourceVersion,
		Labels: ours(m.Labels), Annotations: ours(m.Annotations),
	}
}
