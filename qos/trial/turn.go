package trial

import (
	"time"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/metrics"
)

// settleTime is the part of a turn that is not measured, less the error in a reading's start.
const settleTime = 600 * time.Millisecond

// condition says which batch pods are free in a turn. From firstSuspect on, it is one suspect alone.
type condition int

const (
	allHeld condition = iota
	allFree
	firstSuspect
)

// turn is a stretch of time under one condition, with what was measured in it.
type turn struct {
	condition condition
	// end is zero while it lasts.
	start, end time.Time
	requests   metrics.Histogram
	stalled    bool
	waits      []time.Duration
}

// covers reports whether a reading lies wholly within the measured part of the turn.
func (t *turn) covers(from time.Time, span time.Duration) bool {
	return from.After(t.start.Add(settleTime)) && (t.end.IsZero() || !from.Add(span).After(t.end))
}

// measure is a percentile of the requests, or if that is zero the mean waiting.
func (t *turn) measure(percentile api.Percent) (value time.Duration, measured bool) {
	switch {
	case percentile > 0 && t.stalled:
		return max(time.Second, t.requests.Percentile(percentile)), true
	case percentile > 0 && t.requests.Count() > 0:
		return t.requests.Percentile(percentile), true
	case percentile == 0 && len(t.waits) > 0:
		var sum time.Duration
		for _, wait := range t.waits {
			sum += wait
		}
		return sum / time.Duration(len(t.waits)), true
	}
	return 0, false
}
