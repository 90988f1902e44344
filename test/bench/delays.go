package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/headroom-dev/headroom/api"
)

// delays measures how soon a new configuration reaches a cgroup file, and how
// soon a change of load reaches the NodeMetric.
func (b *bench) delays(ctx context.Context) ([]result, error) {
	p, err := b.prepare(ctx, syntheticPair())
	if err != nil {
		return nil, err
	}
	var reloads, reports []time.Duration
	for round := range b.rounds {
		on := 1 - round%2
		before, err := os.ReadFile(b.node.WeightFile(p.batch.Cgroup))
		if err != nil {
			return nil, err
		}
		reload, err := timeUntil(5*time.Millisecond, func() error {
			_, err := b.cluster.SetConfig(ctx, fmt.Sprintf("cpu: {qos: {enabled: %t}}", on == 0))
			return err
		}, func() (bool, error) {
			now, err := os.ReadFile(b.node.WeightFile(p.batch.Cgroup))
			return !slices.Equal(now, before), err
		})
		if err != nil {
			return nil, err
		}
		// The report must show more than half of the step, up or down.
		changeLoad := func() error { return p.batch.Spin(ctx, on*b.scale) }
		report, err := timeUntil(100*time.Millisecond, changeLoad, func() (bool, error) {
			report, err := b.node.Report(ctx)
			if err != nil {
				return false, err
			}
			used := report.Status.Classes[api.ClassBatch].CPU
			return used != nil && used.MilliValue() > int64(500*b.scale) == (on == 1), nil
		})
		if err != nil {
			return nil, err
		}
		reloads = append(reloads, reload)
		reports = append(reports, report)
		progress("delays %d/%d  reload %v, report %v", round+1, b.rounds, reload, report)
	}
	if err := b.stopAgent(ctx); err != nil {
		return nil, err
	}
	return []result{
		delayResult("delays", "ConfigMap to cgroup file", reloads, 2*time.Second),
		delayResult("delays", "load to NodeMetric", reports, 10*time.Second),
	}, p.stop(ctx)
}

// timeUntil times a cause to its effect, and stops the clock at 15 s.
func timeUntil(poll time.Duration, cause func() error, effect func() (bool, error)) (time.Duration, error) {
	start := time.Now()
	err := cause()
	for seen := false; err == nil && !seen && time.Since(start) < 15*time.Second; {
		time.Sleep(poll)
		seen, err = effect()
	}
	return time.Since(start).Round(time.Millisecond), err
}

func delayResult(name, figure string, delays []time.Duration, target time.Duration) result {
	delay := medianOf(delays)
	measured := fmt.Sprintf("%v (worst %v)", delay, slices.Max(delays))
	figure += fmt.Sprint(", median of ", len(delays))
	return result{name, figure, "", measured, fmt.Sprint("<= ", target), delay <= target}
}
