package steer

import (
	"slices"
	"time"

	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/metrics/harm"
)

// unlike is how much worse than before a lift's harm must be to pass for a stall of the pod's own.
const unlike = 3

// raise gives some of a limit back, to see if the harm returns.
type raise struct {
	*search
	// to is zero to lift the limit.
	to Amount
	// A limit is lifted for one second, and again from resumeAt. So harm that is reported late lasts no longer.
	resumeAt time.Time
	// sumBefore is the victim's evidence of slight harm under the limit, which may take many holds to add up.
	sumBefore float64
	// useBefore is batch work's mean use under the limit.
	useBefore Amount
	// instead is a switch that is on only for this lift.
	instead *search
}

func (r *raise) isLift() bool { return r.to == 0 || r.to > r.full }

func (r *raise) isOf(s *search) bool { return r != nil && r.search == s }

// startRaise gives back the costliest limit that is due. Raising one that is not in force would show nothing.
func (c *Controller) startRaise(levers []Lever) {
	var r *raise
	for _, lever := range levers {
		if s := c.lowest(lever.ID); s != nil && (r == nil || s.cost() > r.cost()) {
			if to, isDue := s.next(c.now); isDue {
				r = &raise{search: s, to: to, resumeAt: c.now, sumBefore: s.sum}
			}
		}
	}
	if r == nil {
		return
	}
	c.raise = r
	r.useBefore = c.uses[r.lever.ID].mean
	for _, s := range c.witnesses() {
		s.beforeRaise = s.recent.since(c.changedAt, judgedSeconds).excess
		s.sum = 0
	}
	// One second would not show in a reading of several.
	if latest := r.recent.since(time.Time{}, 1); r.to == 0 && latest.weight < judgedSeconds {
		r.resumeAt = c.now.Add(judgedSeconds * time.Second)
	}
	r.amount = r.to
	if r.to == 0 && r.provenTimes%2 == 1 && !r.lever.Switch {
		r.instead = c.switchInstead(r.victim, levers)
	}
}

// switchInstead is the first switch, if it is off and the victim's harm has been a reason for it. One that seemed no
// help, or was never tried, may do for free what a limit does. It may also do harm, so only every other lift has it.
func (c *Controller) switchInstead(victim harm.Victim, levers []Lever) *search {
	i := slices.IndexFunc(levers, func(l Lever) bool { return l.Switch })
	if i < 0 || c.lowest(levers[i].ID) != nil {
		return nil
	}
	return c.searches[searchKey{victim, levers[i].ID}]
}

// witnesses are the raised lever's searches for all symptoms of its pod. Another pod's harm starts a try of its own.
func (c *Controller) witnesses() (all []*search) {
	for _, s := range c.searches {
		if s.lever.ID == c.raise.lever.ID && s.victim.Pod == c.raise.victim.Pod {
			all = append(all, s)
		}
	}
	return all
}

// judgeRaise waits for slight harm to drain away or to add up.
func (c *Controller) judgeRaise() {
	r := c.raise
	var worst *search
	isCalm := true
	for _, s := range c.witnesses() {
		isCalm = isCalm && s.sum == 0
		if s.sum > 0 && s.isHarmedByRaise() && (worst == nil || s.isWorse(worst)) {
			worst = s
		}
	}
	waited := c.now.Sub(r.resumeAt)
	_, enough := r.recent.judged(r.resumeAt, c.now)
	switch {
	case worst != nil:
		c.takeBack(c.describe(worst, "the harm came back without "+r.lever.Name))
	case waited < -settleTime:
		r.amount = r.kept
	case isCalm && enough && waited >= r.lever.Drain || waited >= absence:
		c.keepRaise()
	default:
		r.amount = r.to
	}
}

// isHarmedByRaise takes one bad second, and a slighter one the calmer the victim was. That does not hold for a count
// of slow requests, which varies by chance.
func (s *search) isHarmedByRaise() bool {
	needs := leastEvidence / 2
	if s.allowed == 0 {
		needs *= min(1, float64(s.beforeRaise/s.tolerance()))
	}
	return s.sum >= needs && s.beforeRaise <= max(s.allowed, helpfulPart*s.bad.excess)
}

// keepRaise goes on to lift the limit of a queue that was not overfilled after all.
func (c *Controller) keepRaise() {
	r := c.raise
	switch {
	case r.to == 0:
		if r.instead != nil {
			r.instead.amount = 1
			r.instead.keep(c.now)
			r.instead.reason = c.describe(r.instead, r.instead.lever.Name+" has taken the place of "+r.lever.Name)
		}
		c.drop(r.search)
	case r.isLift():
		r.to = 0
		r.amount = 0
		r.resumeAt = c.now
	default:
		r.amount = r.to
		r.keep(c.now)
		c.raise = nil
	}
}

func (c *Controller) takeBack(why plan.Reason) {
	r := c.raise
	if r.isLift() {
		c.prove(r.search)
	} else {
		r.settled = min(r.settled, r.lever.below(r.to, r.full))
		r.stepAt = c.now.Add(longHold)
	}
	r.amount = max(r.kept, r.least())
	r.keep(c.now)
	r.reason = why
	c.clearEvidence(r.victim)
	r.sum = r.sumBefore
	c.raise = nil
	c.changedAt = c.now.Add(max(r.lever.Drain, judgedSeconds*time.Second))
}

// prove starts the hold that the harm of a lift has earned.
func (c *Controller) prove(s *search) {
	hold := usualHold
	switch {
	case s.wasSevere && s.isSevere() && (s.isProven() || s.followedFlood):
		// Two stalls of the pod's own look the same, so it takes a third sign.
		hold = longHold
		s.floodUse = min(s.kept, c.raise.useBefore)
	case s.bad.excess > unlike*max(s.actedOn, s.tolerance()):
		hold = window
	case s.allowed > 0 && s.recent.since(c.now.Add(-window-time.Second), window.Seconds()).excess > nearly*s.allowed:
		// The lift has nearly cost the target a window.
		hold = 2 * usualHold
	}
	s.liftAt = c.now.Add(hold)
	s.noteHarm()
	if !s.lever.Switch && nearly*s.lever.Use > s.full {
		// The resource has grown, or batch work's use of it has.
		s.measure()
	}
	if !s.isProven() {
		c.scaleNeeds(s, 0.5)
	}
	s.provenTimes++
}
