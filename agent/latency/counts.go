package latency

import (
	"slices"
	"time"

	"github.com/headroom-dev/headroom/metrics"
)

const (
	// Counts are trusted once they have only grown for firstSteady readings. Each drop doubles that.
	firstSteady = 3
	// One drop is a restart. mostDrops, with less than forgetDrops between them, are several processes.
	mostDrops   = 3
	forgetDrops = 5 * time.Minute
)

// counts turns a histogram's totals into the requests between readings. If a port is served by several processes
// that each count for themselves, the step from one to the next looks like a burst of requests, some of them slow.
type counts struct {
	last totals
	// mostOver has each series's highest count of requests over each bound.
	mostOver  map[string][]float64
	steady    int
	drops     int
	droppedAt time.Time
}

func (c *counts) isTrusted() bool { return c.steady > firstSteady<<c.drops }

func (c *counts) isErratic() bool { return c.drops == mostDrops && !c.isTrusted() }

// add returns the requests since the last reading. They mean nothing unless the counts are trusted afterwards.
func (c *counts) add(next totals, now time.Time) (added metrics.Histogram) {
	if now.Sub(c.droppedAt) >= forgetDrops {
		c.drops = 0
	}
	if c.steady > 0 && hasDropped(c.last, next) {
		c.drops = min(c.drops+1, mostDrops)
		c.droppedAt = now
		c.steady = 0
		c.mostOver = nil
	}
	mostOver := make(map[string][]float64, len(next.series))
	for name, series := range next.series {
		over := make([]float64, len(series))
		for i, bucket := range series {
			over[i] = series.Count() - bucket.Count
		}
		// A series that is new may not have started at zero.
		if before := c.mostOver[name]; before != nil && series.HasBoundsOf(c.last.series[name]) {
			added = added.Plus(growth(series, series.Count()-c.last.series[name].Count(), over, before))
		}
		mostOver[name] = over
	}
	c.last = next
	c.mostOver = mostOver
	c.steady++
	return added
}

// growth raises over to before. Some clients write their buckets while requests end, so a request can show as slow
// in one reading and not in the next.
func growth(series metrics.Histogram, requests float64, over, before []float64) metrics.Histogram {
	added := slices.Clone(series)
	slow := requests
	for i := range added {
		over[i] = max(over[i], before[i])
		slow = min(slow, over[i]-before[i])
		added[i].Count = requests - slow
	}
	return added
}

func hasDropped(before, after totals) bool {
	for name, series := range after.series {
		old := before.series[name]
		for i := range series {
			if series.HasBoundsOf(old) && series[i].Count < old[i].Count {
				return true
			}
		}
	}
	return before.process != after.process
}

// withoutSlowest takes up to n requests out of a histogram: the slowest that may have taken between two times.
func withoutSlowest(h metrics.Histogram, n float64, least, most time.Duration) metrics.Histogram {
	h = slices.Clone(h)
	for i := len(h) - 1; i > 0 && h[i].UpTo > least; i-- {
		if h[i-1].UpTo >= most {
			continue
		}
		taken := min(n, h[i].Count-h[i-1].Count)
		n -= taken
		for j := i; j < len(h); j++ {
			h[j].Count -= taken
		}
	}
	return h
}
