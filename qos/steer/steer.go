// Package steer is the one controller that holds batch work back for the sake of services. It reads the signals of
// harm, and runs one experiment at a time on the levers that the policies offer. The policies enforce its limits.
// See docs/operate/steering.md.
package steer

import (
	"time"

	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/metrics/harm"
)

// Controller belongs to the agent's loop.
type Controller struct {
	now        time.Time
	limits     map[LeverID]*limit
	suspicions map[suspicionKey]*suspicion
	// At most one of try and raised is set.
	try    *try
	raised *limit
	// drainedAt is when the harm of a raise that was taken back will have passed.
	drainedAt time.Time
	// failures rations the cuts that do not help, by the namespace that they were for.
	failures Ration
}

// New returns a controller with no limit.
func New() *Controller {
	return &Controller{
		limits: map[LeverID]*limit{}, suspicions: map[suspicionKey]*suspicion{}, failures: NewRation(failedShare),
	}
}

// Second is the input of a full tick.
type Second struct {
	Time    time.Time
	Signals []harm.Signal
	// Levers has the switches in the order in which they are to be tried.
	Levers []Lever
	// Observing is set if limits are not enforced, so that no experiment can show anything.
	Observing bool
}

// Step takes in one second.
func (c *Controller) Step(second Second) {
	c.now = second.Time
	c.followLevers(second.Levers)
	c.weigh(second.Signals, second.Levers)
	if c.now.Before(c.drainedAt) {
		return
	}
	if c.try != nil {
		c.judgeTry()
	} else {
		c.judgeRaises()
	}
	if c.try == nil {
		c.startTry(second)
	}
	if !c.IsExperimenting() {
		c.startRaise(second.Levers)
	}
	c.forget()
}

// IsExperimenting reports whether a cut or a raise has yet to be judged.
func (c *Controller) IsExperimenting() bool {
	return c.try != nil || c.raised != nil || c.now.Before(c.drainedAt)
}

// Limit is what batch work may use of one lever. The zero value is no limit.
type Limit struct {
	// Amount is 1 for a switch that is on.
	Amount Amount
	Reason plan.Reason
	// OnPurpose is set for a try and for a target's limit, which do not mean that the node is short of the resource.
	OnPurpose bool
}

// Limit returns the one in force on a lever.
func (c *Controller) Limit(id LeverID) Limit {
	l := c.limits[id]
	if l == nil || l.amount == 0 {
		return Limit{}
	}
	trying := c.try != nil && c.try.has(id)
	return Limit{l.amount, l.reason, trying || l.victim.Symptom == harm.TargetMissed}
}

// Unhelpful reports whether a lever has been tried without effect, and waits for its next try.
func (c *Controller) Unhelpful(id LeverID) bool {
	for key, s := range c.suspicions {
		if key.lever == id && s.finding == harm.NoHelp {
			return true
		}
	}
	return false
}

// Findings says what the experiments have shown. That a switch did not help says nothing of batch work.
func (c *Controller) Findings() harm.Findings {
	findings := harm.Findings{}
	for key, s := range c.suspicions {
		if !s.lever.Switch {
			findings[key.victim] = max(findings[key.victim], s.finding)
		}
	}
	for id := range c.limits {
		if l := c.proven(id); l != nil && (!l.lever.Switch || findings[l.victim] == harm.Untried) {
			findings[l.victim] = harm.Helped
		}
	}
	if c.try != nil && findings[c.try.victim] != harm.Helped {
		findings[c.try.victim] = harm.Trying
	}
	return findings
}

// proven is a lever's limit as it was before the try that is under way, and nil if there is none.
func (c *Controller) proven(id LeverID) *limit {
	l := c.limits[id]
	for i := 0; c.try != nil && i < len(c.try.cuts); i++ {
		if cut := c.try.cuts[i]; cut.lever.ID == id {
			l = cut.earlier
		}
	}
	if l == nil || l.amount == 0 {
		return nil
	}
	return l
}

// Release ends the try and the limits that are for some victims. It does not end a back-off.
func (c *Controller) Release(matches func(harm.Victim) bool) {
	if c.try != nil && matches(c.try.victim) {
		c.undoTry()
	}
	for _, l := range c.limits {
		if matches(l.victim) && l.amount > 0 {
			c.raise(l, 0)
		}
	}
}
