package report

import (
	"maps"
	"math"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/metrics"
)

// requests is nil for a pod whose requests have not been timed.
func (r *Report) requests(pod types.UID) *api.RequestUse {
	latest, found := r.Snapshot().Latencies[pod]
	if !found {
		return nil
	}
	use := &api.RequestUse{Port: int32(latest.Port), Reason: latest.Problem}
	var sum metrics.Histogram
	var span time.Duration
	for _, s := range r.Snapshots {
		if l := s.Latencies[pod]; l.Port == latest.Port {
			sum = sum.Plus(l.Histogram)
			span += l.Span
		}
	}
	if span == 0 && latest.LastSpan > 0 {
		sum = latest.Last
		span = latest.LastSpan
	}
	if span == 0 || use.Reason != "" {
		return use
	}
	use.PerSecond = new(int32(math.Round(sum.Count() / span.Seconds())))
	if sum.Count() > 0 {
		microseconds := func(p api.Percent) *int32 {
			return new(int32(min(sum.Percentile(p).Microseconds(), math.MaxInt32)))
		}
		use.P50Microseconds = microseconds(50)
		use.P99Microseconds = microseconds(99)
	}
	return use
}

// timesTheSamePods is false once a pod's requests have begun to be timed, or have ceased to.
func timesTheSamePods(a, b *metrics.Snapshot) bool {
	isTimed := func(l metrics.Latency) bool { return l.Problem == "" && l.Span+l.LastSpan > 0 }
	return maps.EqualFunc(a.Latencies, b.Latencies, func(x, y metrics.Latency) bool { return isTimed(x) == isTimed(y) })
}
