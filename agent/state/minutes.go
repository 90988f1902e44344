package state

import (
	"sync"

	"github.com/headroom-dev/headroom/metrics/health"
)

// minutes keeps the pods' history. Only the archive's goroutine adds to it.
type minutes struct {
	store  *Store
	writer health.Writer

	mu      sync.Mutex
	watcher health.Watcher
	last    health.Minute
}

func (m *minutes) add(second health.Second) ([]health.Alarm, []health.Suffering) {
	if m.watcher.IsOver(second.Snapshot.Time) {
		m.flush()
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.watcher.Add(second)
}

func (m *minutes) flush() {
	m.mu.Lock()
	minute := m.watcher.EndMinute()
	m.last = minute
	m.mu.Unlock()
	if minute.Seconds > 0 {
		_ = m.store.Report(health.FilePrefix, m.writer.Append(minute))
	}
}

// Minutes returns the pods' history, up to the last second.
func (a *Archive) Minutes() health.Source {
	a.minutes.mu.Lock()
	defer a.minutes.mu.Unlock()
	return health.Source{
		Dir: a.store.dir, Current: a.minutes.watcher.Current(), Unsaved: a.store.unsavedRecords(), Gap: a.store.gap(),
	}
}

// Served has each pod's last whole minute, if it had requests then, and otherwise the minute so far.
func (a *Archive) Served() map[health.Pod]health.Use {
	a.minutes.mu.Lock()
	defer a.minutes.mu.Unlock()
	return health.LatestServed(a.minutes.watcher.Current(), a.minutes.last)
}
