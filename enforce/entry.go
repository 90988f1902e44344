package enforce

import (
	"time"

	"github.com/headroom-dev/headroom/enforce/backend"
	"github.com/headroom-dev/headroom/internal/plan"
)

// state is how far the reconciler has got with a knob. A release ends it from any state.
//
//	unclaimed -> claimed -> written
//	inherited ------------> written
type state int

const (
	// unclaimed knobs have not been read yet, so nothing is journaled and nothing needs restoring.
	unclaimed state = iota
	// claimed knobs have their original in the journal, and have needed no write so far.
	claimed
	// written knobs may hold a value of ours.
	written
	// inherited knobs are in an earlier agent's journal, and have not been read since.
	inherited
)

// goal is what the reconciler is to do with a knob.
type goal int

const (
	// noGoal leaves an inherited knob as it is, until a policy decides.
	noGoal goal = iota
	// keepInherited keeps enforcing the text that the earlier agent wrote, until a policy decides.
	keepInherited
	applySetting
	restoreOriginal
)

// entry is the reconciler's state for one knob of one cgroup.
type entry struct {
	JournalEntry
	control *backend.Control
	reader  backend.Reader

	state state
	goal  goal
	// setting is the policy's. For keepInherited its value holds the inherited text.
	setting plan.Setting

	// lastText is what the knob held when it was last read or written, in the states claimed and written.
	lastText string
	// lastValue is the value that lastText was found to satisfy, if any. It saves encoding it again.
	lastValue plan.Value
	// xattr is what the xattr journal holds for the knob.
	xattr xattrEntry
	// unreadTicks counts the drift checks skipped in a row.
	unreadTicks int

	atStart   containerStart
	lastError writeError
	// slowWrite is set from the start of a background write until its result is collected.
	slowWrite *slowWrite
}

// writeError describes the failure of the last write. It is zero after a success.
type writeError struct {
	// message is kept so that an error that repeats is recorded once.
	message string
	// transientSince is when the kernel first refused for a reason that should pass.
	transientSince time.Time
}

func newEntry(k key, c *backend.Control) *entry {
	return &entry{JournalEntry: JournalEntry{Cgroup: k.cgroup, Knob: k.knob}, control: c, reader: c.Open(k.cgroup)}
}

func (e *entry) key() key { return key{e.Cgroup, e.Knob} }

// hasLastText reports whether this agent has compared the knob before.
func (e *entry) hasLastText() bool { return e.state == claimed || e.state == written }

func (e *entry) read() (string, error) {
	e.unreadTicks = 0
	return e.reader.Read()
}

// skipRead counts a skipped drift check. After several in a row it closes the file, which costs
// a descriptor and a page of kernel memory.
func (e *entry) skipRead() {
	const closeAfter = 10
	e.unreadTicks++
	if e.unreadTicks > closeAfter {
		e.reader.Close()
	}
}

// needsWrite is also true after a transient error, since that write may have got as far as the children.
func (e *entry) needsWrite(current, want string) bool {
	return current != want || !e.lastError.transientSince.IsZero()
}

// goesFurther reports whether a text is lower than another for a cap, or higher for a floor.
func (e *entry) goesFurther(text, other string) bool {
	if e.setting.Value.Floor {
		return e.control.Size(text) > e.control.Size(other)
	}
	return e.control.Size(text) < e.control.Size(other)
}

// wantedText is the text to write. The goal must be keepInherited or applySetting.
func (e *entry) wantedText(current string) string {
	switch {
	case e.goal == applySetting:
		return e.control.Encode(e.Cgroup, e.setting.Value, current)
	// The pod may have been resized since the earlier agent wrote its value.
	case e.goesFurther(current, e.setting.Value.Text):
		return current
	default:
		return e.setting.Value.Text
	}
}

// startRelease makes restoring the original the entry's goal.
func (e *entry) startRelease(why string) {
	e.goal = restoreOriginal
	e.setting = plan.Setting{
		Value:      plan.Value{Floor: e.setting.Value.Floor},
		Owner:      e.Owner,
		Policy:     e.Policy,
		Reason:     plan.Reason{Rule: why},
		EventLevel: e.setting.EventLevel,
	}
}

func (e *entry) record(at time.Time, action plan.Action, old, text string) plan.Record {
	s := e.setting
	return plan.Record{
		Time: at, Action: action, Owner: s.Owner, Cgroup: e.Cgroup, File: e.control.File,
		Old: old, New: text, Raised: s.Value.Floor, Change: e.describe(old, text),
		Policy: s.Policy, Reason: s.Reason, EventLevel: s.EventLevel,
	}
}

func (e *entry) describe(old, text string) plan.Change {
	c := e.control
	change := plan.Change{What: c.Label, From: c.Format(e.Cgroup, old), To: c.Format(e.Cgroup, text), Verb: "changed"}
	switch {
	case c.Unordered:
	case c.Size(text) > c.Size(old):
		change.Verb = "raised"
	case c.Size(text) < c.Size(old):
		change.Verb = "lowered"
	}
	return change
}
