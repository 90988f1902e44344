package controller

import (
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/headroom-dev/headroom/central/jobs"
	"github.com/headroom-dev/headroom/internal/workload"
)

// trim drops what is large and unused, since every pod, Job and node of the cluster may be kept in memory.
func trim(object any) (any, error) {
	if m, ok := object.(metav1.Object); ok {
		m.SetManagedFields(nil)
		delete(m.GetAnnotations(), corev1.LastAppliedConfigAnnotation)
	}
	switch object := object.(type) {
	case *batchv1.Job:
		object.Spec.Template.Spec = corev1.PodSpec{}
	case *corev1.Node:
		isOther := func(c corev1.NodeCondition) bool { return c.Type != corev1.NodeReady }
		allocatable := workload.Lent(object.Status.Allocatable).Lent()
		allocatable[corev1.ResourcePods] = *object.Status.Allocatable.Pods()
		object.Status = corev1.NodeStatus{
			Allocatable: allocatable,
			Conditions:  slices.Clone(slices.DeleteFunc(object.Status.Conditions, isOther)),
		}
	case *corev1.Pod:
		trimPod(object)
	}
	return object, nil
}

// trimPod leaves one container, with the requests of the whole pod.
func trimPod(pod *corev1.Pod) {
	request := jobs.RequestOf(pod)
	delete(request, corev1.ResourcePods)
	pod.Spec = corev1.PodSpec{
		NodeName:      pod.Spec.NodeName,
		SchedulerName: pod.Spec.SchedulerName,
		Containers:    []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: request.List()}}},
	}
	unused := func(c corev1.PodCondition) bool { return c.Type != corev1.PodScheduled }
	pod.Status = corev1.PodStatus{
		Phase:      pod.Status.Phase,
		Conditions: slices.Clone(slices.DeleteFunc(pod.Status.Conditions, unused)),
	}
}
