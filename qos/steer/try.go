package steer

import (
	"slices"
	"time"

	"github.com/headroom-dev/headroom/metrics/harm"
)

const (
	// A cut has helped if the excess has fallen to helpfulPart, while the victim has kept leastWork of its throughput.
	// Noise seldom does the first, and a service that has simply stopped fails the second.
	helpfulPart, leastWork = 0.7, 0.5
	// Harm that outlasts a try is tried again after a back-off, which keeps the cost of that under 1% of the time.
	firstBackoff, longestBackoff = time.Minute, time.Hour
	// failedShare is the part of the time that a namespace's targets, however many, get for cuts that fail.
	failedShare = 1.0 / 50
)

// try is one switch, or a cut of every suspect that deepens until the victim recovers.
type try struct {
	victim harm.Victim
	// lead is the suspicion whose readings judge it, and before is what those were at its start.
	lead   *suspicion
	before reading
	cuts   []cut
	// depth counts the cuts so far, of which the last was at cutAt.
	depth            int
	startedAt, cutAt time.Time
}

type cut struct {
	*suspicion
	// use is batch work's at the start, and earlier is the limit to return to.
	use     Amount
	earlier *limit
}

func (c cut) hasHelped(victim harm.Victim) bool {
	return c.earlier.binds() && c.earlier.victim == victim
}

func (t *try) has(id LeverID) bool {
	return slices.ContainsFunc(t.cuts, func(c cut) bool { return c.lever.ID == id })
}

// startTry is for the victim that suffers most. Its switches come first.
func (c *Controller) startTry(second Second) {
	var t try
	for key, s := range c.suspicions {
		if c.mayTry(s) && (t.lead == nil || isWorse(s, t.lead)) {
			t = try{victim: key.victim, lead: s}
		}
	}
	for _, lever := range second.Levers {
		s := c.suspicions[suspicionKey{t.victim, lever.ID}]
		switch {
		case s == nil || !c.mayTry(s):
		case len(t.cuts) == 0 || lever.Switch && !t.cuts[0].lever.Switch:
			t.cuts = []cut{{s, lever.Use, c.limits[lever.ID]}}
		case !t.cuts[0].lever.Switch:
			t.cuts = append(t.cuts, cut{s, lever.Use, c.limits[lever.ID]})
		}
	}
	if len(t.cuts) == 0 {
		return
	}
	t.lead = t.cuts[0].suspicion
	t.before = t.lead.bad
	t.startedAt = c.now
	t.cutAt = c.now
	c.try = &t
	c.raised = nil
	if !second.Observing {
		c.dropLuckySwitches()
	}
	for _, cut := range t.cuts {
		cut.triedAt = c.now
		c.limits[cut.lever.ID] = c.firstCut(cut, second.Observing)
	}
	if second.Observing {
		c.keepTry(reading{})
	}
}

// dropLuckySwitches turns off those under which the victim suffers as much as before. A switch can also do harm.
func (c *Controller) dropLuckySwitches() {
	for id, l := range c.limits {
		s := c.suspicions[suspicionKey{c.try.victim, id}]
		isKept := l.lever.Switch && l.amount > 0 && l.victim == c.try.victim && s != nil
		if isKept && c.try.before.excess > helpfulPart*l.excess {
			delete(c.limits, id)
			s.backOff(c.now, c.try.before.excess, harm.NoHelp, firstBackoff)
		}
	}
}

func (c *Controller) mayTry(s *suspicion) bool {
	if s.lever.Switch {
		return s.isConfirmed(c.now) && c.Limit(s.lever.ID).Amount == 0
	}
	return s.isConfirmed(c.now) && (s.allowed == 0 || c.failures.Wait(s.pod.Namespace, c.now) == 0)
}

func isWorse(a, b *suspicion) bool {
	if worse, other := a.bad.excess/a.tolerance(), b.bad.excess/b.tolerance(); worse != other {
		return worse > other
	}
	return a.pod.UID < b.pod.UID
}

func (c *Controller) firstCut(cut cut, observing bool) *limit {
	lever := &cut.lever
	l := &limit{
		lever: *lever, victim: c.try.victim, amount: 1, work: cut.trend.work, excess: cut.bad.excess,
		offeredAt: c.now, boundAt: c.now,
		reason: c.describe(cut.suspicion, c.try.victim, "trying "+lever.Name),
	}
	if lever.Switch {
		return l
	}
	l.full = lever.Use
	l.ceiling = lever.round(lever.Safe)
	if earlier := cut.earlier; earlier.binds() && !observing {
		l.full = earlier.full
		l.hold = earlier.hold
		l.ceiling = min(l.ceiling, lever.below(earlier.amount, l.full))
		cut.doubt()
	}
	l.bad = lever.Use
	// Of several levers, only a raise shows which the harm belongs to.
	l.wasSevere = cut.isSevere() && len(c.try.cuts) == 1
	l.amount = min(lever.round(lever.First), l.ceiling)
	if observing {
		l.amount = l.ceiling
	}
	return l
}

func (c *Controller) judgeTry() {
	t := c.try
	after, enough := t.lead.recent.since(t.cutAt, c.now, judgedSeconds)
	whole, _ := t.lead.recent.since(t.cutAt, c.now, window.Seconds())
	fell := after.excess <= helpfulPart*t.before.excess
	worked := after.work >= leastWork*t.before.work
	switch {
	case !t.lead.isPresent(c.now) || enough && fell && !worked:
		c.undoTry()
	case !enough:
	case fell && after.excess <= t.lead.tolerance():
		c.keepTry(after)
	case c.isPatient(after) || c.cutDeeper() || c.isPatient(after):
	case fell && t.lead.allowed == 0:
		c.backOff(after.excess, harm.Helped)
		c.keepTry(after)
	case whole.excess <= min(t.lead.allowed, nearly*t.before.excess):
		c.backOff(whole.excess, harm.Helped)
		c.keepTry(whole)
	default:
		c.giveUp(whole, fell)
	}
}

// isPatient waits for a queue to drain. At the floor it waits a whole window for a target that is close, or that a
// limit has met before, since one stall is no reason to give that up.
func (c *Controller) isPatient(after reading) bool {
	t := c.try
	waited := c.now.Sub(t.cutAt)
	return slices.ContainsFunc(t.cuts, func(cut cut) bool {
		isWithinReach := cut.allowed > 0 && (after.excess <= 2*cut.allowed || cut.hasHelped(t.victim))
		return waited < cut.lever.Drain || waited < window && t.depth > 1 && isWithinReach
	})
}

// cutDeeper goes to a deep cut, and then to the floor. It reports false once every lever is there.
// A target that is still met is not worth either.
func (c *Controller) cutDeeper() (changed bool) {
	t := c.try
	if t.lead.lever.Switch || t.before.excess <= t.lead.allowed {
		return false
	}
	for ; t.depth < 2 && !changed; t.depth++ {
		for _, cut := range t.cuts {
			l := c.limits[cut.lever.ID]
			if next := cut.lever.round(deep(cut.use) * Amount(1-t.depth)); next < l.amount {
				l.ceiling = cut.lever.below(l.ceiling, l.full)
				l.amount = next
				changed = true
			}
		}
	}
	if changed {
		t.cutAt = c.now
	}
	return changed
}

func (c *Controller) keepTry(after reading) {
	t := c.try
	for _, cut := range t.cuts {
		l := c.limits[cut.lever.ID]
		l.reason = c.describe(cut.suspicion, t.victim, cut.lever.Name+" has helped")
		l.reason.Measured = describeRelief(t.victim.Symptom, t.before, after)
		l.ceiling = max(l.ceiling, l.least())
		// The harm may have ended by itself, so the earlier limit's long hold is not this cut's.
		l.startHold(c.now)
		l.hold.Until = c.now.Add(l.shortestHold())
	}
	c.clearEvidence(t.victim)
	c.try = nil
}

// giveUp also lifts the earlier limits for a target that cannot be met.
func (c *Controller) giveUp(after reading, fell bool) {
	t := c.try
	finding := harm.NoHelp
	if fell {
		finding = harm.NotEnough
	}
	c.backOff(max(t.before.excess, after.excess), finding)
	c.undoTry()
	if !t.lead.lever.Switch && t.lead.allowed > 0 && after.excess > t.lead.allowed {
		c.Release(func(v harm.Victim) bool { return v == t.victim })
	}
}

func (c *Controller) backOff(remains harm.Level, finding harm.Finding) {
	for _, cut := range c.try.cuts {
		least := firstBackoff
		if cut.hasHelped(c.try.victim) && remains > cut.allowed {
			// The trouble that the limit no longer cures may soon pass.
			least = window
			cut.backoff.Reset()
		}
		cut.backOff(c.now, remains, finding, least)
	}
}

func (c *Controller) undoTry() {
	t := c.try
	for _, cut := range t.cuts {
		delete(c.limits, cut.lever.ID)
		if cut.earlier != nil {
			c.limits[cut.lever.ID] = cut.earlier
		}
		cut.evidence = 0
		cut.doubt()
	}
	if !t.lead.lever.Switch && t.lead.allowed > 0 {
		c.failures.Charge(t.lead.pod.Namespace, c.now, c.now.Sub(t.startedAt))
	}
	c.try = nil
}

// clearEvidence covers all the pod's symptoms, since one cause shows in several.
func (c *Controller) clearEvidence(victim harm.Victim) {
	for key, s := range c.suspicions {
		if key.victim.Pod == victim.Pod {
			s.evidence = 0
		}
	}
}
