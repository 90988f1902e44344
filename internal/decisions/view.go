package decisions

import (
	"cmp"
	"fmt"
	"log/slog"
	"time"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
)

const (
	// ReasonPinned is the reason of the Event that names a container's own CPUs.
	ReasonPinned = "Pinned"
	// ReasonEvicted is that of an eviction's Event.
	ReasonEvicted = "Evicted"
	// ControllerKey is that Event's annotation with the UID of the pod's owner.
	ControllerKey = api.Group + "/controller"
)

// View is how a record is shown.
type View struct {
	Level slog.Level
	// Reason is the reason of the record's Event. It is empty if the record gets no Event.
	Reason string
	// Did says what happened, as in "CPU limit raised from 1 to 3".
	Did string
}

// ViewOf returns a record's log level, Event reason and description.
func ViewOf(r plan.Record) View {
	v := viewOfAction(r)
	// A pod's cgroup is raised only to make room for its containers' raised values, so that gets no Event of its own.
	routine := r.Raised && r.Owner.Container == "" && r.Policy != api.FeatureParking || r.EventLevel == plan.NoEvents
	if routine && r.Action != plan.ActionFail {
		v.Reason = ""
	}
	return v
}

func viewOfAction(r plan.Record) View {
	everyChange := r.EventLevel == plan.EventsOnEveryChange
	isPin := everyChange && r.Policy == api.FeatureCPUPinning
	isPause := r.Policy == api.FeatureParking && r.Owner.Container == "" && r.Raised
	switch action := r.Action; {
	case isPause && (action == plan.ActionSet || action == plan.ActionAdjust):
		return View{slog.LevelWarn, "Parked", "paused the pod, with its memory in swap"}
	case isPause && action == plan.ActionRelease:
		return View{slog.LevelInfo, "Resumed", "resumed the pod"}
	case r.Policy == api.FeatureParking && action == plan.ActionReclaim:
		did := fmt.Sprintf("moved memory to swap, from %s in use to %s", formatBytes(r.Old), formatBytes(r.New))
		return View{Level: slog.LevelDebug, Did: did}
	case r.Policy == api.FeatureParking && action == plan.ActionObserveReclaim:
		return View{Level: slog.LevelDebug, Did: "would move memory to swap"}
	case action == plan.ActionSet && r.Raised:
		return View{slog.LevelInfo, "Raised", Describe(r)}
	case (action == plan.ActionSet || action == plan.ActionAdjust) && isPin:
		return View{slog.LevelInfo, ReasonPinned, Describe(r)}
	case action == plan.ActionAdjust && everyChange:
		return View{slog.LevelInfo, "Adjusted", Describe(r)}
	case action == plan.ActionObserve && r.Raised:
		return View{slog.LevelInfo, "WouldRaise", describeAs(r, "would be ")}
	}
	switch r.Action {
	case plan.ActionSet:
		return View{slog.LevelInfo, "Limited", Describe(r)}
		// A limit can be adjusted every second, so adjustments get no Event and are logged at debug level.
	case plan.ActionAdjust:
		return View{Level: slog.LevelDebug, Did: Describe(r)}
	case plan.ActionObserveAdjust:
		return View{Level: slog.LevelDebug, Did: describeAs(r, "would be ")}
	case plan.ActionRelease:
		return View{slog.LevelInfo, "Released", Describe(r)}
	case plan.ActionObserve:
		return View{slog.LevelInfo, "WouldLimit", describeAs(r, "would be ")}
	case plan.ActionRepair:
		return View{Did: Describe(r) + ", undoing another writer's change"}
	case plan.ActionFail:
		return View{slog.LevelError, "WriteFailed", describeFailure(r)}
	case plan.ActionRefuse:
		return refusalView(r)
	case plan.ActionEvict:
		return View{slog.LevelWarn, ReasonEvicted, "evicted the pod" + DescribeLoss(r.Loss)}
	case plan.ActionWarn:
		return View{slog.LevelWarn, "NextToBeEvicted", "will evict the pod first if memory runs short"}
	case plan.ActionObserveEvict:
		return View{slog.LevelWarn, "WouldEvict", "would evict the pod" + DescribeLoss(r.Loss)}
	case plan.ActionBlocked:
		return View{slog.LevelWarn, "EvictionBlocked", "could not evict the pod for " + r.Reason.String()}
	case plan.ActionReclaim:
		did := fmt.Sprintf("reclaimed page cache, from %s in use to %s", formatBytes(r.Old), formatBytes(r.New))
		return View{Level: slog.LevelDebug, Did: did}
	case plan.ActionObserveReclaim:
		return View{Level: slog.LevelDebug, Did: "would reclaim page cache"}
	case plan.ActionAdvertise:
		from, to := cmp.Or(r.Old, "none"), cmp.Or(r.New, "none")
		return View{Did: fmt.Sprintf("the Node's %s changed from %s to %s", r.File, from, to)}
	case plan.ActionAllocate:
		return View{Did: "handed out the GPUs " + r.New}
	}
	return View{}
}

// DescribeLoss continues "evicted the pod". It is empty for a record from a release that did not keep the loss.
func DescribeLoss(loss plan.Loss) string {
	if loss == (plan.Loss{}) {
		return ""
	}
	const format = " after it had run for %v and used %v of CPU time"
	return fmt.Sprintf(format, loss.RanFor.Round(time.Second), loss.CPUTime.Round(time.Second))
}

func refusalView(r plan.Record) View {
	switch r.Policy {
	case api.FeatureCPUPinning:
		return View{slog.LevelWarn, "PinningRefused", "cannot give the pod the CPUs that it asks for"}
	case api.FeatureLatencyTarget:
		return View{slog.LevelWarn, "LatencyTargetIgnored", "does not limit batch work for the pod's latency target"}
	case api.FeatureRealtime:
		return View{slog.LevelWarn, "RealtimeRefused", "gives the pod no strict priority"}
	case api.FeatureCPUBurst:
		return View{slog.LevelWarn, "BurstRefused", "cannot let the pod burst"}
	default:
		return View{slog.LevelWarn, "LimitRefused", "refused a limit" + ofContainer(r.Owner)}
	}
}

// Subject names the record's pod, or else its cgroup.
func Subject(r plan.Record) string {
	return cmp.Or(r.Owner.PodName(), string(r.Cgroup))
}

func ofContainer(o workload.Owner) string {
	if o.Container == "" {
		return ""
	}
	return " of container " + o.Container
}

// Why returns the record's error, or else the rule that led to it, with its figures.
func Why(r plan.Record) string { return cmp.Or(r.Error, r.Reason.String()) }
