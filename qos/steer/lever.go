package steer

import (
	"math"
	"time"

	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/metrics/harm"
)

// LeverID is the same on every tick.
type LeverID string

// Amount is in its lever's unit: millicores, bytes a second, or a percentage.
type Amount float64

// Lever is one way to hold batch work back, as its policy offers it in one second.
type Lever struct {
	ID LeverID
	// Name completes "trying".
	Name string
	// Tolerance is the excess from which a signal is a reason to use the lever. It is zero if the signal is none.
	Tolerance func(*harm.Signal) harm.Level
	// Suspect is set if batch work uses enough of the resource to be the cause of any harm.
	Suspect bool
	// Switch is set for a control that costs batch work nothing. It has none of the fields below.
	Switch bool

	// Use is batch work's, and Floor is what it always keeps.
	Use, Floor Amount
	// First is the limit to try first. Safe is the policy's estimate of the highest that does no harm.
	First, Safe Amount
	// Limits are multiples of Grain, if it is set.
	Grain Amount
	// Drain is how long the resource's queue may take to empty under a deep cut.
	Drain time.Duration
}

// deep is a cut that empties any queue within seconds.
func deep(use Amount) Amount { return use / 4 }

// Queue begins the lever of a disk or a link, which does no harm until it is full. So total is its capacity if there is
// harm, and safeLoad is the part of that which leaves its queue short.
func Queue(batch, total, floor, safeLoad plan.Rate) Lever {
	first := deep(Amount(batch))
	return Lever{
		Suspect: batch >= max(2*floor, harm.SuspectShare*total), Use: Amount(batch), Floor: Amount(floor),
		First: first, Safe: max(first, Amount(safeLoad*total-(total-batch))),
	}
}

// ForTarget is every lever's tolerance for a latency target, and zero for another signal.
func ForTarget(s *harm.Signal) harm.Level {
	// Batch work is cut before a window has missed the target, and up to a third sooner if it has few requests, which
	// vary more.
	const aim = 0.6
	return aim * s.Allowed * harm.Level(2+min(1, s.Weight)) / 3
}

// round keeps to whole grains, except under the first.
func (l *Lever) round(a Amount) Amount {
	if l.Grain > 0 && a >= l.Grain {
		a = Amount(math.Floor(float64(a/l.Grain))) * l.Grain
	}
	return max(a, l.Floor)
}

// below doubles what a limit takes from full, or halves the limit if that takes less.
func (l *Lever) below(limit, full Amount) Amount {
	limit = min(limit, full)
	return l.round(limit - max(min(full-limit, limit/2), limit/100))
}

// above halves what a limit takes from full, or adds half to the limit if that gives less. It gives at least a grain.
func (l *Lever) above(limit, full Amount) Amount {
	higher := l.round(limit + min(full-limit, limit)/2)
	if higher <= limit {
		return limit + l.Grain
	}
	return higher
}

// binds reports whether batch work runs into a limit.
func (l *Lever) binds(limit Amount) bool { return limit > 0 && l.Use >= nearly*limit }

func (l *Lever) isQueue() bool { return l.Drain > 0 }
