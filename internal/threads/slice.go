package threads

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// These are the time slices that plan.ShortSlices can give. The extra nanoseconds tell threads that have ours, or have
// inherited it, from those that chose their own.
const (
	// ShortSlice is the kernel's minimum.
	ShortSlice = 100*time.Microsecond + 7*time.Nanosecond
	// LongerSlice is for a kernel that ends a slice with its own timer, and so would interrupt every longer request.
	// It is still below the least default slice, which is all that preemption needs.
	LongerSlice = 690*time.Microsecond + 7*time.Nanosecond
)

// IsOurSlice takes a thread's slice in nanoseconds.
func IsOurSlice(slice uint64) bool {
	return slice == uint64(ShortSlice) || slice == uint64(LongerSlice)
}

// ChooseSlice has two threads with the shortest slice share a CPU for a moment, and counts their turns.
// Only debugfs shows whether the scheduler has HRTICK on.
func ChooseSlice(members Members) time.Duration {
	var allowed unix.CPUSet
	if !Probe(members).TimeSlices || unix.SchedGetaffinity(0, &allowed) != nil {
		return ShortSlice
	}
	cpu := 0
	for !allowed.IsSet(cpu) {
		cpu++
	}
	var c contest
	var both sync.WaitGroup
	for id := range int32(2) {
		both.Go(func() { c.enter(id+1, cpu) })
	}
	both.Wait()
	// A timer tick takes at least a millisecond.
	const exactTurn = 600 * time.Microsecond
	if turns := c.turns.Load(); turns > 4 && time.Duration(c.used.Load()/turns) < exactTurn {
		return LongerSlice
	}
	return ShortSlice
}

type contest struct {
	ready, last atomic.Int32
	turns, used atomic.Int64
}

func (c *contest) enter(id int32, cpu int) {
	const span, patience = 20 * time.Millisecond, 300 * time.Millisecond
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	before, err := unix.SchedGetAttr(0, 0)
	if err != nil {
		return
	}
	var one, all unix.CPUSet
	one.Set(cpu)
	all.Fill()
	defer func() {
		_ = unix.SchedSetAttr(0, &unix.SchedAttr{Policy: before.Policy, Nice: before.Nice}, 0)
		_ = unix.SchedSetaffinity(0, &all)
	}()
	_ = unix.SchedSetAttr(0, &unix.SchedAttr{Policy: before.Policy, Nice: before.Nice, Runtime: uint64(ShortSlice)}, 0)
	_ = unix.SchedSetaffinity(0, &one)

	deadline := time.Now().Add(patience)
	c.ready.Add(1)
	for c.ready.Load() < 2 && time.Now().Before(deadline) {
		time.Sleep(100 * time.Microsecond)
	}
	// Reading a thread's own CPU clock can itself end its slice, so that is done only around the loop.
	start := threadTime()
	for end := time.Now().Add(span); time.Now().Before(end); {
		if c.last.Swap(id) != id {
			c.turns.Add(1)
		}
	}
	c.used.Add(int64(threadTime() - start))
}

func threadTime() time.Duration {
	var used unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &used)
	return time.Duration(used.Nano())
}
