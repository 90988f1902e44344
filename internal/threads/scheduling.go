package threads

import (
	"fmt"
	"io/fs"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/headroom-dev/headroom/enforce/backend"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/sysfile"
	"github.com/headroom-dev/headroom/internal/workload"
)

const (
	// ShortSlice is what plan.ShortSlices gives. It is below the least default slice, as preemption needs.
	// A much shorter one interrupts every longer request, on a kernel that ends each slice with a timer.
	ShortSlice = 690*time.Microsecond + sliceMark
	// sliceMark tells threads that have a slice from an agent, or have inherited it, from those that chose their own.
	sliceMark = 7 * time.Nanosecond
)

// A thread knob reads as the text of its attribute if every thread has that, or else as one of these.
const (
	allDefault = "default"
	mixed      = "mixed"
)

// attribute is something that sched_setattr sets on each thread, and that new threads inherit.
type attribute struct {
	// name stands for a file in records, and text for our value.
	name, text string
	// A thread that is neither due for our value nor ours has made its own choice.
	isDue, isOurs func(*unix.SchedAttr) bool
	set, reset    func(*unix.SchedAttr)
}

func timeSliceAttribute() attribute {
	isMarked := func(a *unix.SchedAttr) bool { return time.Duration(a.Runtime)%time.Microsecond == sliceMark }
	return attribute{
		name: "time slice", text: fmt.Sprint(ShortSlice.Microseconds(), "us"),
		isDue: func(a *unix.SchedAttr) bool {
			isReplaceable := isMarked(a) || a.Runtime == defaultSlice()
			return a.Policy == unix.SCHED_NORMAL && isReplaceable && a.Runtime != uint64(ShortSlice)
		},
		isOurs: func(a *unix.SchedAttr) bool {
			isFair := a.Policy == unix.SCHED_NORMAL || a.Policy == unix.SCHED_BATCH
			return isFair && isMarked(a)
		},
		set:   func(a *unix.SchedAttr) { a.Runtime = uint64(ShortSlice) },
		reset: func(a *unix.SchedAttr) { a.Runtime = 0 },
	}
}

func policyAttribute() attribute {
	return attribute{
		name: "scheduling policy", text: string(specs.SchedIdle),
		isDue:  func(a *unix.SchedAttr) bool { return a.Policy == unix.SCHED_NORMAL },
		isOurs: func(a *unix.SchedAttr) bool { return a.Policy == unix.SCHED_IDLE },
		set:    func(a *unix.SchedAttr) { a.Policy = unix.SCHED_IDLE },
		reset: func(a *unix.SchedAttr) {
			a.Policy = unix.SCHED_NORMAL
			// The kernel reports the default slice as a number. Writing that back would make it a custom slice.
			if a.Runtime == defaultSlice() {
				a.Runtime = 0
			}
		},
	}
}

// defaultSlice is the caller's own, in nanoseconds. Before Linux 6.12 the kernel reports none.
// A real-time thread has none either, so the guard reads the agent's.
func defaultSlice() uint64 {
	attr, err := unix.SchedGetAttr(0, 0)
	if err == nil && attr.Policy == unix.SCHED_RR {
		attr, err = unix.SchedGetAttr(unix.Getppid(), 0)
	}
	if err != nil {
		return 0
	}
	return attr.Runtime
}

func (b *Backend) attributeControl(a attribute) *backend.Control {
	return &backend.Control{
		File: a.name, Label: a.name, Format: backend.Verbatim, Unordered: true,
		Default: new(allDefault), PerThread: true,
		Encode: func(workload.CgroupPath, plan.Value, string) string { return a.text },
		Size: func(text string) int64 {
			if text == a.text {
				return 0
			}
			return 1
		},
		Open: backend.ReadWith(func(cgroup workload.CgroupPath) (string, error) { return b.readThreads(cgroup, a) }),
		Write: func(cgroup workload.CgroupPath, text string) error {
			if text == a.text {
				return b.changeThreads(cgroup, a.isDue, a.set)
			}
			return b.changeThreads(cgroup, a.isOurs, a.reset)
		},
	}
}

// readThreads treats a cgroup whose threads have all made their own choice as one that is gone.
func (b *Backend) readThreads(cgroup workload.CgroupPath, a attribute) (string, error) {
	var anyDue, anyOurs bool
	err := b.eachThread(cgroup, func(_ int, attr *unix.SchedAttr) error {
		anyDue = anyDue || a.isDue(attr)
		anyOurs = anyOurs || a.isOurs(attr)
		return nil
	})
	switch {
	case err != nil:
		return "", err
	case anyDue && anyOurs:
		return mixed, nil
	case anyDue:
		return allDefault, nil
	case anyOurs:
		return a.text, nil
	}
	return "", fs.ErrNotExist
}

// changeThreads goes over the threads until it finds none to change, since one
// that starts meanwhile inherits what its parent had before.
func (b *Backend) changeThreads(
	cgroup workload.CgroupPath, due func(*unix.SchedAttr) bool, change func(*unix.SchedAttr),
) error {
	const mostRounds = 5
	for range mostRounds {
		changed := false
		err := b.eachThread(cgroup, func(id int, attr *unix.SchedAttr) error {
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

// eachThread skips threads that end meanwhile.
func (b *Backend) eachThread(cgroup workload.CgroupPath, do func(id int, attr *unix.SchedAttr) error) error {
	if !b.support.Policies {
		return nil
	}
	for _, id := range b.members.Threads(cgroup) {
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
