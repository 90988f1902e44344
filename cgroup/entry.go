package cgroup

import (
	"bytes"
	"time"

	"github.com/headroom-dev/headroom/internal/sysfile"
)

// entry is the writer's knowledge of one claimed file.
type entry struct {
	Claim
	knob knob
	file sysfile.File
	// setting is empty for a claim from the journal that no plan has renewed.
	setting   Setting
	keepUntil time.Time

	// journaled is set once Claim holds what to restore.
	journaled bool
	// changed is set once the file may hold a value of ours.
	changed bool
	// seen is set once left holds the text that this process last saw or put there.
	seen bool
	left string
	// applied is the value that left stands for.
	applied Value
	// failure is the last error, so that one that repeats is recorded once.
	failure string
}

func (w *Writer) read(f *sysfile.File) (string, error) {
	data, err := f.Read(&w.buf)
	return string(bytes.TrimSpace(data)), err
}

// compare notes what it found, and returns the write that is needed, if any.
func (w *Writer) compare(e *entry, found string, plan Plan) (Record, bool) {
	drifted := e.seen && found != e.left
	if e.seen && !drifted && e.applied == e.setting.Value {
		return Record{}, false
	}
	want := e.knob.encode(e.Cgroup, e.setting.Value, found)
	if !e.journaled || drifted && e.knob.shared {
		w.journalOriginal(e, found, want, plan)
	}
	// Headroom only ever takes away: a pod's own lower limit stands.
	bounded := false
	if stock := e.releaseValue(found, plan); e.knob.size(stock) < e.knob.size(want) {
		want, bounded = stock, true
	}
	e.seen, e.left, e.applied = true, found, Value{}
	if found == want {
		// A bound can lift without the file changing, so it is checked each time.
		if !bounded {
			e.applied = e.setting.Value
		}
		return Record{}, false
	}
	action := ActionSet
	if drifted {
		action = ActionRepair
	} else if e.changed {
		action = ActionAdjust
	}
	return e.record(plan, action, found, want), true
}

func (w *Writer) journalOriginal(e *entry, found, want string, plan Plan) {
	claim := Claim{Cgroup: e.Cgroup, Knob: e.Knob, Owner: e.setting.Owner, Policy: e.setting.Policy, Original: found}
	if stock, known := plan.Stock(e.Cgroup, e.Knob); known {
		claim.Basis = e.knob.encode(e.Cgroup, stock, found)
		// Without a journal, a value of ours must not pass for the original.
		suspect := found == want || w.journal.Lost && e.knob.size(found) < e.knob.size(claim.Basis)
		if !e.journaled && suspect {
			claim.Original = claim.Basis
		}
	}
	w.unsaved = w.unsaved || claim != e.Claim || !e.journaled
	e.Claim, e.journaled = claim, true
}

func (e *entry) releaseValue(found string, plan Plan) string {
	if stock, known := plan.Stock(e.Cgroup, e.Knob); known && e.Basis != "" {
		if text := e.knob.encode(e.Cgroup, stock, found); text != e.Basis {
			return text
		}
	}
	return e.Original
}

func (w *Writer) write(e *entry, r Record) []Record {
	err := e.knob.write(e.Cgroup, r.New)
	e.changed, e.left = true, r.New
	// A write of several steps may stop halfway, and an empty cpuset may end up
	// as the full one. Neither is drift.
	if err != nil || r.New == "" {
		e.left, _ = w.read(&e.file)
	}
	if err != nil {
		return w.failed(e, r, err)
	}
	e.failure, r.New = "", e.left
	return []Record{r}
}

// release restores a file, unless another writer has taken it over.
func (w *Writer) release(e *entry, plan Plan) (records []Record) {
	e.setting = Setting{Owner: e.Owner, Policy: e.Policy, Reason: Reason{Rule: "no policy claims it any more"}}
	if plan.Observe {
		e.setting.Reason.Rule = "the mode is observe"
	}
	found, err := w.read(&e.file)
	if err != nil {
		return w.failed(e, e.record(plan, ActionRelease, "", ""), err)
	}
	takenOver := e.knob.shared && e.seen && found != e.left
	if text := e.releaseValue(found, plan); e.journaled && !takenOver && text != found {
		if records = w.write(e, e.record(plan, ActionRelease, found, text)); e.failure != "" {
			return records
		}
	}
	w.forget(e)
	return records
}

// failed handles an error on a file. A cgroup that has ended, or is not there
// yet, is no failure.
func (w *Writer) failed(e *entry, r Record, err error) []Record {
	if sysfile.Gone(err) {
		w.forget(e)
		return nil
	}
	w.failures[r.Policy] = err
	if e.failure == err.Error() {
		return nil
	}
	e.failure = err.Error()
	r.Action, r.Error = ActionFail, e.failure
	return []Record{r}
}

func (w *Writer) forget(e *entry) {
	e.file.Close()
	delete(w.entries, key{e.Cgroup, e.Knob})
	w.unsaved = w.unsaved || e.journaled
}

func (e *entry) record(plan Plan, action Action, old, text string) Record {
	s := e.setting
	return Record{
		Time: plan.Time, Action: action, Owner: s.Owner, Cgroup: e.Cgroup, File: e.knob.file,
		Old: old, New: text, Policy: s.Policy, Reason: s.Reason,
	}
}
