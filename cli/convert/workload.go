package convert

import (
	"cmp"
	"fmt"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/borrow"
)

const countsEviction = "with its podFailurePolicy or podReplacementPolicy, before Kubernetes 1.36 " +
	"an evicted pod that exits with 0 would count as done"

// workload is what decides whether an object is converted, and how.
type workload struct {
	// pod is the object's pod template, or the Pod itself.
	pod *corev1.Pod
	// job is the Job, or a CronJob's template for one. It is nil for other kinds.
	job *batchv1.Job
	// namespace is nil if the input does not have it.
	namespace metav1.Object
	// limitRanges holds those of its namespace that are in the input.
	limitRanges []corev1.LimitRange
}

func (w workload) namespaceOrEmpty() metav1.Object {
	return cmp.Or[metav1.Object](w.namespace, new(metav1.ObjectMeta))
}

// whyNot says why the workload is left alone. It is empty if it is to be converted.
func (w workload) whyNot(options Options) string {
	switch value, own := w.pod.Labels[api.BorrowKey]; {
	case own && value != "true":
		return fmt.Sprintf("its label %s is %q", api.BorrowKey, value)
	case options.OnlyLabelled && !borrow.Labelled(w.pod, w.namespaceOrEmpty()):
		return "neither its pods nor its Namespace has the label " + api.BorrowKey
	case borrow.Converted(w.pod):
		return ""
	}
	reasons := []string{borrow.WhyNot(w.pod, w.namespaceOrEmpty())}
	if options.OnlyLabelled {
		reasons = append(reasons, borrow.WhyNotByNamespace(w.pod))
	}
	if !options.Unguarded {
		reasons = append(reasons, w.whyNotGuarded())
	}
	for _, limitRange := range w.limitRanges {
		if borrow.RefusedBy(limitRange.Spec) {
			reasons = append(reasons, "the LimitRange "+limitRange.Name+" would refuse it as a borrower")
		}
	}
	if w.job != nil && borrow.CountsEvictionAsSuccess(&w.job.Spec) {
		reasons = append(reasons, countsEviction+". From 1.36, use the label")
	}
	return cmp.Or(reasons...)
}

func (w workload) whyNotGuarded() string {
	if w.namespace != nil && !borrow.Allows(w.namespace) {
		return borrow.NotAllowed
	}
	return borrow.WhyNotGuarded(w.pod)
}

// edits returns the changes to the pod template. Nothing outside it changes: with a podFailurePolicy, for one, the Job
// controller would count an evicted pod that exits with 0 as done.
func (w workload) edits() []borrow.Edit { return borrow.Convert(w.pod) }

// warnings says what the author of a converted workload should know.
func (w workload) warnings() (warnings []string) {
	if w.job == nil {
		return nil
	}
	if borrow.CountsEvictionAsSuccess(&w.job.Spec) {
		warnings = append(warnings, countsEviction)
	}
	return warnings
}
