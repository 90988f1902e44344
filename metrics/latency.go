package metrics

import (
	"math"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/headroom-dev/headroom/api"
)

// Latency is the latest reading of a pod's requests: from its own histogram if its target has a metric, and otherwise
// as the kernel times them.
type Latency struct {
	// Target is nil unless the reading is of the requests that a target is about.
	Target *api.LatencyTarget
	// Port is zero for the pod's own histogram.
	Port uint16
	// Histogram holds the requests since From. It is empty on the ticks that bring no new reading.
	Histogram Histogram
	From      time.Time
	// Span is zero on those ticks.
	Span time.Duration
	// Last is the latest reading, on a tick that brings no new one.
	Last     Histogram
	LastSpan time.Duration
	// Overdue is set if no request has completed for longer than the pod's recent pace explains.
	// Stalled is set if there is also a sign that requests are waiting.
	Overdue, Stalled bool
	// Problem says why there is no reading, if there is a lasting reason.
	Problem string
}

// SlowShare is the part of the requests that missed the target. In a stall, all of them do.
func (l Latency) SlowShare() Maybe[api.Percent] {
	switch {
	case l.Target != nil && l.Stalled:
		return Some[api.Percent](100)
	case l.Target == nil || l.Histogram.Count() == 0:
		return Maybe[api.Percent]{}
	}
	return Some(api.Percent(100 * l.Histogram.Over(l.Target.Target) / l.Histogram.Count()))
}

// AddOwnHistograms is called on a full tick, before anything else reads the snapshot. A histogram that stands still
// does not tell a stall from a pause in the load, so that takes a sign from the kernel.
func (s *Snapshot) AddOwnHistograms(read map[types.UID]Latency) {
	const stalledPressure = 20
	for i := range s.Pods {
		pod := &s.Pods[i]
		own, found := read[pod.Owner.UID]
		if !found {
			continue
		}
		waits := pod.CPUPressure.Value+pod.MemoryPressure.Value+pod.IOPressure.Value >= stalledPressure
		timed := s.Latencies[pod.Owner.UID]
		// A page that does not come is such a sign, unless the pod answers others.
		own.Stalled = own.Overdue && (waits || timed.Stalled || own.Stalled && timed.Histogram.Count() == 0)
		s.Latencies[pod.Owner.UID] = own
	}
}

// TargetLatency is the reading that a pod's target is about. It is zero if there is none.
func (s *Snapshot) TargetLatency(pod *PodSample) Latency {
	if l := s.Latencies[pod.Owner.UID]; l.Target != nil {
		return l
	}
	return Latency{}
}

// Pace learns how often a server completes requests, and so when its silence is unusual.
type Pace struct {
	perSecond float64
	// gap is the time between the last two readings that had requests.
	gap        time.Duration
	answeredAt time.Time
}

// LongestGap is the most that a histogram may go between updates.
const LongestGap = 15 * time.Second

// Add takes the requests that have completed since the last reading.
func (p *Pace) Add(requests float64, now time.Time) {
	if requests == 0 {
		return
	}
	silence := now.Sub(p.answeredAt)
	if !p.answeredAt.IsZero() {
		p.gap = min(silence, LongestGap)
		p.perSecond += (requests/max(1, silence.Seconds()) - p.perSecond) / 2
	}
	p.answeredAt = now
}

// IsInGap reports a silence that is no longer than the last.
func (p *Pace) IsInGap(now time.Time) bool { return now.Sub(p.answeredAt) <= p.gap*3/2 }

// IsOverdue ends after a while, since a message that needs no answer looks like one that gets none.
func (p *Pace) IsOverdue(now time.Time) bool {
	const leastMissing, longest = 5, 2 * time.Minute
	silence := now.Sub(p.answeredAt)
	return !p.IsInGap(now) && silence < longest && p.perSecond*silence.Seconds() >= leastMissing
}

// Histogram is cumulative, as in Prometheus. Its last bucket has no bound.
type Histogram []Bucket

// NoBound is the UpTo of a histogram's last bucket.
const NoBound = time.Duration(math.MaxInt64)

// Bucket counts the requests that took no longer than UpTo.
type Bucket struct {
	UpTo  time.Duration
	Count float64
}

// Count is the number of requests.
func (h Histogram) Count() float64 {
	if len(h) == 0 {
		return 0
	}
	return h[len(h)-1].Count
}

// Over counts the requests that took longer than a time. Within a bucket it takes them to be spread evenly.
func (h Histogram) Over(limit time.Duration) float64 {
	var below Bucket
	for _, b := range h {
		if limit <= b.UpTo {
			part := float64(limit-below.UpTo) / float64(b.UpTo-below.UpTo)
			return h.Count() - below.Count - part*(b.Count-below.Count)
		}
		below = b
	}
	return 0
}

// Percentile is like histogram_quantile: it never exceeds the highest bound.
func (h Histogram) Percentile(p api.Percent) time.Duration {
	rank := float64(p) / 100 * h.Count()
	var below Bucket
	for _, b := range h {
		if b.Count >= rank && b.Count > below.Count && b.UpTo != NoBound {
			part := (rank - below.Count) / (b.Count - below.Count)
			return below.UpTo + time.Duration(part*float64(b.UpTo-below.UpTo))
		}
		if b.UpTo != NoBound {
			below = b
		}
	}
	return below.UpTo
}

// Plus adds two histograms. If their bounds differ, it returns the second.
func (h Histogram) Plus(other Histogram) Histogram {
	if len(other) == 0 {
		return h
	}
	sum := slices.Clone(other)
	if h.HasBoundsOf(other) {
		for i := range sum {
			sum[i].Count += h[i].Count
		}
	}
	return sum
}

// HasBoundsOf reports whether two histograms can be added.
func (h Histogram) HasBoundsOf(other Histogram) bool {
	return slices.EqualFunc(h, other, func(a, b Bucket) bool { return a.UpTo == b.UpTo })
}
