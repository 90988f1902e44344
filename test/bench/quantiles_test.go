package main

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/headroom-dev/headroom/test/cluster"
)

// exponentialTurns have a p99 of 4.6 times their mean.
func exponentialTurns(random *rand.Rand, rounds int, mean time.Duration) (turns []turn) {
	for round := range rounds {
		t := turn{round: round}
		for range 1000 {
			t.latencies = append(t.latencies, time.Duration(random.ExpFloat64()*float64(mean)))
		}
		slices.Sort(t.latencies)
		turns = append(turns, t)
	}
	return turns
}

func TestPooledQuantileIsThatOfAllRequests(t *testing.T) {
	turns := append(exponentialTurns(rand.New(rand.NewPCG(1, 0)), 3, time.Millisecond), turn{})
	var all []time.Duration
	for _, one := range turns {
		all = append(all, one.latencies...)
	}
	slices.Sort(all)
	for q, rank := range map[float64]int{0.5: 1500, 0.99: 2970, 1: 3000} {
		if got := pooledQuantile(turns, q); got != all[rank-1] {
			t.Errorf("quantile %v is %v, not %v", q, got, all[rank-1])
		}
	}
}

func TestIntervalHoldsTheTrueRatioAndWidensWithABadTurn(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	alone := outcome{turns: exponentialTurns(random, 15, time.Millisecond)}
	beside := outcome{turns: exponentialTurns(random, 15, 2*time.Millisecond)}
	steady := slowdown(beside, alone, p99)
	if steady.low > 2 || steady.high < 2 || steady.high-steady.low > 0.4 {
		t.Errorf("twice the latency gave %s", steady.format())
	}
	beside.turns[0] = exponentialTurns(random, 1, 20*time.Millisecond)[0]
	if disturbed := slowdown(beside, alone, p99); disturbed.low > 2.2 || disturbed.high < 8 {
		t.Errorf("one bad turn gave %s", disturbed.format())
	}
	mean := geometricMean([]estimate{steady, slowdown(alone, alone, p99)})
	if math.Abs(mean.value-math.Sqrt(steady.value)) > 1e-9 {
		t.Errorf("the geometric mean of %v and 1 is %v", steady.value, mean.value)
	}
}

func TestRequestsBelongToTheTurnOfTheirPlannedArrival(t *testing.T) {
	at := func(seconds int64) time.Time { return time.Unix(seconds, 0) }
	one := turn{from: at(10), to: at(12)}
	one.collect([]cluster.Request{
		{Planned: at(9), Latency: 2 * time.Second},
		{Planned: at(10), Latency: time.Minute},
		{Planned: at(11), Latency: time.Millisecond},
		{Planned: at(12), Latency: time.Microsecond},
	})
	if want := []time.Duration{time.Millisecond, time.Minute}; !slices.Equal(one.latencies, want) {
		t.Errorf("the turn has %v", one.latencies)
	}
}

func TestTargetIsMetOnlyByTheWholeInterval(t *testing.T) {
	if r := slowdownResult("case", "", estimate{}, estimate{value: 1.1, low: 1, high: 1.3}, 1.25); r.met {
		t.Errorf("%+v counts as met", r)
	}
	if r := slowdownResult("case", "", estimate{}, estimate{value: 1.1, low: 1, high: 1.2}, 1.25); !r.met {
		t.Errorf("%+v counts as missed", r)
	}
}
