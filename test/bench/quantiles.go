package main

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sort"
	"time"
)

const (
	resamples = 1000
	p99, p999 = 0.99, 0.999
)

// estimate is a figure with its 95% confidence interval.
type estimate struct {
	value, low, high float64
	// resampled holds the figure as each resample of the rounds gives it.
	resampled []float64
}

func (e estimate) format() string {
	return fmt.Sprintf("%.2fx (%.2f to %.2f)", e.value, e.low, e.high)
}

// pooledQuantile is over all the requests of some turns.
func pooledQuantile(turns []turn, q float64) time.Duration {
	count := 0
	longest := time.Duration(0)
	for _, t := range turns {
		count += len(t.latencies)
		if len(t.latencies) > 0 {
			longest = max(longest, t.latencies[len(t.latencies)-1])
		}
	}
	rank := int(math.Ceil(q * float64(count)))
	return time.Duration(sort.Search(int(longest), func(latency int) bool {
		atMost := 0
		for _, t := range turns {
			n, _ := slices.BinarySearch(t.latencies, time.Duration(latency+1))
			atMost += n
		}
		return atMost >= rank
	}))
}

// bootstrap resamples whole rounds. Slow requests come in bunches, so resampling
// single ones would give far too narrow an interval.
func bootstrap(figure func(turns ...[]turn) float64, conditions ...[]turn) estimate {
	rounds := 0
	for _, t := range slices.Concat(conditions...) {
		rounds = max(rounds, t.round+1)
	}
	random := rand.New(rand.NewPCG(1, 1))
	var resampled []float64
	for len(resampled) < resamples {
		picked := make([][]turn, len(conditions))
		for range rounds {
			round := random.IntN(rounds)
			for i, turns := range conditions {
				for _, t := range turns {
					if t.round == round {
						picked[i] = append(picked[i], t)
					}
				}
			}
		}
		if !slices.ContainsFunc(picked, func(turns []turn) bool { return len(turns) == 0 }) {
			resampled = append(resampled, figure(picked...))
		}
	}
	return withInterval(figure(conditions...), resampled)
}

func withInterval(value float64, resampled []float64) estimate {
	sorted := slices.Sorted(slices.Values(resampled))
	return estimate{value, sorted[len(sorted)*25/1000], sorted[len(sorted)*975/1000], resampled}
}

func ratioAt(turns, base []turn, q float64) float64 {
	return float64(pooledQuantile(turns, q)) / float64(pooledQuantile(base, q))
}

// slowdown is one condition's latency at a quantile, over another's.
func slowdown(o, base outcome, q float64) estimate {
	return bootstrap(func(turns ...[]turn) float64 { return ratioAt(turns[0], turns[1], q) }, o.turns, base.turns)
}

// geometricMean is of figures that were measured independently.
func geometricMean(figures []estimate) estimate {
	var logValue float64
	logs := make([]float64, resamples)
	for i, e := range figures {
		logValue += math.Log(e.value)
		for j := range logs {
			// Every figure was resampled from the same seed, so each is read from another place.
			logs[j] += math.Log(e.resampled[(i+j)%resamples])
		}
	}
	n := float64(len(figures))
	for j := range logs {
		logs[j] = math.Exp(logs[j] / n)
	}
	return withInterval(math.Exp(logValue/n), logs)
}

// overTurns is the mean of a figure, with each turn weighed by its length.
func overTurns[T ~float64](o outcome, figure func(turn) T) T {
	var sum, seconds T
	for _, t := range o.turns {
		length := T(t.to.Sub(t.from).Seconds())
		sum += figure(t) * length
		seconds += length
	}
	return sum / seconds
}
