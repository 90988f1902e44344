// Package control is how the plugins refuse a pod, and have the queue try it again.
package control

import (
	"errors"
	"maps"

	"k8s.io/client-go/tools/cache"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
)

// RetryAllOnEdit is the handler for a kind of object that can hold up any pod.
func RetryAllOnEdit(h fwk.Handle) func(cache.ObjectName, bool) {
	return func(_ cache.ObjectName, edited bool) {
		if edited {
			pods, _ := h.SharedInformerFactory().Core().V1().Pods().Lister().List(labels.Everything())
			Retry(h, pods)
		}
	}
}

// Retry moves those of the pods that wait in the scheduler's queue to its active part.
func Retry(h fwk.Handle, pods []*corev1.Pod) {
	waiting := map[string]*corev1.Pod{}
	for _, pod := range pods {
		if pod.Spec.NodeName == "" {
			waiting[string(pod.UID)] = pod
		}
	}
	// The queue does not exist yet while the plugins are set up.
	if len(waiting) > 0 {
		h.Activate(klog.Background(), waiting)
	}
}

// Edited is the event of a waiting pod's own labels or annotations changing.
func Edited() fwk.ClusterEventWithHint {
	return fwk.ClusterEventWithHint{
		Event: fwk.ClusterEvent{Resource: fwk.TargetPod, ActionType: fwk.Update},
		QueueingHintFn: func(_ klog.Logger, _ *corev1.Pod, before, after any) (fwk.QueueingHint, error) {
			a, _ := before.(*corev1.Pod)
			b, _ := after.(*corev1.Pod)
			if a != nil && b != nil && maps.Equal(a.Labels, b.Labels) && maps.Equal(a.Annotations, b.Annotations) {
				return fwk.QueueSkip, nil
			}
			return fwk.Queue, nil
		},
	}
}

// Freed is the event of a pod leaving its node, or shrinking.
func Freed() fwk.ClusterEventWithHint {
	return fwk.ClusterEventWithHint{
		Event: fwk.ClusterEvent{Resource: fwk.AssignedPod, ActionType: fwk.Delete | fwk.UpdatePodScaleDown},
	}
}

// Refuse returns an unschedulable status that preemption cannot resolve.
func Refuse(cause error) *fwk.Status {
	return fwk.NewStatus(fwk.UnschedulableAndUnresolvable).WithError(cause)
}

type waitingError struct{ error }

// Waiting marks a cause that no new node would remove, such as a full quota.
func Waiting(cause error) error { return waitingError{cause} }

// IsWaiting reports whether an error has such a cause.
func IsWaiting(err error) bool { return errors.As(err, new(waitingError)) }
