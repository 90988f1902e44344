package cgroup

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/sysfile"
)

// baselineGrace is how long a baseline outlives plans that do not know its container.
const baselineGrace = 10 * time.Second

// Journal is what an earlier writer left, and where this one leaves its claims.
type Journal struct {
	Claims []Claim
	// Lost is set when an earlier journal was unreadable, so that a value found
	// in a file may be ours.
	Lost bool
	// Save is called before a first write. If it fails the writer goes on, since
	// stock values can stand in for the journal, and calls it again with each plan.
	Save func([]Claim) error
}

// Writer owns every cgroup file that Headroom changes. It compares with the
// kernel, never with a cache, and writes only on a difference: each write of a
// quota, even of the same one, hands the cgroup a fresh period's worth of CPU.
type Writer struct {
	layout  Layout
	knobs   map[Knob]knob
	journal Journal

	// lock is a channel so that Baseline can give up on it.
	lock     chan struct{}
	entries  map[key]*entry
	observed map[key]Value
	failures map[api.FeatureName]error
	unsaved  bool
	buf      []byte
}

type key struct {
	cgroup Path
	knob   Knob
}

// NewWriter takes over the claims in a journal.
func NewWriter(layout Layout, journal Journal) *Writer {
	w := &Writer{layout: layout, knobs: layout.knobs(), journal: journal, lock: make(chan struct{}, 1), entries: map[key]*entry{}}
	for _, claim := range journal.Claims {
		// A knob that only a later release knows is not ours to touch.
		if _, known := w.knobs[claim.Knob]; known {
			e := w.newEntry(key{claim.Cgroup, claim.Knob})
			e.Claim, e.journaled, e.changed = claim, true, true
		}
	}
	return w
}

// Apply brings the files in line with a plan. It returns what it did, and a
// current failure for each policy that has one.
func (w *Writer) Apply(plan Plan) ([]Record, map[api.FeatureName]error) {
	w.lock <- struct{}{}
	defer func() { <-w.lock }()
	w.failures = map[api.FeatureName]error{}

	wanted := w.merge(plan.Settings)
	var records []Record
	var claimed []*entry
	for _, k := range sortedKeys(w.entries) {
		e := w.entries[k]
		_, isWanted := wanted[k]
		kept := slices.Contains(plan.Hold, e.Policy) || plan.Time.Before(e.keepUntil)
		switch {
		case plan.Observe || !isWanted && !kept:
			records = append(records, w.release(e, plan)...)
		case !isWanted && e.setting.Cgroup != "":
			claimed = append(claimed, e)
		}
	}
	if plan.Observe {
		records = append(records, w.observe(wanted, plan)...)
	} else {
		w.observed = nil
		for _, k := range sortedKeys(wanted) {
			e := w.entries[k]
			if e == nil {
				e = w.newEntry(k)
			}
			e.setting, e.keepUntil = wanted[k], time.Time{}
			claimed = append(claimed, e)
		}
	}
	return append(records, w.enforce(claimed, plan)...), w.failures
}

// Baseline applies settings for a container that is about to start, leaving all
// other claims alone. A claim that already stands is repaired, not replaced. It
// gives up if ctx ends while a plan is being applied.
func (w *Writer) Baseline(ctx context.Context, plan Plan) ([]Record, error) {
	select {
	case w.lock <- struct{}{}:
		defer func() { <-w.lock }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	// Apply has handed the last map to its caller.
	w.failures = map[api.FeatureName]error{}
	wanted := w.merge(plan.Settings)
	var claimed []*entry
	for _, k := range sortedKeys(wanted) {
		e := w.entries[k]
		if e == nil {
			e = w.newEntry(k)
			e.keepUntil = plan.Time.Add(baselineGrace)
		}
		if e.setting.Cgroup == "" {
			e.setting = wanted[k]
		}
		claimed = append(claimed, e)
	}
	return w.enforce(claimed, plan), nil
}

// merge keeps the tightest of several claims on one file.
func (w *Writer) merge(settings []Setting) map[key]Setting {
	wanted := make(map[key]Setting, len(settings))
	for _, s := range settings {
		k := key{s.Cgroup, s.Value.Knob}
		size := func(v Value) int64 { return w.knobs[k.knob].size(w.knobs[k.knob].encode(k.cgroup, v, "")) }
		if other, taken := wanted[k]; !taken || size(s.Value) < size(other.Value) {
			wanted[k] = s
		}
	}
	return wanted
}

// enforce reads every file, saves the journal, and only then writes.
func (w *Writer) enforce(claimed []*entry, plan Plan) (records []Record) {
	type change struct {
		entry  *entry
		record Record
	}
	var changes []change
	for _, e := range claimed {
		found, err := w.read(&e.file)
		if err != nil {
			records = append(records, w.failed(e, e.record(plan, ActionFail, "", ""), err)...)
		} else if record, needed := w.compare(e, found, plan); needed {
			changes = append(changes, change{e, record})
		}
	}
	w.save()
	for _, c := range changes {
		records = append(records, w.write(c.entry, c.record)...)
	}
	return records
}

// observe records each setting that would change its file, once for each value.
func (w *Writer) observe(wanted map[key]Setting, plan Plan) (records []Record) {
	observed := make(map[key]Value, len(wanted))
	for _, k := range sortedKeys(wanted) {
		e := entry{Claim: Claim{Cgroup: k.cgroup}, knob: w.knobs[k.knob], setting: wanted[k]}
		if w.observed[k] != e.setting.Value {
			found, err := readText(w.layout.file(e.knob.controller, k.cgroup, e.knob.file))
			if err != nil {
				continue
			}
			if text := e.knob.encode(k.cgroup, e.setting.Value, found); e.knob.size(text) < e.knob.size(found) {
				action := ActionObserve
				if _, again := w.observed[k]; again {
					action = ActionObserveAdjust
				}
				records = append(records, e.record(plan, action, found, text))
			}
		}
		observed[k] = e.setting.Value
	}
	w.observed = observed
	return records
}

func (w *Writer) save() {
	if !w.unsaved {
		return
	}
	claims := []Claim{}
	for _, k := range sortedKeys(w.entries) {
		if e := w.entries[k]; e.journaled {
			claims = append(claims, e.Claim)
		}
	}
	w.unsaved = w.journal.Save(claims) != nil
}

func (w *Writer) newEntry(k key) *entry {
	knob := w.knobs[k.knob]
	e := &entry{
		Claim: Claim{Cgroup: k.cgroup, Knob: k.knob}, knob: knob,
		file: sysfile.New(w.layout.file(knob.controller, k.cgroup, knob.file)),
	}
	w.entries[k] = e
	return e
}

// sortedKeys puts parents first. That suits v1's rule for quotas, that a child
// stays within its parent, because only releases raise a parent with a limited child.
func sortedKeys[V *entry | Setting](m map[key]V) []key {
	return slices.SortedFunc(maps.Keys(m), func(a, b key) int {
		return cmp.Or(cmp.Compare(a.cgroup, b.cgroup), cmp.Compare(a.knob, b.knob))
	})
}
