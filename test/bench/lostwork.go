package main

import (
	"context"
	"fmt"
	"runtime"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/headroom-dev/headroom/test/memorysim"
)

// lostWork runs each setup for a week on the same nodes, one for each round, with seeds that nothing was tuned to.
func (b *bench) lostWork(context.Context) (results []result, err error) {
	const week = 7 * 24 * time.Hour
	var sums [memorysim.WithSwap + 1]memorysim.Outcome
	outcomes := make([]memorysim.Outcome, b.rounds*len(sums))
	var running errgroup.Group
	running.SetLimit(runtime.NumCPU())
	for i := range outcomes {
		running.Go(func() error {
			outcomes[i] = memorysim.Run(memorysim.Setup(i%len(sums)), uint64(firstHeldOutSeed+i/len(sums)), week)
			return nil
		})
	}
	err = running.Wait()
	for i, o := range outcomes {
		progress("lost-work: node %d, setup %d: %+v", i/len(sums), i%len(sums), o)
		sum := &sums[i%len(sums)]
		sum.Used += o.Used
		sum.Lost += o.Lost
		sum.Evictions += o.Evictions
	}
	describe := func(o memorysim.Outcome) string {
		return fmt.Sprintf("%.3f%% in %d evictions", 100*o.Lost.Seconds()/o.Used.Seconds(), o.Evictions)
	}
	compare := func(where string, o memorysim.Outcome, factor int) result {
		before := sums[memorysim.BySize]
		measured := describe(o)
		if o.Lost > 0 {
			measured += fmt.Sprintf(", %.1f times less", before.Lost.Seconds()/o.Lost.Seconds())
		}
		met := before.Lost > 0 && time.Duration(factor)*o.Lost <= before.Lost
		figure := fmt.Sprintf("batch work lost in %d node-weeks, %s", b.rounds, where)
		return result{"lost-work", figure, describe(before), measured, fmt.Sprint(factor, " times less"), met}
	}
	return []result{compare("no swap", sums[memorysim.ByWork], 3), compare("swap", sums[memorysim.WithSwap], 20)}, err
}
