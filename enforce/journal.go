package enforce

import (
	"encoding/json"
	"path"
	"slices"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
)

// Journal remembers what to restore, so that a release works after a restart too.
type Journal struct {
	// Entries are those that an earlier agent left.
	Entries []JournalEntry
	// Lost is set when the earlier agent's journal was unreadable, so that a value found in a knob may be ours.
	Lost bool
	// Save is called before a knob's first write. If it fails, the reconciler goes on, since the kubelet's
	// values can be restored without a journal, and tries again with each plan. It may be nil.
	Save func([]JournalEntry) error
	// Xattrs holds a second copy of each entry. It may be nil.
	Xattrs XattrStore
}

// JournalEntry records a knob that the reconciler has claimed, and so may have changed.
type JournalEntry struct {
	Cgroup workload.CgroupPath `json:"cgroup"`
	Knob   plan.Knob           `json:"knob"`
	Owner  workload.Owner      `json:"pod,omitzero"`
	Policy api.FeatureName     `json:"policy"`
	// Original is the text to restore, as long as the kubelet's value is still KubeletValueAtClaim.
	// Once it is not, as after a resize while the agent was down, the kubelet's new value is restored.
	Original            string `json:"original"`
	KubeletValueAtClaim string `json:"basis,omitempty"`
}

// XattrStore keeps data in extended attributes of the cgroups. That is kernel memory which ends with
// the cgroup, so it is quick enough to precede every write, and no fault of the disk can lose it.
type XattrStore interface {
	SetXattr(cgroup workload.CgroupPath, knob plan.Knob, data []byte) error
	RemoveXattr(cgroup workload.CgroupPath, knob plan.Knob)
	EachXattr(do func(cgroup workload.CgroupPath, knob plan.Knob, data []byte))
}

const xattrVersion = 1

// xattrEntry is an entry of the xattr journal.
type xattrEntry struct {
	Version int `json:"version"`
	JournalEntry
	// Text is what the knob was last meant to hold.
	Text  string `json:"text"`
	Floor bool   `json:"raised,omitempty"`
}

// loadJournal reads the xattrs last, so that they win: they are never older than the journal on disk.
func (r *Reconciler) loadJournal() {
	for _, journaled := range r.journal.Entries {
		r.inherit(xattrEntry{JournalEntry: journaled})
	}
	if r.journal.Xattrs == nil {
		return
	}
	r.journal.Xattrs.EachXattr(func(cgroup workload.CgroupPath, knob plan.Knob, data []byte) {
		if x, ok := parseXattr(cgroup, knob, data); ok {
			r.inherit(x)
			r.journalDirty = true
		}
	})
}

// parseXattr takes the cgroup and the knob from where the attribute was found, not from its contents.
func parseXattr(cgroup workload.CgroupPath, knob plan.Knob, data []byte) (x xattrEntry, ok bool) {
	err := json.Unmarshal(data, &x)
	x.Cgroup = cgroup
	x.Knob = knob
	return x, err == nil && x.Version == xattrVersion
}

// inherit takes over an earlier agent's entry. It ignores a knob that only a later version of Headroom
// knows, and a corrupt path.
func (r *Reconciler) inherit(x xattrEntry) {
	control := r.control(x.Knob)
	if control == nil || !control.NodeWide && path.Join("/", string(x.Cgroup)) != string(x.Cgroup) {
		return
	}
	e := r.entryFor(key{x.Cgroup, x.Knob})
	e.JournalEntry = x.JournalEntry
	e.xattr = x
	e.state = inherited
	if x.Text != "" {
		e.goal = keepInherited
		e.setting = plan.Setting{
			Value: plan.Value{Knob: x.Knob, Floor: x.Floor, Text: x.Text}, Owner: x.Owner, Policy: x.Policy,
			Reason: plan.Reason{Rule: "the last agent's value stands until this one can decide"},
		}
	}
}

// saveJournal drops the lock while it waits for the disk. It reports whether the journal is up to date.
func (t *tick) saveJournal() bool {
	if !t.journalDirty || t.journal.Save == nil {
		return true
	}
	entries := make([]JournalEntry, 0, len(t.entries))
	for _, e := range t.entries {
		if e.state != unclaimed {
			entries = append(entries, e.JournalEntry)
		}
	}
	t.journalDirty = false
	t.releaseLock()
	slices.SortFunc(entries, func(a, b JournalEntry) int {
		return compareKeys(key{a.Cgroup, a.Knob}, key{b.Cgroup, b.Knob})
	})
	err := t.journal.Save(entries)
	t.acquireLock()
	if err != nil {
		t.journalDirty = true
	}
	return err == nil
}

// saveXattr ignores a failure, which the journal on disk makes up for.
func (t *tick) saveXattr(e *entry, text string) {
	x := xattrEntry{xattrVersion, e.JournalEntry, text, e.setting.Value.Floor}
	if t.journal.Xattrs == nil || x == e.xattr {
		return
	}
	data, err := json.Marshal(x)
	if err == nil && t.journal.Xattrs.SetXattr(e.Cgroup, e.Knob, data) == nil {
		e.xattr = x
	}
}

func (t *tick) removeXattr(e *entry) {
	if t.journal.Xattrs != nil && e.xattr.Version != 0 {
		t.journal.Xattrs.RemoveXattr(e.Cgroup, e.Knob)
	}
}
