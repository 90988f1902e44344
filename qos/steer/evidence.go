package steer

import (
	"cmp"
	"time"

	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/metrics/harm"
)

const (
	// Each second adds how far it is over the tolerance, in tolerances or in what a target allows. So a target has used
	// a quarter of a window's allowance. mostPerSecond keeps one spike from being enough.
	leastEvidence, mostPerSecond = 2.5, 1.5
	// Until it is proven, a cut doubles the evidence that its pod's next one needs, up to 7 bad seconds.
	mostEvidence = 4 * leastEvidence
	// memory is how long an alarm or a back-off is remembered. It is longer than the gaps between most false alarms.
	memory = 30 * time.Minute
	// absence is how long a pod or a lever may go unseen. A pod's own histogram may be that slow to change.
	absence = metrics.LongestGap + time.Second
)

// evidence is what is known of whether a lever would help a victim.
type evidence struct {
	// configured is the lever's tolerance for the victim, and allowed its target's.
	configured, allowed harm.Level

	seenAt time.Time
	// recent has the latest readings, and trend follows them all.
	recent readings
	trend  reading
	// Harm is confirmed when sum reaches needs. bad is the mean of the readings since sum was last zero, of which
	// badSeconds were over the tolerance.
	sum, needs float64
	bad        reading
	badSeconds float64
	// beforeRaise is the excess just before the lever's limit was last raised.
	beforeRaise harm.Level

	// remains is the excess that the last try has left, and finding is what that try showed. Both end at retryAt.
	remains harm.Level
	finding harm.Finding
	// The back-off doubles with each try that leaves some.
	backoff time.Duration
	retryAt time.Time
	// alarmedAt is when sum was last at leastEvidence.
	alarmedAt time.Time
}

// tolerance leaves room for the noise in an excess that no limit has removed, but never lets a pod miss a target that
// it can meet.
func (e *evidence) tolerance() harm.Level {
	tolerance := e.configured + e.remains/helpfulPart
	if e.remains < e.allowed {
		return min(tolerance, e.allowed)
	}
	return tolerance
}

func (e *evidence) isPresent(now time.Time) bool { return now.Sub(e.seenAt) <= absence }

func (e *evidence) isConfirmed(now time.Time) bool { return e.sum >= e.needs && e.seenAt.Equal(now) }

func (e *evidence) backOff(now time.Time, remains harm.Level, finding harm.Finding, least time.Duration) {
	e.remains = remains
	e.trend.excess = remains
	e.finding = finding
	e.sum = 0
	e.backoff = min(max(2*e.backoff, least), longestBackoff)
	e.retryAt = now.Add(e.backoff)
}

// scaleNeeds changes the evidence that all a pod's symptoms need. A switch is free, so a false alarm for one is too.
func (c *Controller) scaleNeeds(of *search, factor float64) {
	for _, s := range c.searches {
		if s.victim.Pod == of.victim.Pod && !of.lever.Switch {
			s.needs = min(max(leastEvidence, factor*s.needs), mostEvidence)
		}
	}
}

// weigh adds each signal to the evidence against a lever. Most pods have no search, and cost no memory.
func (c *Controller) weigh(signals []harm.Signal, lever Lever) {
	inForce := c.Limit(lever.ID).Amount
	binds := lever.binds(inForce)
	for i := range signals {
		signal := &signals[i]
		if signal.Weight == 0 || signal.Excess == 0 && len(c.searches) == 0 {
			continue
		}
		tolerance := lever.Tolerance(signal)
		suspect := tolerance > 0 && (lever.Suspect || binds)
		if c.searches[searchKey{signal.Victim(), lever.ID}] != nil || suspect && signal.Excess > tolerance {
			s := c.searchFor(signal.Victim(), signal.Pod.Owner, lever)
			isBack := !s.isPresent(c.now)
			latest := s.follow(c.now, signal, tolerance)
			s.add(latest, suspect)
			if isBack {
				// Harm that is there as soon as the pod is back on the resource is no passing stall.
				s.badSeconds = longestStall.Seconds()
			}
		}
	}
	for key, s := range c.searches {
		if key.lever != lever.ID {
			continue
		}
		s.lever = lever
		if binds && c.isAsBusy(s, inForce) {
			s.boundAt = c.now
		}
	}
}

func (e *evidence) follow(now time.Time, signal *harm.Signal, tolerance harm.Level) reading {
	r := reading{from: signal.From, excess: signal.Excess, work: signal.Work, weight: signal.Weight}
	e.seenAt = now
	e.allowed = signal.Allowed
	e.configured = cmp.Or(tolerance, e.configured)
	e.recent = e.recent.with(r)
	e.trend = e.trend.followed(reading{excess: r.excess, work: r.work, weight: max(1, r.weight)})
	e.remains = min(e.remains, e.trend.excess)
	if !now.Before(e.retryAt) || e.remains < e.configured/2 {
		e.remains = 0
		e.finding = harm.Untried
	}
	return r
}

func (e *evidence) add(r reading, suspect bool) {
	if e.sum == 0 {
		e.bad = reading{}
		e.badSeconds = 0
	}
	added := -r.weight
	if suspect {
		added = float64((r.excess - e.tolerance()) / max(e.tolerance(), e.allowed))
		added = min(r.weight*added, mostPerSecond*max(1, r.weight))
		e.bad = e.bad.followed(r)
	}
	if added > 0 {
		e.badSeconds += max(1, r.weight)
	}
	e.sum = min(max(0, e.sum+added), e.needs)
	if e.sum >= leastEvidence {
		e.alarmedAt = e.seenAt
	}
}

// clearEvidence covers all the pod's symptoms, since one cause shows in several.
func (c *Controller) clearEvidence(victim harm.Victim) {
	for _, s := range c.searches {
		if s.victim.Pod == victim.Pod {
			s.sum = 0
		}
	}
}
