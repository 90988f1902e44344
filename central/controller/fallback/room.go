package fallback

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/headroom-dev/headroom/internal/workload"
)

// arrivalTime is how long a borrower gets to reach its placeholder's node. A new node's agent may have yet to start.
const arrivalTime = 2 * time.Minute

// holdRoom is for a pod that cannot be replaced by an ordinary one. The pod is nominated for its placeholder's node
// before the agent there lends the room, so that the scheduler gives it to no other borrower.
func (c *controller) holdRoom(ctx context.Context, s state, pod *corev1.Pod) error {
	placeholder := s.placeholders[pod.UID]
	switch {
	case pod.Spec.NodeName != "" && placeholder != nil && isCrowded(placeholder):
		return c.setCrowded(ctx, placeholder, false)
	case pod.Spec.NodeName != "":
		return nil
	case placeholder == nil:
		return c.askForRoom(ctx, s, pod)
	case placeholder.Spec.NodeName == "":
		return nil
	case pod.Status.NominatedNodeName != placeholder.Spec.NodeName:
		return c.nominate(ctx, pod, placeholder)
	}
	since, err := time.Parse(time.RFC3339, placeholder.Annotations[workload.PlaceholderLendsKey])
	if err != nil {
		return c.lend(ctx, s, pod, placeholder)
	}
	if left := time.Until(since.Add(arrivalTime)); left > 0 {
		c.syncAfter(s.group, left)
		return nil
	}
	failed, _ := c.failedNodes.get(pod.UID)
	c.failedNodes.set(pod.UID, append(slices.Clip(failed), placeholder.Spec.NodeName))
	c.tell(s, pod, corev1.EventTypeWarning, "CannotFallBack",
		"The pod could not use the room that was held on "+placeholder.Spec.NodeName+", so another node is tried")
	return c.remove(ctx, placeholder)
}

func (c *controller) askForRoom(ctx context.Context, s state, pod *corev1.Pod) error {
	if due, err := c.isDue(ctx, s, pod); !due {
		return err
	}
	refusal, err := c.create(ctx, s, pod, c.AgentNodes)
	if refusal != "" {
		c.tellRefusal(s, pod, refusal)
	}
	return err
}

func (c *controller) tellRefusal(s state, pod *corev1.Pod, refusal string) {
	c.tell(s, pod, corev1.EventTypeWarning, "CannotFallBack",
		"It goes on waiting for lent capacity, since an ordinary pod of its size is refused: "+refusal)
}

func (c *controller) nominate(ctx context.Context, pod, placeholder *corev1.Pod) error {
	if stays, err := c.claimSlot(ctx, placeholder); !stays {
		return err
	}
	const format = `{"metadata":{"resourceVersion":%q},"status":{"nominatedNodeName":%q}}`
	return c.patch(ctx, pod, fmt.Appendf(nil, format, pod.ResourceVersion, placeholder.Spec.NodeName), "status")
}

func (c *controller) lend(ctx context.Context, s state, pod, placeholder *corev1.Pod) error {
	const format = `{"metadata":{"uid":%q,"annotations":{%q:%q}}}`
	now := time.Now().UTC().Format(time.RFC3339)
	patch := fmt.Appendf(nil, format, placeholder.UID, workload.PlaceholderLendsKey, now)
	if err := c.patch(ctx, placeholder, patch); err != nil {
		return err
	}
	wait, _ := c.wait(s, pod)
	c.noteFallback(s, pod,
		fmt.Sprintf("It found no lent capacity in %v, so a placeholder holds ordinary room for it", wait))
	return nil
}
