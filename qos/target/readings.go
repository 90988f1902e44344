package target

import (
	"time"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/metrics"
)

type reading struct {
	at        time.Time
	span      time.Duration
	histogram metrics.Histogram
	// unexplained is the slow requests that steal time cannot explain.
	requests, slow, unexplained float64
	stalled                     bool
}

// record adds a reading to the window, and its slow requests to the excess.
func (s *service) record(now time.Time, latency metrics.Latency, stealShare api.Percent) {
	r := reading{at: now, span: latency.Span, histogram: latency.Histogram, stalled: latency.Stalled}
	r.requests = r.histogram.Count()
	r.slow = r.histogram.Over(s.target.Target)
	if r.stalled {
		// The requests that would have come all miss the target.
		r.span = time.Second
		r.requests = max(leastSlow, s.lastLoad)
		r.slow = r.requests
	} else if r.requests > 0 {
		s.lastLoad = r.requests / max(1, r.span.Seconds())
	}
	r.unexplained = max(0, r.slow-r.requests*float64(stealShare)/100)
	s.readings = append(s.readings, r)
	s.lag = max(0, min(r.span, metrics.LongestGap).Round(time.Second)-time.Second)

	limit := max(leastSlow, excessLimit*s.allowance(s.load(time.Time{})*window.Seconds()))
	added := r.unexplained - aim*s.allowance(r.requests)
	s.excess = min(max(0, s.excess+added/limit), 1)
}

// since sums the readings that ended after a time.
func (s *service) since(t time.Time) (sum reading) {
	for _, r := range s.readings {
		if r.at.After(t) {
			sum.span += r.span
			sum.histogram = sum.histogram.Plus(r.histogram)
			sum.requests += r.requests
			sum.slow += r.slow
			sum.unexplained += r.unexplained
			sum.stalled = r.stalled
		}
	}
	return sum
}

func (s *service) allowance(requests float64) float64 {
	return requests * float64(100-s.target.Percentile) / 100
}

// missed reports whether the last window missed the target, whatever the steal time.
func (s *service) missed() bool {
	all := s.since(time.Time{})
	return all.slow > s.allowance(all.requests) && all.slow >= leastSlow
}

// usedSince is the part of the allowance that the slow requests since a time have taken, with steal time discounted.
func (s *service) usedSince(t time.Time) float64 {
	sum := s.since(t)
	if sum.requests == 0 {
		return 0
	}
	return sum.unexplained / s.allowance(sum.requests)
}

// load is in requests a second.
func (s *service) load(since time.Time) float64 {
	sum := s.since(since)
	return sum.requests / max(1, sum.span.Seconds())
}
