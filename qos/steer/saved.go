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

// Saved has each lever's lowest limit, without the effect of an experiment. It is nil if there is none.
func (c *Controller) Saved() (all map[LeverID]Saved) {
	for key, s := range c.searches {
		if lowest, found := all[key.lever]; s.kept == 0 || found && lowest.Amount <= s.settled {
			continue
		}
		if all == nil {
			all = map[LeverID]Saved{}
		}
		all[key.lever] = Saved{s.settled, s.full, s.wasSevere, s.victim, s.reason}
	}
	return all
}

// Resume begins a new hold for each of an earlier agent's limits.
func (c *Controller) Resume(now time.Time, saved map[LeverID]Saved) {
	c.now = now
	for id, l := range saved {
		s := c.searchFor(l.Victim, l.Reason.Pod, Lever{ID: id})
		hold := usualHold
		if l.Severe {
			hold = longHold
		}
		s.limit = limit{
			amount: l.Amount, safe: l.Amount, full: max(l.Full, l.Amount), reason: l.Reason,
			liftAt: now.Add(hold), stepAt: now.Add(hold), wasSevere: l.Severe, provenTimes: 1,
		}
		s.keep(now)
	}
}
