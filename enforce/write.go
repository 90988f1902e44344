package enforce

import (
	"slices"
	"time"

	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/sysfile"
)

// transientErrorGrace is how long a write may fail for a reason that should pass before that is reported.
const transientErrorGrace = 5 * time.Second

// write is a change to be made, with the record that it will leave.
type write struct {
	entry  *entry
	record plan.Record
}

func (t *tick) queue(e *entry, action plan.Action, old, text string) {
	t.writes = append(t.writes, write{e, e.record(t.plan.Time, action, old, text)})
}

// takeWrites empties the queue, and returns it in the order to write it in.
func (t *tick) takeWrites() []write {
	writes := t.writes
	t.writes = nil
	slices.SortFunc(writes, writeOrder)
	return writes
}

// writeOrder grows from the top down, and then shrinks from the bottom up. At every moment
// a child's quota is then within its parent's, as cgroup v1 demands, and a burst within its quota.
func writeOrder(a, b write) int {
	topDown := compareKeys(a.entry.key(), b.entry.key())
	switch {
	case a.shrinks() && b.shrinks():
		return -topDown
	case a.shrinks():
		return 1
	case b.shrinks():
		return -1
	}
	return topDown
}

func (w write) shrinks() bool {
	size := w.entry.control.Size
	return size(w.record.New) < size(w.record.Old)
}

// isOutdated reports a knob that another writer has changed while the journal was saved.
// Writing now would lose that value for good, so the next plan starts from it.
func (w write) isOutdated() bool {
	if !w.entry.control.Shared {
		return false
	}
	current, err := w.entry.read()
	return err == nil && current != w.record.Old
}

func (t *tick) perform(w write) {
	e := w.entry
	if e.control.IsSlow != nil && e.control.IsSlow(e.Cgroup, w.record.New) {
		t.startSlowWrite(w)
		return
	}
	t.finish(w, e.control.Write(e.Cgroup, w.record.New))
}

// finish records the result of a write.
func (t *tick) finish(w write, err error) {
	e := w.entry
	if e.state == claimed {
		e.state = written
	}
	e.lastText = w.record.New
	// A write of several steps may stop halfway, and an empty cpuset may end up as the full one. Neither is drift.
	if err != nil || w.record.New == "" {
		e.lastText, _ = e.read()
	}
	if err != nil {
		t.handleError(e, w.record, err)
		return
	}
	e.lastError = writeError{}
	w.record.New = e.lastText
	t.records = append(t.records, w.record)
	if w.record.Action == plan.ActionRelease {
		t.forget(e)
	}
}

// handleError records a failure, unless it repeats the last. A missing cgroup is not a failure.
func (t *tick) handleError(e *entry, record plan.Record, err error) {
	if sysfile.Gone(err) {
		t.forget(e)
		return
	}
	if e.control.IsTransient != nil && e.control.IsTransient(record, err) {
		if e.lastError.transientSince.IsZero() {
			e.lastError.transientSince = record.Time
		}
		if record.Time.Sub(e.lastError.transientSince) < transientErrorGrace {
			return
		}
	}
	t.failures[record.Policy] = err
	if e.lastError.message != err.Error() {
		e.lastError.message = err.Error()
		record.Action = plan.ActionFail
		record.Error = err.Error()
		t.records = append(t.records, record)
	}
}

// reapplyChildren runs after the release of a recursive knob. That write has also reset
// the children, whose own settings had seemed to need no write.
func (t *tick) reapplyChildren(parent *entry, planned []write) {
	if !parent.control.Recursive || parent.goal != restoreOriginal {
		return
	}
	for k, e := range t.entries {
		isChild := k.knob == parent.Knob && k.cgroup.Parent() == parent.Cgroup
		if !isChild || e.goal == noGoal || slices.ContainsFunc(planned, func(w write) bool { return w.entry == e }) {
			continue
		}
		// The change was ours, so it is not drift.
		e.lastText, _ = e.read()
		e.lastValue = plan.Value{}
		t.check(e)
	}
	for _, w := range t.takeWrites() {
		t.perform(w)
	}
}
