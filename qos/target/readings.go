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
	// slow leaves out the slow requests that steal time can explain.
	slow float64
}

// record adds a reading to the window, and its slow requests to the excess.
func (s *service) record(now time.Time, latency metrics.Latency, stealShare api.Percent) {
	h := latency.Histogram
	discount := h.Count() * float64(stealShare) / 100
	slow := max(0, h.Over(s.target.Target)-discount)
	s.readings = append(s.readings, reading{now, latency.Span, h, slow})
	limit := max(leastSlow, excessLimit*s.allowance(s.load(time.Time{})*window.Seconds()))
	added := slow - aim*s.allowance(h.Count())
	s.excess = min(max(0, s.excess+added/limit), 1)
}

// since sums the readings that ended after a time.
func (s *service) since(t time.Time) (sum metrics.Histogram, span time.Duration) {
	for _, r := range s.readings {
		if r.at.After(t) {
			sum = sum.Plus(r.histogram)
			span += r.span
		}
	}
	return sum, span
}

func (s *service) allowance(requests float64) float64 {
	return requests * float64(100-s.target.Percentile) / 100
}

// missed reports whether the last window missed the target, whatever the steal time.
func (s *service) missed() bool {
	h, _ := s.since(time.Time{})
	slow := h.Over(s.target.Target)
	return slow > s.allowance(h.Count()) && slow >= leastSlow
}

// usedSince is the part of the allowance that the slow requests since a time have taken, with steal time discounted.
func (s *service) usedSince(t time.Time) float64 {
	var slow, requests float64
	for _, r := range s.readings {
		if r.at.After(t) {
			slow += r.slow
			requests += r.histogram.Count()
		}
	}
	if requests == 0 {
		return 0
	}
	return slow / s.allowance(requests)
}

// load is in requests a second.
func (s *service) load(since time.Time) float64 {
	h, span := s.since(since)
	return h.Count() / max(1, span.Seconds())
}
