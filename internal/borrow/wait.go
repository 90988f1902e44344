package borrow

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/headroom-dev/headroom/api"
)

const (
	// GitLab's runner, the least patient maker of bare pods, fails a build after three minutes.
	podWait, jobWait = time.Minute, 10 * time.Minute
	// A pod that Kueue has admitted has done its waiting in the queue.
	queuedWait = 30 * time.Second

	// QueuedLabel is on each pod that Kueue has admitted.
	QueuedLabel = "kueue.x-k8s.io/podset"
	// OrdinaryToleration matches no taint. A ResourceFlavor adds it to say that its quota is ordinary capacity.
	OrdinaryToleration = "headroom.dev/ordinary"
)

// UnschedulableSince returns when a scheduler first found no node for a pod that still has none.
func UnschedulableSince(pod *corev1.Pod) (since time.Time, waits bool) {
	c := Scheduled(pod)
	return c.LastTransitionTime.Time, c.Reason == corev1.PodReasonUnschedulable && pod.Spec.NodeName == ""
}

// Scheduled is the pod's PodScheduled condition, or the zero value.
func Scheduled(pod *corev1.Pod) corev1.PodCondition {
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodScheduled {
			return c
		}
	}
	return corev1.PodCondition{}
}

// JobOf returns nil for a pod that no Job owns.
func JobOf(pod *corev1.Pod) *metav1.OwnerReference {
	owner := metav1.GetControllerOfNoCopy(pod)
	if owner == nil || owner.Kind != "Job" || owner.APIVersion != "batch/v1" {
		return nil
	}
	return owner
}

// Wait is how long a pod waits for lent capacity before it falls back. above has its Job, if any, and its Namespace.
// An invalid annotation gives the default, with an error.
func Wait(pod *corev1.Pod, above ...metav1.Object) (wait time.Duration, fallsBack bool, err error) {
	if slices.ContainsFunc(pod.Spec.Tolerations, IsOrdinaryToleration) {
		return 0, true, nil
	}
	usual := podWait
	if metav1.HasLabel(pod.ObjectMeta, QueuedLabel) {
		usual = queuedWait
	} else if JobOf(pod) != nil {
		usual = jobWait
	}
	last := &metav1.ObjectMeta{Annotations: map[string]string{api.BorrowWaitKey: usual.String()}}
	wait, fallsBack, err = api.BorrowWait(slices.Concat([]metav1.Object{pod}, above, []metav1.Object{last})...)
	if err != nil {
		return usual, true, err
	}
	return wait, fallsBack, nil
}

// IsOrdinaryToleration reports whether a toleration is that mark.
func IsOrdinaryToleration(t corev1.Toleration) bool { return t.Key == OrdinaryToleration }

// PlaceholderName is that of the pod which holds ordinary room for a borrower, in the borrower's namespace.
func PlaceholderName(borrower types.UID) string { return "placeholder-" + string(borrower) }
