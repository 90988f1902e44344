package steer

import (
	"cmp"
	"math"
	"time"

	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/metrics/harm"
)

const (
	// Only a raise shows whether a limit is still needed, and one that fails costs the victim a bad second. The hold
	// between them doubles up to longestHold, which leaves time to lift a limit within two minutes of its cause's end.
	firstHold, longestHold = 40 * time.Second, 100 * time.Second
	// A switch costs nothing, so it is held from longHold up to memory. A limit is held that long once the harm
	// has twice been severe, since looking for more room would then itself ruin the victim's p99.
	longHold = 10 * time.Minute
	// nearly is the part of a limit from which it binds, and of a tolerance from which a victim is not calm.
	nearly = 0.8
)

// limit is on one lever. It outlasts its lifting for as long as that can be taken back.
type limit struct {
	lever Lever
	// offeredAt is when its lever was last offered, and boundAt when batch work last ran into it.
	offeredAt, boundAt time.Time
	// victim is the last that needed it. work was its throughput then, and excess its harm.
	victim harm.Victim
	work   float64
	excess harm.Level
	reason plan.Reason

	// amount is zero once it is lifted. full is batch work's use without it, and ceiling the most during hold.
	amount, full, ceiling Amount
	hold                  backoff
	// good is the last amount at which the victim was calm, and bad the last at which it was not. That is zero if the
	// next raise is to lift the limit.
	good, bad Amount
	raisedAt  time.Time
	// wasSevere describes the harm for which it was last needed.
	wasSevere bool
	// explained is set once harm has returned on a raise, or the load has changed. Otherwise it may have been chance.
	explained bool
}

func (l *limit) binds() bool { return l != nil && l.amount > 0 && l.lever.Use >= nearly*l.amount }

// cost is the part of its use that batch work loses.
func (l *limit) cost() float64 {
	if l.lever.Switch {
		return 0
	}
	return max(0, float64(1-l.amount/l.full))
}

func (l *limit) startHold(now time.Time) {
	l.good = l.amount
	l.raisedAt = time.Time{}
	l.boundAt = now
	longest := longestHold
	if l.lever.Switch {
		longest = memory
	}
	l.hold.Start(now, l.shortestHold(), longest)
}

// shortestHold is the shorter the more a limit costs. A queue that overflows again costs the victim seconds.
func (l *limit) shortestHold() time.Duration {
	if l.lever.Switch {
		return longHold
	}
	hold := time.Duration(float64(firstHold) * float64(min(1, l.ceiling/l.full)))
	if l.wasSevere && l.lever.Drain > 0 {
		hold *= 2
	}
	return max(window, hold)
}

// next is zero to lift the limit. A queue is first overfilled a little, since a flood takes seconds to drain.
func (l *limit) next() Amount {
	lever := &l.lever
	between := lever.round(Amount(math.Sqrt(float64(l.amount * l.bad))))
	switch {
	case lever.Switch:
		return 0
	case l.amount < l.ceiling:
		return l.ceiling
	case between > l.amount/nearly || between > l.amount && (l.bad < l.full || l.amount < lever.Grain):
		return between
	case lever.Drain > 0 && l.amount < l.full:
		return l.full / nearly
	}
	return 0
}

// stepBack returns to the last good amount, or lower if that is too close to where the victim's harm begins.
func (l *limit) stepBack(victim harm.Victim) {
	lever := &l.lever
	// A try cuts every suspect, so a queue's limit may be far lower than its last victim has needed.
	isUnproven := lever.Drain > 0 && victim.Pod != l.victim.Pod && lever.Use >= nearly*l.full
	hasGrown := max(l.good, nearly*lever.Use) > l.full
	l.victim = victim
	if lever.Switch {
		l.amount = 1
		return
	}
	if hasGrown {
		l.full = max(l.good, lever.Use)
	}
	if hasGrown || isUnproven {
		l.ceiling = l.full
	}
	l.bad = min(l.full, cmp.Or(l.amount, l.full))
	l.amount = l.good
	l.ceiling = min(l.ceiling, lever.below(l.bad, l.full))
	if l.bad == l.full {
		// The resource was full, so the policy's estimate is a fresh one.
		safe := max(lever.round(lever.Safe), lever.below(l.good, l.full))
		l.amount = min(l.amount, safe)
		l.ceiling = min(l.ceiling, safe)
	}
	l.amount = max(l.amount, l.least())
	l.ceiling = max(l.amount, l.ceiling)
}

// least is the lowest limit to settle on. A queue that is half empty makes no pod wait, so a stall that comes and
// goes there has another cause. A target can miss for reasons that no queue shows.
func (l *limit) least() Amount {
	if l.lever.Drain == 0 || l.victim.Symptom == harm.TargetMissed {
		return 0
	}
	return l.full / 2
}
