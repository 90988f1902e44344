package main

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/test/cluster"
)

const (
	// A turn lasts between these. The machine's speed drifts over longer spans, and the random
	// length keeps turns from locking on to the kubelet's and the agent's timers.
	shortestTurn = 500 * time.Millisecond
	longestTurn  = 1500 * time.Millisecond
	// turnSettle keeps the work of changing condition out of a turn.
	turnSettle = 200 * time.Millisecond
	// quotaSettle lets a borrower use up the quota that it had left while it was paused.
	quotaSettle = 700 * time.Millisecond
	// mostTakes bounds a run on a hypervisor that is never quiet. The last take counts, whatever was stolen.
	mostTakes = 3
)

// condition is one way to run a service.
type condition struct {
	name string
	// setUp names what enter does, while batch work is paused. Conditions that share it take their turns together.
	setUp string
	enter func(context.Context) error
	// load is nil for the service alone.
	load *load
	// skips is how many rounds it sits out after each turn, if its figures need less precision.
	skips int
}

// roundPlan is what a round's turns have in common.
type roundPlan struct {
	number int
	length time.Duration
	// arrivals is where in its cycle the synthetic service starts. Most of its tail is the luck of
	// the arrivals, which cancels out if every condition gets the same ones.
	arrivals time.Duration
}

// turn is a stretch of time under one condition.
type turn struct {
	round    int
	from, to time.Time
	// latencies are those of the requests that were due in the turn, sorted.
	latencies    []time.Duration
	batch        api.Millicores
	busy, stolen api.Percent
}

// outcome is all of a condition's turns.
type outcome struct {
	name  string
	turns []turn
	// retaken counts the turns that were thrown away because of the hypervisor.
	retaken int
}

// takeTurns gives the conditions a turn each round.
func (b *bench) takeTurns(ctx context.Context, p pair, conditions []condition, rounds int) ([]outcome, error) {
	outcomes := make([]outcome, len(conditions))
	var requests []cluster.Request
	for round := range rounds {
		this := roundPlan{
			number:   round,
			length:   shortestTurn + rand.N(longestTurn-shortestTurn),
			arrivals: rand.N(span),
		}
		for _, i := range randomOrder(conditions) {
			if round%(conditions[i].skips+1) != 0 {
				continue
			}
			if err := b.takeUndisturbedTurn(ctx, p, conditions[i], this, &outcomes[i]); err != nil {
				return nil, err
			}
			// The client keeps only a minute of requests.
			served, err := p.client.Requests(ctx)
			if err != nil {
				return nil, err
			}
			requests = append(requests, served...)
		}
	}
	late, err := p.requestsUntil(ctx, time.Now().Add(time.Second))
	if err != nil {
		return nil, err
	}
	requests = append(requests, late...)

	slices.SortFunc(requests, func(a, b cluster.Request) int { return a.Planned.Compare(b.Planned) })
	for i, c := range conditions {
		outcomes[i].name = c.name
		for j := range outcomes[i].turns {
			outcomes[i].turns[j].collect(requests)
		}
	}
	return outcomes, nil
}

// randomOrder shuffles the set-ups, and the conditions within each.
func randomOrder(conditions []condition) []int {
	ranks := map[string]int{}
	for _, c := range conditions {
		ranks[c.setUp] = rand.Int()
	}
	order := rand.Perm(len(conditions))
	slices.SortStableFunc(order, func(a, b int) int {
		return cmp.Compare(ranks[conditions[a].setUp], ranks[conditions[b].setUp])
	})
	return order
}

// takeUndisturbedTurn takes a turn again if the hypervisor withheld CPU, whatever its condition or its latencies.
func (b *bench) takeUndisturbedTurn(ctx context.Context, p pair, c condition, round roundPlan, o *outcome) error {
	if err := c.enter(ctx); err != nil {
		return err
	}
	p.batch = nil
	if c.load != nil {
		p.batch = c.load.pod
		if err := c.load.resume(ctx); err != nil {
			return err
		}
	}
	if c.load != nil && c.load.lent() {
		time.Sleep(quotaSettle)
	}
	t, err := b.takeTurn(ctx, p, round)
	for takes := 1; err == nil && t.stolen > maxStolen && takes < mostTakes; takes++ {
		o.retaken++
		t, err = b.takeTurn(ctx, p, round)
	}
	o.turns = append(o.turns, t)
	// The work of ending the turn must neither delay its last requests nor rescue them.
	time.Sleep(20 * time.Millisecond)
	if err != nil || c.load == nil {
		return err
	}
	return c.load.pause(ctx)
}

func (b *bench) takeTurn(ctx context.Context, p pair, round roundPlan) (turn, error) {
	if err := p.client.Seek(ctx, round.arrivals); err != nil {
		return turn{}, err
	}
	time.Sleep(turnSettle)
	before, err := b.readMeters(p)
	if err != nil {
		return turn{}, err
	}
	time.Sleep(round.length)
	after, err := b.readMeters(p)
	t := turn{round: round.number, from: before.at, to: after.at}
	t.batch, t.busy, t.stolen = after.since(before)
	return t, err
}

// collect picks the turn's requests out of a list in the order of their arrivals.
func (t *turn) collect(requests []cluster.Request) {
	index := func(at time.Time) int {
		i, _ := slices.BinarySearchFunc(requests, at, func(r cluster.Request, at time.Time) int {
			return r.Planned.Compare(at)
		})
		return i
	}
	for _, r := range requests[index(t.from):index(t.to)] {
		t.latencies = append(t.latencies, r.Latency)
	}
	slices.Sort(t.latencies)
}
