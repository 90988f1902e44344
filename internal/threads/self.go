package threads

import (
	"errors"
	"os"
	"runtime"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/headroom-dev/headroom/internal/sysfile"
)

// PromoteSelf gives every thread of this process a level. Any one of them can hold a lock of Go's runtime.
func PromoteSelf(level Level) error {
	for changed := true; changed; {
		changed = false
		tasks, err := os.ReadDir("/proc/self/task")
		if err != nil {
			return err
		}
		for _, task := range tasks {
			id, _ := strconv.Atoi(task.Name())
			attr, err := unix.SchedGetAttr(id, 0)
			if err == nil && Level(attr.Priority) != level {
				changed = true
				err = setLevel(id, level, 0)
			}
			if err != nil && !sysfile.Gone(err) {
				return err
			}
		}
	}
	return nil
}

// TryLevel reports whether the kernel gives a thread of this process a real-time priority. It gives that back at once.
func TryLevel() error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	before, err := unix.SchedGetAttr(0, 0)
	if err != nil || before.Policy != unix.SCHED_NORMAL {
		return err
	}
	return errors.Join(setLevel(0, LowestLevel, 0), setLevel(0, NoLevel, 0))
}
