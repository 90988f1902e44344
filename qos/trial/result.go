package trial

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
)

const (
	// A difference is harm from leastHarm of the pod's level with batch work held, and for waiting, from leastWait.
	leastHarm = 0.1
	leastWait = 2 * time.Millisecond
	// The culprit's harm is at least clearLead times that of the next suspect.
	clearLead = 1.25
)

func (e *experiment) measure() string {
	if e.percentile == 0 {
		return "waiting in each second"
	}
	return fmt.Sprintf("p%g latency", float64(e.percentile))
}

func (e *experiment) running() api.TrialStatus {
	return api.TrialStatus{
		Phase: api.TrialRunning, Measure: e.measure(),
		Message: fmt.Sprintf("holding batch work down in turns of %v, for up to %v", e.Turn, e.Duration),
	}
}

// differences compares a condition with all batch work held, within each round.
func (e *experiment) differences(c condition) (held, differences []time.Duration) {
	for _, round := range e.rounds() {
		base, hasBase := round[allHeld]
		if value, found := round[c]; found && hasBase {
			held = append(held, base)
			differences = append(differences, value-base)
		}
	}
	return held, differences
}

func (e *experiment) result() api.TrialStatus {
	held, differences := e.differences(allFree)
	status := api.TrialStatus{
		Phase: api.TrialSucceeded, Verdict: api.VerdictCannotTell, Measure: e.measure(), Rounds: int32(len(held)),
	}
	if len(held) < leastRounds {
		status.Message = fmt.Sprintf("only %d rounds could be measured, and it takes %d: "+
			"the pod had no requests, or is too slow to read in turns this short", len(held), leastRounds)
		return status
	}
	slices.Sort(held)
	status.Held = new(rounded(held[len(held)/2]))
	status.Harm = new(estimate(differences))
	status.Suspects = e.judgeSuspects()
	matters := time.Duration(leastHarm * float64(status.Held.Duration))
	if e.percentile == 0 {
		matters = max(matters, leastWait)
	}
	switch harm := status.Harm; {
	case harm.Low.Duration > 0 && harm.Estimate.Duration >= matters:
		status.Verdict = api.VerdictHarm
		status.Culprit = culprit(status.Suspects)
		if e.onlyBusy.UID != "" {
			status.Culprit = e.nameOf(e.onlyBusy)
		}
		status.Message = "batch work slows the pod"
	case harm.High.Duration < matters || harm.High.Duration <= 0:
		status.Verdict = api.VerdictNoHarm
		status.Message = fmt.Sprintf("batch work adds less than %v", rounded(matters).Duration)
	default:
		status.Message = "the pod varies too much for this many rounds; a longer trial narrows the interval"
	}
	return status
}

// nameOf is for the status, which is read with rights in only the trial's namespace.
func (e *experiment) nameOf(pod workload.Owner) string {
	if pod.Namespace != e.Pod.Namespace {
		return plan.Alias(e.UID, pod.UID)
	}
	return pod.PodName()
}

func (e *experiment) judgeSuspects() (all []api.TrialSuspect) {
	for i, pod := range e.suspects {
		if _, differences := e.differences(firstSuspect + condition(i)); len(differences) >= leastRounds {
			all = append(all, api.TrialSuspect{Pod: e.nameOf(pod), Harm: estimate(differences)})
		}
	}
	slices.SortStableFunc(all, func(a, b api.TrialSuspect) int {
		return cmp.Compare(b.Harm.Estimate.Duration, a.Harm.Estimate.Duration)
	})
	return all
}

// culprit is empty unless the first suspect does harm by itself, and clearly more than the second.
func culprit(suspects []api.TrialSuspect) string {
	if len(suspects) == 0 || suspects[0].Harm.Low.Duration <= 0 {
		return ""
	}
	size := func(s api.TrialSuspect) float64 { return float64(s.Harm.Estimate.Duration) }
	if len(suspects) > 1 && size(suspects[0]) < clearLead*size(suspects[1]) {
		return ""
	}
	return suspects[0].Pod
}

// estimate is Hodges and Lehmann's, with the interval of Wilcoxon's signed-rank test. Those assume no distribution,
// and one wild turn hardly moves them.
func estimate(differences []time.Duration) api.Difference {
	const z95 = 1.96
	var means []time.Duration
	for i, a := range differences {
		for _, b := range differences[i:] {
			means = append(means, (a+b)/2)
		}
	}
	slices.Sort(means)
	n := float64(len(differences))
	outside := int(max(0, n*(n+1)/4-z95*math.Sqrt(n*(n+1)*(2*n+1)/24)-0.5))
	return api.Difference{
		Estimate: rounded(means[len(means)/2]),
		Low:      rounded(means[outside]),
		High:     rounded(means[len(means)-1-outside]),
	}
}

func rounded(d time.Duration) metav1.Duration {
	if d.Abs() >= time.Millisecond {
		return metav1.Duration{Duration: d.Round(10 * time.Microsecond)}
	}
	return metav1.Duration{Duration: d.Round(time.Microsecond)}
}
