package state

import (
	"slices"
	"sync"

	"github.com/headroom-dev/headroom/internal/decisions"
)

// mostUnsaved bounds the records that wait in memory for room on the disk.
const mostUnsaved = 2000

// records holds the decision records that could not be written.
type records struct {
	mu      sync.Mutex
	unsaved []decisions.Entry
	// dropped is set once one has been lost.
	dropped bool
}

// AppendRecord writes a record, after any that are waiting. Only one goroutine may call it.
func (s *Store) AppendRecord(entry decisions.Entry) {
	waiting := append(s.unsavedRecords(), entry)
	for len(waiting) > 0 && s.Report(decisions.File, decisions.Append(s.dir, waiting[0])) == nil {
		waiting = waiting[1:]
	}
	s.records.mu.Lock()
	defer s.records.mu.Unlock()
	s.records.dropped = s.records.dropped || len(waiting) > mostUnsaved
	s.records.unsaved = waiting[max(0, len(waiting)-mostUnsaved):]
}

func (s *Store) unsavedRecords() []decisions.Entry {
	s.records.mu.Lock()
	defer s.records.mu.Unlock()
	return slices.Clone(s.records.unsaved)
}

// gap says why the records or the history may be incomplete. An earlier agent may have lost some to the same cause.
func (s *Store) gap() string {
	s.records.mu.Lock()
	dropped := s.records.dropped
	s.records.mu.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	if dropped || len(s.failures) > 0 {
		return "the agent has been unable to write to its state folder"
	}
	return ""
}
