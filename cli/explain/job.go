package explain

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/headroom-dev/headroom/cli/remote"
	"github.com/headroom-dev/headroom/internal/borrow"
)

// JobAccount says how far a Job has come, and what it waits for.
type JobAccount struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	State     string `json:"state"`
	// Waiting lists what keeps its pods from being created, or from finding a node.
	Waiting []string `json:"waiting,omitempty"`
	// Evictions has the last few of its pods, the oldest first.
	Evictions []string `json:"evictions,omitempty"`
	// Fallback is what the controller has said of headroom.dev/borrow-wait.
	Fallback string `json:"fallback,omitempty"`
}

// Job explains a Job. A pod that a quota or a LimitRange refuses never exists, so only its Job can say why.
func Job(ctx context.Context, c *remote.Cluster, namespace, name string) (JobAccount, error) {
	a := JobAccount{Namespace: namespace, Name: name}
	job, err := c.BatchV1().Jobs(namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return a, err
	}
	about := metav1.ListOptions{FieldSelector: "involvedObject.uid=" + string(job.UID)}
	events, err := c.CoreV1().Events(namespace).List(ctx, about)
	if err != nil {
		return a, err
	}
	unscheduled, err := c.CoreV1().Pods(namespace).List(ctx, metav1.ListOptions{
		LabelSelector: metav1.FormatLabelSelector(job.Spec.Selector),
		FieldSelector: "spec.nodeName=,status.phase=Pending",
	})
	if err != nil {
		return a, err
	}

	a.State = fmt.Sprintf("pods: %d active, %d succeeded, %d failed",
		job.Status.Active, job.Status.Succeeded, job.Status.Failed)
	a.readEvents(job, events.Items)
	a.Evictions = evictionsOf(ctx, c, job)
	if len(unscheduled.Items) == 0 {
		return a, nil
	}
	pod := &unscheduled.Items[0]
	causes := []string{"it waits for ordinary capacity: kubectl describe pod says why"}
	if waitsForLentCapacity(pod) {
		causes, err = findWhyWaiting(ctx, c, pod)
	}
	for _, cause := range causes {
		a.Waiting = append(a.Waiting, "the pod "+pod.Name+": "+cause)
	}
	return a, err
}

func (a *JobAccount) readEvents(job *batchv1.Job, events []corev1.Event) {
	slices.SortStableFunc(events, func(a, b corev1.Event) int { return a.LastTimestamp.Compare(b.LastTimestamp.Time) })
	refusal := ""
	var refusedAt metav1.Time
	for _, event := range events {
		if event.Source.Component == borrow.ControllerName {
			a.Fallback = event.Message
		}
		if event.Reason == "FailedCreate" {
			refusal = event.Message
			refusedAt = event.LastTimestamp
		}
		// The refusal has been mended since.
		if event.Reason == "SuccessfulCreate" && !event.LastTimestamp.Equal(&refusedAt) {
			refusal = ""
		}
	}
	if refusal != "" && lacksPods(job) {
		a.Waiting = append(a.Waiting, "the API server refuses its pods: "+refusal)
	}
}

// lacksPods reports whether the Job controller still wants to create pods.
func lacksPods(job *batchv1.Job) bool {
	ended := func(c batchv1.JobCondition) bool { return c.Status == corev1.ConditionTrue }
	wanted := *cmp.Or(job.Spec.Parallelism, new(int32(1)))
	if job.Spec.Completions != nil {
		wanted = min(wanted, *job.Spec.Completions-job.Status.Succeeded)
	}
	return job.Status.Active < wanted && !slices.ContainsFunc(job.Status.Conditions, ended)
}
