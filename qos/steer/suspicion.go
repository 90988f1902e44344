package steer

import (
	"maps"
	"time"

	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/metrics/harm"
)

const (
	// Each second adds how far it is over the tolerance, in tolerances or in what a target allows. So a target has used
	// a quarter of a window's allowance. mostPerSecond keeps one spike from being enough.
	leastEvidence, mostPerSecond = 2.5, 1.5
	// Each cut that may have been for nothing doubles the evidence that the next needs, up to 7 bad seconds.
	mostEvidence = 4 * leastEvidence
	// remainsMargin leaves room for the noise in an excess that no limit has removed.
	remainsMargin = 1.5
	// memory is how long a try is remembered after its back-off. It is longer than the gaps between most false alarms.
	memory = 30 * time.Minute
	// absence is how long a pod or a lever may go unseen. A pod's own histogram may be that slow to change.
	absence = metrics.LongestGap + time.Second
)

type suspicionKey struct {
	victim harm.Victim
	lever  LeverID
}

// suspicion is what is known of whether one lever would help one victim.
type suspicion struct {
	pod   workload.Owner
	lever Lever
	// configured is the lever's tolerance for the victim, and allowed its target's.
	configured, allowed harm.Level

	seenAt time.Time
	// recent has the latest readings, and trend follows them all.
	recent readings
	trend  reading
	// beforeRaise is the excess just before the lever's limit was last raised.
	beforeRaise harm.Level
	// bad is the mean of the readings since evidence was last zero.
	evidence, needs float64
	bad             reading

	// remains is the excess that the last try has left, and finding is what that try showed. Both end with backoff.
	remains harm.Level
	finding harm.Finding
	backoff backoff
	triedAt time.Time
}

// tolerance never lets a pod miss a target that it can meet.
func (s *suspicion) tolerance() harm.Level {
	tolerance := s.configured + remainsMargin*s.remains
	if s.remains < s.allowed {
		return min(tolerance, s.allowed)
	}
	return tolerance
}

func (s *suspicion) isPresent(now time.Time) bool { return now.Sub(s.seenAt) <= absence }

func (s *suspicion) isConfirmed(now time.Time) bool {
	return s.evidence >= s.needs && s.seenAt.Equal(now)
}

// isSevere reports harm of which one second misses a target's window, or a queue that has overflowed.
func (s *suspicion) isSevere() bool {
	if s.allowed > 0 {
		return s.bad.excess > s.allowed*harm.Level(window.Seconds())
	}
	return s.lever.Drain > 0 && s.bad.excess > 2*s.tolerance()
}

func (s *suspicion) backOff(now time.Time, remains harm.Level, finding harm.Finding, least time.Duration) {
	s.remains = remains
	s.trend.excess = remains
	s.finding = finding
	s.evidence = 0
	s.backoff.Start(now, least, longestBackoff)
}

func (s *suspicion) doubt() { s.needs = min(2*s.needs, mostEvidence) }

// weigh adds each signal to the evidence against each lever. Most pods have no suspicion, and cost no memory.
func (c *Controller) weigh(signals []harm.Signal, levers []Lever) {
	for i := range signals {
		signal := &signals[i]
		if signal.Weight == 0 || signal.Excess == 0 && len(c.suspicions) == 0 {
			continue
		}
		for _, lever := range levers {
			key := suspicionKey{signal.Victim(), lever.ID}
			tolerance := lever.Tolerance(signal)
			suspect := tolerance > 0 && (lever.Suspect || c.limits[lever.ID].binds())
			s := c.suspicions[key]
			if s == nil && suspect && signal.Excess > tolerance {
				s = c.suspicionOf(key, signal.Pod.Owner)
			}
			if s != nil {
				s.add(c.now, signal, lever, tolerance, suspect)
			}
		}
	}
}

func (c *Controller) suspicionOf(key suspicionKey, pod workload.Owner) *suspicion {
	if c.suspicions[key] == nil {
		c.suspicions[key] = &suspicion{pod: pod, needs: leastEvidence, seenAt: c.now}
	}
	return c.suspicions[key]
}

func (s *suspicion) add(now time.Time, signal *harm.Signal, lever Lever, tolerance harm.Level, suspect bool) {
	const trendSeconds = 10
	r := reading{from: signal.From, excess: signal.Excess, work: signal.Work, weight: signal.Weight}
	s.lever = lever
	if signal.Symptom == harm.CPUWait {
		// Under one core there is only a quota, which does nothing for a short wait in the rest of each period.
		s.lever.Floor = max(lever.Floor, lever.Grain)
	}
	s.seenAt = now
	s.allowed = signal.Allowed
	if tolerance > 0 {
		s.configured = tolerance
	}
	s.recent = s.recent.with(r)
	s.trend.weight = min(s.trend.weight, trendSeconds)
	s.trend = s.trend.plus(reading{excess: r.excess, work: r.work, weight: max(1, r.weight)})
	s.remains = min(s.remains, s.trend.excess)
	if !s.backoff.Active(now) || s.remains < s.configured/2 {
		s.remains = 0
		s.finding = harm.Untried
	}

	if s.evidence == 0 {
		s.bad = reading{}
	}
	added := -r.weight
	if suspect {
		added = float64((r.excess - s.tolerance()) / max(s.tolerance(), s.allowed))
		added = min(r.weight*added, mostPerSecond*max(1, r.weight))
		s.bad.weight = min(s.bad.weight, trendSeconds)
		s.bad = s.bad.plus(r)
	}
	s.evidence = min(max(0, s.evidence+added), s.needs)
}

func (c *Controller) forget() {
	maps.DeleteFunc(c.suspicions, func(key suspicionKey, s *suspicion) bool {
		if !s.isPresent(c.now) {
			s.evidence = 0
			s.finding = harm.Untried
		}
		l := c.limits[key.lever]
		inUse := s.evidence > 0 || l != nil && l.victim == key.victim
		return !inUse && c.now.Sub(s.triedAt) > memory && c.now.Sub(s.backoff.Until) > memory
	})
}
