package iobudget

import (
	"slices"
	"time"

	"github.com/headroom-dev/headroom/internal/plan"
)

const (
	// A test cut leaves batch work testCutShare of what it used, so that queues drain at once.
	testCutShare   = 0.25
	longestTestCut = 7 * time.Second
	// It has helped once the service's level has been down by leastRelief, or by the tolerance, for reliefSeconds.
	leastRelief, reliefSeconds = 0.15, 2
	// ineffectiveUse is how far over its limit batch work must stay to show that the limit is not in force.
	ineffectiveUse = 1.5
	cutInterval    = time.Minute
)

// testCut is a deep, short cut, which shows whether batch work is what a service suffers from.
type testCut struct {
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

func (b *Budget) startTestCut(r Reading, cause Cause) {
	b.testCut = &testCut{
		cause: cause, startedAt: r.Time, limit: testCutShare * r.Batch, full: r.Total, last: cause.Symptom,
		wasBinding: b.settled.Limit > 0 && r.Batch >= bindingUse*b.grown(),
	}
	// Under a limit, the second before may predate a fall in capacity.
	if b.settled.Limit == 0 {
		b.testCut.full = max(r.Total, b.lastTotal)
	}
	b.evidence = 0
}

func (b *Budget) continueTestCut(r Reading) {
	t := b.testCut
	stillFalling := t.measure(r)
	helped := t.relieved >= reliefSeconds
	overdue := r.Time.Sub(t.startedAt) >= longestTestCut
	switch {
	case helped && (!stillFalling || overdue):
		b.services.rebase(r)
		b.settleAfter(t, r)
	case !overdue:
		return
	case r.Batch > ineffectiveUse*t.limit:
		b.settleAfter(t, r)
		b.nextCutAt = r.Time.Add(cutInterval)
	default:
		b.services.backOff(t.cause.Symptom, r)
	}
	b.testCut = nil
}

// measure takes the service's reading, and reports whether its level is still going down.
func (t *testCut) measure(r Reading) (stillFalling bool) {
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

// settleAfter gives batch work what is left of a safe load. The others' use is taken from the cut's end, when
// nothing held them back.
func (b *Budget) settleAfter(t *testCut, r Reading) {
	others := max(0, r.Total-r.Batch)
	limit := r.SafeLoad*t.full - others
	capacity := t.full
	if t.wasBinding {
		capacity = max(t.full, b.settled.Capacity)
		limit = max(limit, leastLoad*capacity-others)
	}
	limit = max(limit, t.limit)
	// The trouble comes and goes under any limit that is allowed, so more test cuts would only cost batch work.
	if before := b.grown(); before > 0 && limit > (1-smallestChange)*before {
		limit = before
		b.nextCutAt = r.Time.Add(cutInterval)
	}
	b.settle(limit, capacity, t.cause, r.Time)
}
