package steer

import (
	"time"

	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/metrics/harm"
)

// Saved is a limit as it outlives a restart. It is stored as JSON.
type Saved struct {
	Amount Amount      `json:"amount"`
	Full   Amount      `json:"full,omitempty"`
	Severe bool        `json:"severe,omitempty"`
	Victim harm.Victim `json:"victim,omitzero"`
	Reason plan.Reason `json:"reason,omitzero"`
}

// Saved leaves out the effect of a try. It is nil if there is no limit.
func (c *Controller) Saved() (all map[LeverID]Saved) {
	for id := range c.limits {
		l := c.proven(id)
		if l == nil {
			continue
		}
		if all == nil {
			all = map[LeverID]Saved{}
		}
		all[id] = Saved{l.amount, l.full, l.wasSevere, l.victim, l.reason}
	}
	return all
}

// Resume begins a new hold for each of an earlier agent's limits.
func (c *Controller) Resume(now time.Time, saved map[LeverID]Saved) {
	c.now = now
	for id, s := range saved {
		hold := firstHold
		if s.Severe {
			hold = longHold
		}
		c.limits[id] = &limit{
			offeredAt: now, boundAt: now, victim: s.Victim, reason: s.Reason, explained: true, wasSevere: s.Severe,
			amount: s.Amount, good: s.Amount, ceiling: s.Amount, full: max(s.Full, s.Amount),
			hold: backoff{Until: now.Add(hold)},
		}
		c.suspicionOf(suspicionKey{s.Victim, id}, s.Reason.Pod)
	}
}
