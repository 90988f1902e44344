package harm

import (
	"cmp"
	"slices"
	"time"
)

const (
	// Window is the time over which a target is met or missed.
	Window = 10 * time.Second
	// LeastForP99 is the fewest requests of which one is over the 99th percentile.
	LeastForP99 = 100
)

func (e *examination) examineRequests() {
	latency := e.Latencies[e.pod.Owner.UID]
	seconds := max(1, latency.Span.Seconds())
	m := measure{
		series: series{symptom: SlowRequests}, tolerance: tolerance{1, 2}, blame: e.blameForRequests,
		work: latency.Histogram.Count() / seconds,
	}
	var allowed Level
	switch slow := latency.SlowShare(); {
	// A reading can arrive just after the pod's target has been removed.
	case slow.OK && e.pod.Overrides.LatencyTarget != nil:
		m.symptom = TargetMissed
		m.level = Level(slow.Value)
		// One second has few requests, so it must be well over what the percentile allows.
		allowed = e.allowed()
		m.tolerance = tolerance{least: 2 * allowed}
	case latency.Stalled:
		m.level = milliseconds(time.Second)
	case latency.Histogram.Count() >= LeastForP99:
		m.level = milliseconds(latency.Histogram.Percentile(99))
	default:
		return
	}
	signal := e.judge(m)
	signal.Allowed = allowed
	if !latency.Stalled && signal.Weight > 0 {
		signal.From = latency.From
		// A second is full evidence if three of its requests may be slow, so that a few odd ones decide nothing.
		signal.Weight = min(seconds, latency.Histogram.Count()*float64(cmp.Or(allowed, 1))/100/3)
	}
	signal.MissedWindow = allowed > 0 && e.state.addToWindow(signal.Level, seconds) > allowed
	e.report(signal)
}

// allowed is the share of slow requests that the pod's target allows.
func (e *examination) allowed() Level {
	return Level(100 - e.Latencies[e.pod.Owner.UID].Target.Percentile)
}

// addToWindow returns the moving mean of the slow share.
func (p *podState) addToWindow(slow Level, seconds float64) Level {
	p.slow += (slow - p.slow) * Level(min(1, seconds/Window.Seconds()))
	return p.slow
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
	finding := e.findings[signal.Victim()]
	switch {
	case worst.Cause == Batch && finding == NoHelp && worst.Symptom != CPUWait:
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
		signal.Cause = e.batchOrItself(signal, finding)
		e.suspectByUse(signal)
	}
}

// batchOrItself goes by what steering's experiments have shown, and otherwise by how busy batch work is.
func (e *examination) batchOrItself(signal *Signal, finding Finding) Cause {
	switch {
	case finding == Helped || finding == NotEnough:
		return Batch
	case finding == Trying:
		return ""
	case finding == NoHelp || e.causeByUse(signal, 0) != Batch:
		return Itself
	case signal.Symptom == TargetMissed && e.findings != nil && e.state.slow <= e.allowed():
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
