package trial

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/metrics/harm"
	"github.com/headroom-dev/headroom/qos/policy"
)

const (
	// mostSuspects bounds the pods that get turns of their own.
	mostSuspects = 4
	// leastRounds is the fewest that can give a 95% confidence interval.
	leastRounds = 6
	// A pod that moves less than busyOnLink is not held there.
	busyOnLink = 2 * heldNetwork
)

// experiment is a running trial. Each round has one turn of each condition, in a random order.
type experiment struct {
	plan.Trial
	subject types.UID
	// percentile is that of the pod's latency, and zero if its waiting is measured.
	percentile api.Percent
	suspects   []workload.Owner
	// onlyBusy is the one busy batch pod, if there is just one. It needs no turns of its own.
	onlyBusy workload.Owner
	onLink   sets.Set[types.UID]
	random   *rand.Rand

	endsAt time.Time
	// turns holds those so far, the current one last. toCome is the rest of its round.
	turns  []*turn
	toCome []condition
}

func start(in *policy.Input, pod *metrics.PodSample, trial plan.Trial) (*experiment, error) {
	e := &experiment{
		Trial: trial, subject: pod.Owner.UID, onLink: sets.New[types.UID](), endsAt: in.Time.Add(trial.Duration),
		random: rand.New(rand.NewChaCha8(sha256.Sum256([]byte(trial.UID)))),
	}
	e.percentile = percentileToMeasure(in.Latencies[pod.Owner.UID], trial.Turn)
	busy := busiestFirst(in.BatchPods())
	turns := int(trial.Duration / trial.Turn)
	switch {
	case pod.Batch():
		return nil, errors.New("the pod is batch work itself")
	case len(busy) == 0:
		return nil, errors.New("no batch pod is busy on its node, so there is nothing to hold down")
	case e.percentile == 0 && in.Kernel.WaitSource() == "":
		return nil, errors.New("the kernel does not tell how long pods wait, so the pod needs a latency target")
	case turns < leastRounds*int(firstSuspect):
		least := leastRounds * time.Duration(firstSuspect) * trial.Turn
		return nil, fmt.Errorf("turns of %v need a trial of at least %v", trial.Turn, least)
	case len(busy) == 1:
		e.onlyBusy = busy[0]
	default:
		e.suspects = busy[:min(len(busy), mostSuspects, turns/leastRounds-int(firstSuspect))]
	}
	e.noteTraffic(in)
	e.nextTurn(in.Time)
	return e, nil
}

// percentileToMeasure is the target's. Without one it is 99, if the pod has enough requests for that in each turn.
func percentileToMeasure(latency metrics.Latency, turn time.Duration) api.Percent {
	switch {
	case latency.Problem != "":
		return 0
	case latency.Target != nil:
		return latency.Target.Percentile
	case max(latency.Histogram.Count(), latency.Last.Count())*(turn-time.Second).Seconds() >= harm.LeastForP99:
		return 99
	}
	return 0
}

// waiting is the time in the last second in which a pod waited for the CPU, memory or a disk.
func waiting(signals []harm.Signal, pod *metrics.PodSample) time.Duration {
	shares := map[harm.Symptom]harm.Level{}
	for _, signal := range signals {
		if signal.Pod == pod {
			shares[signal.Symptom] = max(shares[signal.Symptom], signal.Level)
		}
	}
	share := shares[harm.CPUWait] + shares[harm.MemoryStall] + shares[harm.DiskStall]
	return time.Duration(float64(share) / 100 * float64(time.Second))
}

func busiestFirst(pods []*metrics.PodSample) (busy []workload.Owner) {
	slices.SortStableFunc(pods, func(a, b *metrics.PodSample) int { return cmp.Compare(b.Busy(), a.Busy()) })
	for _, pod := range pods {
		if pod.IsBusy() {
			busy = append(busy, pod.Owner)
		}
	}
	return busy
}

func (e *experiment) conditions() int { return int(firstSuspect) + len(e.suspects) }

func (e *experiment) isFree(pod *metrics.PodSample) bool {
	current := e.current().condition
	return current == allFree || current >= firstSuspect && e.suspects[current-firstSuspect].UID == pod.Owner.UID
}

func (e *experiment) noteTraffic(in *policy.Input) {
	for _, pod := range in.BatchPods() {
		network := pod.Network
		canBeLimited := network.Found && !network.OnHost && !pod.Sandboxed() &&
			len(in.Kernel.MissingNetworkModules) == 0
		if canBeLimited && slices.Max(network.OffNode[:]) >= busyOnLink {
			e.onLink.Insert(pod.Owner.UID)
		}
	}
}

// step takes a second's readings, and reports whether the trial is over.
func (e *experiment) step(in *policy.Input, pod *metrics.PodSample) (done bool) {
	const tickError = 500 * time.Millisecond
	e.noteTraffic(in)
	// A pod that suffers is slow to answer too, so a reading can arrive after its turn has ended.
	latency := in.Latencies[e.subject]
	if t := e.turnThatCovers(latency.From, latency.Span); t != nil {
		t.requests = t.requests.Plus(latency.Histogram)
		t.stalled = t.stalled || latency.Stalled
	}
	if t := e.turnThatCovers(in.Time.Add(-time.Second), time.Second); t != nil && pod.CPU.OK && !pod.RunQueue.Paused {
		t.waits = append(t.waits, waiting(in.Harm, pod))
	}
	if in.Time.Sub(e.current().start) < e.Turn-tickError && in.Time.Before(e.endsAt) {
		return false
	}
	e.current().end = in.Time
	roundFits := e.endsAt.Sub(in.Time) >= time.Duration(e.conditions())*e.Turn-tickError
	if len(e.toCome) == 0 && !roundFits || !in.Time.Before(e.endsAt) {
		return true
	}
	e.nextTurn(in.Time)
	return false
}

func (e *experiment) current() *turn { return e.turns[len(e.turns)-1] }

// restartTurn drops what the current turn has measured.
func (e *experiment) restartTurn(now time.Time) {
	*e.current() = turn{condition: e.current().condition, start: now.Add(time.Second)}
}

func (e *experiment) turnThatCovers(from time.Time, span time.Duration) *turn {
	for _, t := range slices.Backward(e.turns) {
		if t.covers(from, span) {
			return t
		}
	}
	return nil
}

func (e *experiment) nextTurn(now time.Time) {
	if len(e.toCome) == 0 {
		for _, i := range e.random.Perm(e.conditions()) {
			e.toCome = append(e.toCome, condition(i))
		}
	}
	e.turns = append(e.turns, &turn{condition: e.toCome[0], start: now})
	e.toCome = e.toCome[1:]
}

// rounds returns each condition's measure. A turn with nothing to measure is left out.
func (e *experiment) rounds() (all []map[condition]time.Duration) {
	for turns := range slices.Chunk(e.turns, e.conditions()) {
		round := map[condition]time.Duration{}
		for _, t := range turns {
			if value, measured := t.measure(e.percentile); measured {
				round[t.condition] = value
			}
		}
		all = append(all, round)
	}
	return all
}
