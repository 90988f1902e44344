package evict

import (
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/headroom-dev/headroom/internal/workload"
)

// rememberFor is how long evictions are remembered once the shortage has ended.
// A Job can wait six minutes before it retries.
const rememberFor = 10 * time.Minute

// replacements recognizes the pods that a controller has made to replace a victim. A scheduler that goes by
// requests alone sends them straight back, so evicting those would only lose the same work again.
type replacements struct {
	// evictedAt holds the first eviction from each controller.
	evictedAt map[types.UID]time.Time
	// until is when all that is forgotten.
	until time.Time
}

func (r *replacements) addEviction(controller types.UID, now time.Time) {
	r.until = now.Add(rememberFor)
	if _, found := r.evictedAt[controller]; found || controller == "" {
		return
	}
	if r.evictedAt == nil {
		r.evictedAt = map[types.UID]time.Time{}
	}
	r.evictedAt[controller] = now
}

func (r *replacements) step(now time.Time, short bool) {
	switch {
	case !r.remembers(now):
		*r = replacements{}
	case short:
		r.until = now.Add(rememberFor)
	}
}

func (r *replacements) remembers(now time.Time) bool { return now.Before(r.until) }

func (r *replacements) include(pod *workload.Pod) bool {
	at, found := r.evictedAt[pod.Controller]
	// The kubelet gives a pod's start in whole seconds.
	return found && (pod.Started.IsZero() || !pod.Started.Before(at.Truncate(time.Second)))
}
