package enforce

import (
	"slices"
	"time"

	"github.com/headroom-dev/headroom/internal/plan"
)

// tick is the work on one plan. It runs with the reconciler's lock held.
type tick struct {
	*Reconciler
	plan plan.Plan
	// dryRun is set by PendingReleases, which must not change the xattr journal.
	dryRun bool

	// writes are those found to be needed, and not made yet.
	writes   []write
	records  []plan.Record
	failures plan.Failures
}

func (r *Reconciler) newTick(p plan.Plan) *tick {
	return &tick{Reconciler: r, plan: p, failures: plan.Failures{}}
}

// reviewEntries deals with the knobs that the plan gives no new setting, and returns those to check.
// It removes from wanted the settings that must not replace the one in force.
func (t *tick) reviewEntries(wanted map[key]*plan.Setting) (due []*entry) {
	for k, e := range t.entries {
		keepPrevious := !t.plan.Observe && slices.Contains(t.plan.KeepPrevious, e.Policy)
		notRun := slices.Contains(t.plan.NotRunThisTick, e.Policy)
		planIsOlder := t.plan.Time.Before(e.atStart.overriddenAt)
		onPod := e.Owner.UID != ""
		// On a fast tick this is nearly every entry.
		if notRun && onPod && !keepPrevious && !planIsOlder {
			continue
		}
		_, isWanted := wanted[k]
		// Do not replace the setting of a policy that could not decide: another policy's might be looser.
		if isWanted && (keepPrevious || planIsOlder) {
			delete(wanted, k)
		} else if isWanted {
			continue
		}
		inGrace := !t.plan.Shutdown && t.plan.Time.Before(e.atStart.graceUntil)
		switch {
		case !isWanted && !keepPrevious && !notRun && !inGrace:
			t.releaseUnwanted(e)
			due = append(due, e)
		case (e.goal == applySetting || e.goal == keepInherited) && (!notRun || !onPod):
			due = append(due, e)
		}
	}
	return due
}

func (t *tick) releaseUnwanted(e *entry) {
	switch {
	case t.plan.Shutdown:
		e.startRelease("the agent is stopping")
		// An upgrade must not cost an Event for each pod of the cluster.
		e.setting.EventLevel = plan.NoEvents
	case t.plan.Observe:
		e.startRelease("the mode is observe")
	case t.plan.PodsUnknown:
		e.startRelease("the agent cannot list the node's pods")
	default:
		e.startRelease("it is no longer needed")
	}
}

func (t *tick) releaseAll() (all []*entry) {
	for _, e := range t.entries {
		e.startRelease("")
		all = append(all, e)
	}
	return all
}

// takeSettings gives each entry its new setting, and returns those to check.
func (t *tick) takeSettings(wanted map[key]*plan.Setting) (due []*entry) {
	for k, setting := range wanted {
		e := t.entryFor(k)
		if e == nil {
			continue
		}
		samePolicy := e.Policy == setting.Policy
		if !samePolicy && e.state != unclaimed {
			t.journalDirty = true
		}
		e.goal = applySetting
		e.setting = *setting
		e.Policy = setting.Policy
		e.atStart.graceUntil = time.Time{}
		if setting.SkipDriftCheck && samePolicy && e.lastValue == setting.Value {
			e.skipRead()
		} else {
			due = append(due, e)
		}
	}
	return due
}

// enforce reads every knob, saves the journal, and only then writes.
func (t *tick) enforce(due []*entry) {
	for _, e := range due {
		t.yield()
		if !t.wasSetAtStart(e) {
			t.check(e)
		}
	}
	saved := t.saveJournal()
	writes := t.takeWrites()
	for _, w := range writes {
		t.yield()
		if !t.wasSetAtStart(w.entry) && !w.isOutdated() {
			t.perform(w)
			t.reapplyChildren(w.entry, writes)
		}
	}
	// A finished release leaves the journal. A save that failed waits for the next plan.
	if saved {
		t.saveJournal()
	}
}

// check reads a knob, and queues the write that it needs, if any.
func (t *tick) check(e *entry) {
	if e.slowWrite != nil {
		return
	}
	current, err := e.read()
	switch {
	case err != nil:
		t.handleError(e, e.record(t.plan.Time, plan.ActionFail, "", ""), err)
	case e.goal == restoreOriginal:
		t.checkRelease(e, current)
	default:
		t.checkSetting(e, current)
	}
}
