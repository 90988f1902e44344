package borrow

import (
	"slices"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/koordinator"
	"github.com/headroom-dev/headroom/internal/workload"
)

// NotAllowed is the reason for a pod whose Namespace fails Allows.
const NotAllowed = "its Namespace does not allow borrowing"

// Allows reports whether any pod of a namespace may borrow.
func Allows(namespace metav1.Object) bool {
	value := namespace.GetLabels()[api.BorrowKey]
	return value == "true" || value == api.BorrowAllowed
}

// Labelled reports whether a pod's own label, or else its namespace's, asks for lent capacity.
func Labelled(pod, namespace metav1.Object) bool {
	value, own := pod.GetLabels()[api.BorrowKey]
	if !own {
		value = namespace.GetLabels()[api.BorrowKey]
	}
	return value == "true"
}

// optsIn reports whether a pod asks for lent capacity itself.
func optsIn(pod *corev1.Pod) bool {
	return pod.Labels[api.BorrowKey] == "true" || !Converted(pod) && Amount(pod) != workload.Amount{}
}

// WhyNotByNamespace says why a namespace's label does not take a pod. It is empty if it does, or if the pod opts in.
func WhyNotByNamespace(pod *corev1.Pod) string {
	switch {
	case optsIn(pod):
		return ""
	case pod.Spec.RestartPolicy == "" || pod.Spec.RestartPolicy == corev1.RestartPolicyAlways:
		return "it does not run to completion, so it needs the label itself"
	case leadsOthers(pod):
		return "other pods depend on it, so it needs the label itself"
	}
	return ""
}

// leadsOthers looks for the pods that never restart, but whose eviction would end other pods' work.
func leadsOthers(pod *corev1.Pod) bool {
	return pod.Labels["spark-role"] == "driver" ||
		pod.Labels["ray.io/node-type"] == "head" ||
		pod.Labels["app.kubernetes.io/component"] == "runner-scale-set-listener"
}

// WhyNot says why a pod must stay on ordinary capacity, whoever asks for it to borrow. It is empty if it may.
func WhyNot(pod *corev1.Pod, namespace metav1.Object) string {
	_, evictionSet := pod.Annotations[api.EvictionKey]
	isDaemonSet := func(owner metav1.OwnerReference) bool { return owner.Kind == "DaemonSet" }
	switch {
	case Converted(pod):
		return ""
	case slices.ContainsFunc(pod.OwnerReferences, isDaemonSet):
		return "it belongs to a DaemonSet"
	case namesOtherClass(pod) || inheritsOtherClass(pod, namespace):
		return "its class is not batch"
	case strings.HasPrefix(pod.Spec.PriorityClassName, "system-"):
		return "its priority is critical"
	case pod.Spec.SchedulingGroup != nil:
		return "it must keep the priority of its PodGroup"
	case pod.Spec.NodeName != "":
		return "it names its node, which may have nothing to lend"
	case isForWindows(&pod.Spec):
		return "it is for Windows"
	case evictionSet:
		return "it has the annotation " + api.EvictionKey
	case readsMovedRequests(&pod.Spec):
		return "it reads requests through a Downward API volume, or reads another container's"
	}
	return ""
}

// WhyNotGuarded says why the guard, with its default values, would refuse a pod once it was converted.
func WhyNotGuarded(pod *corev1.Pod) string {
	guarded := append(koordinator.EvictionAndMemoryKeys(), api.LimitsKey, api.EvictionKey, api.MemoryQoSKey)
	isSet := func(key string) bool { return metav1.HasAnnotation(pod.ObjectMeta, key) }
	switch {
	case namesOtherClass(pod):
		return "its class is not batch"
	case slices.ContainsFunc(guarded, isSet):
		return "the guard allows a borrower no annotation that changes its limits"
	case pod.Spec.PriorityClassName != "" && pod.Spec.PriorityClassName != PriorityClass:
		return "the guard does not allow a borrower its PriorityClass"
	case pod.Spec.Resources != nil:
		return "the guard allows a borrower no pod-level resources"
	}
	return ""
}

// RefusedBy reports whether a LimitRange refuses a borrower, which requests 0 of CPU and memory.
func RefusedBy(limitRange corev1.LimitRangeSpec) bool {
	for _, item := range limitRange.Limits {
		for _, l := range lendables() {
			_, hasRatio := item.MaxLimitRequestRatio[l.name]
			if hasRatio || !item.Min.Name(l.name, "").IsZero() {
				return true
			}
		}
	}
	return false
}

// CountsEvictionAsSuccess reports whether a Job counts an evicted pod that exits with 0 as done. From Kubernetes 1.36
// the chart's policies prevent that.
func CountsEvictionAsSuccess(job *batchv1.JobSpec) bool {
	return job.PodFailurePolicy != nil || job.PodReplacementPolicy != nil && *job.PodReplacementPolicy == batchv1.Failed
}

func namesOtherClass(pod *corev1.Pod) bool {
	batchClasses := koordinator.BatchClasses()
	batchClasses[api.ClassKey] = string(api.ClassBatch)
	for key, batch := range batchClasses {
		for _, source := range []map[string]string{pod.Annotations, pod.Labels} {
			if class, found := source[key]; found && !strings.EqualFold(strings.TrimSpace(class), batch) {
				return true
			}
		}
	}
	return false
}

func inheritsOtherClass(pod *corev1.Pod, namespace metav1.Object) bool {
	if optsIn(pod) || workload.NamesClass(pod) {
		return false
	}
	for _, source := range []map[string]string{namespace.GetAnnotations(), namespace.GetLabels()} {
		if class, found := source[api.ClassKey]; found {
			return !strings.EqualFold(strings.TrimSpace(class), string(api.ClassBatch))
		}
	}
	return false
}

func isForWindows(spec *corev1.PodSpec) bool {
	return spec.OS != nil && spec.OS.Name == corev1.Windows || spec.NodeSelector[corev1.LabelOSStable] == "windows"
}

// readsMovedRequests looks for the uses of the Downward API that would read zero. A container's own requests in its
// environment are not among them: Convert writes those out.
func readsMovedRequests(spec *corev1.PodSpec) bool {
	var files []corev1.DownwardAPIVolumeFile
	for _, volume := range spec.Volumes {
		if volume.DownwardAPI != nil {
			files = append(files, volume.DownwardAPI.Items...)
		}
		if volume.Projected == nil {
			continue
		}
		for _, source := range volume.Projected.Sources {
			if source.DownwardAPI != nil {
				files = append(files, source.DownwardAPI.Items...)
			}
		}
	}
	for _, file := range files {
		if requestRead(file.ResourceFieldRef) != "" {
			return true
		}
	}
	for _, c := range slices.Concat(spec.InitContainers, spec.Containers) {
		for _, variable := range c.Env {
			field := fieldOf(variable)
			if requestRead(field) != "" && field.ContainerName != "" && field.ContainerName != c.Name {
				return true
			}
		}
	}
	return false
}

func fieldOf(variable corev1.EnvVar) *corev1.ResourceFieldSelector {
	if variable.ValueFrom == nil {
		return nil
	}
	return variable.ValueFrom.ResourceFieldRef
}

// requestRead is cpu or memory if the field is that request, and otherwise empty.
func requestRead(field *corev1.ResourceFieldSelector) corev1.ResourceName {
	if field == nil || field.Resource != "requests.cpu" && field.Resource != "requests.memory" {
		return ""
	}
	return corev1.ResourceName(strings.TrimPrefix(field.Resource, "requests."))
}
