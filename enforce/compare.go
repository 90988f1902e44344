package enforce

import (
	"math"

	"github.com/headroom-dev/headroom/internal/plan"
)

// checkSetting claims a knob if need be, and queues a write unless it already has the wanted value.
func (t *tick) checkSetting(e *entry, current string) {
	drifted := e.hasLastText() && current != e.lastText
	if e.hasLastText() && !drifted && e.lastValue == e.setting.Value {
		t.saveXattr(e, current)
		return
	}
	if e.state == unclaimed && e.control.IsOwnChoice != nil && e.control.IsOwnChoice(current) {
		e.lastValue = e.setting.Value
		return
	}
	want := e.wantedText(current)
	if e.state == unclaimed || drifted && e.control.Shared {
		t.claim(e, current, want)
	}
	// The pod may have been resized while no agent ran. Update the original now, or the stale one
	// would be restored once the pod's resources are unknown.
	if original := t.textToRestore(e, current); original != e.Original {
		e.Original = original
		e.KubeletValueAtClaim = original
		t.journalDirty = true
	}
	// A pod's own lower limit wins, and so does the kubelet's higher protection.
	originalWins := e.goesFurther(e.Original, want)
	if originalWins {
		want = e.Original
	}

	action := e.actionFor(drifted)
	if e.state == inherited {
		e.state = written
	}
	e.lastText = current
	e.lastValue = plan.Value{}
	t.saveXattr(e, want)
	switch {
	case e.needsWrite(current, want):
		t.queue(e, action, current, want)
		// The original can change while the knob does not, so lastValue is not cached when the original wins.
	case !originalWins:
		e.lastValue = e.setting.Value
	}
}

func (e *entry) actionFor(drifted bool) plan.Action {
	switch {
	case e.goal == keepInherited:
		return plan.ActionRepair
	case e.state == claimed:
		return plan.ActionSet
	case drifted && !e.control.PerThread:
		return plan.ActionRepair
	}
	return plan.ActionAdjust
}

// claim puts the knob's original in the journal.
func (t *tick) claim(e *entry, current, want string) {
	next := JournalEntry{
		Cgroup: e.Cgroup, Knob: e.Knob, Owner: e.setting.Owner, Policy: e.setting.Policy,
		Original: current, KubeletValueAtClaim: e.KubeletValueAtClaim,
	}
	if kubeletValue, known := t.kubeletText(e, current); known {
		next.KubeletValueAtClaim = kubeletValue
		// A value that we wrote but that is in no journal must not be taken for the original. The exception
		// is no limit at all, which is far more likely to come from a kubelet with CPU quotas off.
		mayBeOurs := current == want || t.journal.Lost && e.goesFurther(current, kubeletValue)
		if e.state == unclaimed && mayBeOurs && e.control.Size(current) < math.MaxInt64 {
			next.Original = kubeletValue
		}
	}
	if e.control.Default != nil {
		next.Original = *e.control.Default
	}
	// The cgroup holds a copy of what we wrote to its parent.
	parent := t.entries[key{e.Cgroup.Parent(), e.Knob}]
	if e.control.Recursive && parent != nil && parent.state != unclaimed {
		next.Original = parent.Original
	}
	if e.state == unclaimed || next != e.JournalEntry {
		t.journalDirty = true
	}
	e.JournalEntry = next
	if e.state == unclaimed {
		e.state = claimed
	}
}

// checkRelease queues the write that restores a knob, or forgets the knob if it needs none.
func (t *tick) checkRelease(e *entry, current string) {
	original := t.textToRestore(e, current)
	if e.state == unclaimed || t.isTakenOver(e, current) || !e.needsWrite(current, original) {
		t.forget(e)
		return
	}
	t.queue(e, plan.ActionRelease, current, original)
}

// isTakenOver reports whether another writer has set the knob since we did. Its value is then kept.
func (t *tick) isTakenOver(e *entry, current string) bool {
	if !e.control.Shared {
		return false
	}
	if e.hasLastText() && current != e.lastText {
		return true
	}
	// Without the pod, nothing says whether a resize has replaced the original.
	_, known := t.kubeletText(e, current)
	podIsUnknown := t.plan.PodsUnknown || e.state == inherited && e.KubeletValueAtClaim != "" && !known
	return podIsUnknown && current != e.xattr.Text
}

// textToRestore is the original, unless the pod has been resized since the claim.
func (t *tick) textToRestore(e *entry, current string) string {
	kubeletValue, known := t.kubeletText(e, current)
	if known && e.KubeletValueAtClaim != "" && kubeletValue != e.KubeletValueAtClaim {
		return kubeletValue
	}
	return e.Original
}

func (t *tick) kubeletText(e *entry, current string) (text string, known bool) {
	if t.plan.KubeletValue == nil {
		return "", false
	}
	value, known := t.plan.KubeletValue(e.Cgroup, e.Knob)
	if !known {
		return "", false
	}
	return e.control.Encode(e.Cgroup, value, current), true
}

func (t *tick) forget(e *entry) {
	e.reader.Close()
	if !t.dryRun {
		t.removeXattr(e)
	}
	delete(t.entries, e.key())
	if e.state != unclaimed {
		t.journalDirty = true
	}
}
