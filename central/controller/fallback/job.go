package fallback

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/borrow"
	"github.com/headroom-dev/headroom/internal/plaintext"
)

// sync takes a Job one step on. First the Job is listed on the borrowers' PriorityClass, after which the admission
// policy leaves its new pods alone. Then its waiting pods are replaced. Its running pods are not touched.
func (c *controller) sync(ctx context.Context, uid types.UID) error {
	class := byName[*schedulingv1.PriorityClass](c.classes, borrow.PriorityClass)
	if class == nil {
		return nil
	}
	_, listed := class.Annotations[borrow.FallbackPrefix+string(uid)]
	jobs := ofJob[*batchv1.Job](c.jobs, uid)
	if len(jobs) == 0 || isFinished(jobs[0]) {
		if listed {
			return c.list(ctx, uid, nil)
		}
		return nil
	}

	job := jobs[0]
	borrowers := slices.DeleteFunc(ofJob[*corev1.Pod](c.pods, uid), func(pod *corev1.Pod) bool {
		return !borrow.Converted(pod) || pod.DeletionTimestamp != nil
	})
	if !listed {
		return c.listIfDue(ctx, job, borrowers)
	}
	var problems []error
	for _, pod := range borrowers {
		// A pod that is not tracked was being replaced when it found a node. Its Job would never count its success.
		tracked := pod.Labels[borrow.RetriesKey] == borrow.FreeRetries ||
			slices.Contains(pod.Finalizers, batchv1.JobTrackingFinalizer)
		if pod.Spec.NodeName == "" || !tracked {
			problems = append(problems, c.replace(ctx, pod))
		}
	}
	return errors.Join(problems...)
}

func (c *controller) listIfDue(ctx context.Context, job *batchv1.Job, borrowers []*corev1.Pod) error {
	namespace := byName[*corev1.Namespace](c.namespaces, job.Namespace)
	for _, pod := range borrowers {
		since, waits := borrow.UnschedulableSince(pod)
		if !waits || namespace == nil {
			continue
		}
		wait, found, err := api.BorrowWait(pod, job, namespace)
		switch remaining := time.Until(since.Add(wait)); {
		case err != nil:
			c.events.Event(job, corev1.EventTypeWarning, "InvalidAnnotation", plaintext.Line(err.Error()))
			return nil
		case !found:
		case remaining > 0:
			c.queue.AddAfter(job.UID, remaining)
		case borrow.Converted(&job.Spec.Template):
			c.events.Event(job, corev1.EventTypeWarning, "CannotFallBack",
				"Its manifest was converted to lent capacity, and a Job's pod template cannot change")
			return nil
		default:
			if err := c.list(ctx, job.UID, new(job.Namespace+"/"+job.Name)); err != nil {
				return err
			}
			c.log.Info("a Job falls back to ordinary capacity", "namespace", job.Namespace, "job", job.Name)
			c.events.Eventf(job, corev1.EventTypeNormal, "FellBack",
				"The pod %s found no lent capacity in %v, so this Job's new pods use ordinary capacity", pod.Name, wait)
			return nil
		}
	}
	return nil
}

// list sets a Job's annotation on the PriorityClass, or removes it if name is nil.
func (c *controller) list(ctx context.Context, job types.UID, name *string) error {
	value, err := json.Marshal(name)
	if err != nil {
		return err
	}
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%s}}}`, borrow.FallbackPrefix+string(job), value)
	classes := c.client.SchedulingV1().PriorityClasses()
	_, err = classes.Patch(ctx, borrow.PriorityClass, types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}

// replace deletes a pod as the Job controller does when a Job is suspended. With its finalizer removed first, the
// pod does not count as failed, whatever the Job's restartPolicy.
func (c *controller) replace(ctx context.Context, pod *corev1.Pod) error {
	pods := c.client.CoreV1().Pods(pod.Namespace)
	// The version makes the patch fail if the pod has found a node meanwhile.
	const format = `{"metadata":{"resourceVersion":%q,"$deleteFromPrimitiveList/finalizers":[%q]}}`
	patch := fmt.Appendf(nil, format, pod.ResourceVersion, batchv1.JobTrackingFinalizer)
	_, err := pods.Patch(ctx, pod.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{})
	if err == nil {
		err = pods.Delete(ctx, pod.Name, *metav1.NewPreconditionDeleteOptions(string(pod.UID)))
	}
	// The change that caused either of these brings the Job back into the queue.
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

func isFinished(job *batchv1.Job) bool {
	return slices.ContainsFunc(job.Status.Conditions, func(c batchv1.JobCondition) bool {
		return (c.Type == batchv1.JobComplete || c.Type == batchv1.JobFailed) && c.Status == corev1.ConditionTrue
	})
}

// byName returns nil if there is no such object. An informer's store never fails.
func byName[T metav1.Object](informer cache.SharedIndexInformer, name string) T {
	object, _, _ := informer.GetStore().GetByKey(name)
	typed, _ := object.(T)
	return typed
}

func ofJob[T metav1.Object](informer cache.SharedIndexInformer, job types.UID) (objects []T) {
	// This fails only for an index that does not exist.
	found, _ := informer.GetIndexer().ByIndex(byJob, string(job))
	for _, object := range found {
		objects = append(objects, object.(T))
	}
	return objects
}
