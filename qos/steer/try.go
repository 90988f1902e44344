package steer

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/headroom-dev/headroom/metrics/harm"
)

// try is one switch, or a cut of the suspects that deepens until the victim recovers.
type try struct {
	// lead is the cut whose readings judge it, and before is what those were at its start.
	lead   *search
	before reading
	cuts   []cut
	// depth counts the times that the cuts were deepened.
	depth     int
	startedAt time.Time
}

type cut struct {
	*search
	// use is batch work's at the start, and earlier is the limit to return to.
	use     Amount
	earlier limit
}

func (t *try) has(s *search) bool {
	return t != nil && slices.ContainsFunc(t.cuts, func(c cut) bool { return c.search == s })
}

// startTry is for the victim that suffers most. Its switches come first.
func (c *Controller) startTry(second Second) {
	suspects := c.suspects(second)
	if len(suspects) == 0 {
		return
	}
	// A raise that is under way has done its own pod no harm.
	for c.raise != nil {
		c.keepRaise()
	}
	if i := slices.IndexFunc(suspects, func(s *search) bool { return s.lever.Switch }); i >= 0 {
		suspects = suspects[i : i+1]
	}
	c.try = &try{lead: suspects[0], before: suspects[0].bad, startedAt: c.now}
	c.changedAt = c.now
	for _, s := range suspects {
		c.try.cuts = append(c.try.cuts, cut{s, s.lever.Use, s.limit})
		s.followedFlood = c.isNewFlood(&s.lever)
		s.firstCut(second.Observing)
		s.reason = c.describe(s, "trying "+s.lever.Name)
	}
	if second.Observing {
		c.keepTry(reading{})
		return
	}
	c.scaleNeeds(c.try.lead, 2)
	c.dropLuckySwitches()
}

// suspects are those of the victim that suffers most, in the levers' order. A pod's harm during a raise of its own
// limit is judged as part of that.
func (c *Controller) suspects(second Second) (all []*search) {
	mayTry := func(s *search) bool {
		switch {
		case s == nil || s.sum < leastEvidence/2 || !c.isCredible(s):
			return false
		case c.raise != nil && c.raise.victim.Pod == s.victim.Pod:
			return false
		case s.lever.Switch || second.Observing:
			return s.isConfirmed(c.now) && c.lowest(s.lever.ID) == nil
		}
		return s.allowed == 0 || c.failures.Wait(s.pod.Namespace, c.now) == 0
	}
	var worst *search
	for _, s := range c.searches {
		if s.isConfirmed(c.now) && mayTry(s) && (worst == nil || s.isWorse(worst)) {
			worst = s
		}
	}
	for i := 0; worst != nil && i < len(second.Levers); i++ {
		if s := c.searches[searchKey{worst.victim, second.Levers[i].ID}]; mayTry(s) {
			all = append(all, s)
		}
	}
	return all
}

func (s *search) isWorse(other *search) bool {
	a, b := s.bad.excess/s.tolerance(), other.bad.excess/other.tolerance()
	return a > b || a == b && s.isBefore(other)
}

// dropLuckySwitches turns off those under which the victim suffers as much as before. A switch can also do harm.
func (c *Controller) dropLuckySwitches() {
	t := c.try
	for _, s := range c.searches {
		if s.lever.Switch && s.kept > 0 && s.victim == t.lead.victim && t.before.excess > helpfulPart*s.actedOn {
			c.drop(s)
			s.backOff(c.now, t.before.excess, harm.NoHelp, firstBackoff)
		}
	}
}

// firstCut goes straight to the limit that it would settle on, if that is all there is to observe.
func (s *search) firstCut(observing bool) {
	if !s.isProven() || !s.lever.binds(s.kept) {
		s.provenTimes = 0
		s.noteHarm()
	}
	switch {
	case s.lever.Switch:
		s.amount = 1
		return
	case s.lever.binds(s.kept):
		s.settled = min(s.lever.round(s.lever.Safe), s.lever.below(s.kept, s.full))
	default:
		s.measure()
	}
	if observing {
		s.cutTo(s.settled)
	} else {
		s.cutTo(min(s.lever.First, s.settled))
	}
}

// cutTo leaves a pod that waits for a CPU one core. Under that there is only a quota, which does nothing for a short
// wait in the rest of each period.
func (s *search) cutTo(amount Amount) {
	amount = s.lever.round(amount)
	if s.victim.Symptom == harm.CPUWait {
		amount = max(amount, s.lever.Grain)
	}
	s.amount = min(amount, cmp.Or(s.amount, amount))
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
			failed := cut.amount
			cut.cutTo(deep(cut.use) * Amount(1-t.depth))
			// A cut that is hardly deeper would show nothing new.
			changed = changed || cut.amount < nearly*failed
			// A queue may only have been slow to drain, so its policy's estimate stands.
			if cut.amount < failed && !cut.lever.isQueue() {
				cut.settled = cut.lever.round(Amount(math.Sqrt(float64(failed * cut.amount))))
			}
		}
	}
	if changed {
		c.changedAt = c.now
	}
	return changed
}
