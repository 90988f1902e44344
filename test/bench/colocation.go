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
	// warmUpTime is shared among a pair's loads.
	warmUpTime = 6 * time.Second
)

// colocation is a case in which a service takes each class beside each of its batch jobs.
type colocation struct {
	name string
	placement
}

func batchJobs() []string { return []string{"compile", "xz", "memory"} }

// realServer is beside each job twice: with no limit, and as a borrower that runs into its limit.
func realServer(server string, jobs ...string) placement {
	return placement{
		server: server, client: outside, jobs: jobs,
		serviceRequest: 1000, batchRequest: 900, ordinary: true, lent: true,
	}
}

func serverCases() (cases []colocation) {
	for _, server := range []string{"redis", "nginx", "postgres", "go", "jvm"} {
		cases = append(cases, colocation{server, realServer(server, batchJobs()...)})
	}
	return cases
}

// serverPairs are the parts of serverCases.
func serverPairs() (cases []colocation) {
	for _, c := range serverCases() {
		for _, job := range c.jobs {
			cases = append(cases, colocation{c.name + "-" + job, realServer(c.server, job)})
		}
	}
	return cases
}

func syntheticPair() placement {
	return placement{
		server: syntheticService, jobs: []string{spinners}, serviceRequest: 1000, batchRequest: 900, ordinary: true,
	}
}

// otherPairs vary the pods.
func otherPairs() []colocation {
	redis := realServer("redis", "compile")
	redis.lent = false
	caller, guaranteed, shipper := redis, redis, redis
	caller.client = inCaller
	caller.batchRequest = 600
	guaranteed.serviceRequest = 1100
	guaranteed.serviceLimit = 1100
	shipper.shipper = true
	return []colocation{
		{"redis-caller", caller}, {"redis-guaranteed", guaranteed}, {"redis-shipper", shipper},
		{"burstable", syntheticPair()},
	}
}

// comparison is a service beside one load, under each class.
type comparison struct {
	load                            load
	alone, stock, latency, realtime outcome
}

// compare needs a running agent. The service has no class while it is alone, and on stock neither has batch work.
// The first outcome is the service alone, and the second the same again, which shows the noise.
func (b *bench) compare(ctx context.Context, p pair, rounds int) (outcomes []outcome, all []comparison, err error) {
	as := func(class api.Class, name string, l *load, skips int) condition {
		enter := func(ctx context.Context) error { return b.mark(ctx, p, class) }
		return condition{name: name, setUp: string(class), enter: enter, load: l, skips: skips}
	}
	loads := p.loads()
	conditions := []condition{as(api.ClassNone, "alone", nil, 0), as(api.ClassNone, "alone again", nil, 0)}
	for _, l := range loads {
		conditions = append(conditions,
			as(api.ClassNone, fmt.Sprint(l, ", stock"), &l, 2),
			as(api.ClassLatency, fmt.Sprint(l, ", latency"), &l, 0),
			as(api.ClassRealtime, fmt.Sprint(l, ", realtime"), &l, 0))
	}
	err = b.withIdleControlPlane(func() (err error) {
		if err := warmUp(ctx, loads); err != nil {
			return err
		}
		outcomes, err = b.takeTurns(ctx, p, conditions, rounds)
		return err
	})
	if err != nil {
		return nil, nil, err
	}
	alone := outcome{turns: append(outcomes[0].turns, outcomes[1].turns...)}
	for i, l := range loads {
		own := outcomes[2+3*i:]
		all = append(all, comparison{l, alone, own[0], own[1], own[2]})
	}
	return outcomes, all, nil
}

// warmUp runs each load unmeasured, so that the agent has met it, as it soon has on a real node.
func warmUp(ctx context.Context, loads []load) error {
	for _, l := range loads {
		if err := l.resume(ctx); err != nil {
			return err
		}
		time.Sleep(max(2500*time.Millisecond, warmUpTime/time.Duration(len(loads))))
		if err := l.pause(ctx); err != nil {
			return err
		}
	}
	return nil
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

func batchCPU(o outcome) api.Millicores {
	return overTurns(o, func(t turn) api.Millicores { return t.batch })
}
func nodeBusy(o outcome) api.Percent { return overTurns(o, func(t turn) api.Percent { return t.busy }) }

// printOutcomes compares each with the first.
func printOutcomes(outcomes ...outcome) error {
	rows := [][]string{{
		"CONDITION", "P50, MS", "P99, MS", "P99.9, MS", "P99 / ALONE", "P99.9 / ALONE", "BATCH CPU", "BUSY", "RETAKEN",
	}}
	for i, o := range outcomes {
		row := []string{o.name}
		for _, q := range []float64{0.5, p99, p999} {
			row = append(row, fmt.Sprintf("%.3f", 1000*pooledQuantile(o.turns, q).Seconds()))
		}
		ratios := []string{"", ""}
		if i > 0 {
			ratios = []string{slowdown(o, outcomes[0], p99).format(), slowdown(o, outcomes[0], p999).format()}
		}
		row = append(row, ratios...)
		rows = append(rows, append(row, batchCPU(o).String(), nodeBusy(o).String(), fmt.Sprint(o.retaken)))
	}
	return printTable(rows)
}

// prepare installs the chart and starts the agent, and then the pods.
func (b *bench) prepare(ctx context.Context, p placement) (pair, error) {
	if err := b.install(ctx); err != nil {
		return pair{}, err
	}
	if err := b.startAgent(ctx, grantRealtime); err != nil {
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
	return started, b.awaitMarked(started, api.ClassLatency)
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

func (b *bench) measureColocation(ctx context.Context, c colocation) ([]comparison, error) {
	progress("\n%s", c.name)
	p, err := b.prepare(ctx, c.placement)
	if err != nil {
		return nil, err
	}
	outcomes, found, err := b.compare(ctx, p, turnsPerRound*b.rounds)
	if err != nil {
		return nil, err
	}
	return found, inTurn(
		func() error { return printOutcomes(outcomes...) },
		func() error { return b.printSteps(ctx) },
		func() error { return p.stop(ctx) },
		func() error { return b.stopAgent(ctx) },
	)
}

func (b *bench) colocate(ctx context.Context, c colocation) ([]result, error) {
	found, err := b.measureColocation(ctx, c)
	return describeLoads(c.name, found), err
}

// servers measures every case of serverCases, and judges them together.
func (b *bench) servers(ctx context.Context) (results []result, err error) {
	var all []comparison
	for _, c := range serverCases() {
		found, err := b.measureColocation(ctx, c)
		if err != nil {
			return nil, err
		}
		results = append(results, describeLoads(c.name, found)...)
		all = append(all, found...)
	}
	return append(results, judgeServers(all)...), nil
}
