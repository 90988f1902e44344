package explain

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/headroom-dev/headroom/cli/remote"
	"github.com/headroom-dev/headroom/internal/decisions"
	"github.com/headroom-dev/headroom/internal/plan"
)

// evictionsOf reads the Events, which come at once and last an hour, and the Ledger, which follows and lasts. Either
// is enough, so one that cannot be read is no error.
func evictionsOf(ctx context.Context, c *remote.Cluster, job *batchv1.Job) []string {
	byPod := map[string]string{}
	add := func(at metav1.Time, pod, what string) {
		byPod[pod] = fmt.Sprintf("%s  %s: %s", at.UTC().Format(time.RFC3339), pod, what)
	}
	ledgers, _ := c.Ledgers(ctx, job.Namespace)
	for _, e := range ledgers[job.Namespace].LastEvictions {
		loss := plan.Loss{
			RanFor:  time.Duration(e.RanSeconds) * time.Second,
			CPUTime: time.Duration(e.CPUMilliseconds) * time.Millisecond,
		}
		if e.Controller == job.UID {
			add(e.Time, e.Pod, "Evicted the pod"+decisions.DescribeLoss(loss)+": "+e.Reason)
		}
	}
	evicted := metav1.ListOptions{FieldSelector: "reason=" + decisions.ReasonEvicted}
	_ = remote.Each(ctx, c.CoreV1().Events(job.Namespace).List, evicted, func(event *corev1.Event) {
		if event.Annotations[decisions.ControllerKey] == string(job.UID) {
			add(event.LastTimestamp, event.InvolvedObject.Name, event.Message)
		}
	})
	const most = 10
	all := slices.Sorted(maps.Values(byPod))
	return all[max(0, len(all)-most):]
}
