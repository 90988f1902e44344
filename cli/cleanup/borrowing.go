package cleanup

import (
	"context"
	"errors"
	"fmt"
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/headroom-dev/headroom/internal/borrow"
	"github.com/headroom-dev/headroom/internal/workload"
)

// patchBorrowingStop sets the annotation that makes the admission policy leave new pods alone to a JSON value. null
// removes it. Without it, the replacement of each evicted pod would wait for lent capacity for ever.
func (c *Cleanup) patchBorrowingStop(ctx context.Context, value string) error {
	if c.DryRun {
		return nil
	}
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%s}}}`, borrow.StoppedKey, value)
	classes := c.Cluster.SchedulingV1().PriorityClasses()
	_, err := classes.Patch(ctx, borrow.PriorityClass, types.MergePatchType, patch, metav1.PatchOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("changing the PriorityClass %s: %w", borrow.PriorityClass, err)
	}
	return nil
}

// replaceWaitingBorrowers evicts the converted pods that have no node, so that their controllers make ordinary ones.
func (c *Cleanup) replaceWaitingBorrowers(ctx context.Context) error {
	pods, err := c.Cluster.Unscheduled(ctx)
	for i := range pods {
		pod := &pods[i]
		if borrow.Amount(pod) == (workload.Amount{}) {
			continue
		}
		if why := whyNotReplaced(pod); why != "" {
			c.Warn(fmt.Sprintf("the pod %s/%s still waits for lent capacity: %s", pod.Namespace, pod.Name, why))
			continue
		}
		c.tell("", "evict %s/%s, which waits for lent capacity", pod.Namespace, pod.Name)
		err = errors.Join(err, c.replace(ctx, pod))
	}
	return err
}

// replace evicts a pod that has never run. Without its finalizer, its Job does not count that as a failure.
func (c *Cleanup) replace(ctx context.Context, pod *corev1.Pod) error {
	if !c.DryRun && slices.Contains(pod.Finalizers, batchv1.JobTrackingFinalizer) {
		const format = `{"metadata":{"uid":%q,"$deleteFromPrimitiveList/finalizers":[%q]}}`
		patch := fmt.Appendf(nil, format, pod.UID, batchv1.JobTrackingFinalizer)
		pods := c.Cluster.CoreV1().Pods(pod.Namespace)
		// The controller may be replacing the same pod.
		_, err := pods.Patch(ctx, pod.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{})
		if err != nil && !apierrors.IsNotFound(err) {
			return fmt.Errorf("replacing %s/%s: %w", pod.Namespace, pod.Name, err)
		}
	}
	return c.evict(ctx, pod)
}
