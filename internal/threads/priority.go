package threads

import (
	"errors"
	"fmt"
	"slices"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/headroom-dev/headroom/internal/sysfile"
	"github.com/headroom-dev/headroom/internal/workload"
)

// Level is a priority under SCHED_RR.
type Level uint32

// Pods run from LowestLevel to HighestLevel, below the kernel's own real-time threads. Any thread may lower its
// own level, so none below these can count as a program's own choice. NoLevel stands for SCHED_OTHER.
const (
	NoLevel      Level = 0
	LowestLevel  Level = 1
	HighestLevel Level = 3
	GuardLevel   Level = 4
)

// Priorities gives containers' threads a real-time priority, which new threads and processes inherit. What it needs to
// restore them is kept on the cgroup, so any process can do that.
//
// It does not use SCHED_RESET_ON_FORK: under that flag, an unprivileged thread's own sched_setscheduler fails.
type Priorities struct {
	backend *Backend
	store   Store
	slice   attribute
}

// NewPriorities takes where the node's procfs is mounted.
func NewPriorities(cgroups Store, proc string) Priorities {
	return Priorities{NewBackend(cgroups, proc), cgroups, timeSliceAttribute()}
}

// Promote leaves out threads that have chosen a policy, or a nice value above zero.
func (p Priorities) Promote(cgroup workload.CgroupPath, level Level) error {
	saved, err := p.save(cgroup)
	if err != nil {
		return err
	}
	demoted, _, err := p.move(cgroup, saved, level)
	p.restoreSlack(cgroup, saved, demoted)
	return err
}

// Demote puts the threads back under SCHED_OTHER. Unless it is sure, one that was forking may have been missed.
func (p Priorities) Demote(cgroup workload.CgroupPath, shortSlices bool) (sure bool, err error) {
	saved, claimed := p.load(cgroup)
	if !claimed {
		saved, _ = p.save(cgroup)
	}
	demoted, sure, err := p.move(cgroup, saved, NoLevel)
	p.restoreSlack(cgroup, saved, demoted)
	if shortSlices && p.backend.support.TimeSlices {
		return sure, errors.Join(err, p.backend.changeThreads(cgroup, p.slice.isDue, p.slice.set))
	}
	return sure, errors.Join(err, p.backend.changeThreads(cgroup, p.slice.isOurs, p.slice.reset))
}

// Release restores a container that IsClaimed. After an error it stays claimed, so that the next call goes on.
func (p Priorities) Release(cgroup workload.CgroupPath) error {
	if !p.IsClaimed(cgroup) {
		return nil
	}
	const mostTries = 5
	for range mostTries {
		sure, err := p.Demote(cgroup, false)
		if err != nil {
			return err
		}
		if sure {
			p.store.RemoveXattr(cgroup, savedName)
			return nil
		}
	}
	return errors.New("its threads start and end so quickly that one may have kept its priority")
}

// move goes over the threads until a round finds nothing to change. A thread that ends during a round may have left a
// child that was not listed, so that round does not count either.
func (p Priorities) move(
	cgroup workload.CgroupPath, saved savedThreads, level Level,
) (demoted []int, sure bool, failure error) {
	// In a pod that forks without end, no round may ever count.
	const mostRounds, patience = 20, 5 * time.Millisecond
	started := time.Now()
	for range mostRounds {
		changed, ended := false, false
		// The newest are the likeliest to fork.
		for _, id := range slices.Backward(p.backend.members.Threads(cgroup)) {
			from, to, err := moveThread(id, level, slices.Contains(saved.OwnRealtime, id))
			switch {
			case sysfile.Gone(err):
				ended = true
			case err != nil:
				failure = fmt.Errorf("the scheduling policy of thread %d: %w", id, err)
			case from != to && to == NoLevel:
				demoted = append(demoted, id)
			}
			changed = changed || err == nil && from != to
		}
		if !changed && (!ended || time.Since(started) > patience) {
			return demoted, !ended, failure
		}
	}
	return demoted, false, failure
}

// moveThread returns equal levels for a thread that it leaves alone.
func moveThread(id int, level Level, ownRealtime bool) (from, to Level, err error) {
	attr, err := unix.SchedGetAttr(id, 0)
	if err != nil {
		return NoLevel, NoLevel, err
	}
	if attr.Policy != unix.SCHED_NORMAL && (!hasOurLevel(attr) || ownRealtime) {
		return NoLevel, NoLevel, nil
	}
	from = Level(attr.Priority)
	to = level
	if level != NoLevel && isNice(id) {
		to = NoLevel
	}
	if from != to {
		err = setLevel(id, to, attr.Flags)
	}
	return from, to, err
}

func hasOurLevel(attr *unix.SchedAttr) bool {
	return attr.Policy == unix.SCHED_RR && Level(attr.Priority) <= HighestLevel
}

// isNice uses getpriority, which returns 20 less the nice value. sched_getattr hides that of a real-time thread.
func isNice(id int) bool {
	inverted, err := unix.Getpriority(unix.PRIO_PROCESS, id)
	return err == nil && inverted < 20
}

// setLevel uses sched_setscheduler, which keeps the nice value and the time slice. sched_setattr would replace both.
func setLevel(id int, level Level, flags uint64) error {
	var policy uintptr = unix.SCHED_RR
	if level == NoLevel {
		policy = unix.SCHED_NORMAL
	}
	if flags&unix.SCHED_FLAG_RESET_ON_FORK != 0 {
		policy |= unix.SCHED_RESET_ON_FORK
	}
	_, _, errno := unix.Syscall(unix.SYS_SCHED_SETSCHEDULER, uintptr(id), policy, uintptr(unsafe.Pointer(&level)))
	if errno != 0 {
		return errno
	}
	return nil
}
