package recorder

import (
	"fmt"
	"log/slog"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/record"
	"k8s.io/utils/lru"

	"github.com/headroom-dev/headroom/agent/kube"
	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/decisions"
	"github.com/headroom-dev/headroom/internal/plan"
)

// podEvents turns records into Events on pods. When a policy starts or stops acting on a pod, it sends one
// Event, however many files and containers are affected.
type podEvents struct {
	events record.EventRecorder
	// isStaying reports whether a pod has neither ended nor been deleted.
	isStaying func(types.UID) bool
	// lastAction holds the action of the last routine Event, by podPolicy.
	lastAction *lru.Cache
}

type podPolicy struct {
	pod    types.UID
	policy api.FeatureName
}

func newPodEvents(events record.EventRecorder, isStaying func(types.UID) bool) *podEvents {
	const maxEntries = 2048
	return &podEvents{events: events, isStaying: isStaying, lastAction: lru.New(maxEntries)}
}

func (p *podEvents) emit(r plan.Record) {
	// Whoever reads an Event may have rights in only its namespace.
	r.Reason = r.Reason.For(r.Owner.Namespace)
	v := decisions.ViewOf(r)
	if v.Reason == "" || r.Owner.Name == "" || !p.needsEvent(r, v.Reason) {
		return
	}
	kind := corev1.EventTypeNormal
	if v.Level >= slog.LevelWarn {
		kind = corev1.EventTypeWarning
	}
	message := fmt.Sprintf("%s (%s): %s", decisions.Capitalize(v.Did), r.Policy, decisions.Why(r))
	var annotations map[string]string
	if r.Loss.Controller != "" {
		annotations = map[string]string{decisions.ControllerKey: string(r.Loss.Controller)}
	}
	p.events.AnnotatedEventf(kube.PodReference(r.Owner), annotations, kind, v.Reason, "%s", message)
}

func (p *podEvents) needsEvent(r plan.Record, reason string) bool {
	routine := r.Action == plan.ActionSet || r.Action == plan.ActionObserve || r.Action == plan.ActionRelease
	// Each pinned container gets its own Event, since each has its own CPUs.
	if !routine || reason == decisions.ReasonPinned {
		return true
	}
	if !p.isStaying(r.Owner.UID) {
		return false
	}
	key := podPolicy{r.Owner.UID, r.Policy}
	// A limit and a weight that are set together make one Event.
	last, _ := p.lastAction.Get(key)
	p.lastAction.Add(key, r.Action)
	return last != r.Action
}
