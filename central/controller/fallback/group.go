package fallback

import (
	"cmp"
	"maps"
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/central/controller/work"
	"github.com/headroom-dev/headroom/internal/borrow"
	"github.com/headroom-dev/headroom/internal/workload"
)

const (
	byGroup = "group"
	// jobLabel has the UID of the Job that a placeholder's borrower belongs to.
	jobLabel = "placeholder.headroom.dev/job"
)

// group is a Job with its pods, or a pod that no Job owns.
type group struct {
	uid   types.UID
	isJob bool
}

// state is what the caches hold of a group.
type state struct {
	group
	// job is nil if there is none, or if the cache lacks it.
	job       *batchv1.Job
	borrowers []*corev1.Pod
	// placeholders is by the borrower's UID.
	placeholders map[types.UID]*corev1.Pod
}

// subject is what Events about a pod's fallback go on.
func (s state) subject(pod *corev1.Pod) runtime.Object {
	if s.job != nil {
		return s.job
	}
	return pod
}

func groupOf(pod *corev1.Pod) group {
	if job := borrow.JobOf(pod); job != nil {
		return group{job.UID, true}
	}
	if borrower := pod.Labels[workload.PlaceholderLabel]; borrower != "" {
		return group{types.UID(cmp.Or(pod.Labels[jobLabel], borrower)), pod.Labels[jobLabel] != ""}
	}
	return group{uid: pod.UID}
}

func indexByGroup(object any) ([]string, error) {
	switch object := object.(type) {
	case *batchv1.Job:
		return []string{string(object.UID)}, nil
	case *corev1.Pod:
		return []string{string(groupOf(object).uid)}, nil
	}
	return nil, nil
}

func ofGroup[T any](informer cache.SharedIndexInformer, g group) []*T {
	return work.ByIndex[T](informer.GetIndexer(), byGroup, string(g.uid))
}

// byName returns nil if there is no such object. An informer's store never fails.
func byName[T metav1.Object](informer cache.SharedIndexInformer, name string) T {
	object, _, _ := informer.GetStore().GetByKey(name)
	typed, _ := object.(T)
	return typed
}

// trim drops what is large and unused, since every Job and batch pod in the cluster is kept in memory.
func trim(object any) (any, error) {
	if m, ok := object.(metav1.Object); ok {
		m.SetManagedFields(nil)
		maps.DeleteFunc(m.GetAnnotations(), func(key, _ string) bool {
			return key != api.BorrowWaitKey && key != api.OriginalRequestsKey && key != workload.PlaceholderLendsKey
		})
	}
	switch object := object.(type) {
	case *batchv1.Job:
		template := &corev1.Pod{ObjectMeta: object.Spec.Template.ObjectMeta, Spec: object.Spec.Template.Spec}
		object.Spec = batchv1.JobSpec{Selector: object.Spec.Selector}
		if wait, found := template.Annotations[api.BorrowWaitKey]; found {
			metav1.SetMetaDataAnnotation(&object.Spec.Template.ObjectMeta, api.BorrowWaitKey, wait)
		}
		if borrow.IsBorrower(template) {
			metav1.SetMetaDataAnnotation(&object.Spec.Template.ObjectMeta, api.OriginalRequestsKey, "")
		}
	case *corev1.Pod:
		lent := corev1.ResourceRequirements{Requests: borrow.Amount(object).Lent()}
		isOther := func(t corev1.Toleration) bool { return !borrow.IsOrdinaryToleration(t) }
		object.Spec = corev1.PodSpec{
			NodeName: object.Spec.NodeName, Containers: []corev1.Container{{Resources: lent}},
			Tolerations: slices.Clone(slices.DeleteFunc(object.Spec.Tolerations, isOther)),
		}
		scheduled := borrow.Scheduled(object)
		scheduled.Message = ""
		object.Status = corev1.PodStatus{
			Phase: object.Status.Phase, NominatedNodeName: object.Status.NominatedNodeName,
			Conditions: []corev1.PodCondition{scheduled},
		}
	}
	return object, nil
}
