package cgroup

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/headroom-dev/headroom/enforce/backend"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/sysfile"
)

const realtimeBudgetFile = "cpu.rt_runtime_us"

func (b *Backend) realtimeBudgetControl() *backend.Control {
	l := b.layout
	c := b.fileControl("real-time budget", realtimeBudgetFile)
	c.Encode = func(cgroup Path, v plan.Value, _ string) string {
		return strconv.FormatInt(v.Number*l.realtimePeriod(cgroup)/time.Second.Microseconds(), 10)
	}
	c.Format = func(cgroup Path, text string) string {
		if text == "0" {
			return ""
		}
		return fmt.Sprint(l.perSecond(cgroup, text).Round(time.Millisecond), " a second")
	}
	// A sibling must shrink first, which the reconciler does last, or a removed one has yet to give its budget back.
	c.IsTransient = func(_ plan.Record, err error) bool {
		return errors.Is(err, unix.EINVAL) || errors.Is(err, unix.EBUSY)
	}
	return c
}

// realtimePeriod is in microseconds.
func (l Layout) realtimePeriod(cgroup Path) int64 {
	text, _ := sysfile.ReadText(l.file("cpu", cgroup, "cpu.rt_period_us"))
	period, err := strconv.ParseInt(text, 10, 32)
	if err != nil || period <= 0 {
		return time.Second.Microseconds()
	}
	return period
}

func (l Layout) perSecond(cgroup Path, budget string) time.Duration {
	period := l.realtimePeriod(cgroup)
	return time.Duration(min(leadingNumber(budget), period)) * time.Second / time.Duration(period)
}

// FreeRealtimeBudget is the part of each second that the root cgroup has left for the pods.
// It reports false unless cgroups have such budgets.
func (l Layout) FreeRealtimeBudget() (time.Duration, bool) {
	if !exists(l.file("cpu", "/", realtimeBudgetFile)) {
		return 0, false
	}
	budget := func(cgroup Path) time.Duration {
		text, err := sysfile.ReadText(l.file("cpu", cgroup, realtimeBudgetFile))
		if err != nil {
			return 0
		}
		return l.perSecond(cgroup, text)
	}
	free := budget("/")
	for _, own := range append(l.Pods.Ancestors(), l.Pods) {
		for _, sibling := range l.children("cpu", own.Parent()) {
			if sibling != own {
				free -= budget(sibling)
			}
		}
	}
	return max(0, free), true
}

// CPUTimeFile names the file whose first number is a cgroup's CPU time, and gives that number's unit.
func (l Layout) CPUTimeFile(cgroup Path) (name string, unit time.Duration) {
	if l.Version == V1 {
		return l.file("cpuacct", cgroup, "cpuacct.usage"), time.Nanosecond
	}
	return l.file("cpu", cgroup, "cpu.stat"), time.Microsecond
}

// JoinRoot moves the calling process to the root of each hierarchy. It stays where it is in one that refuses,
// as the root of a node that is itself a container does on v2.
func (l Layout) JoinRoot() {
	files := []string{filepath.Join(l.Mount, "cgroup.procs")}
	if l.Version == V1 {
		files, _ = filepath.Glob(filepath.Join(l.Mount, "*", "cgroup.procs"))
	}
	for _, file := range files {
		_ = sysfile.WriteText(file, strconv.Itoa(os.Getpid()))
	}
}
