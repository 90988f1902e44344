package steer

import "time"

// longestStall outlasts most of a pod's own, such as a garbage collection or a checkpoint's sync.
const longestStall = 7 * time.Second

// usualUse follows batch work's use of one lever. Harm that begins while that stays as it was is more often the pod's
// own.
type usualUse struct {
	// spread is the mean difference between one second and the next, to which a lasting change adds little.
	last, mean, spread Amount
	changedAt          time.Time
}

func (u usualUse) followed(now time.Time, use Amount) usualUse {
	// Uneven use is seldom this many spreads from its mean.
	const unusual = 3
	if distance(use, u.mean) > max((1-nearly)*u.mean, unusual*u.spread) {
		u.changedAt = now
	}
	seconds := Amount(window.Seconds())
	u.mean += (use - u.mean) / seconds
	u.spread += (distance(use, u.last) - u.spread) / seconds
	u.last = use
	return u
}

func distance(a, b Amount) Amount { return max(a-b, b-a) }

// followUse forgets the levers that have gone.
func (c *Controller) followUse(levers []Lever) {
	before := c.uses
	c.uses = make(map[LeverID]usualUse, len(levers))
	for _, lever := range levers {
		c.uses[lever.ID] = before[lever.ID].followed(c.now, lever.Use)
	}
}

func (c *Controller) hasChanged(id LeverID) bool { return c.now.Sub(c.uses[id].changedAt) < window }

// isNewFlood reports a queue on which batch work has just become busier, by itself.
func (c *Controller) isNewFlood(l *Lever) bool {
	return l.isQueue() && c.lowest(l.ID) == nil && c.hasChanged(l.ID) && nearly*l.Use > c.uses[l.ID].mean
}

// isAsBusy is false once a flood has given way to a job that only now and then runs into the flood's limit.
func (c *Controller) isAsBusy(s *search, inForce Amount) bool {
	// A mean varies far less than one second's use.
	const leastPart = 0.95
	return c.uses[s.lever.ID].mean >= leastPart*min(s.floodUse, inForce)
}

// isCredible is false for harm that may yet prove to be a stall of the pod's own. A switch is free, so a false alarm
// for one is too.
func (c *Controller) isCredible(s *search) bool {
	return s.lever.Switch || c.hasChanged(s.lever.ID) || s.badSeconds >= longestStall.Seconds()
}
