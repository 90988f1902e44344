package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/test/cluster"
)

const (
	// turnsPerRound turns the -rounds flag, which counts windows of ten seconds, into short turns.
	turnsPerRound = 3
	warmUpTime    = 8 * time.Second
)

// colocation is a case with its targets.
type colocation struct {
	name string
	placement
	// maxSlowdown bounds the service's p99 over its p99 alone. Each target is zero where the case has none.
	maxSlowdown float64
	// leastKept is the share of its CPU use without Headroom that batch work must keep.
	leastKept, leastBusy api.Percent
}

// serverPairs is each real server beside each real batch job.
func serverPairs() (cases []colocation) {
	for _, server := range []string{"redis", "nginx", "postgres"} {
		for _, job := range []string{"compile", "xz", "memory"} {
			p := placement{server: server, job: job, serviceRequest: 1000, batchRequest: 900}
			cases = append(cases, colocation{name: server + "-" + job, placement: p, maxSlowdown: 1.25, leastKept: 75})
		}
	}
	return cases
}

func syntheticPair() placement {
	return placement{server: syntheticService, job: spinners, serviceRequest: 1000, batchRequest: 900}
}

// otherPairs vary the pods' resources.
func otherPairs() []colocation {
	redis := serverPairs()[0].placement
	guaranteed := func(p placement) placement {
		p.serviceRequest = 1100
		p.serviceLimit = 1100
		return p
	}
	bestEffort := func(p placement) placement {
		p.batchRequest = 0
		return p
	}
	lent := bestEffort(redis)
	shipper := redis
	lent.lent = true
	shipper.shipper = true
	return []colocation{
		{name: "redis-guaranteed", placement: guaranteed(redis), maxSlowdown: 1.25},
		{name: "redis-besteffort", placement: bestEffort(redis), maxSlowdown: 1.25},
		{name: "redis-lent", placement: lent, maxSlowdown: 1.25},
		{name: "redis-shipper", placement: shipper},
		{name: "burstable", placement: syntheticPair(), maxSlowdown: 1.15, leastBusy: 90},
		{name: "guaranteed", placement: guaranteed(syntheticPair()), maxSlowdown: 1.15, leastBusy: 90},
		{name: "besteffort", placement: bestEffort(syntheticPair()), maxSlowdown: 1.15, leastKept: 95},
	}
}

// comparison is a service under each condition.
type comparison struct{ alone, aloneAgain, stock, headroom outcome }

// compare needs a running agent. For the stock turns the pods lose their classes. That is work for the
// kubelet and the agent which a real node does not have, so the service keeps its class while it is alone.
func (b *bench) compare(ctx context.Context, p pair, rounds int) (c comparison, err error) {
	mark := func(ctx context.Context) error { return b.mark(ctx, p, true) }
	unmark := func(ctx context.Context) error { return b.mark(ctx, p, false) }
	conditions := []condition{
		{name: "alone", enter: mark},
		{name: "alone again", enter: mark, skips: 1},
		{name: "stock", enter: unmark, batch: true, skips: 2},
		{name: "Headroom", enter: mark, batch: true},
	}
	err = b.withIdleControlPlane(func() error {
		if err := b.warmUp(ctx, p, conditions, len(conditions)-1); err != nil {
			return err
		}
		outcomes, err := b.takeTurns(ctx, p, conditions, rounds)
		if err == nil {
			c = comparison{outcomes[0], outcomes[1], outcomes[2], outcomes[3]}
		}
		return err
	})
	return c, err
}

// warmUp runs one condition unmeasured, so that the agent has met the pair, as it soon has on a real node.
func (b *bench) warmUp(ctx context.Context, p pair, conditions []condition, number int) error {
	if err := errors.Join(conditions[number].enter(ctx), p.resume(ctx, number)); err != nil {
		return err
	}
	time.Sleep(warmUpTime)
	return p.pause(ctx)
}

// printSteps prints the reason that the agent reports for its tail latency feature.
func (b *bench) printSteps(ctx context.Context) error {
	report, err := b.node.Report(ctx)
	if err != nil {
		return err
	}
	for _, f := range report.Status.Features {
		if f.Name == api.FeatureTailLatency {
			progress("%s: %s", f.Name, f.Reason)
		}
	}
	return nil
}

// kept is batch work's CPU use with Headroom, as a share of its use without.
func (c comparison) kept() api.Percent {
	return api.Percent(100 * batchCPU(c.headroom) / batchCPU(c.stock))
}

func batchCPU(o outcome) api.Millicores {
	return overTurns(o, func(t turn) api.Millicores { return t.batch })
}
func nodeBusy(o outcome) api.Percent { return overTurns(o, func(t turn) api.Percent { return t.busy }) }

// printOutcomes compares each with the first.
func printOutcomes(job string, outcomes ...outcome) error {
	rows := [][]string{{
		"CONDITION", "P50, MS", "P99, MS", "P99.9, MS", "P99 / ALONE",
		"BATCH CPU", "BATCH WORK", "BUSY", "STOLEN", "RETAKEN",
	}}
	for i, o := range outcomes {
		row := []string{o.name}
		for _, q := range []float64{0.5, 0.99, 0.999} {
			row = append(row, quantileMillis(o, q).format(""))
		}
		ratio, work := "", ""
		if i > 0 {
			ratio = slowdown(o, outcomes[0]).format("x")
		}
		if o.work > 0 {
			unit := map[string]string{"compile": "files", "xz": "MiB", "memory": "runs"}[job]
			work = fmt.Sprintf("%.2f %s/s", o.work/o.ran.Seconds(), unit)
		}
		stolen := overTurns(o, func(t turn) api.Percent { return t.stolen })
		row = append(row, ratio, batchCPU(o).String(), work)
		row = append(row, nodeBusy(o).String(), fmt.Sprintf("%.1f%%", stolen), fmt.Sprint(o.retaken))
		rows = append(rows, row)
	}
	return printTable(rows)
}

// prepare installs the chart and starts the agent, with the default configuration, and then the pods.
func (b *bench) prepare(ctx context.Context, p placement) (pair, error) {
	var values []string
	if (p.serviceRequest+p.batchRequest)*b.scale >= 1000*b.node.CPUs {
		// The two pods request the whole node, so the kubelet has no room for more.
		values = append(values, "agent.resources.requests.cpu=0")
	}
	if err := b.install(ctx, values...); err != nil {
		return pair{}, err
	}
	if err := b.startAgent(ctx, ""); err != nil {
		return pair{}, err
	}
	if p.lent {
		if err := b.awaitOffer(ctx); err != nil {
			return pair{}, err
		}
	}
	started, err := b.start(ctx, p)
	if err != nil {
		return pair{}, err
	}
	return started, b.awaitMarked(started, true)
}

func (b *bench) awaitOffer(ctx context.Context) error {
	return cluster.Await(ctx, func() error {
		const output = `jsonpath={.status.allocatable.kubernetes\.io/batch-cpu}`
		offer, err := cluster.Run(ctx, "kubectl", "get", "node", "host", "-o", output)
		if err == nil && (offer == "" || offer == "0") {
			return errors.New("the node lends no CPU")
		}
		return err
	})
}

func (b *bench) measureColocation(ctx context.Context, c colocation) (comparison, error) {
	progress("\n%s", c.name)
	p, err := b.prepare(ctx, c.placement)
	if err != nil {
		return comparison{}, err
	}
	found, err := b.compare(ctx, p, turnsPerRound*b.rounds)
	if err != nil {
		return found, err
	}
	if err := printOutcomes(c.job, found.alone, found.aloneAgain, found.stock, found.headroom); err != nil {
		return found, err
	}
	return found, inTurn(
		func() error { return b.printSteps(ctx) },
		func() error { return p.stop(ctx) },
		func() error { return b.stopAgent(ctx) },
	)
}

func (b *bench) colocate(ctx context.Context, c colocation) ([]result, error) {
	found, err := b.measureColocation(ctx, c)
	if err != nil {
		return nil, err
	}
	return c.judge(found), nil
}

// servers measures every pair of serverPairs, and their geometric mean.
func (b *bench) servers(ctx context.Context) (results []result, err error) {
	var stock, headroom, kept []estimate
	for _, c := range serverPairs() {
		found, err := b.measureColocation(ctx, c)
		if err != nil {
			return nil, err
		}
		results = append(results, c.judge(found)...)
		stock = append(stock, slowdown(found.stock, found.alone))
		headroom = append(headroom, slowdown(found.headroom, found.alone))
		kept = append(kept, bootstrap(func(turns ...[]turn) float64 {
			return float64(comparison{stock: outcome{turns: turns[0]}, headroom: outcome{turns: turns[1]}}.kept())
		}, found.stock.turns, found.headroom.turns))
	}
	const name = "servers"
	meanKept := api.Percent(geometricMean(kept).value)
	return append(results,
		slowdownResult(name, "geometric mean of p99 / alone", geometricMean(stock), geometricMean(headroom), 1.15),
		result{name, "batch CPU / stock", "", meanKept.String(), ">= 85%", meanKept >= 85},
	), nil
}

// slowdownResult is met only if the whole interval is.
func slowdownResult(name, figure string, stock, headroom estimate, most float64) result {
	r := result{name, figure, stock.format("x"), headroom.format("x"), "", true}
	if most > 0 {
		r.target = fmt.Sprintf("<= %.2fx", most)
		r.met = headroom.high <= most
	}
	return r
}

func (c colocation) judge(found comparison) []result {
	stock := slowdown(found.stock, found.alone)
	headroom := slowdown(found.headroom, found.alone)
	figure := fmt.Sprintf("p99 / alone (%.2f ms)", quantileMillis(found.alone, 0.99).value)
	results := []result{slowdownResult(c.name, figure, stock, headroom, c.maxSlowdown)}
	if c.leastKept > 0 {
		kept := found.kept()
		results = append(results, result{
			c.name, "batch CPU / stock", "", kept.String(), ">= " + c.leastKept.String(), kept >= c.leastKept,
		})
	}
	if c.leastBusy > 0 {
		busy := nodeBusy(found.headroom)
		results = append(results, result{
			c.name, "node busy", nodeBusy(found.stock).String(), busy.String(),
			">= " + c.leastBusy.String(), busy >= c.leastBusy,
		})
	}
	return results
}
