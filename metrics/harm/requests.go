package harm

import (
	"slices"
	"time"

	"github.com/headroom-dev/headroom/internal/plan"
)

// leastForP99 is the fewest requests of which one is over the 99th percentile.
const leastForP99 = 100

func (e *examination) examineRequests() {
	latency := e.Latencies[e.pod.Owner.UID]
	m := measure{series: series{symptom: SlowRequests}, tolerance: tolerance{1, 2}, blame: e.blameForRequests}
	switch slow := latency.SlowShare(); {
	// A reading can arrive just after the pod's target has been removed.
	case slow.OK && e.pod.Overrides.LatencyTarget != nil:
		m.symptom = TargetMissed
		m.level = Level(slow.Value)
		// One second has few requests, so it must be well over what the percentile allows.
		m.tolerance = tolerance{least: 2 * Level(100-latency.Target.Percentile)}
	case latency.Stalled:
		m.level = milliseconds(time.Second)
	case latency.Histogram.Count() >= leastForP99:
		m.level = milliseconds(latency.Histogram.Percentile(99))
	default:
		return
	}
	e.report(e.judge(m))
}

// blameForRequests takes the cause of the pod's worst other symptom. With none, batch work may still have slowed it
// through the caches, which only an experiment can show.
func (e *examination) blameForRequests(signal *Signal, _ Level) {
	var worst Signal
	for _, other := range e.signals[e.first:] {
		if other.Cause != "" && other.Cause != Itself && other.Ratio > worst.Ratio {
			worst = other
		}
	}
	experiment := e.targets[e.pod.Owner.UID]
	switch {
	case worst.Cause == Batch && experiment == plan.TargetNotBatch:
		signal.Cause = Itself
	case worst.Cause != "":
		signal.Resource = worst.Resource
		signal.Cause = worst.Cause
		signal.Suspects = worst.Suspects
	case e.pod.Throttled.Value > 0:
		signal.Cause = OwnLimit
	case signal.Symptom == TargetMissed && e.stealExplains(signal.Level):
		signal.Cause = Hypervisor
	default:
		shared := slices.DeleteFunc(resourcesOf(e.pod), func(r Resource) bool { return r.Kind == Memory })
		signal.Resource = busiestWithBatch(e.Snapshot, shared)
		signal.Cause = e.batchOrItself(signal, experiment)
		e.suspectByUse(signal)
	}
}

// batchOrItself goes by what a target's limits have shown, and otherwise by how busy batch work is.
func (e *examination) batchOrItself(signal *Signal, experiment plan.TargetState) Cause {
	switch {
	case experiment == plan.TargetHeld:
		return Batch
	case experiment == plan.TargetTrying:
		return ""
	case experiment == plan.TargetNotBatch || e.causeByUse(signal, 0) != Batch:
		return Itself
	case experiment == plan.TargetMet:
		// A try is about to begin.
		return ""
	case signal.Symptom == SlowRequests && !e.batchHasRisen(signal.Resource):
		return Itself
	}
	return Batch
}

func (e *examination) batchHasRisen(r Resource) bool {
	var rise float64
	for _, pod := range e.BatchPods() {
		rise += r.use(e.Snapshot, pod) - e.detector.pods[pod.Owner.UID].calmUse[r]
	}
	return rise >= 1
}
