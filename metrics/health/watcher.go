package health

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/metrics/harm"
)

// Second is what a full tick has seen and decided.
type Second struct {
	Snapshot *metrics.Snapshot
	Signals  []harm.Signal
	// Limits are those that the tick has decided on. With Observed, they are not written.
	Limits   []plan.Limit
	Observed bool
	Offer    *plan.Offer
}

// Alarm is the start of an incident.
type Alarm struct {
	Pod          *workload.Pod
	Symptom      harm.Symptom
	Cause        harm.Cause
	Level, Usual harm.Level
	// Suspect is the neighbour most to blame so far, if any is.
	Suspect workload.Owner
}

// Suffering is one bad second of one pod, within an incident.
type Suffering struct {
	Symptom harm.Symptom
	Cause   harm.Cause
}

// Watcher turns seconds into minutes. It does no I/O, and is not safe for concurrent use. The zero value is ready.
type Watcher struct {
	pods       map[types.UID]*podState
	lastNumber Number
	limits     []plan.Limit

	start   time.Time
	seconds int
	// node holds sums of CPU, and the latest of the rest.
	node NodeUse
}

type podState struct {
	pod      *workload.Pod
	number   Number
	seenAt   time.Time
	episodes []*episode
	untimed  string
	podMinute
}

// podMinute holds a pod's sums for the current minute.
type podMinute struct {
	seconds, asleep int
	cpu             api.Millicores
	disk, network   plan.Rate
	memory          api.Bytes
	levels          [harm.SymptomCount]Tally
	waits           metrics.Histogram
	requests        requestTally
}

// Add takes in a second. The caller first ends the minute, if IsOver says so.
func (w *Watcher) Add(second Second) ([]Alarm, []Suffering) {
	s := second.Snapshot
	w.addNode(second)
	for i := range s.Pods {
		w.addUse(s, &s.Pods[i])
	}
	st := &step{Second: second, watcher: w, before: w.limits}
	w.limits = second.Limits
	symptoms := harm.Symptoms()
	for _, signal := range worstOfEach(second.Signals) {
		state := w.pods[signal.Pod.Owner.UID]
		tally := &state.levels[slices.Index(symptoms[:], signal.Symptom)]
		*tally = tally.plus(Tally{1, signal.Level})
		st.take(state, signal)
	}
	return st.alarms, st.suffering
}

// worstOfEach leaves one signal for each symptom of each pod.
func worstOfEach(signals []harm.Signal) []*harm.Signal {
	worst := make([]*harm.Signal, 0, len(signals))
	for i := range signals {
		signal, last := &signals[i], len(worst)-1
		if last < 0 || worst[last].Pod != signal.Pod || worst[last].Symptom != signal.Symptom {
			worst = append(worst, signal)
		} else if signal.Ratio > worst[last].Ratio {
			worst[last] = signal
		}
	}
	return worst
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

func (w *Watcher) addUse(s *metrics.Snapshot, pod *metrics.PodSample) {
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
	state.seenAt = s.Time
	state.forgetEpisodes(s.Time)
	if pod.CPU.OK {
		state.seconds++
		state.cpu += pod.CPU.Value
		state.memory = max(state.memory, pod.Memory.Value)
		state.disk += pod.DiskUse.Read.Value + pod.DiskUse.Written.Value
		state.network += pod.NetworkUse[plan.Inbound].Value + pod.NetworkUse[plan.Outbound].Value
	}
	if pod.Batch() {
		w.node.BatchCPU += pod.CPU.Value
	}
	if harm.IsAsleep(s, pod) {
		state.asleep++
	}
	if pod.Marked() {
		latency := s.Latencies[pod.Owner.UID]
		state.untimed = latency.Problem
		state.requests.add(latency)
		state.waits = state.waits.Plus(pod.RunQueue.Waits)
	}
}
