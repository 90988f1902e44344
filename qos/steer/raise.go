package steer

import (
	"maps"
	"slices"
	"time"

	"github.com/headroom-dev/headroom/metrics/harm"
)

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
	l.stepBack(victim)
	l.work = s.trend.work
	l.reason = c.describe(s, victim, "the harm came back without "+l.lever.Name)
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
