package fallback

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/borrow"
	"github.com/headroom-dev/headroom/internal/marks"
	"github.com/headroom-dev/headroom/internal/plaintext"
)

// noteUngating is needed because a pod's condition keeps its time when only the reason changes. A gang's member can go
// back and forth, so only the first change counts.
func (c *controller) noteUngating(before, after *corev1.Pod) {
	if before == nil {
		return
	}
	if after == nil || after.Spec.NodeName != "" {
		c.ungatedAt.forget(before.UID)
		return
	}
	was := borrow.Scheduled(before).Reason
	_, waits := borrow.UnschedulableSince(after)
	_, noted := c.ungatedAt.get(after.UID)
	if waits && !noted && (was == corev1.PodReasonSchedulingGated || was == marks.ReasonWaiting) {
		c.ungatedAt.set(after.UID, time.Now().Truncate(time.Second))
	}
}

// wait is false for a pod that never falls back, and for all while Headroom is being removed.
func (c *controller) wait(s state, pod *corev1.Pod) (wait time.Duration, fallsBack bool) {
	namespace := byName[*corev1.Namespace](c.namespaces, pod.Namespace)
	class := byName[*schedulingv1.PriorityClass](c.classes, borrow.PriorityClass)
	if namespace == nil || class == nil || class.Annotations[borrow.StoppedKey] != "" {
		return 0, false
	}
	above := []metav1.Object{namespace}
	if s.job != nil {
		above = []metav1.Object{s.job, namespace}
	}
	wait, fallsBack, err := borrow.Wait(pod, above...)
	if err != nil {
		c.tell(s, pod, corev1.EventTypeWarning, "InvalidAnnotation", fmt.Sprintf("%v; the wait is %v", err, wait))
	}
	return wait, fallsBack
}

// isDue reports whether a pod has waited long enough. If it is yet to, its group is synced again then.
func (c *controller) isDue(ctx context.Context, s state, pod *corev1.Pod) (bool, error) {
	since, waits := borrow.UnschedulableSince(pod)
	if !waits {
		return false, nil
	}
	if ungated, found := c.ungatedAt.get(pod.UID); found && since.Before(ungated) {
		return false, c.restartWait(ctx, pod, ungated)
	}
	wait, fallsBack := c.wait(s, pod)
	if _, again := c.fellBack.get(s.group); again {
		wait = 0
	}
	left := time.Until(since.Add(wait))
	if fallsBack && left > 0 {
		c.syncAfter(s.group, left)
	}
	return fallsBack && left <= 0, nil
}

// restartWait stores the time on the pod, where headroom explain and the next controller find it.
func (c *controller) restartWait(ctx context.Context, pod *corev1.Pod, since time.Time) error {
	const format = `{"metadata":{"resourceVersion":%q},"status":{"conditions":[{"type":%q,"lastTransitionTime":%q}]}}`
	patch := fmt.Appendf(nil, format, pod.ResourceVersion, corev1.PodScheduled, since.UTC().Format(time.RFC3339))
	return c.patch(ctx, pod, patch, "status")
}

func (c *controller) patch(ctx context.Context, pod *corev1.Pod, patch []byte, subresources ...string) error {
	pods := c.Client.CoreV1().Pods(pod.Namespace)
	_, err := pods.Patch(ctx, pod.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{}, subresources...)
	return err
}

type topic struct {
	group
	reason string
}

// tell records an Event, unless it is the group's last one again.
func (c *controller) tell(s state, pod *corev1.Pod, kind, reason, message string) {
	key := topic{s.group, reason}
	if last, _ := c.told.get(key); last != message {
		c.told.set(key, message)
		c.Events.Event(s.subject(pod), kind, reason, plaintext.Line(message))
	}
}

// noteFallback is for a pod, or for its whole Job.
func (c *controller) noteFallback(s state, pod *corev1.Pod, message string) {
	if s.isJob {
		c.fellBack.set(s.group, true)
	}
	c.Count(pod.Namespace, api.UsageTotals{Fallbacks: 1})
	c.tell(s, pod, corev1.EventTypeNormal, "FellBack", message)
}

// countWait counts a wait when it ends, which no restart can make happen twice.
func (c *controller) countWait(before, after *corev1.Pod) {
	if before == nil || !borrow.IsBorrower(before) || after != nil && after.Spec.NodeName == "" {
		return
	}
	if since, waited := borrow.UnschedulableSince(before); waited {
		c.Count(before.Namespace, api.UsageTotals{WaitedSeconds: int64(time.Since(since).Seconds())})
	}
}
