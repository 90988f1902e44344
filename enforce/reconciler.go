// Package enforce holds the one reconciler, which brings every backend in line with a plan.
// It merges the policies' settings, orders the writes, keeps the journal, repairs drift,
// records what observe mode leaves unwritten, and releases what no policy wants any more.
package enforce

import (
	"cmp"
	"slices"

	"github.com/headroom-dev/headroom/enforce/backend"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
)

// Backend provides one family of knobs, such as cgroup files or thread attributes.
type Backend interface {
	// Control returns nil for a knob that is not this backend's. It is called from several goroutines.
	Control(plan.Knob) *backend.Control
}

// Reconciler compares with the kernel, never with a cache, and writes only on a difference:
// each write of a quota, even of the same one, hands the cgroup a fresh period's worth of CPU.
type Reconciler struct {
	backends []Backend
	journal  Journal

	// lock is a channel so that OnContainerStart can stop waiting for it, and so that waiters get it in order.
	lock chan struct{}
	// applies counts the calls of Apply.
	applies      int
	entries      map[key]*entry
	observed     map[key]observation
	writing      []*entry
	journalDirty bool
}

type key struct {
	cgroup workload.CgroupPath
	knob   plan.Knob
}

// compareKeys puts parents first.
func compareKeys(a, b key) int {
	return cmp.Or(cmp.Compare(a.cgroup, b.cgroup), cmp.Compare(a.knob, b.knob))
}

// New takes over what an earlier agent has left in the journal. It ignores settings that no backend knows.
func New(journal Journal, backends ...Backend) *Reconciler {
	r := &Reconciler{backends: backends, journal: journal, lock: make(chan struct{}, 1), entries: map[key]*entry{}}
	r.loadJournal()
	return r
}

func (r *Reconciler) acquireLock() { r.lock <- struct{}{} }
func (r *Reconciler) releaseLock() { <-r.lock }

// Close closes the open files, and leaves every knob as it is.
func (r *Reconciler) Close() {
	r.acquireLock()
	defer r.releaseLock()
	for _, e := range r.entries {
		e.reader.Close()
	}
}

// Claimed counts the knobs that are set, or yet to be restored.
func (r *Reconciler) Claimed() int { return len(r.entries) }

// Adopt takes over knobs that were found set, for a backend that needs no journal. It ignores those that it has.
func (r *Reconciler) Adopt(found []JournalEntry) {
	r.acquireLock()
	defer r.releaseLock()
	for _, journaled := range found {
		if r.entries[key{journaled.Cgroup, journaled.Knob}] == nil {
			r.inherit(xattrEntry{JournalEntry: journaled})
		}
	}
}

// Apply brings the knobs in line with a plan. It returns what it did, and each policy's current failure.
func (r *Reconciler) Apply(p plan.Plan) ([]plan.Record, plan.Failures) {
	return r.ApplyWithBounds(p, nil)
}

// ApplyWithBounds is Apply, and names the settings that are written even if the plan is only to be observed.
func (r *Reconciler) ApplyWithBounds(p plan.Plan, bounds []plan.Setting) ([]plan.Record, plan.Failures) {
	wanted := r.merge(p.Settings)
	written := wanted
	if p.Observe {
		written = r.merge(bounds)
	}
	r.acquireLock()
	defer r.releaseLock()
	r.applies++
	t := r.newTick(p)
	t.collectSlowWrites()
	due := t.reviewEntries(written)
	t.enforce(append(due, t.takeSettings(written)...))
	if p.Observe {
		t.observe(wanted)
	} else {
		r.observed = nil
	}
	return t.records, t.failures
}

// PendingReleases returns the writes that would restore every knob, and makes none.
// The reconciler must not be used afterwards.
func (r *Reconciler) PendingReleases(p plan.Plan) []plan.Record {
	t := r.newTick(p)
	t.dryRun = true
	for _, e := range t.releaseAll() {
		t.check(e)
	}
	slices.SortFunc(t.writes, writeOrder)
	for _, w := range t.writes {
		t.records = append(t.records, w.record)
	}
	return t.records
}

// merge keeps the tightest of several settings for one knob.
func (r *Reconciler) merge(settings []plan.Setting) map[key]*plan.Setting {
	wanted := make(map[key]*plan.Setting, len(settings))
	for i := range settings {
		s := &settings[i]
		k := key{s.Cgroup, s.Value.Knob}
		if other, taken := wanted[k]; !taken || r.isTighter(k, s.Value, other.Value) {
			wanted[k] = s
		}
	}
	return wanted
}

func (r *Reconciler) isTighter(k key, value, other plan.Value) bool {
	c := r.control(k.knob)
	return c != nil && c.Size(c.Encode(k.cgroup, value, "")) < c.Size(c.Encode(k.cgroup, other, ""))
}

func (r *Reconciler) control(knob plan.Knob) *backend.Control {
	for _, b := range r.backends {
		if c := b.Control(knob); c != nil {
			return c
		}
	}
	return nil
}

// entryFor adds an entry if there is none. It returns nil for a knob that no backend knows.
func (r *Reconciler) entryFor(k key) *entry {
	if e, found := r.entries[k]; found {
		return e
	}
	c := r.control(k.knob)
	if c == nil {
		return nil
	}
	r.entries[k] = newEntry(k, c)
	return r.entries[k]
}
