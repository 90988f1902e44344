package enforce

import (
	"slices"
	"strings"
	"time"

	"github.com/headroom-dev/headroom/internal/plan"
)

// maxSlowWrites bounds the threads that can be stuck in the kernel's reclaim.
const maxSlowWrites = 4

// slowWrite is a write that runs in the background. Its knob is left alone meanwhile.
type slowWrite struct {
	write
	done chan error
}

// startSlowWrite leaves the write to a later plan if every worker is taken, or if the same knob of
// a child is being written: while the kernel reclaims there, the parent's counters do not add up,
// and its limit could seem to be below its use.
func (t *tick) startSlowWrite(w write) {
	e := w.entry
	isBelow := func(other *entry) bool {
		return other.Knob == e.Knob && strings.HasPrefix(string(other.Cgroup), string(e.Cgroup)+"/")
	}
	if len(t.writing) == maxSlowWrites || slices.ContainsFunc(t.writing, isBelow) {
		return
	}
	done := make(chan error, 1)
	e.slowWrite = &slowWrite{w, done}
	t.writing = append(t.writing, e)
	go func() { done <- e.control.Write(w.record.Cgroup, w.record.New) }()
}

func (t *tick) collectSlowWrites() {
	var unfinished []*entry
	for _, e := range t.writing {
		select {
		case err := <-e.slowWrite.done:
			t.finishSlowWrite(e, err)
		default:
			unfinished = append(unfinished, e)
		}
	}
	t.writing = unfinished
}

func (t *tick) finishSlowWrite(e *entry, err error) {
	t.finish(e.slowWrite.write, err)
	e.slowWrite = nil
}

// ApplyFinal applies a stopping agent's last plan. Apply would leave a knob with a slow write
// to a later plan, so this waits for those writes, up to a timeout.
func (r *Reconciler) ApplyFinal(p plan.Plan, timeout time.Duration) []plan.Record {
	before := r.awaitSlowWrites(timeout)
	applied, _ := r.Apply(p)
	after := r.awaitSlowWrites(timeout)
	return slices.Concat(before, applied, after)
}

// awaitSlowWrites waits for the background writes. One that outlasts the timeout counts as made:
// the kernel sets a limit first, and then reclaims.
func (r *Reconciler) awaitSlowWrites(timeout time.Duration) []plan.Record {
	r.acquireLock()
	defer r.releaseLock()
	t := r.newTick(plan.Plan{})
	deadline := time.Now().Add(timeout)
	for _, e := range r.writing {
		var err error
		select {
		case err = <-e.slowWrite.done:
		case <-time.After(time.Until(deadline)):
		}
		t.finishSlowWrite(e, err)
	}
	r.writing = nil
	return t.records
}
