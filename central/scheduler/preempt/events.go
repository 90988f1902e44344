package preempt

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/events"
	"k8s.io/klog/v2"

	"github.com/headroom-dev/headroom/central/scheduler/internal/simulation"
)

// confinedEvents keeps a victim's Events from naming a preemptor of another namespace as their related object.
// kube-scheduler's executor would, so it is given this handle too.
type confinedEvents struct{ simulation.Framework }

func (h confinedEvents) EventRecorder() events.EventRecorderLogger {
	return confinedRecorder{h.Framework.EventRecorder()}
}

type confinedRecorder struct{ events.EventRecorderLogger }

func (r confinedRecorder) WithLogger(log klog.Logger) events.EventRecorderLogger {
	return confinedRecorder{r.EventRecorderLogger.WithLogger(log)}
}

func (r confinedRecorder) Eventf(regarding, related runtime.Object, kind, reason, action, note string, args ...any) {
	if namespaceOf(related) != namespaceOf(regarding) {
		related = nil
	}
	r.EventRecorderLogger.Eventf(regarding, related, kind, reason, action, note, args...)
}

func namespaceOf(object runtime.Object) string {
	if meta, has := object.(metav1.Object); has {
		return meta.GetNamespace()
	}
	return ""
}
