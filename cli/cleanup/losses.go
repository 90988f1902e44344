package cleanup

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/borrow"
	"github.com/headroom-dev/headroom/internal/koordinator"
	"github.com/headroom-dev/headroom/internal/plaintext"
)

// refuseLosses fails if the drain would lose work. A dry run only warns.
func (c *Cleanup) refuseLosses(ctx context.Context, lending sets.Set[string]) error {
	pods, err := c.borrowers(ctx, lending)
	if err != nil {
		return err
	}
	losses, err := c.losses(ctx, pods)
	if err != nil {
		return err
	}
	var lines []string
	for _, pod := range pods {
		if why := losses[pod.UID]; why != "" {
			lines = append(lines, plaintext.Line(pod.Namespace+"/"+pod.Name+": "+why))
		}
	}
	if len(lines) > 0 && !c.DryRun {
		return fmt.Errorf("nothing was changed, since evicting these pods on lent capacity would lose their work:\n"+
			"%s\nLet them end, or evict them all the same with: headroom cleanup --force", strings.Join(lines, "\n"))
	}
	for _, line := range lines {
		c.Warn("without --force, this pod would stop the cleanup: " + line)
	}
	return nil
}

// losses says why, for each of the pods whose work would be lost if all were evicted. With Force there are none.
func (c *Cleanup) losses(ctx context.Context, pods []*corev1.Pod) (map[types.UID]string, error) {
	losses := map[types.UID]string{}
	counted := map[cache.ObjectName][]*corev1.Pod{}
	for _, pod := range pods {
		switch why := whyNotReplaced(pod); {
		case c.Force || pod.DeletionTimestamp != nil:
		case hasOptedOut(pod):
			losses[pod.UID] = "it has opted out of eviction"
		case why != "":
			losses[pod.UID] = why
		case belongsToJob(pod) && pod.Labels[borrow.RetriesKey] != borrow.FreeRetries:
			job := cache.NewObjectName(pod.Namespace, metav1.GetControllerOf(pod).Name)
			counted[job] = append(counted[job], pod)
		}
	}
	for name, pods := range counted {
		job, err := c.Cluster.BatchV1().Jobs(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			continue
		} else if err != nil {
			return nil, fmt.Errorf("reading the Job %s: %w", name, err)
		}
		for _, pod := range pods {
			losses[pod.UID] = whyNoRetry(job, pod, len(pods))
		}
	}
	return losses, nil
}

// whyNotReplaced is empty if the pod's controller would make another, which could run without Headroom.
func whyNotReplaced(pod *corev1.Pod) string {
	switch owner := metav1.GetControllerOf(pod); {
	case owner == nil:
		return "it has no controller to create it again"
	case wasSentWithLentResources(pod):
		return "its manifest requests lent resources itself, so a replacement could never run"
	case pod.Spec.RestartPolicy != corev1.RestartPolicyAlways && !belongsToJob(pod):
		return "its " + owner.Kind + " may not run it again"
	}
	return ""
}

// wasSentWithLentResources tells a converted manifest from a pod that was converted at admission. The API server
// notes the fields that a client has sent before it runs the admission policies.
func wasSentWithLentResources(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Subresource == "" && (manages(entry, api.BatchCPU) || manages(entry, api.BatchMemory))
	})
}

func manages(entry metav1.ManagedFieldsEntry, field string) bool {
	return entry.FieldsV1 != nil && bytes.Contains(entry.FieldsV1.GetRawBytes(), []byte(`"f:`+field+`"`))
}

func belongsToJob(pod *corev1.Pod) bool {
	owner := metav1.GetControllerOf(pod)
	return owner != nil && owner.Kind == "Job" && owner.APIVersion == batchv1.SchemeGroupVersion.String()
}

// hasOptedOut reads the pod's annotations as its agent does, and so ignores those with a mistake.
func hasOptedOut(pod *corev1.Pod) bool {
	meta, _ := koordinator.Translate(pod)
	overrides, _ := api.Overrides{}.Update(meta.Annotations)
	return !overrides.Apply(api.DefaultSettings()).Eviction.Enabled
}

// whyNoRetry is empty if a Job would run the pod again, after so many more of its pods have failed.
func whyNoRetry(job *batchv1.Job, pod *corev1.Pod, evicted int) string {
	// Such a Job waits for the pod's exit code, which is 0 after a graceful shutdown. Any podFailurePolicy implies it.
	if ptr.Deref(job.Spec.PodReplacementPolicy, "") == batchv1.Failed {
		return "its Job goes by the pod's exit code, and may fail it or count it as done"
	}
	failures := int(job.Status.Failed) + evicted
	if uncounted := job.Status.UncountedTerminatedPods; uncounted != nil {
		failures += len(uncounted.Failed)
	}
	indexFailures, _ := strconv.Atoi(pod.Annotations[batchv1.JobIndexFailureCountAnnotation])
	perIndex := job.Spec.BackoffLimitPerIndex
	if failures > int(ptr.Deref(job.Spec.BackoffLimit, 0)) || perIndex != nil && indexFailures >= int(*perIndex) {
		return "its Job has too few retries left"
	}
	return ""
}
