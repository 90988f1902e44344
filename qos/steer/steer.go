// Package steer is the one controller that holds batch work back for the sake of services. It reads the signals of
// harm, and runs one experiment at a time on the levers that the policies offer. The policies enforce its limits.
// See docs/operate/steering.md.
package steer

import (
	"cmp"
	"time"

	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics/harm"
)

// Controller belongs to the agent's loop.
type Controller struct {
	now      time.Time
	searches map[searchKey]*search
	uses     map[LeverID]usualUse
	// At most one of try and raise is set.
	try   *try
	raise *raise
	// changedAt is when the last cut was made, or when the harm of a raise that was taken back will have passed.
	changedAt time.Time
	// failures rations the cuts that do not help, by the namespace that they were for.
	failures Ration
}

type searchKey struct {
	victim harm.Victim
	lever  LeverID
}

// search finds what one victim needs of one lever. The lowest of a lever's limits is the one in force.
type search struct {
	victim harm.Victim
	pod    workload.Owner
	lever  Lever
	evidence
	limit
}

// New returns a controller with no limit.
func New() *Controller {
	return &Controller{searches: map[searchKey]*search{}, failures: NewRation(failedShare)}
}

func (c *Controller) searchFor(victim harm.Victim, pod workload.Owner, lever Lever) *search {
	key := searchKey{victim, lever.ID}
	if c.searches[key] == nil {
		fresh := evidence{needs: leastEvidence, seenAt: c.now}
		c.searches[key] = &search{victim: victim, pod: pod, lever: lever, evidence: fresh}
	}
	return c.searches[key]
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
	c.followUse(second.Levers)
	for _, lever := range second.Levers {
		c.weigh(second.Signals, lever)
	}
	if c.try != nil {
		c.judgeTry()
	} else if c.raise != nil {
		c.judgeRaise()
	}
	c.expire()
	if c.try == nil && !c.now.Before(c.changedAt) {
		c.startTry(second)
	}
	if !c.IsExperimenting() {
		c.startRaise(second.Levers)
	}
}

// IsExperimenting reports whether a cut or a raise has yet to be judged.
func (c *Controller) IsExperimenting() bool {
	return c.try != nil || c.raise != nil || c.now.Before(c.changedAt)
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
	if r := c.raise; r != nil && r.instead != nil && r.instead.lever.ID == id {
		return Limit{1, c.describe(r.instead, "trying "+r.instead.lever.Name+" in place of "+r.lever.Name), true}
	}
	s := c.lowest(id)
	if s == nil {
		return Limit{}
	}
	return Limit{s.amount, s.reason, c.try.has(s) || s.victim.Symptom == harm.TargetMissed}
}

// lowest is nil if the lever has no limit.
func (c *Controller) lowest(id LeverID) (lowest *search) {
	for key, s := range c.searches {
		if key.lever != id || s.amount == 0 {
			continue
		}
		if lowest == nil || s.amount < lowest.amount || s.amount == lowest.amount && s.isBefore(lowest) {
			lowest = s
		}
	}
	return lowest
}

// isBefore breaks ties, so that the same readings always give the same limits and reasons.
func (s *search) isBefore(other *search) bool {
	a, b := s.victim, other.victim
	return cmp.Or(cmp.Compare(a.Pod, b.Pod), cmp.Compare(a.Symptom, b.Symptom), cmp.Compare(a.Disk, b.Disk)) < 0
}

// Release ends the experiment and the limits that are for some victims. It does not end a back-off.
func (c *Controller) Release(matches func(harm.Victim) bool) {
	if c.try != nil && matches(c.try.lead.victim) {
		c.undoTry()
	}
	for _, s := range c.searches {
		if matches(s.victim) {
			c.drop(s)
		}
	}
}

func (c *Controller) drop(s *search) {
	// A cause that has visibly ended was no false alarm.
	if s.kept > 0 && !s.isProven() && (!s.isPresent(c.now) || !s.lever.binds(s.kept)) {
		c.scaleNeeds(s, 0.5)
	}
	s.limit = limit{}
	if c.raise.isOf(s) {
		c.raise = nil
	}
}

// expire drops the limits whose victim or lever has gone, and forgets the searches that have nothing left to tell.
func (c *Controller) expire() {
	for key, s := range c.searches {
		if !s.isPresent(c.now) {
			s.sum = 0
			s.finding = harm.Untried
		}
		if s.kept > 0 && s.isSpent(c.now) && !c.try.has(s) && !c.raise.isOf(s) {
			c.drop(s)
		}
		isInUse := s.sum > 0 || s.amount > 0 || c.raise.isOf(s)
		if !isInUse && c.now.Sub(s.alarmedAt) > memory && c.now.Sub(s.retryAt) > memory {
			delete(c.searches, key)
		}
	}
}
