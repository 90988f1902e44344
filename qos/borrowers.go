package qos

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/qos/policy"
)

// The scheduler has reserved nothing for a borrower, so observe mode still bounds it. That takes only what needs
// no feedback: a loop that acted on some batch pods, and only observed the rest, would run to its extreme.

// bounded holds the borrowers that observe mode acts on.
type bounded struct {
	pods           sets.Set[types.UID]
	besideKoordlet bool
}

func boundedIn(pods []metrics.PodSample) bounded {
	b := bounded{pods: sets.New[types.UID]()}
	b.besideKoordlet = slices.ContainsFunc(pods, func(pod metrics.PodSample) bool { return pod.Koordlet })
	for i := range pods {
		if b.includes(pods[i].Pod) {
			b.pods.Insert(pods[i].Owner.UID)
		}
	}
	return b
}

func (b bounded) includes(pod *workload.Pod) bool {
	return pod.Borrows() && (!b.besideKoordlet || !pod.KoordletLimits)
}

// observe reduces a policy's result to what observe mode does, and returns the records of the rest.
func (e *Engine) observe(
	in *policy.Input, b bounded, info policy.Info, result *policy.Result,
) (wouldDo []plan.Record) {
	var evictions, others []plan.Eviction
	for _, eviction := range result.Evictions {
		if b.pods.Has(eviction.Owner.UID) && isMemoryShort(in) {
			evictions = append(evictions, eviction)
		} else {
			others = append(others, eviction)
		}
	}
	atStart := result.OnContainerStart
	result.Evictions = others
	wouldDo = e.withholdActions(result, in.Time)
	result.Evictions = evictions
	result.Ping = false
	if len(result.Scrape) > 0 {
		result.Reason += "; none is read, since observe mode sends nothing to pods"
		result.Scrape = nil
	}
	if info.BoundsBorrowers && atStart != nil {
		result.OnContainerStart = func(pod *metrics.PodSample, pins *plan.Pins) []plan.Setting {
			if !b.includes(pod.Pod) {
				return nil
			}
			return ownedBy(sets.New(pod.Owner.UID), atStart(pod, pins))
		}
	}
	return wouldDo
}

// isMemoryShort tells an eviction that protects the node from one that only moves a starved pod.
func isMemoryShort(in *policy.Input) bool {
	_, room := in.TightestScope(in.Settings.Eviction.Memory.ThresholdPercent)
	return room < 0
}

func ownedBy(pods sets.Set[types.UID], settings []plan.Setting) []plan.Setting {
	return slices.DeleteFunc(settings, func(s plan.Setting) bool { return !pods.Has(s.Owner.UID) })
}

// keepBounds picks the settings that observe mode writes, and has each feature say what it really does.
func (d *Decision) keepBounds(b bounded, policies []running) {
	for i, p := range policies {
		feature := &d.Features[i]
		if feature.State != api.StateObserving {
			continue
		}
		if p.info.BoundsBorrowers && len(b.pods) > 0 {
			feature.Reason += fmt.Sprintf("; borrowers that it still bounds: %d", len(b.pods))
		}
		if b.besideKoordlet {
			feature.Reason = "a koordlet runs on this node, so the agent holds back; " + feature.Reason
		}
	}
	for _, setting := range d.Plan.Settings {
		bounds := func(p running) bool { return p.info.Name == setting.Policy && p.info.BoundsBorrowers }
		if b.pods.Has(setting.Owner.UID) && slices.ContainsFunc(policies, bounds) {
			d.Bounds = append(d.Bounds, setting)
		}
	}
}
