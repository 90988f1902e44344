package latency

import (
	"errors"
	"time"

	"github.com/headroom-dev/headroom/metrics"
)

// A pod is unreadable after so many failures in a row.
const failuresToReport = 3

// follower holds what is known of one pod's histogram.
type follower struct {
	// dueAt is when the next reading may start, and busy is set during one.
	dueAt    time.Time
	busy     bool
	inTrial  bool
	failures int

	counts counts
	pace   metrics.Pace
	// readAt is when the last reading began, and changedAt the last one that found new requests.
	readAt, changedAt time.Time
	// own is the agent's readings that the histogram has yet to show. Many servers count them as requests.
	own ownReadings
	// unread holds the samples that the loop has not read.
	unread metrics.Latency
}

type ownReadings struct {
	all, slow float64
	longest   time.Duration
}

func (f *follower) isDue(at time.Time) bool { return f.inTrial || !at.Before(f.dueAt) }

func (f *follower) add(read totals, at time.Time, took time.Duration) {
	added := f.counts.add(read, at)
	f.failures = 0
	f.unread.Problem = ""
	f.unread.Stalled = false
	switch {
	case f.counts.isErratic():
		f.unread.Problem = "its counts keep going down, as those of several processes behind one port do"
	case f.counts.isTrusted():
		f.addRequests(added, at)
	}
	if added.Count() > 0 || !f.counts.isTrusted() || at.Sub(f.changedAt) > metrics.LongestGap {
		f.changedAt = at
		f.own = ownReadings{}
	}
	f.readAt = at
	f.own.all++
	if took > f.unread.Target.Target {
		f.own.slow++
		f.own.longest = max(f.own.longest, took)
	}
}

func (f *follower) addRequests(added metrics.Histogram, at time.Time) {
	f.pace.Add(max(0, added.Count()-f.own.all), at)
	f.unread.Overdue = f.pace.IsOverdue(at)
	from := f.changedAt
	if added.Count() == 0 {
		// Some servers publish their histograms only every few seconds.
		if f.pace.IsInGap(at) {
			return
		}
		from = f.readAt
	}
	if f.unread.Span == 0 {
		f.unread.From = from
	}
	added = withoutSlowest(added, f.own.slow, f.unread.Target.Target, f.own.longest)
	f.unread.Histogram = f.unread.Histogram.Plus(added)
	f.unread.Span = at.Sub(f.unread.From)
}

// fail reports nothing for a pod that is starting or ending, but lets it count as having no requests.
func (f *follower) fail(err error, at time.Time, startsOrEnds bool) {
	f.failures++
	f.unread.Overdue = errors.Is(err, errTimeout) && f.pace.IsOverdue(at) && !startsOrEnds
	f.unread.Stalled = f.unread.Overdue
	switch {
	case f.failures < failuresToReport || f.unread.Stalled:
	case startsOrEnds:
		f.unread.Span = time.Second
	default:
		f.unread.Problem = err.Error()
		f.counts = counts{}
	}
}
