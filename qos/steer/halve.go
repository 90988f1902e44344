package steer

import (
	"cmp"
	"time"

	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/metrics/harm"
)

// Halve is for a victim that cannot wait for an experiment, and ends any that is under way. It may be called on any
// tick. The limit is given back like any other.
func (c *Controller) Halve(now time.Time, lever Lever, victim harm.Victim, why plan.Reason) {
	c.now = now
	if c.try != nil {
		c.undoTry()
	}
	l := cmp.Or(c.limits[lever.ID], new(limit))
	c.limits[lever.ID] = l
	l.bad = min(lever.Use, cmp.Or(l.amount, lever.Use))
	l.amount = lever.round(l.bad / 2)
	if c.isOnProbation(l) && l.good < l.bad {
		l.amount = l.good
	}
	hold := l.hold
	*l = limit{
		lever: lever, offeredAt: now, victim: victim, reason: why, explained: true,
		amount: l.amount, ceiling: l.amount, full: max(l.full, lever.Use), bad: l.bad, hold: hold,
	}
	l.startHold(now)
	if hold.Active(now) {
		l.hold = hold
	}
	c.suspicionOf(suspicionKey{victim, lever.ID}, why.Pod).seenAt = now
	c.clearEvidence(victim)
	c.raised = nil
}
