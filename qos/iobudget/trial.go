package iobudget

import (
	"slices"
	"time"

	"github.com/headroom-dev/headroom/internal/plan"
)

const (
	// A trial leaves batch work trialShare of what it used, so that queues drain at once.
	trialShare   = 0.25
	longestTrial = 7 * time.Second
	// A trial has helped once the service's level has been down by leastRelief, or by the tolerance, for reliefSeconds.
	leastRelief, reliefSeconds = 0.15, 2
	// ineffectiveUse is how far over its limit batch work must stay to show that the limit is not in force.
	ineffectiveUse = 1.5
	restTime       = time.Minute
)

// trial is a deep, short cut, which shows whether batch work is what a service suffers from.
type trial struct {
	cause     Cause
	startedAt time.Time
	limit     plan.Rate
	// full is the total use at its start.
	full plan.Rate
	// wasBinding is set if an earlier limit held batch work back at its start.
	wasBinding bool

	// last is the service's latest reading, and relieved counts the good ones in a row.
	last     Symptom
	relieved int
}

func (b *Budget) startTrial(r Reading, cause Cause) {
	b.trial = &trial{
		cause: cause, startedAt: r.Time, limit: trialShare * r.Batch, full: r.Total, last: cause.Symptom,
		wasBinding: b.settled.Limit > 0 && r.Batch >= bindingUse*b.grown(),
	}
	// Under a limit, the second before may predate a fall in capacity.
	if b.settled.Limit == 0 {
		b.trial.full = max(r.Total, b.lastTotal)
	}
	b.evidence = 0
}

func (b *Budget) continueTrial(r Reading) {
	t := b.trial
	stillFalling := t.measure(r)
	helped := t.relieved >= reliefSeconds
	overdue := r.Time.Sub(t.startedAt) >= longestTrial
	switch {
	case helped && (!stillFalling || overdue):
		b.services.rebase(r)
		b.settleAfter(t, r)
	case !overdue:
		return
	case r.Batch > ineffectiveUse*t.limit:
		b.settleAfter(t, r)
		b.restUntil = r.Time.Add(restTime)
	default:
		b.services.excuse(t.cause.Symptom, r)
	}
	b.trial = nil
}

// measure takes the service's reading, and reports whether its level is still going down.
func (t *trial) measure(r Reading) (stillFalling bool) {
	before := t.cause.Symptom
	i := slices.IndexFunc(r.Symptoms, func(s Symptom) bool { return s.ID == before.ID })
	if i < 0 {
		return false
	}
	now := r.Symptoms[i]
	stillFalling = t.last.Level-now.Level > r.Tolerance
	t.last = now
	// A service that has simply stopped working is no proof.
	if before.Level-now.Level >= max(r.Tolerance, leastRelief*before.Level) && now.worksAsHardAs(before) {
		t.relieved++
	} else {
		t.relieved = 0
	}
	return stillFalling
}

// settleAfter gives batch work what is left of a safe load. The others' use is taken from the trial's end, when
// nothing held them back.
func (b *Budget) settleAfter(t *trial, r Reading) {
	others := max(0, r.Total-r.Batch)
	limit := r.SafeLoad*t.full - others
	capacity := t.full
	if t.wasBinding {
		capacity = max(t.full, b.settled.Capacity)
		limit = max(limit, leastLoad*capacity-others)
	}
	limit = max(limit, t.limit)
	// The trouble comes and goes under any limit that is allowed, so more trials would only cost batch work.
	if before := b.grown(); before > 0 && limit > (1-smallestChange)*before {
		limit = before
		b.restUntil = r.Time.Add(restTime)
	}
	b.settle(limit, capacity, t.cause, r.Time)
}
