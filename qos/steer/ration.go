package steer

import (
	"maps"
	"time"
)

// Ration limits the share of the time in which each namespace holds batch work down. One that has not done so for
// memory may use that time's share at once.
type Ration struct {
	share float64
	// paidAt is when each namespace will have made up for its use.
	paidAt map[string]time.Time
}

// NewRation takes a share between 0 and 1.
func NewRation(share float64) Ration { return Ration{share, map[string]time.Time{}} }

// Charge adds to a namespace's use.
func (r Ration) Charge(namespace string, now time.Time, used time.Duration) {
	maps.DeleteFunc(r.paidAt, func(_ string, at time.Time) bool { return at.Before(now) })
	left := max(0, r.paidAt[namespace].Sub(now))
	r.paidAt[namespace] = now.Add(left + time.Duration(float64(used)/r.share))
}

// Wait is zero if the namespace may begin now.
func (r Ration) Wait(namespace string, now time.Time) time.Duration {
	return max(memory, r.paidAt[namespace].Sub(now)) - memory
}
