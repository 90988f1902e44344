package health

import (
	"math"
	"slices"
	"time"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/metrics/harm"
)

// calmToEnd is how long after its last bad seconds an incident ends, so that harm that comes and goes is one incident.
const calmToEnd = 5 * time.Minute

// episode is a pod's bad seconds of one symptom and one cause.
type episode struct {
	// Harm covers the current minute.
	Harm
	cause              harm.Cause
	resource           harm.Resource
	badAt, confirmedAt time.Time
}

func (e *episode) isIncident(now time.Time) bool { return now.Sub(e.confirmedAt) < calmToEnd }

// step is the work on one second.
type step struct {
	Second
	watcher *Watcher
	// before is the limits of the last tick, which are those that this second's readings came under.
	before    []plan.Limit
	alarms    []Alarm
	suffering []Suffering
}

func (st *step) take(state *podState, signal *harm.Signal) {
	now := st.Snapshot.Time
	for _, e := range state.episodes {
		if e.Symptom == signal.Symptom && e.cause == harm.Batch && e.isIncident(now) {
			st.noteLimits(e, signal.Level)
		}
	}
	// A limit can end the harm before a second bad second has come.
	actedOn := signal.Cause == harm.Batch && st.isNewlyLimitedFor(signal)
	if !signal.Bad() && !actedOn {
		return
	}
	e := state.episode(signal)
	st.addBadSecond(e, signal)
	if !signal.Confirmed && !actedOn {
		return
	}
	if !e.isIncident(now) {
		st.alarms = append(st.alarms, st.alarm(e, signal))
	}
	e.confirmedAt = now
	st.suffering = append(st.suffering, Suffering{signal.Symptom, signal.Cause})
}

func (p *podState) episode(signal *harm.Signal) *episode {
	i := slices.IndexFunc(p.episodes, func(e *episode) bool {
		return e.Symptom == signal.Symptom && e.cause == signal.Cause
	})
	if i >= 0 {
		return p.episodes[i]
	}
	added := &episode{Harm: Harm{Symptom: signal.Symptom}, cause: signal.Cause}
	p.episodes = append(p.episodes, added)
	return added
}

func (p *podState) forgetEpisodes(now time.Time) {
	p.episodes = slices.DeleteFunc(p.episodes, func(e *episode) bool {
		return !e.isIncident(now) && now.Sub(e.badAt) > harm.ConfirmWithin
	})
}

func (st *step) addBadSecond(e *episode, signal *harm.Signal) {
	if e.Causes == nil {
		e.Causes = map[harm.Cause]int{}
		e.Blame = map[Number]float32{}
		e.Usual = signal.Usual
	}
	e.badAt = st.Snapshot.Time
	e.resource = signal.Resource
	e.Bad = e.Bad.plus(Tally{1, signal.Level})
	e.Causes[signal.Cause]++
	if st.Observed || len(limitsOn(e.resource, st.before)) == 0 {
		e.Unlimited = e.Unlimited.plus(Tally{1, signal.Level})
	}
	for _, suspect := range signal.Suspects {
		e.Blame[st.watcher.pods[suspect.Pod.Owner.UID].number] += float32(math.Round(100*suspect.Score) / 100)
	}
}

func (st *step) alarm(e *episode, signal *harm.Signal) Alarm {
	alarm := Alarm{Pod: signal.Pod.Pod, Symptom: e.Symptom, Cause: e.cause, Level: e.Bad.mean(), Usual: e.Usual}
	var highest float32
	for _, suspect := range signal.Suspects {
		if score := e.Blame[st.watcher.pods[suspect.Pod.Owner.UID].number]; score > highest {
			highest = score
			alarm.Suspect = suspect.Pod.Owner
		}
	}
	return alarm
}

// noteLimits counts a second in which batch work is limited and still at work. Once it has stopped by itself,
// the pod's recovery says nothing of the limit.
func (st *step) noteLimits(e *episode, level harm.Level) {
	policies := limitsOn(e.resource, st.before)
	if len(policies) == 0 || !e.resource.BatchIsAtWork(st.Snapshot) {
		return
	}
	e.Limited = e.Limited.plus(Tally{1, level})
	e.By = union(e.By, policies)
	e.Observed = st.Observed
}

func (st *step) isNewlyLimitedFor(signal *harm.Signal) bool {
	return slices.ContainsFunc(st.Limits, func(l plan.Limit) bool {
		return l.For == signal.Pod.Owner.PodName() && !slices.Contains(st.before, l) &&
			len(limitsOn(signal.Resource, []plan.Limit{l})) > 0
	})
}

// limitsOn names the policies that hold batch work back on a resource.
func limitsOn(r harm.Resource, limits []plan.Limit) []api.FeatureName {
	policies := map[harm.Kind][]api.FeatureName{
		harm.CPU:    {api.FeatureCPUSuppress, api.FeatureTailLatency},
		harm.Memory: {api.FeatureMemoryThrottle},
		harm.Disk:   {api.FeatureDiskQoS},
		harm.Link:   {api.FeatureNetworkQoS},
	}[r.Kind]
	return slices.DeleteFunc(policies, func(policy api.FeatureName) bool {
		return !slices.ContainsFunc(limits, func(l plan.Limit) bool { return l.Policy == policy })
	})
}

func union(a, b []api.FeatureName) []api.FeatureName {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
}
