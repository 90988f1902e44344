package suppress

import (
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/qos/policy"
)

const (
	// excessWaitLimit is how much waiting beyond its allowance a pod accumulates before batch work is cut.
	// A starved pod gets there in a third of a second. The waiting from a brief spike, such as another
	// container's start, drains away.
	excessWaitLimit = 250 * time.Millisecond
	// calmBeforeRelax is how long after a cut the budget starts to grow again.
	calmBeforeRelax = 2 * time.Second
	// relaxStep is the share of the shared CPUs returned each second.
	relaxStep api.Percent = 5
)

// feedback is the controller that watches protected pods wait for a CPU. It
// halves the batch budget on evidence and gives it back in small steps.
type feedback struct {
	waiters map[types.UID]waiter
	lastCut time.Time
}

type waiter struct {
	excessWait time.Duration
	// baselineWait is the waiting that remains while batch work is idle, as when a pod
	// has more busy threads than the node has CPUs. Cutting batch work cannot cure it.
	baselineWait api.Percent
	throttledAt  time.Time
}

func (f feedback) step(s *metrics.Snapshot, allowed api.Percent, use policy.CPUUsage, saved Saved) (feedback, Saved) {
	suspect := use.BatchIsSuspect(saved.Budget > 0)

	next := feedback{waiters: make(map[types.UID]waiter, len(f.waiters)), lastCut: f.lastCut}
	var victim *metrics.PodSample
	var worst waiter
	for i := range s.Pods {
		if pod := &s.Pods[i]; !pod.Batch() && !pod.Self {
			w := f.waiters[pod.Owner.UID].step(s, pod, allowed, suspect, use.Batch <= use.QuietBatch())
			if w != (waiter{}) {
				next.waiters[pod.Owner.UID] = w
			}
			if w.excessWait > worst.excessWait && pod.Recent.Waited.OK {
				victim = pod
				worst = w
			}
		}
	}

	switch {
	case allowed >= 100:
		saved.Budget = 0
	case worst.excessWait >= excessWaitLimit:
		running := max(use.BatchRecent, use.Floor)
		if saved.Budget > 0 {
			running = min(max(running, use.Batch), saved.Budget)
		}
		saved.Budget = max(running/2, use.Floor)
		saved.Cause = waitReason(victim, allowed+worst.baselineWait)
		next.lastCut = s.Time
		// The next cut needs new evidence, but half as much.
		for uid, w := range next.waiters {
			w.excessWait = min(w.excessWait, excessWaitLimit/2)
			next.waiters[uid] = w
		}
	case saved.Budget > 0 && s.Full && worst.excessWait < excessWaitLimit/2 && s.Time.Sub(f.lastCut) >= calmBeforeRelax:
		saved.Budget += relaxStep.Of(use.Capacity)
		if saved.Budget >= use.Capacity {
			saved.Budget = 0
		}
	}
	if saved.Budget == 0 {
		saved.Cause = plan.Reason{}
	}
	return next, saved
}

func (w waiter) step(
	s *metrics.Snapshot, pod *metrics.PodSample, allowed api.Percent, suspect, batchWasQuiet bool,
) waiter {
	// A pod that is throttled by its own limit is not waiting for batch work.
	if pod.Recent.Throttled {
		w.throttledAt = s.Time
	}
	if s.Time.Sub(w.throttledAt) <= metrics.ThrottleLag {
		w.excessWait = 0
		return w
	}
	w.throttledAt = time.Time{}

	if waiting := pod.CPUPressure; s.Full && waiting.OK {
		waiting.Value = max(0, waiting.Value-metrics.StealFactor*s.Stolen.Value)
		if batchWasQuiet {
			w.baselineWait += (waiting.Value - w.baselineWait) / 2
		} else if waiting.Value < w.baselineWait {
			w.baselineWait += (waiting.Value - w.baselineWait) / 20
		}
	}
	switch {
	case !suspect || s.Full && !pod.Recent.Waited.OK:
		w.excessWait = 0
	case pod.Recent.Waited.OK:
		tolerated := allowed + w.baselineWait + metrics.StealFactor*s.Stolen.Value
		allowance := time.Duration(float64(pod.Recent.Span) * float64(tolerated) / 100)
		// Summed over threads, waiting can exceed the elapsed time.
		w.excessWait = max(0, w.excessWait+min(pod.Recent.Waited.Value, pod.Recent.Span)-allowance)
	}
	return w
}

func waitReason(victim *metrics.PodSample, allowed api.Percent) plan.Reason {
	waited := api.Percent(min(100, 100*float64(victim.Recent.Waited.Value)/float64(victim.Recent.Span)))
	return plan.Reason{
		Rule:      "a protected pod waited for a CPU",
		Pod:       victim.Owner,
		Measured:  fmt.Sprintf("waited %v of the time", waited),
		Threshold: allowed.String(),
	}
}
