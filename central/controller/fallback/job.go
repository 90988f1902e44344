package fallback

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/central/controller/work"
	"github.com/headroom-dev/headroom/internal/borrow"
)

// listedFor is how long a Job's new pods are ordinary. Those that have found no node by then borrow again.
const listedFor = time.Minute

// syncJob first lists the Job on the borrowers' PriorityClass, after which the admission policy leaves its new pods
// alone. Then its waiting pods are replaced. Its running pods are not touched.
func (c *controller) syncJob(ctx context.Context, s state) error {
	class := byName[*schedulingv1.PriorityClass](c.classes, borrow.PriorityClass)
	if class == nil {
		return nil
	}
	text, isListed := class.Annotations[borrow.FallbackPrefix+string(s.uid)]
	until, _ := time.Parse(time.RFC3339, text)
	switch {
	case isListed && (s.job == nil || time.Now().After(until)):
		return c.borrowAgain(ctx, s)
	case isListed:
		c.syncAfter(s.group, time.Until(until))
		return c.replaceWaiting(ctx, s)
	case s.job == nil:
		return nil
	}
	if listed, err := c.listIfEvictedTooOften(ctx, s); listed || err != nil {
		return err
	}
	for _, pod := range s.borrowers {
		if placeholder := s.placeholders[pod.UID]; placeholder != nil && placeholder.Spec.NodeName == "" {
			return nil
		} else if placeholder != nil {
			return c.list(ctx, s, pod)
		}
	}
	return c.probe(ctx, s)
}

// probe makes one placeholder for the whole Job.
func (c *controller) probe(ctx context.Context, s state) error {
	for _, pod := range s.borrowers {
		due, err := c.isDue(ctx, s, pod)
		if err != nil {
			return err
		}
		if !due {
			continue
		}
		refusal, err := c.create(ctx, s, pod, work.Placement{})
		switch {
		case refusal == "":
			return err
		case isForRequests(refusal):
			c.tellRefusal(s, pod, refusal)
			return nil
		}
		return c.list(ctx, s, pod)
	}
	return nil
}

// isForRequests reports a refusal that the Job's own pod would meet too. A quota on limits or pods counts a placeholder
// beside its borrower, and another policy may refuse only its image.
func isForRequests(refusal string) bool {
	return strings.Contains(refusal, "exceeded quota") &&
		regexp.MustCompile(`requested: (\S+,)?(requests\.)?(cpu|memory)=`).MatchString(refusal)
}

func (c *controller) list(ctx context.Context, s state, pod *corev1.Pod) error {
	if err := c.AnnotateClass(ctx, borrow.FallbackPrefix+string(s.uid), timeIn(listedFor)); err != nil {
		return err
	}
	wait, _ := c.wait(s, pod)
	c.noteFallback(s, pod,
		fmt.Sprintf("A pod found no lent capacity in %v, so this Job's waiting pods use ordinary capacity", wait))
	return nil
}

func (c *controller) replaceWaiting(ctx context.Context, s state) error {
	var problems []error
	for _, placeholder := range s.placeholders {
		problems = append(problems, c.remove(ctx, placeholder))
	}
	for _, pod := range s.borrowers {
		// A pod that is not tracked was being replaced when it found a node. Its Job would never count its success.
		tracked := pod.Labels[borrow.RetriesKey] == borrow.FreeRetries ||
			slices.Contains(pod.Finalizers, batchv1.JobTrackingFinalizer)
		if borrow.Converted(pod) && pod.DeletionTimestamp == nil && (pod.Spec.NodeName == "" || !tracked) {
			problems = append(problems, c.replace(ctx, pod))
		}
	}
	return errors.Join(problems...)
}

// borrowAgain ends a Job's listing, and replaces the ordinary pods that it has left without a node.
func (c *controller) borrowAgain(ctx context.Context, s state) error {
	err := c.AnnotateClass(ctx, borrow.FallbackPrefix+string(s.uid), "")
	if err != nil || s.job == nil {
		return err
	}
	unscheduled, err := c.Client.CoreV1().Pods(s.job.Namespace).List(ctx, metav1.ListOptions{
		LabelSelector: metav1.FormatLabelSelector(s.job.Spec.Selector), FieldSelector: "spec.nodeName=",
		ResourceVersion: "0",
	})
	if err != nil {
		return err
	}
	var problems []error
	for i := range unscheduled.Items {
		pod := &unscheduled.Items[i]
		_, waits := borrow.UnschedulableSince(pod)
		if waits && pod.Annotations[api.NotBorrowingKey] == borrow.JobFellBack {
			problems = append(problems, c.replace(ctx, pod))
		}
	}
	return errors.Join(problems...)
}

// replace deletes a pod as the Job controller does when a Job is suspended. With its finalizer removed first, the
// pod does not count as failed, whatever the Job's restartPolicy.
func (c *controller) replace(ctx context.Context, pod *corev1.Pod) error {
	// The version makes the patch fail if the pod has found a node meanwhile.
	const format = `{"metadata":{"resourceVersion":%q,"$deleteFromPrimitiveList/finalizers":[%q]}}`
	patch := fmt.Appendf(nil, format, pod.ResourceVersion, batchv1.JobTrackingFinalizer)
	if err := c.patch(ctx, pod, patch); err != nil {
		return err
	}
	return c.delete(ctx, pod, metav1.NewPreconditionDeleteOptions(string(pod.UID)))
}

func listedJobs(class *schedulingv1.PriorityClass) (jobs []types.UID) {
	for key := range class.Annotations {
		if job, found := strings.CutPrefix(key, borrow.FallbackPrefix); found {
			jobs = append(jobs, types.UID(job))
		}
	}
	return jobs
}
