package fallback

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/headroom-dev/headroom/internal/borrow"
	"github.com/headroom-dev/headroom/internal/decisions"
)

const (
	// mostEvictions is the one after which a Job's new pods are ordinary.
	mostEvictions = 2
	// evictionsRemembered is longer than most Jobs run. After a restart, only those that still have their Event count.
	evictionsRemembered = 7 * 24 * time.Hour
)

// evictions are the agents' of one Job's pods.
type evictions struct {
	// pods has the last few.
	pods   []types.UID
	lastAt time.Time
}

// noteEviction goes by Events, since a pod does not show who has evicted it. A tenant can forge one only for a Job of
// its own, which it could send to ordinary capacity anyway.
func (c *controller) noteEviction(before, event *corev1.Event) {
	if before != nil || event.Annotations[decisions.ControllerKey] == "" {
		return
	}
	job := group{types.UID(event.Annotations[decisions.ControllerKey]), true}
	key := inNamespace{event.Namespace, job}
	known, _ := c.evicted.get(key)
	if !slices.Contains(known.pods, event.InvolvedObject.UID) {
		pods := append(slices.Clone(known.pods), event.InvolvedObject.UID)
		c.evicted.set(key, evictions{pods[max(0, len(pods)-mostEvictions):], event.CreationTimestamp.Time})
		c.jobQueue.Add(job)
	}
}

type inNamespace struct {
	namespace string
	group
}

// listIfEvictedTooOften makes no placeholder, since the pod's replacement comes within a second. If that finds no
// ordinary room, it borrows again when the listing ends.
func (c *controller) listIfEvictedTooOften(ctx context.Context, s state) (listed bool, err error) {
	known, _ := c.evicted.get(inNamespace{s.job.Namespace, s.group})
	if len(known.pods) < mostEvictions || time.Since(known.lastAt) >= listedFor/2 {
		return false, nil
	}
	template := &corev1.Pod{ObjectMeta: s.job.Spec.Template.ObjectMeta}
	template.Namespace = s.job.Namespace
	if _, fallsBack := c.wait(s, template); !fallsBack {
		return false, nil
	}
	if err := c.AnnotateClass(ctx, borrow.FallbackPrefix+string(s.uid), timeIn(listedFor)); err != nil {
		return false, err
	}
	c.noteFallback(s, template, fmt.Sprintf(
		"Its pods have been evicted %d times, so this Job's next pods use ordinary capacity", mostEvictions))
	return true, nil
}
