package steer

import (
	"time"

	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/metrics/harm"
)

const (
	// Only lifting a limit shows whether it is still needed. Two holds end within two minutes of a cause's end, so one
	// lift may be spoilt by a pod's own stall.
	usualHold = 45 * time.Second
	// longHold is for a switch, which costs nothing, and for a raise that would itself ruin the victim's p99.
	longHold = 10 * time.Minute
	// nearly is the part of a limit from which it binds, and of a tolerance from which a victim is not calm.
	nearly = 0.8
)

// limit is what a search has arrived at. The zero value is no limit.
type limit struct {
	// amount is the limit now, and kept is what it returns to if an experiment fails.
	amount, kept Amount
	// full is batch work's use without it, and safe the policy's estimate then. It is raised to settled at once.
	full, safe, settled Amount
	// It is lifted at liftAt, and may rise by a step after stepAt. boundAt is when batch work last ran into it.
	liftAt, stepAt, boundAt time.Time
	// work is the victim's throughput when it last needed the limit.
	work float64
	// actedOn is the excess without the limit, when that was last seen, and wasSevere describes it.
	actedOn   harm.Level
	wasSevere bool
	// provenTimes counts how often the harm has come back without it. Until then, the relief may have been chance.
	provenTimes int
	// followedFlood is set if the harm began with a new flood, which tells as much as one more lift.
	followedFlood bool
	// floodUse is batch work's mean use when a long hold began. The limit no longer counts as binding well under that.
	floodUse Amount
	reason   plan.Reason
}

func (l *limit) isProven() bool { return l.provenTimes > 0 }

// measure takes the policy's estimates. They are right only while the resource is full.
func (s *search) measure() {
	s.full = s.lever.Use
	s.safe = s.lever.round(s.lever.Safe)
	s.settled = s.safe
}

func (s *search) noteHarm() {
	s.actedOn = s.bad.excess
	s.wasSevere = s.isSevere()
}

// isSevere reports harm of which one second misses a target's window, or a queue that has overflowed. A reading of
// few requests counts for less.
func (s *search) isSevere() bool {
	if s.allowed > 0 {
		return float64(s.bad.excess)*min(1, s.bad.weight) > float64(s.allowed)*window.Seconds()
	}
	return s.lever.isQueue() && s.bad.excess > 2*s.tolerance()
}

// keep makes the present amount the one to return to. The first hold is the shorter the more the limit costs.
func (s *search) keep(now time.Time) {
	s.kept = s.amount
	s.settled = max(s.settled, s.amount, s.least())
	s.boundAt = now
	s.work = s.trend.work
	if s.stepAt.Sub(now) < window {
		s.stepAt = now.Add(window)
	}
	if s.lever.Switch {
		s.liftAt = now.Add(longHold)
	} else if !s.isProven() {
		s.liftAt = now.Add(max(window, time.Duration(float64(usualHold)*float64(min(1, s.settled/s.full)))))
	}
}

// least is the lowest limit to settle on. A queue that is half empty makes no pod wait, so a stall that comes and
// goes there has another cause. A target can miss for reasons that no queue shows.
func (s *search) least() Amount {
	if !s.lever.isQueue() || s.victim.Symptom == harm.TargetMissed {
		return 0
	}
	return s.full / 2
}

// cost is the part of its use that batch work loses.
func (s *search) cost() Amount {
	if s.lever.Switch {
		return 0
	}
	return 1 - s.amount/s.full
}

// isSpent reports a limit that does nothing, or whose victim or lever has gone. A switch outlasts such pauses.
func (s *search) isSpent(now time.Time) bool {
	if s.lever.Switch {
		return !s.isPresent(now) && now.After(s.liftAt)
	}
	return !s.isPresent(now) || now.Sub(s.boundAt) >= usualHold
}

// next is the raise that is due. Zero lifts the limit. A queue is first overfilled a little, since a flood takes
// seconds to drain.
func (s *search) next(now time.Time) (to Amount, isDue bool) {
	isOver := !now.Before(s.liftAt) || !s.lever.Switch && s.trend.work < leastWork*s.work
	switch {
	case s.amount < s.settled:
		return s.settled, true
	case isOver && s.lever.isQueue():
		return s.full / nearly, true
	case isOver || s.lever.Switch:
		return 0, isOver
	}
	to = s.lever.above(s.amount, s.full)
	if s.lever.isQueue() {
		to = min(to, s.safe)
	}
	isCalm := s.trend.excess <= nearly*s.tolerance()
	return to, s.isProven() && isCalm && now.After(s.stepAt) && s.amount < to && to < s.full
}
