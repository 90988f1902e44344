package state

import (
	"maps"
	"time"

	"github.com/headroom-dev/headroom/internal/usage"
	"github.com/headroom-dev/headroom/metrics"
)

// meterInterval bounds what a crash loses of the pods that have ended. The others' cgroups still have their totals.
const meterInterval = 30 * time.Second

// Meter returns the last agent's, or a new one.
func (s *Store) Meter() metrics.Meter {
	content, _ := s.load(meterFile)
	content.Meter.Counters.Resume()
	return content.Meter
}

type meterSaver struct{ saved, latest metrics.Meter }

// take saves a new counter at once, since the next agent would count its use again under another ID.
func (m *meterSaver) take(s *Store, meter metrics.Meter) {
	m.latest = meter
	isLike := func(a, b usage.Counter) bool { return a.ID == b.ID && a.Evictions == b.Evictions }
	if meter.At.Sub(m.saved.At) >= meterInterval || !maps.EqualFunc(m.saved.Counters, meter.Counters, isLike) {
		m.flush(s)
	}
}

func (m *meterSaver) flush(s *Store) {
	isSame := func(a, b usage.Counter) bool { return a.GrewAt.Equal(b.GrewAt) }
	isIdle := !m.saved.At.IsZero() && len(m.latest.Pods) == 0 &&
		maps.EqualFunc(m.saved.Counters, m.latest.Counters, isSame)
	if !m.latest.At.IsZero() && !isIdle {
		// A failure is reported, and the next interval tries again.
		_ = s.save(meterFile, stored{Meter: m.latest})
	}
	m.saved = m.latest
}
