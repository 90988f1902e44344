// Package iobudget finds how much of a disk, or of one direction of a link, batch work can have before services
// suffer. Neither says what it can carry, so the budget comes from test cuts: it cuts batch work for a few seconds,
// and keeps a limit only if that has helped. See docs/operate/disk.md.
package iobudget

import (
	"time"

	"github.com/headroom-dev/headroom/internal/plan"
)

const (
	// leastLoad bounds the cuts that follow while the limit already holds batch work back. A service that still
	// suffers then has some other trouble.
	leastLoad = 0.6
	// A limit binds if batch work uses bindingUse of it.
	bindingUse = 0.8

	// Each bad second adds 1 to the evidence, and each good one takes some away.
	enoughEvidence, evidenceDecay = 1.5, 0.25

	// A budget stays for holdTime, since each search for more room costs the services a bad second. It then grows
	// slowly, faster once it is past the known capacity, and ends at twice that.
	holdTime               = 5 * time.Minute
	slowGrowth, fastGrowth = 1.01, 1.05
	pastCapacity, released = 1.1, 2

	// serviceMemory is how long a service counts as a user after its last reading.
	serviceMemory = 15 * time.Second
)

// Reading is one second of a disk or a link.
type Reading struct {
	Time time.Time
	// Total is everyone's use, and Batch the part that limits can cut.
	Total, Batch plan.Rate
	// Suspect is set if batch work uses enough to be the cause of any trouble.
	Suspect bool
	// Symptoms has an entry for each service that was measured.
	Symptoms []Symptom
	// Tolerance is how far above its usual level a service may be.
	Tolerance Level
	// SafeLoad is the share of its capacity that can be used without long queues.
	SafeLoad plan.Rate
}

// Saved is the part of a Budget that outlives a restart. It is stored as JSON.
type Saved struct {
	// Limit is zero if there is none.
	Limit plan.Rate `json:"limit"`
	// Capacity is the total use at which services suffered.
	Capacity  plan.Rate `json:"capacity"`
	HoldUntil time.Time `json:"holdUntil"`
	Cause     Cause     `json:"cause"`
}

// Budget is batch work's part of one disk or link. The zero value has no limit.
type Budget struct {
	settled Saved
	// growth is the factor by which the settled limit has grown. It is zero until the hold has ended.
	growth  float64
	testCut *testCut

	services services
	evidence float64
	// nextCutAt delays a test cut after one that has shown nothing new, or had no effect, as in observe mode.
	nextCutAt time.Time
	// usedAt is when a service was last measured.
	usedAt    time.Time
	lastTotal plan.Rate
}

// Resume continues from an earlier agent's budget.
func Resume(saved Saved, now time.Time) Budget {
	// The clock may have been set back.
	if latest := now.Add(holdTime); saved.HoldUntil.After(latest) {
		saved.HoldUntil = latest
	}
	return Budget{settled: saved, usedAt: now}
}

// Saved leaves out a test cut and any growth, so it rarely changes.
func (b *Budget) Saved() Saved { return b.settled }

// Shared reports whether a service has used the disk or link lately.
func (b *Budget) Shared(now time.Time) bool { return now.Sub(b.usedAt) <= serviceMemory }

// Limit is what batch work may use now. It is zero if there is no limit.
type Limit struct {
	Rate  plan.Rate
	Stage Stage
	Cause Cause
}

// Stage says why a limit has its size.
type Stage string

// The stages, worded for a reason.
const (
	Trying  Stage = "this deep cut shows within seconds whether batch work is the cause"
	Holding Stage = "a cut of batch work helped"
	Growing Stage = "that was minutes ago, so the limit is growing"
)

// Limit returns the limit in force. There is none while batch work has the disk or link to itself.
func (b *Budget) Limit(now time.Time) Limit {
	switch {
	case !b.Shared(now):
		return Limit{}
	case b.testCut != nil:
		return Limit{b.testCut.limit, Trying, b.testCut.cause}
	case b.growth > 0:
		return Limit{b.grown(), Growing, b.settled.Cause}
	}
	return Limit{b.settled.Limit, Holding, b.settled.Cause}
}

func (b *Budget) grown() plan.Rate { return b.settled.Limit * plan.Rate(max(1, b.growth)) }

// Step takes one second's reading.
func (b *Budget) Step(r Reading) {
	if len(r.Symptoms) > 0 {
		b.usedAt = r.Time
	}
	if b.testCut != nil {
		b.continueTestCut(r)
	} else {
		b.watch(r)
	}
	b.lastTotal = r.Total
}

func (b *Budget) watch(r Reading) {
	cause, hurt := b.services.observe(r, b.settled.Limit > 0)
	if hurt {
		b.evidence++
	} else {
		b.evidence = max(0, b.evidence-evidenceDecay)
	}
	switch {
	case !hurt:
		b.grow(r.Time)
	case b.growth > 0 && r.Batch > b.settled.Limit:
		// Raising the limit has brought the harm back, so no test cut is needed.
		b.settle(max(b.settled.Limit, r.SafeLoad*r.Total-(r.Total-r.Batch)), r.Total, cause, r.Time)
	case b.evidence >= enoughEvidence && r.Time.After(b.nextCutAt):
		b.startTestCut(r, cause)
	}
}

func (b *Budget) grow(now time.Time) {
	switch capacity := b.settled.Capacity; {
	case b.settled.Limit == 0 || now.Before(b.settled.HoldUntil):
	case b.grown() >= released*capacity:
		b.settled = Saved{}
		b.growth = 0
	case b.grown() >= pastCapacity*capacity:
		b.growth = max(1, b.growth) * fastGrowth
	default:
		b.growth = max(1, b.growth) * slowGrowth
	}
}

func (b *Budget) settle(limit, capacity plan.Rate, cause Cause, now time.Time) {
	b.settled = Saved{Limit: limit, Capacity: capacity, HoldUntil: now.Add(holdTime), Cause: cause}
	b.growth = 0
	b.evidence = 0
}
