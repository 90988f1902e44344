package enforce

import (
	"context"
	"time"

	"github.com/headroom-dev/headroom/internal/plan"
)

// startGrace is how long a value written at container start outlives plans that do not know the container yet.
const startGrace = 10 * time.Second

// containerStart is what OnContainerStart has done with an entry.
type containerStart struct {
	graceUntil time.Time
	// overriddenAt is when it replaced the setting in force. An older plan is out of date for this knob.
	overriddenAt time.Time
	// duringApply is the value of Reconciler.applies when it last handled the knob.
	duringApply int
}

// OnContainerStart applies the settings for a container that is about to start, and leaves all other
// knobs alone. A setting that is in force is repaired, and is replaced only by one with Override.
// It gives up if ctx ends while it waits for Apply.
//
// Every container on the node waits meanwhile, so saving the journal is left to the next Apply.
// If the agent dies first, the xattr journal has the entries.
func (r *Reconciler) OnContainerStart(ctx context.Context, p plan.Plan) ([]plan.Record, error) {
	wanted := r.merge(p.Settings)
	select {
	case r.lock <- struct{}{}:
		defer r.releaseLock()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	t := r.newTick(p)
	for k, setting := range wanted {
		_, existed := r.entries[k]
		e := r.entryFor(k)
		if e == nil {
			continue
		}
		if !existed || setting.Override {
			e.atStart.graceUntil = p.Time.Add(startGrace)
		}
		if setting.Override {
			e.atStart.overriddenAt = p.Time
		}
		if e.goal != applySetting || setting.Override {
			e.goal = applySetting
			e.setting = *setting
		}
		e.atStart.duringApply = r.applies
		t.check(e)
	}
	for _, w := range t.takeWrites() {
		t.perform(w)
	}
	return t.records, nil
}

// yield drops the lock for a moment, so that a waiting OnContainerStart can go first.
func (t *tick) yield() {
	t.releaseLock()
	t.acquireLock()
}

// wasSetAtStart reports whether a container start has dealt with a knob since this Apply began.
func (t *tick) wasSetAtStart(e *entry) bool { return e.atStart.duringApply == t.applies }
