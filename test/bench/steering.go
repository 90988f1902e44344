package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/test/steersim"
)

const (
	// simulatedHours are in nodes of nodeSpan each. Their seeds start above all those that the tests use.
	simulatedHours, firstHeldOutSeed = 1000, 1_000_000
	nodeSpan                         = 2 * time.Hour
)

// steering runs the closed-loop simulator on seeds and traces that nothing was tuned to.
func steering(context.Context) ([]result, error) {
	data := os.Getenv("HEADROOM_TEST_DATA")
	if data == "" {
		progress("SKIPPED: steering, since HEADROOM_TEST_DATA is not set")
		return nil, nil
	}
	traces, err := readRows(filepath.Join(data, "traces", "planetlab-20110306.csv"))
	if err != nil {
		return nil, err
	}
	kinds := []steersim.Kind{
		steersim.Harmless, steersim.Harmless, steersim.Mixed, steersim.Mixed, steersim.TwoTargets, steersim.Impossible,
	}
	outcomes := make([]steersim.Outcome, simulatedHours*time.Hour/nodeSpan)
	var running errgroup.Group
	running.SetLimit(runtime.NumCPU())
	for i := range outcomes {
		running.Go(func() error {
			outcomes[i] = steersim.Run(kinds[i%len(kinds)], uint64(firstHeldOutSeed+i), nodeSpan, traces)
			return nil
		})
	}
	if err := running.Wait(); err != nil {
		return nil, err
	}
	losses := map[steersim.Kind][]api.Percent{}
	met := map[steersim.Kind][]api.Percent{}
	var outlasted []time.Duration
	for i, o := range outcomes {
		kind := kinds[i%len(kinds)]
		losses[kind] = append(losses[kind], o.Loss)
		met[kind] = append(met[kind], o.Met...)
		outlasted = append(outlasted, o.Outlasted...)
	}
	return []result{
		outlastedResult(outlasted),
		lossResult("with no harm", losses[steersim.Harmless], true),
		lossResult("beside impossible targets", losses[steersim.Impossible], false),
		metResult("two services with different needs", met[steersim.TwoTargets]),
		metResult("mixed nodes", met[steersim.Mixed]),
	}, nil
}

func outlastedResult(all []time.Duration) result {
	slices.Sort(all)
	within, _ := slices.BinarySearch(all, 2*time.Minute)
	measured := fmt.Sprintf("%d of %d; median %v, worst %v", len(all)-within, len(all), medianOf(all), slices.Max(all))
	return result{"steering", "cuts that outlast their cause by 2 minutes", "", measured, "none", within == len(all)}
}

func meanOf(all []api.Percent) (mean api.Percent) {
	for _, p := range all {
		mean += p / api.Percent(len(all))
	}
	return mean
}

func lossResult(where string, losses []api.Percent, hasTarget bool) result {
	r := result{name: "steering", figure: "batch work's loss " + where}
	r.measured = fmt.Sprintf("mean %.2f%%, worst node %.2f%%", float64(meanOf(losses)), float64(slices.Max(losses)))
	if hasTarget {
		r.target = "< 2%"
		r.met = slices.Max(losses) < 2
	}
	return r
}

func metResult(where string, met []api.Percent) result {
	slices.Sort(met)
	under, _ := slices.BinarySearch(met, 95)
	measured := fmt.Sprintf("mean %.1f%%, worst %.1f%%; %d of %d targets under 95%%",
		float64(meanOf(met)), float64(met[0]), under, len(met))
	return result{"steering", "windows that meet their target: " + where, "", measured, ">= 95%", under == 0}
}
