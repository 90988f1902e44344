package main

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/headroom-dev/headroom/test/cluster"
)

const (
	// reaction is how long after a flood begins, or the link slows, the service must be back within its bound.
	reaction = 10 * time.Second
	// floodWindow is the time that is measured after that.
	floodWindow = 20 * time.Second
)

// floodCase is a service beside a batch pod that floods its disk or its link.
type floodCase struct {
	name string
	node *cluster.Node
	// service is nil where batch work is alone.
	service, batch *cluster.Pod
	kind, target   string
	// moved counts the batch pod's bytes.
	moved func(context.Context) (float64, error)

	// capacity is in bytes a second, and leastShare is the part of it that batch work must get.
	capacity, leastShare float64
	// bound is how much the service's p99 may rise.
	bound time.Duration
	// before and midRun are optional. midRun is called once the agent has had time to react.
	before, midRun func() error
	// window overrides floodWindow.
	window time.Duration
	// byHand lists fixed limits on writes, in MiB/s. If there are any, the best of them is the bound.
	byHand []int
}

// floodTurn is one window's result.
type floodTurn struct {
	p99 time.Duration
	// share is the part of the capacity that batch work has got.
	share float64
}

func (t floodTurn) String() string {
	return fmt.Sprintf("p99 %.1f ms, batch %.0f%%", t.p99.Seconds()*1000, 100*t.share)
}

// floodRounds is fewer than other cases', since each is long.
func (b *bench) floodRounds() int { return (b.rounds + 1) / 2 }

func (b *bench) flood(ctx context.Context, c floodCase) (results []result, err error) {
	err = b.withIdleControlPlane(func() (err error) {
		results, err = b.floodInRounds(ctx, c)
		return err
	})
	return results, err
}

// floodInRounds starts each round with an agent that has learned nothing, which leaving observe mode ensures.
func (b *bench) floodInRounds(ctx context.Context, c floodCase) ([]result, error) {
	var stock floodTurn
	var alone, rises []time.Duration
	var shares []float64
	var steered []time.Duration
	for round := 1; round <= b.floodRounds(); round++ {
		if err := c.node.Configure(ctx, "mode: observe"); err != nil {
			return nil, err
		}
		if round == 1 {
			var err error
			stock, err = c.flooded(ctx, settle, span)
			if err != nil {
				return nil, err
			}
			progress("%s     stock     %v", c.name, stock)
		}
		if err := cmp.Or(c.awaitBacklog(ctx), c.node.Configure(ctx, "mode: enforce")); err != nil {
			return nil, err
		}
		// The random part keeps the flood's start from locking on to the agent's ticks.
		quiet, quietErr := c.measure(ctx, c.quietWindow()+rand.N(time.Second))
		busy, busyErr := c.flooded(ctx, reaction, cmp.Or(c.window, floodWindow))
		if err := cmp.Or(quietErr, busyErr); err != nil {
			return nil, err
		}
		progress("%s %d/%d headroom  %v; alone %.1f ms", c.name, round, b.floodRounds(), busy, quiet.p99.Seconds()*1000)
		alone = append(alone, quiet.p99)
		rises = append(rises, busy.p99-quiet.p99)
		shares = append(shares, busy.share)
		steered = append(steered, busy.p99)
	}
	results := c.results(stock, alone, rises, shares)
	if len(c.byHand) == 0 {
		return results, nil
	}
	compared, err := c.compareByHand(ctx, steered)
	results[0].target = ""
	return append(results, compared), err
}

// compareByHand sets each limit before the flood begins, and takes as many rounds under it. Medians are compared.
func (c floodCase) compareByHand(ctx context.Context, steered []time.Duration) (result, error) {
	var best time.Duration
	var bestLimit int
	for _, limit := range c.byHand {
		if err := c.node.Configure(ctx, "disk: {qos: {enabled: false}}"); err != nil {
			return result{}, err
		}
		var all []time.Duration
		for range steered {
			turn, err := c.floodedByHand(ctx, limit)
			if err != nil {
				return result{}, err
			}
			progress("%s     %d MiB/s by hand  %v", c.name, limit, turn)
			all = append(all, turn.p99)
		}
		if best == 0 || medianOf(all) < best {
			best, bestLimit = medianOf(all), limit
		}
	}
	got := medianOf(steered)
	return result{
		c.name, "p99, over that under the best limit by hand",
		fmt.Sprintf("%v at %d MiB/s", best.Round(time.Millisecond), bestLimit),
		fmt.Sprintf("%v, %.2fx", got.Round(time.Millisecond), float64(got)/float64(best)), "<= 1.5x", got <= best*3/2,
	}, nil
}

func (c floodCase) floodedByHand(ctx context.Context, limit int) (floodTurn, error) {
	set := func(value any) error {
		ioMax := c.node.File(c.batch.Cgroup, "io.max")
		_, err := c.node.Sh(ctx, fmt.Sprintf("echo $(cat /sys/block/vda/dev) wbps=%v >%s", value, ioMax))
		return err
	}
	if err := cmp.Or(c.awaitBacklog(ctx), set(limit<<20)); err != nil {
		return floodTurn{}, err
	}
	turn, err := c.flooded(ctx, reaction, floodWindow)
	return turn, cmp.Or(err, set("max"))
}

// quietWindow is as long as the flooded one, so that their p99s compare, unless there is nothing to measure.
func (c floodCase) quietWindow() time.Duration {
	if c.service == nil {
		return 0
	}
	return floodWindow
}

// results judges by the worst round.
func (c floodCase) results(stock floodTurn, alone, rises []time.Duration, shares []float64) []result {
	percent := func(share float64) string { return fmt.Sprintf("%.0f%%", 100*share) }
	more := func(d time.Duration) string { return fmt.Sprintf("%+.1f ms", d.Seconds()*1000) }
	least := c.leastShare
	target := ">= " + percent(least)
	if c.service == nil {
		least *= stock.share
		target += " of stock"
	}
	batch := result{
		c.name, "batch share", percent(stock.share),
		fmt.Sprintf("%s, worst %s", percent(medianOf(shares)), percent(slices.Min(shares))),
		target, slices.Min(shares) >= least,
	}
	if c.service == nil {
		return []result{batch}
	}
	figure := fmt.Sprintf("rise of p99 (alone %.1f to %.1f ms), %d rounds",
		slices.Min(alone).Seconds()*1000, slices.Max(alone).Seconds()*1000, len(rises))
	return []result{{
		c.name, figure, more(stock.p99 - medianOf(alone)),
		fmt.Sprintf("%s, worst %s", more(medianOf(rises)), more(slices.Max(rises))),
		"<= " + more(c.bound), slices.Max(rises) <= c.bound,
	}, batch}
}

func (c floodCase) flooded(ctx context.Context, wait, window time.Duration) (floodTurn, error) {
	if err := c.batch.Flood(ctx, c.kind, c.target); err != nil {
		return floodTurn{}, err
	}
	time.Sleep(wait)
	if c.midRun != nil {
		time.Sleep(wait)
		if err := c.midRun(); err != nil {
			return floodTurn{}, err
		}
		time.Sleep(wait)
	}
	turn, err := c.measure(ctx, window)
	err = cmp.Or(err, c.batch.EndFlood(ctx))
	if c.before != nil {
		err = cmp.Or(err, c.before())
	}
	return turn, err
}

// measure covers the requests that end in a window, however long ago they arrived.
func (c floodCase) measure(ctx context.Context, window time.Duration) (floodTurn, error) {
	_, drainErr := c.latencies(ctx)
	// Fetching a long list delays the next requests, since it crosses the same link.
	time.Sleep(turnSettle)
	_, againErr := c.latencies(ctx)
	before, beforeErr := c.moved(ctx)
	start := time.Now()
	var latencies []time.Duration
	for time.Since(start) < window {
		// The service keeps only a minute of requests.
		time.Sleep(min(floodWindow, window-time.Since(start)))
		more, err := c.latencies(ctx)
		if err != nil {
			return floodTurn{}, err
		}
		latencies = append(latencies, more...)
	}
	after, afterErr := c.moved(ctx)
	result := floodTurn{p99: window, share: (after - before) / time.Since(start).Seconds() / c.capacity}
	slices.Sort(latencies)
	if len(latencies) > 0 {
		result.p99 = pooledQuantile([]turn{{latencies: latencies}}, 0.99)
	}
	return result, cmp.Or(drainErr, againErr, beforeErr, afterErr)
}

func (c floodCase) latencies(ctx context.Context) (latencies []time.Duration, err error) {
	if c.service == nil {
		return nil, nil
	}
	requests, err := c.service.Requests(ctx)
	for _, request := range requests {
		latencies = append(latencies, request.Latency)
	}
	return latencies, err
}

// awaitBacklog waits until the service has caught up with what arrived during the last flood.
func (c floodCase) awaitBacklog(ctx context.Context) error {
	if c.service == nil {
		return nil
	}
	return cluster.Await(ctx, func() error {
		turn, err := c.measure(ctx, time.Second)
		if err == nil && turn.p99 > 200*time.Millisecond {
			return fmt.Errorf("the service still has a %v", turn)
		}
		return err
	})
}
