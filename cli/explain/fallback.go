package explain

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/cli/remote"
	"github.com/headroom-dev/headroom/internal/borrow"
)

// whenItFallsBack is empty for a pod that no scheduler has refused.
func whenItFallsBack(ctx context.Context, c *remote.Cluster, pod *corev1.Pod) string {
	since, waits := borrow.UnschedulableSince(pod)
	if !waits {
		return ""
	}
	placeholder, err := c.CoreV1().Pods(pod.Namespace).Get(ctx, borrow.PlaceholderName(pod.UID), metav1.GetOptions{})
	if err == nil && placeholder.Spec.NodeName != "" {
		return "it is falling back: ordinary room is held for it on " + placeholder.Spec.NodeName
	} else if err == nil {
		return "it falls back as soon as there is ordinary room: " + borrow.Scheduled(placeholder).Message
	}

	var above []metav1.Object
	subject := pod.UID
	if owner := borrow.JobOf(pod); owner != nil {
		subject = owner.UID
		if job, err := c.BatchV1().Jobs(pod.Namespace).Get(ctx, owner.Name, metav1.GetOptions{}); err == nil {
			above = append(above, job)
		}
	}
	namespace, namespaceErr := c.CoreV1().Namespaces().Get(ctx, pod.Namespace, metav1.GetOptions{})
	if namespaceErr == nil {
		above = append(above, namespace)
	}
	wait, fallsBack, _ := borrow.Wait(pod, above...)
	left := time.Until(since.Add(wait)).Round(time.Second)
	switch {
	case !fallsBack:
		return "it never falls back, since " + api.BorrowWaitKey + " says so"
	case left > 0 && apierrors.IsForbidden(namespaceErr):
		return fmt.Sprintf("it falls back to ordinary capacity in %v, unless its Namespace sets another wait", left)
	case left > 0:
		return fmt.Sprintf("it falls back to ordinary capacity in %v, after waiting %v", left, wait)
	}
	about := metav1.ListOptions{FieldSelector: "reason=CannotFallBack,involvedObject.uid=" + string(subject)}
	if events, err := c.CoreV1().Events(pod.Namespace).List(ctx, about); err == nil && len(events.Items) > 0 {
		return "it cannot fall back. " + events.Items[len(events.Items)-1].Message
	}
	if subject != pod.UID {
		return "its wait is over, so it falls back with its Job, once there is ordinary room"
	}
	return "its wait is over, and it has no placeholder: headroom doctor says whether the controller runs"
}
