package steer

import (
	"cmp"
	"maps"
	"math"
	"slices"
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
	// victim is the last that needed it, and work was its throughput then.
	victim harm.Victim
	work   float64
	reason plan.Reason

	// amount is zero once it is lifted. full is batch work's use without it, and ceiling the most during hold.
	amount, full, ceiling Amount
	hold                  backoff
	// good is the last amount at which the victim was calm, and bad the last at which it was not. That is zero if the
	// next raise is to lift the limit.
	good, bad Amount
	raisedAt  time.Time
	// wasSevere is set if the harm was when the limit was last needed.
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
	if l.lever.Switch {
		l.hold.Start(now, longHold, memory)
		return
	}
	// The more a limit costs, the sooner it is questioned. A queue that overflows again costs the victim seconds.
	hold := time.Duration(float64(firstHold) * float64(min(1, l.ceiling/l.full)))
	if l.wasSevere && l.lever.Drain > 0 {
		hold *= 2
	}
	l.hold.Start(now, max(window, hold), longestHold)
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
	case between > l.amount/nearly || between > l.amount && l.bad < l.full:
		return between
	case lever.Drain > 0 && l.amount < l.full:
		return l.full / nearly
	}
	return 0
}

func (c *Controller) raise(l *limit, to Amount) {
	l.amount = to
	l.raisedAt = c.now
	for key, s := range c.suspicions {
		if key.lever == l.lever.ID {
			before, _ := s.recent.since(time.Time{}, c.now, judgedSeconds)
			s.beforeRaise = before.excess
		}
	}
}

// followLevers ends a limit whose lever has gone, and the hold of one whose cause has visibly ended.
func (c *Controller) followLevers(levers []Lever) {
	for id, l := range c.limits {
		if i := slices.IndexFunc(levers, func(lever Lever) bool { return lever.ID == id }); i >= 0 {
			l.lever = levers[i]
			l.offeredAt = c.now
		}
		if l.binds() {
			l.boundAt = c.now
		}
		s := c.suspicions[suspicionKey{l.victim, id}]
		switch {
		case l.lever.Switch || l.amount == 0 || c.try != nil && c.try.has(id):
		case s == nil || !s.isPresent(c.now):
			c.raise(l, 0)
			l.explained = true
		case s.trend.work < leastWork*l.work || c.now.Sub(l.boundAt) >= firstHold:
			l.hold = backoff{}
			l.bad = 0
			l.explained = true
		}
	}
	maps.DeleteFunc(c.limits, func(id LeverID, l *limit) bool {
		return c.now.Sub(l.offeredAt) > absence && l != c.raised && (c.try == nil || !c.try.has(id))
	})
}

// startRaise gives back the costliest limit that is due.
func (c *Controller) startRaise(levers []Lever) {
	for _, lever := range levers {
		l := c.limits[lever.ID]
		isDue := l != nil && l.amount > 0 && (!l.hold.Active(c.now) || !lever.Switch && l.amount < l.ceiling)
		if isDue && (c.raised == nil || l.cost() > c.raised.cost()) {
			c.raised = l
		}
	}
	if l := c.raised; l != nil {
		c.raise(l, l.next())
	}
}

// judgeRaises takes a raise back if harm has begun since. At first, one bad second of its own pod is enough.
func (c *Controller) judgeRaises() {
	var worst suspicionKey
	for key, s := range c.suspicions {
		l := c.limits[key.lever]
		if l == nil || !c.isOnProbation(l) || s.beforeRaise > helpfulPart*s.bad.excess {
			continue
		}
		isPrompt := l == c.raised && key.victim.Pod == l.victim.Pod && s.evidence >= leastEvidence/2
		if (isPrompt || s.isConfirmed(c.now)) && (worst.lever == "" || c.isMoreTelling(key, worst)) {
			worst = key
		}
	}
	if worst.lever != "" {
		c.takeBack(c.limits[worst.lever], worst.victim, c.suspicions[worst])
	} else if c.raised != nil {
		c.endWatch(c.raised)
	}
	for id, l := range c.limits {
		if l.amount == 0 && !c.isOnProbation(l) {
			delete(c.limits, id)
			if s := c.suspicions[suspicionKey{l.victim, id}]; s != nil && !l.explained {
				s.doubt()
			}
		}
	}
}

// isMoreTelling blames the latest raise, and then goes by the worse harm.
func (c *Controller) isMoreTelling(a, b suspicionKey) bool {
	if order := c.limits[a.lever].raisedAt.Compare(c.limits[b.lever].raisedAt); order != 0 {
		return order > 0
	}
	return isWorse(c.suspicions[a], c.suspicions[b])
}

func (c *Controller) isOnProbation(l *limit) bool {
	return l == c.raised || c.now.Sub(l.raisedAt) <= absence
}

// endWatch waits for slight harm to drain away or to add up.
func (c *Controller) endWatch(l *limit) {
	s := c.suspicions[suspicionKey{l.victim, l.lever.ID}]
	if s == nil || !s.isPresent(c.now) {
		c.raised = nil
		return
	}
	after, enough := s.recent.since(l.raisedAt, c.now, judgedSeconds)
	if !enough || s.evidence > 0 && c.now.Sub(l.raisedAt) < window {
		return
	}
	if l.amount > 0 && after.excess <= nearly*s.tolerance() {
		l.good = l.amount
	}
	if l.amount > l.ceiling {
		l.bad = l.full
		// With no trace of harm left, there is no need to go on in steps.
		if after.excess <= s.tolerance()/2 {
			l.bad = 0
		}
	}
	c.raised = nil
}

func (c *Controller) takeBack(l *limit, victim harm.Victim, s *suspicion) {
	if l != c.raised {
		// Late harm may be chance, so it earns no longer hold.
		l.hold.Reset()
	}
	wasProbe := l.amount == 0 || l.amount > l.ceiling
	l.victim = victim
	l.stepBack()
	l.work = s.trend.work
	l.reason = c.describe(s, victim, "the harm came back without "+l.lever.Name)
	if !l.lever.Switch {
		l.reason = c.describe(s, victim, "the harm came back when "+l.lever.Name+" was raised")
	}
	l.explained = true
	l.startHold(c.now)
	if wasProbe && l.wasSevere && s.isSevere() {
		l.hold.Until = c.now.Add(longHold)
	}
	l.wasSevere = s.isSevere()
	c.clearEvidence(victim)
	c.raised = nil
	c.drainedAt = c.now.Add(max(l.lever.Drain, judgedSeconds*time.Second))
}

// stepBack returns to the last good amount, or lower if that is too close to where the harm begins.
func (l *limit) stepBack() {
	lever := &l.lever
	if lever.Switch {
		l.amount = 1
		return
	}
	if l.good > l.full {
		// The resource has grown.
		l.full = max(l.good, lever.Use)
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
