package suppress

import (
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/metrics/harm"
	"github.com/headroom-dev/headroom/qos/policy"
)

// excessWaitLimit is how much waiting beyond waitPercent a pod accumulates before batch work is cut. A starved pod gets
// there in a third of a second. The waiting from a brief spike, such as another container's start, drains away.
const excessWaitLimit = 250 * time.Millisecond

type waiter struct {
	excessWait time.Duration
	// ownWait is the waiting that remains while batch work is idle, as when a pod has more busy threads than the node
	// has CPUs.
	ownWait     api.Percent
	throttledAt time.Time
}

// cutForStarvedPod halves batch work's CPU on any tick, since a starved pod cannot wait seconds for an experiment.
func (p *Policy) cutForStarvedPod(in *policy.Input) {
	allowed := in.Settings.CPU.Suppress.WaitPercent
	suspect := allowed < 100 && in.CPU.BatchIsSuspect(p.inputs.Steering.Limit(Lever).Amount > 0)
	next := make(map[types.UID]waiter, len(p.waiters))
	for i := range in.Pods {
		pod := &in.Pods[i]
		if pod.Batch() || pod.Self {
			continue
		}
		w := p.waiters[pod.Owner.UID].step(in, pod, suspect)
		if w.excessWait >= excessWaitLimit {
			lever := p.lever(in, max(in.CPU.Batch, in.CPU.BatchRecent))
			victim := harm.Victim{Pod: pod.Owner.UID, Symptom: harm.CPUWait}
			p.inputs.Steering.Halve(in.Time, lever, victim, waitReason(pod, allowed+w.ownWait))
			// The next cut needs new evidence: half as much for this pod, and all of it for those after it.
			w.excessWait = excessWaitLimit / 2
			suspect = false
		}
		if w != (waiter{}) {
			next[pod.Owner.UID] = w
		}
	}
	p.waiters = next
}

func (w waiter) step(in *policy.Input, pod *metrics.PodSample, suspect bool) waiter {
	// A pod that is throttled by its own limit is not waiting for batch work.
	if pod.Recent.Throttled {
		w.throttledAt = in.Time
	}
	if in.Time.Sub(w.throttledAt) <= metrics.ThrottleLag {
		w.excessWait = 0
		return w
	}
	w.throttledAt = time.Time{}

	if waiting := max(0, pod.CPUPressure.Value-in.StealExplains()); in.Full && pod.CPUPressure.OK {
		if in.CPU.Batch <= in.CPU.QuietBatch() {
			w.ownWait += (waiting - w.ownWait) / 2
		} else if waiting < w.ownWait {
			w.ownWait += (waiting - w.ownWait) / 20
		}
	}
	switch {
	case !suspect || in.Full && !pod.Recent.Waited.OK:
		w.excessWait = 0
	case pod.Recent.Waited.OK:
		tolerated := in.Settings.CPU.Suppress.WaitPercent + w.ownWait + in.StealExplains()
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
