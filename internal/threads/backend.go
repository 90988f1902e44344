// Package threads is the reconciler's backend for what is set on each of a container's
// threads or processes, and that new ones inherit.
package threads

import (
	"golang.org/x/sys/unix"

	"github.com/headroom-dev/headroom/enforce/backend"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
)

// Members lists what runs in and below a cgroup.
type Members interface {
	Threads(workload.CgroupPath) []int
	Processes(workload.CgroupPath) []int
	// IsReal reports whether the IDs are those of real threads.
	IsReal() bool
}

// Backend sets scheduling attributes and OOM scores.
type Backend struct {
	members Members
	// proc is where the node's procfs is mounted.
	proc     string
	support  Support
	controls map[plan.Knob]*backend.Control
}

// NewBackend probes the kernel, and builds the table of knobs.
func NewBackend(members Members, proc string) *Backend {
	b := &Backend{members: members, proc: proc, support: Probe(members)}
	b.controls = map[plan.Knob]*backend.Control{
		plan.KnobOOMScore:     b.oomScoreControl(),
		plan.KnobTimeSlice:    b.attributeControl(timeSliceAttribute()),
		plan.KnobThreadPolicy: b.attributeControl(policyAttribute()),
	}
	// At release, a program's own idle threads could not be told from ours.
	b.controls[plan.KnobThreadPolicy].IsOwnChoice = func(current string) bool { return current != allDefault }
	return b
}

// Control returns nil for another backend's knob.
func (b *Backend) Control(knob plan.Knob) *backend.Control { return b.controls[knob] }

// Support says what the kernel lets the agent set on threads.
type Support struct {
	Policies, TimeSlices bool
}

// NeedsIdleThreads reports a scheduler under which the lowest weight alone can be worse for a service than no control.
// Such a scheduler has no time slices, and lets any thread preempt one under SCHED_IDLE.
func (s Support) NeedsIdleThreads() bool { return s.Policies && !s.TimeSlices }

// Probe finds out what the kernel supports, without changing anything.
func Probe(members Members) Support {
	_, err := unix.SchedGetAttr(0, 0)
	policies := err == nil && members.IsReal()
	return Support{Policies: policies, TimeSlices: policies && defaultSlice() > uint64(ShortSlice)}
}
