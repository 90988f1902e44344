package cgroup

import (
	"os/exec"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// addThread puts a process with some scheduling attributes into a container.
func (k *kernel) addThread(container Path, attr unix.SchedAttr) int {
	k.Helper()
	process := exec.Command("sleep", "3600")
	k.must(process.Start())
	k.Cleanup(func() {
		_ = process.Process.Kill()
		_ = process.Wait()
	})
	k.must(unix.SchedSetAttr(process.Process.Pid, &attr, 0))
	k.must(writeText(k.file("cpu", container, "cgroup.procs"), strconv.Itoa(process.Process.Pid)))
	return process.Process.Pid
}

func (k *kernel) attributes(id int) unix.SchedAttr {
	k.Helper()
	attr, err := unix.SchedGetAttr(id, 0)
	k.must(err)
	return *attr
}

func (k *kernel) expectAttributes(id int, want unix.SchedAttr, who string) {
	k.Helper()
	if got := k.attributes(id); got != want {
		k.Errorf("%s has %+v, not %+v", who, got, want)
	}
}

func claimOn(cgroup Path, values ...Value) (plan Plan) {
	for _, v := range values {
		plan.Settings = append(plan.Settings, Setting{Cgroup: cgroup, Value: v, Policy: "Test"})
	}
	return plan
}

func TestKernelThreadsKeepTheirOwnChoicesAndAreRestored(t *testing.T) {
	for name, c := range map[string]struct {
		value  Value
		change func(*unix.SchedAttr)
		own    unix.SchedAttr
	}{
		"slices": {ShortSlices(), func(a *unix.SchedAttr) { a.Runtime = uint64(ShortSlice) }, unix.SchedAttr{Runtime: uint64(100 * time.Microsecond)}},
		"policy": {IdleThreads(), func(a *unix.SchedAttr) { a.Policy = unix.SCHED_IDLE }, unix.SchedAttr{Policy: unix.SCHED_BATCH}},
	} {
		t.Run(name, func(t *testing.T) {
			k := newKernel(t)
			if c.value == ShortSlices() && !k.HasTimeSlices {
				// The kernel takes the call and ignores it, so only the probe can tell.
				if id := k.addThread(k.pods[1]+"/a", c.own); k.attributes(id).Runtime != 0 {
					t.Error("the probe missed that the kernel has time slices")
				}
				return
			}
			container := containersOf(k.pods[1])[0]
			niced, own := k.addThread(container, unix.SchedAttr{Nice: 5}), k.addThread(container, c.own)
			before, ownBefore := k.attributes(niced), k.attributes(own)
			changed := before
			c.change(&changed)

			w, plan := NewWriter(k.Layout, k.journal), claimOn(container, c.value)
			k.apply(w, plan)
			k.expectAttributes(niced, changed, "a plain thread")
			k.expectAttributes(own, ownBefore, "a thread with its own choice")

			late := k.addThread(container, unix.SchedAttr{Nice: 5})
			if records := k.apply(w, plan); len(records) != 1 || records[0].Action != ActionAdjust {
				t.Errorf("a process from the runtime is no other writer's change, but the records are %+v", records)
			}
			k.expectAttributes(late, changed, "a process from the runtime")

			// The release finds a mix of threads, and has only the cgroup's note to go by.
			k.addThread(container, unix.SchedAttr{})
			k.apply(NewWriter(k.Layout, Journal{Lost: true, Save: k.journal.Save}), Plan{})
			k.expectAttributes(niced, before, "after the release, a plain thread")
			k.expectAttributes(late, before, "after the release, a process from the runtime")
			k.expectAttributes(own, ownBefore, "after the release, a thread with its own choice")
		})
	}
}

func TestKernelLeavesAContainerThatUsesSchedIdleItself(t *testing.T) {
	k := newKernel(t)
	container := containersOf(k.pods[1])[0]
	idle := k.addThread(container, unix.SchedAttr{Policy: unix.SCHED_IDLE})
	before, w := k.attributes(idle), NewWriter(k.Layout, k.journal)
	for _, plan := range []Plan{claimOn(container, IdleThreads()), claimOn(container, IdleThreads()), {}} {
		if records := k.apply(w, plan); len(records) > 0 {
			t.Errorf("the records are %+v", records)
		}
	}
	k.expectAttributes(idle, before, "the program's own idle thread")
}

func TestKernelIdlePodIsNotDriftAndGetsItsWeightBack(t *testing.T) {
	k := newKernel(t)
	if !k.HasIdle {
		t.Skip("cpu.idle needs Linux 5.15")
	}
	pod := k.pods[0]
	k.must(writeText(k.file("cpu", pod, k.either("cpu.shares", "cpu.weight")), "77"))
	start, w := k.files(), NewWriter(k.Layout, k.journal)
	both := claimOn(pod, Weight(0), Idle(true))
	k.apply(w, both)
	if records := k.apply(w, both); len(records) > 0 {
		t.Errorf("a second pass did %+v", records)
	}
	if records := k.apply(w, claimOn(pod, Weight(0))); len(records) != 1 {
		t.Errorf("lifting cpu.idle did %+v", records)
	}
	k.apply(w, both)
	k.apply(w, Plan{})
	k.expectFiles(start, "after the release")
}

func TestThreadsInATreeOfPlainFilesAreNeverTouched(t *testing.T) {
	l := Layout{Mount: t.TempDir(), Version: V2, Pods: "/"}
	if policies, slices := l.probeThreads(); policies || slices {
		t.Errorf("the probe gave %t and %t", policies, slices)
	}
}
