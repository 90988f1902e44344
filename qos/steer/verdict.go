package steer

import (
	"slices"
	"time"

	"github.com/headroom-dev/headroom/metrics/harm"
)

const (
	// A cut has helped if the excess has fallen to helpfulPart, while the victim has kept leastWork of its throughput.
	// Noise seldom does the first, and a service that has simply stopped fails the second.
	helpfulPart, leastWork = 0.7, 0.5
	// Harm that outlasts a try is tried again after a back-off, which keeps the cost of that under 1% of the time.
	firstBackoff, longestBackoff = time.Minute, time.Hour
	// failedShare is the part of the time that a namespace's targets, however many, get for cuts that fail.
	failedShare = 1.0 / 50
)

// judgeTry keeps a cut for a target only if that is then met, so one that nothing can meet holds no batch work down.
// A switch need only help.
func (c *Controller) judgeTry() {
	t := c.try
	after, enough := t.lead.recent.judged(c.changedAt, c.now)
	whole := t.lead.recent.since(c.changedAt, window.Seconds())
	best := min(after.excess, whole.excess)
	fell := after.excess <= helpfulPart*t.before.excess
	hasTarget := t.lead.allowed > 0
	switch {
	case !t.lead.isPresent(c.now) || enough && fell && after.work < leastWork*t.before.work:
		c.undoTry()
	case !enough:
	case fell && after.excess <= t.lead.tolerance() && (!hasTarget || after.excess <= t.lead.allowed):
		c.keepTry(after)
	case c.isPatient(after) || c.cutDeeper() || c.isPatient(after):
	case fell && (!hasTarget || t.lead.lever.Switch) || best <= min(t.lead.allowed, nearly*t.before.excess):
		c.backOff(best, harm.Helped)
		c.keepTry(after)
	default:
		c.giveUp(whole, fell)
	}
}

// isPatient waits for a queue to drain, and up to a window for a victim whose last second was good. At the floor it
// also waits for a target that is close, or that a limit has met before, since one stall is no reason to give that up.
func (c *Controller) isPatient(after reading) bool {
	lead, waited := c.try.lead, c.now.Sub(c.changedAt)
	isRecovering := lead.recent.since(c.changedAt, 1).excess <= max(lead.tolerance(), lead.allowed)
	isWithinReach := c.try.depth > 1 && lead.allowed > 0 && (after.excess <= 2*lead.allowed || lead.kept > 0)
	isDraining := slices.ContainsFunc(c.try.cuts, func(cut cut) bool { return waited < cut.lever.Drain })
	return isDraining || waited < window && (isRecovering || isWithinReach)
}

func (c *Controller) keepTry(after reading) {
	t := c.try
	for _, cut := range t.cuts {
		cut.reason = c.describe(cut.search, cut.lever.Name+" has helped")
		cut.reason.Measured = describeRelief(cut.victim.Symptom, t.before, after)
		cut.keep(c.now)
	}
	c.clearEvidence(t.lead.victim)
	c.try = nil
}

// giveUp also lifts the earlier limits for a target that cannot be met. Its switches are free, so they stay.
func (c *Controller) giveUp(after reading, fell bool) {
	t := c.try
	finding := harm.NoHelp
	if fell {
		finding = harm.NotEnough
	}
	c.backOff(max(t.before.excess, after.excess), finding)
	c.undoTry()
	isOutOfReach := !t.lead.lever.Switch && t.lead.allowed > 0 && after.excess > t.lead.allowed
	if !isOutOfReach {
		return
	}
	for _, s := range c.searches {
		if s.victim == t.lead.victim && !s.lever.Switch {
			c.drop(s)
		}
	}
}

func (c *Controller) backOff(remains harm.Level, finding harm.Finding) {
	for _, cut := range c.try.cuts {
		least := firstBackoff
		if cut.kept > 0 && remains > cut.allowed {
			// The trouble that the limit no longer cures may soon pass.
			least = window
			cut.backoff = 0
		}
		cut.backOff(c.now, remains, finding, least)
	}
}

func (c *Controller) undoTry() {
	t := c.try
	for _, cut := range t.cuts {
		cut.limit = cut.earlier
		cut.sum = 0
	}
	if !t.lead.lever.Switch && t.lead.allowed > 0 {
		c.failures.Charge(t.lead.pod.Namespace, c.now, c.now.Sub(t.startedAt))
	}
	c.try = nil
}
