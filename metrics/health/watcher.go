package health

import (
	"math"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics"
)

const (
	// Each bad second adds 1 to the evidence for an incident, and each good one takes evidenceDecay away.
	enoughEvidence, evidenceDecay = 2, 0.25
	// calmToEnd is how long after its last bad seconds an incident ends.
	calmToEnd = 5 * time.Minute
	// newPodGrace leaves out the waiting that comes with any start.
	newPodGrace = 5 * time.Second
	// steadyWeight is how much a neighbour's steady use counts towards blame, beside its rise.
	steadyWeight = 0.1
	// calmSeconds is about how far back a neighbour's use before an incident is averaged.
	calmSeconds = 10
)

// Second is what a full tick has seen and decided.
type Second struct {
	Snapshot *metrics.Snapshot
	// Limiting names the policies that have settings on batch pods. With Observed, those are not written.
	Limiting []api.FeatureName
	Observed bool
	Offer    *plan.Offer
	Targets  map[types.UID]plan.TargetState
}

// Alarm is the start of an incident.
type Alarm struct {
	Pod          *workload.Pod
	Symptom      Symptom
	Cause        Cause
	Level, Usual Level
	// Suspect is the neighbour most to blame so far, if any is.
	Suspect workload.Owner
}

// Suffering is one bad second of one pod, within an incident.
type Suffering struct {
	Symptom Symptom
	Cause   Cause
}

// Watcher turns seconds into minutes. It does no I/O, and is not safe for concurrent use. The zero value is ready.
type Watcher struct {
	pods       map[types.UID]*podState
	lastNumber Number
	// limiting is that of the last tick, which is what the next second's readings come under.
	limiting []api.FeatureName

	start   time.Time
	seconds int
	// node holds sums of CPU, and the latest of the rest.
	node NodeUse
}

type podState struct {
	pod    *workload.Pod
	number Number
	seenAt time.Time
	// calmUse is its use of each resource in the seconds in which no pod lacked that.
	calmUse        [resourceCount]float64
	quietRoundTrip time.Duration
	throttledAt    time.Time
	symptoms       [symptomCount]symptomState

	// These cover the current minute.
	seconds       int
	cpu           api.Millicores
	disk, network plan.Rate
	memory        api.Bytes
}

type symptomState struct {
	usual    Level
	known    bool
	evidence float64
	// confirmedAt is the last time that there was enough evidence.
	confirmedAt time.Time

	// These cover the current minute.
	all  Tally
	harm Harm
}

func (s *symptomState) inIncident(now time.Time) bool { return now.Sub(s.confirmedAt) < calmToEnd }

// step is the work on one second.
type step struct {
	Second
	states []*podState
	// lacked marks the resources that some pod has suffered for.
	lacked    [resourceCount]bool
	alarms    []Alarm
	suffering []Suffering
}

// Add takes in a second. The caller first ends the minute, if IsOver says so.
func (w *Watcher) Add(second Second) ([]Alarm, []Suffering) {
	s := second.Snapshot
	w.addNode(second)
	st := &step{Second: second, states: make([]*podState, len(s.Pods))}
	st.Limiting, w.limiting = w.limiting, second.Limiting
	for i := range s.Pods {
		st.states[i] = w.addUse(s.Time, &s.Pods[i])
	}
	for i, state := range st.states {
		if pod := &s.Pods[i]; !pod.Batch() && !pod.Self && pod.CPU.OK {
			st.examine(state, pod)
		}
	}
	for i, state := range st.states {
		for r := range resourceCount {
			if !st.lacked[r] {
				state.calmUse[r] += (r.use(s, &s.Pods[i]) - state.calmUse[r]) / calmSeconds
			}
		}
	}
	return st.alarms, st.suffering
}

func (w *Watcher) addNode(second Second) {
	s := second.Snapshot
	if w.seconds == 0 {
		w.start = s.Time.UTC().Truncate(time.Minute)
	}
	w.seconds++
	w.node.CPU += s.Node.CPU.Value
	if o := second.Offer; o != nil && o.CPU != nil {
		w.node.Predicted = workload.Amount{CPU: o.CPU.Predicted, Memory: o.Memory.Predicted}
		w.node.Lendable = workload.Amount{CPU: o.CPU.Lendable, Memory: o.Memory.Lendable}
		w.node.Borrowed = workload.Amount{CPU: o.CPU.Requested, Memory: o.Memory.Requested}
	}
}

func (w *Watcher) addUse(now time.Time, pod *metrics.PodSample) *podState {
	state := w.pods[pod.Owner.UID]
	if state == nil {
		if w.pods == nil {
			w.pods = map[types.UID]*podState{}
		}
		w.lastNumber++
		state = &podState{number: w.lastNumber}
		w.pods[pod.Owner.UID] = state
	}
	state.pod = pod.Pod
	state.seenAt = now
	if pod.CPU.OK {
		state.seconds++
		state.cpu += pod.CPU.Value
		state.memory = max(state.memory, pod.Memory.Value)
		state.disk += diskBytes(pod)
		state.network += pod.NetworkUse[plan.Inbound].Value + pod.NetworkUse[plan.Outbound].Value
	}
	if pod.Batch() {
		w.node.BatchCPU += pod.CPU.Value
	}
	return state
}

func (st *step) examine(state *podState, pod *metrics.PodSample) {
	now := st.Snapshot.Time
	if pod.Throttled.Value > 0 {
		state.throttledAt = now
	}
	for i, symptom := range Symptoms() {
		level, measured := state.level(symptom, st.Snapshot, pod)
		if !measured {
			continue
		}
		s := &state.symptoms[i]
		s.all = s.all.plus(Tally{1, level})
		// The kernel counts a pod's own throttling as waiting too.
		explained := symptom == CPUWait && now.Sub(state.throttledAt) <= metrics.ThrottleLag
		if !explained && !pod.Starting && now.Sub(pod.Started) >= newPodGrace {
			st.judge(s, symptom, level, pod)
		}
	}
}

func (st *step) judge(s *symptomState, symptom Symptom, level Level, pod *metrics.PodSample) {
	now := st.Snapshot.Time
	var cause Cause
	if level >= threshold(symptom, s.usual, pod) {
		cause = causeOf(symptom, level-s.usual, st.Snapshot, pod)
	}
	if symptom == TargetMissed && cause == Batch {
		// The target's controller finds out by experiment.
		switch st.Targets[pod.Owner.UID] {
		case plan.TargetNotBatch:
			cause = Itself
		case plan.TargetMet, plan.TargetTrying:
			return
		default:
		}
	}
	// With nothing to compare it with, a first reading is the usual one, unless batch work may have raised it.
	if !s.known && cause != Batch && symptom.HasUsual() {
		s.usual = level
		cause = ""
	}
	s.known = true
	if s.inIncident(now) {
		st.noteLimits(&s.harm, resourceOf(symptom, st.Snapshot, pod), level, pod)
	}
	if cause == "" {
		s.evidence = max(0, s.evidence-evidenceDecay)
		if s.evidence == 0 && !s.inIncident(now) {
			s.harm = Harm{}
		}
	} else {
		st.addBadSecond(s, symptom, level, cause, pod)
	}
	if symptom.HasUsual() {
		s.usual = learn(s.usual, level, cause)
	}
}

func (st *step) addBadSecond(s *symptomState, symptom Symptom, level Level, cause Cause, pod *metrics.PodSample) {
	now := st.Snapshot.Time
	if s.harm.Causes == nil {
		s.harm.Causes = map[Cause]int{}
		s.harm.Blame = map[Number]float32{}
		s.harm.Usual = s.usual
	}
	s.harm.Bad = s.harm.Bad.plus(Tally{1, level})
	s.harm.Causes[cause]++
	r := resourceOf(symptom, st.Snapshot, pod)
	if st.Observed || len(st.limitsOn(r)) == 0 {
		s.harm.Unlimited = s.harm.Unlimited.plus(Tally{1, level})
	}
	var suspect workload.Owner
	if cause == Batch || cause == OtherServices {
		severity := float64(level / threshold(symptom, s.usual, pod))
		suspect = st.blame(s.harm.Blame, r, cause, pod, severity)
	}

	s.evidence = min(s.evidence+1, 2*enoughEvidence)
	if s.evidence < enoughEvidence {
		return
	}
	if !s.inIncident(now) {
		st.alarms = append(st.alarms, Alarm{pod.Pod, symptom, cause, s.harm.Bad.mean(), s.usual, suspect})
	}
	s.confirmedAt = now
	st.suffering = append(st.suffering, Suffering{symptom, cause})
}

// blame scores the neighbours of the kind that is blamed, and returns the one with the highest score so far. Scores
// are in units of a busy neighbour, so that those on different resources compare. They are multiplied by the
// second's severity, or a neighbour that does slight harm for long would hide one that stalls the pod.
func (st *step) blame(
	scores map[Number]float32, r resource, cause Cause, pod *metrics.PodSample, severity float64,
) (worst workload.Owner) {
	const leastScore = 0.01
	st.lacked[r] = true
	var highest float32
	for i, state := range st.states {
		neighbour := &st.Snapshot.Pods[i]
		use := r.rivalUse(st.Snapshot, neighbour, pod)
		score := (max(0, use-state.calmUse[r]) + steadyWeight*use) / r.busyFrom(st.Snapshot)
		if neighbour.Batch() != (cause == Batch) || score < leastScore {
			continue
		}
		scores[state.number] += float32(math.Round(100*severity*score) / 100)
		if scores[state.number] > highest {
			highest = scores[state.number]
			worst = neighbour.Owner
		}
	}
	return worst
}

// noteLimits counts a second in which batch work is limited and still at work. Once it has stopped by itself,
// the pod's recovery says nothing of the limit.
func (st *step) noteLimits(harm *Harm, r resource, level Level, pod *metrics.PodSample) {
	policies := st.limitsOn(r)
	if len(policies) == 0 {
		return
	}
	if batch, _ := r.rivals(st.Snapshot, pod); batch < r.busyFrom(st.Snapshot)/4 {
		return
	}
	harm.Limited = harm.Limited.plus(Tally{1, level})
	harm.By = union(harm.By, policies)
	harm.Observed = st.Observed
}

func (st *step) limitsOn(r resource) []api.FeatureName {
	return slices.DeleteFunc(r.limitedBy(), func(p api.FeatureName) bool { return !slices.Contains(st.Limiting, p) })
}

func union(a, b []api.FeatureName) []api.FeatureName {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
}
