package cgroup

import (
	"fmt"
	"io/fs"
	"time"

	"golang.org/x/sys/unix"

	"github.com/headroom-dev/headroom/internal/sysfile"
)

// ShortSlice is the time slice that ShortSlices gives. The kernel's least is 100 µs. The odd
// nanoseconds tell threads that have ours, or have inherited it, from those that chose their own.
const ShortSlice = 100*time.Microsecond + 7*time.Nanosecond

// ShortSlices lets a container's threads preempt, as they wake, any thread with a longer time slice.
// They get no more CPU for it. Threads that have chosen a slice or a policy keep theirs.
func ShortSlices() Value { return Value{Knob: KnobTimeSlice} }

// IdleThreads puts a container's threads under SCHED_IDLE. Threads that have chosen a policy keep theirs.
func IdleThreads() Value { return Value{Knob: KnobThreadPolicy} }

// A thread knob reads as the text of its attribute if every thread has that, or else as one of these.
const (
	threadsDefault = "default"
	threadsMixed   = "mixed"
)

// threadAttribute is something that sched_setattr sets on each thread, and that new threads inherit.
type threadAttribute struct {
	// name stands for a file in records, and text for our value.
	name, text string
	// A thread that is neither default nor ours has made its own choice.
	isDefault, isOurs func(*unix.SchedAttr) bool
	set, reset        func(*unix.SchedAttr)
}

func timeSliceAttribute() threadAttribute {
	return threadAttribute{
		name: "time slice", text: "100us",
		isDefault: func(a *unix.SchedAttr) bool { return a.Policy == unix.SCHED_NORMAL && a.Runtime == defaultSlice() },
		isOurs: func(a *unix.SchedAttr) bool {
			return (a.Policy == unix.SCHED_NORMAL || a.Policy == unix.SCHED_BATCH) && a.Runtime == uint64(ShortSlice)
		},
		set:   func(a *unix.SchedAttr) { a.Runtime = uint64(ShortSlice) },
		reset: func(a *unix.SchedAttr) { a.Runtime = 0 },
	}
}

func threadPolicyAttribute() threadAttribute {
	return threadAttribute{
		name: "scheduling policy", text: "SCHED_IDLE",
		isDefault: func(a *unix.SchedAttr) bool { return a.Policy == unix.SCHED_NORMAL },
		isOurs:    func(a *unix.SchedAttr) bool { return a.Policy == unix.SCHED_IDLE },
		set:       func(a *unix.SchedAttr) { a.Policy = unix.SCHED_IDLE },
		reset: func(a *unix.SchedAttr) {
			a.Policy = unix.SCHED_NORMAL
			// The kernel reports the default slice as a number. Handing that back would fix it for good.
			if a.Runtime == defaultSlice() {
				a.Runtime = 0
			}
		},
	}
}

// defaultSlice is the caller's own, in nanoseconds. Before Linux 6.12 the kernel reports none.
func defaultSlice() uint64 {
	attr, err := unix.SchedGetAttr(0, 0)
	if err != nil {
		return 0
	}
	return attr.Runtime
}

// probeThreads finds out what can be set on threads. The ids in a tree of plain files are nobody's.
func (l Layout) probeThreads() (policies, slices bool) {
	_, err := unix.SchedGetAttr(0, 0)
	policies = err == nil && l.isCgroupFS()
	return policies, policies && defaultSlice() > uint64(ShortSlice)
}

func (l Layout) threadKnob(a threadAttribute) knob {
	return knob{
		file: a.name, original: threadsDefault, perThread: true,
		encode: func(Path, Value, string) string { return a.text },
		size: func(text string) int64 {
			if text == a.text {
				return 0
			}
			return 1
		},
		read: func(cgroup Path) (string, error) { return l.readThreads(cgroup, a) },
		write: func(cgroup Path, text string) error {
			if text == a.text {
				return l.changeThreads(cgroup, a.isDefault, a.set)
			}
			return l.changeThreads(cgroup, a.isOurs, a.reset)
		},
	}
}

// readThreads treats a cgroup whose threads have all made their own choice as one that is gone.
func (l Layout) readThreads(cgroup Path, a threadAttribute) (string, error) {
	var anyDefault, anyOurs bool
	err := l.eachThread(cgroup, func(_ int, attr *unix.SchedAttr) error {
		anyDefault = anyDefault || a.isDefault(attr)
		anyOurs = anyOurs || a.isOurs(attr)
		return nil
	})
	switch {
	case err != nil:
		return "", err
	case anyDefault && anyOurs:
		return threadsMixed, nil
	case anyDefault:
		return threadsDefault, nil
	case anyOurs:
		return a.text, nil
	}
	return "", fs.ErrNotExist
}

// changeThreads goes over the threads until it finds none to change, since one
// that starts meanwhile inherits what its parent had before.
func (l Layout) changeThreads(cgroup Path, due func(*unix.SchedAttr) bool, change func(*unix.SchedAttr)) error {
	const mostRounds = 5
	for range mostRounds {
		changed := false
		err := l.eachThread(cgroup, func(id int, attr *unix.SchedAttr) error {
			if !due(attr) {
				return nil
			}
			changed = true
			// The rest of attr, such as the nice value, is written back as it was read.
			change(attr)
			return unix.SchedSetAttr(id, attr, 0)
		})
		if err != nil || !changed {
			return err
		}
	}
	return nil
}

// eachThread passes over threads that end meanwhile.
func (l Layout) eachThread(cgroup Path, do func(id int, attr *unix.SchedAttr) error) error {
	if !l.HasThreadPolicies {
		return nil
	}
	for _, id := range l.Threads(cgroup) {
		attr, err := unix.SchedGetAttr(id, 0)
		if err == nil {
			err = do(id, attr)
		}
		if err != nil && !sysfile.Gone(err) {
			return fmt.Errorf("the scheduling attributes of thread %d: %w", id, err)
		}
	}
	return nil
}
