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
	s := c.searchFor(victim, why.Pod, lever)
	s.seenAt = now
	switch {
	case c.raise.isOf(s):
		c.takeBack(why)
		return
	case c.raise != nil:
		c.raise.amount = c.raise.kept
		c.raise = nil
	case c.try != nil:
		c.undoTry()
	}
	s.full = max(s.full, lever.Use)
	s.amount = lever.round(min(lever.Use, cmp.Or(s.amount, lever.Use)) / 2)
	s.settled = s.amount
	s.keep(now)
	s.reason = why
	c.clearEvidence(victim)
}
