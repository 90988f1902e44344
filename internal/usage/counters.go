// Package usage counts what each namespace borrows, waits for and loses. The agents and the controller each have
// counters, which only grow, and the controller adds their growth to the Ledgers. See docs/jobs/usage.md.
package usage

import (
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/headroom-dev/headroom/api"
)

const (
	// idleFor is how long a counter outlasts its last growth, and so how long the controller may be down.
	idleFor = 12 * time.Hour
	// mostIdle bounds a report where each build has a namespace of its own. mostEvictions is for each counter.
	mostIdle, mostEvictions = 50, 5
	// A counter that grew less than a report's longest interval ago may not have been read.
	unreadFor = 15 * time.Minute
)

// Counters is by namespace. It is stored as JSON.
type Counters map[string]Counter

// Counter is immutable.
type Counter struct {
	api.UsageCounter
	GrewAt time.Time `json:"grewAt"`
	// inherited is what an earlier process has counted.
	inherited api.UsageTotals
}

// Resume marks the totals so far as an earlier process's.
func (all Counters) Resume() {
	for namespace, c := range all {
		c.inherited = c.UsageTotals
		all[namespace] = c
	}
}

// Add takes the evictions that more counts.
func (all Counters) Add(namespace string, now time.Time, more api.UsageTotals, evictions ...api.PodEviction) {
	c, found := all[namespace]
	if !found {
		c.ID = rand.String(10)
		c.Since = now.Unix()
	}
	c.UsageTotals = c.Plus(more)
	c.GrewAt = now
	if len(evictions) > 0 {
		evictions = slices.Concat(c.LastEvictions, evictions)
		c.LastEvictions = evictions[max(0, len(evictions)-mostEvictions):]
	}
	all[namespace] = c
}

// DropIdle bounds the counters.
func (all Counters) DropIdle(now time.Time) {
	longest := idleFor
	if len(all) > mostIdle {
		longest = unreadFor
	}
	maps.DeleteFunc(all, func(_ string, c Counter) bool { return now.Sub(c.GrewAt) > longest })
}

// Report is nil if there is no counter.
func (all Counters) Report() (report map[string]api.UsageCounter) {
	for namespace, c := range all {
		if report == nil {
			report = map[string]api.UsageCounter{}
		}
		report[namespace] = c.UsageCounter
	}
	return report
}
