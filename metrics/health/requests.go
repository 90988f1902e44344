package health

import (
	"cmp"
	"slices"
	"time"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics"
)

// Microseconds is a time as the history stores it.
type Microseconds int64

// Duration is the same time.
func (m Microseconds) Duration() time.Duration { return time.Duration(m) * time.Microsecond }

// String keeps three digits, which is more than the buckets can tell.
func (m Microseconds) String() string {
	step := time.Microsecond
	for m.Duration() >= 1000*step {
		step *= 10
	}
	return m.Duration().Round(step).String()
}

func microseconds(d time.Duration) Microseconds {
	return Microseconds(d.Round(time.Microsecond) / time.Microsecond)
}

// Requests is what a pod has served in one minute.
type Requests struct {
	PerSecond float32      `json:"n"`
	P50       Microseconds `json:"p50,omitempty"`
	P99       Microseconds `json:"p99,omitempty"`
	// Target is zero if it had none.
	Target Target `json:"target,omitzero"`
	Missed bool   `json:"missed,omitempty"`
}

// Target is a latency target.
type Target struct {
	Percentile api.Percent  `json:"p"`
	Under      Microseconds `json:"us"`
}

func (t Target) String() string {
	return (&api.LatencyTarget{Percentile: t.Percentile, Target: t.Under.Duration()}).String()
}

// requestTally gathers a minute's readings.
type requestTally struct {
	histogram metrics.Histogram
	span      time.Duration
	target    *api.LatencyTarget
	stalled   bool
	// excess is the slow requests beyond what the target allows, since it was set.
	excess float64
}

func (t *requestTally) add(l metrics.Latency) {
	if l.Span == 0 && !l.Stalled {
		return
	}
	if len(l.Histogram) > 0 && len(t.histogram) > 0 && !l.Histogram.HasBoundsOf(t.histogram) {
		*t = requestTally{}
	}
	t.histogram = t.histogram.Plus(l.Histogram)
	t.span += l.Span
	if l.Target != nil {
		t.target = l.Target
		t.excess += l.Histogram.Count() * float64(l.SlowShare().Value-(100-l.Target.Percentile)) / 100
	}
	t.stalled = t.stalled || l.Stalled
}

// requests is nil for a minute without any.
func (t *requestTally) requests() *Requests {
	h := t.histogram
	if h.Count() == 0 && !t.stalled {
		return nil
	}
	r := &Requests{
		PerSecond: round(float32(100*h.Count()/max(1, t.span.Seconds()))) / 100,
		P50:       microseconds(h.Percentile(50)), P99: microseconds(h.Percentile(99)),
	}
	if t.target != nil {
		r.Target = Target{t.target.Percentile, microseconds(t.target.Target)}
		r.Missed = t.stalled || t.excess > 0
	}
	return r
}

// Served sums up the minutes in which a pod, or a workload's pods, had requests.
type Served struct {
	Minutes int `json:"minutes"`
	// PerSecond is the mean of those minutes. P99 is their median, and WorstP99 their highest.
	PerSecond float64      `json:"perSecond"`
	P99       Microseconds `json:"p99Microseconds"`
	WorstP99  Microseconds `json:"worstP99Microseconds"`
	// Target is the latest. TargetMinutes had one, and MetMinutes met theirs.
	Target        Target `json:"target,omitzero"`
	TargetMinutes int    `json:"targetMinutes,omitempty"`
	MetMinutes    int    `json:"metMinutes,omitempty"`
}

// Met is rounded down, so that a miss never shows as 100%.
func (s *Served) Met() api.Percent { return api.Percent(100 * s.MetMinutes / max(1, s.TargetMinutes)) }

// Merge sums up several nodes' figures. Its P99 is the median of theirs, by their minutes. It is nil for none.
func Merge(all []Served) *Served {
	if len(all) == 0 {
		return nil
	}
	sum := new(Served)
	for _, s := range all {
		sum.add(s)
	}
	seen := 0
	byP99 := func(a, b Served) int { return cmp.Compare(a.P99, b.P99) }
	for _, s := range slices.SortedFunc(slices.Values(all), byP99) {
		if seen < (sum.Minutes+1)/2 {
			sum.P99 = s.P99
		}
		seen += s.Minutes
	}
	return sum
}

func (s *Served) add(more Served) {
	s.Minutes += more.Minutes
	s.PerSecond += (more.PerSecond - s.PerSecond) * float64(more.Minutes) / float64(max(1, s.Minutes))
	s.WorstP99 = max(s.WorstP99, more.WorstP99)
	s.Target = cmp.Or(more.Target, s.Target)
	s.TargetMinutes += more.TargetMinutes
	s.MetMinutes += more.MetMinutes
}

// servedTally gathers minutes.
type servedTally struct {
	sum  Served
	p99s []Microseconds
}

func (t *servedTally) add(r *Requests) {
	if r == nil {
		return
	}
	minute := Served{Minutes: 1, PerSecond: float64(r.PerSecond), WorstP99: r.P99, Target: r.Target}
	if r.Target != (Target{}) {
		minute.TargetMinutes = 1
	}
	if r.Target != (Target{}) && !r.Missed {
		minute.MetMinutes = 1
	}
	t.sum.add(minute)
	t.p99s = append(t.p99s, r.P99)
}

// served is nil if no minute had requests.
func (t *servedTally) served() *Served {
	if len(t.p99s) == 0 {
		return nil
	}
	sum := t.sum
	sum.P99 = median(t.p99s)
	return &sum
}

func median[T cmp.Ordered](values []T) T {
	return slices.Sorted(slices.Values(values))[(len(values)-1)/2]
}

// LatestServed has the pods with requests in a Watcher's minutes. A later minute in the list replaces an earlier one,
// as does a later pod of the same name.
func LatestServed(minutes ...Minute) map[Pod]Use {
	served := map[Pod]Use{}
	for _, m := range minutes {
		for i, use := range m.Pods {
			if pod := m.Introduced[i]; use.Requests != nil {
				name := workload.Owner{Namespace: pod.Namespace, Name: pod.Name}
				served[Pod{Owner: name, Workload: pod.Workload}] = use
			}
		}
	}
	return served
}
