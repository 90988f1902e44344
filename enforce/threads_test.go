package enforce

import (
	"fmt"
	"maps"
	"os/exec"
	"slices"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/sysfile"
	"github.com/headroom-dev/headroom/internal/threads"
	"github.com/headroom-dev/headroom/internal/workload"
)

// addThread puts a process with some scheduling attributes into a container.
func (k *kernel) addThread(container workload.CgroupPath, attr unix.SchedAttr) int {
	k.Helper()
	process := exec.Command("sleep", "3600")
	k.must(process.Start())
	k.Cleanup(func() {
		_ = process.Process.Kill()
		_ = process.Wait()
	})
	k.must(unix.SchedSetAttr(process.Process.Pid, &attr, 0))
	k.must(sysfile.WriteText(k.file("cpu", container, "cgroup.procs"), strconv.Itoa(process.Process.Pid)))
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

func claimOn(group workload.CgroupPath, values ...plan.Value) (p plan.Plan) {
	for _, v := range values {
		p.Settings = append(p.Settings, plan.Setting{Cgroup: group, Value: v, Policy: "Test"})
	}
	return p
}

func TestKernelThreadsKeepTheirOwnChoicesAndAreRestored(t *testing.T) {
	for name, c := range map[string]struct {
		value  plan.Value
		change func(*unix.SchedAttr)
		own    unix.SchedAttr
	}{
		"slices": {
			plan.ShortSlices(),
			func(a *unix.SchedAttr) { a.Runtime = uint64(threads.ShortSlice) },
			unix.SchedAttr{Runtime: uint64(100 * time.Microsecond)},
		},
		"policy": {
			plan.IdleThreads(),
			func(a *unix.SchedAttr) { a.Policy = unix.SCHED_IDLE },
			unix.SchedAttr{Policy: unix.SCHED_BATCH},
		},
	} {
		t.Run(name, func(t *testing.T) {
			k := newKernel(t)
			if c.value == plan.ShortSlices() && !threads.Probe(k.Layout).TimeSlices {
				// The kernel takes the call and ignores it, so only the probe can tell.
				if id := k.addThread(k.pods[1]+"/a", c.own); k.attributes(id).Runtime != 0 {
					t.Error("the probe missed that the kernel has time slices")
				}
				return
			}
			container := containersOf(k.pods[1])[0]
			niced := k.addThread(container, unix.SchedAttr{Nice: 5})
			own := k.addThread(container, c.own)
			before := k.attributes(niced)
			ownBefore := k.attributes(own)
			changed := before
			c.change(&changed)

			w := k.reconciler(k.journal)
			p := claimOn(container, c.value)
			k.apply(w, p)
			k.expectAttributes(niced, changed, "a plain thread")
			k.expectAttributes(own, ownBefore, "a thread with its own choice")

			late := k.addThread(container, unix.SchedAttr{Nice: 5})
			if records := k.apply(w, p); len(records) != 1 || records[0].Action != plan.ActionAdjust {
				t.Errorf("a process from the runtime is no other writer's change, but the records are %+v", records)
			}
			k.expectAttributes(late, changed, "a process from the runtime")

			// The release finds a mix of threads, and has only the xattr journal to go by.
			k.addThread(container, unix.SchedAttr{})
			k.apply(k.reconciler(Journal{Lost: true, Save: k.journal.Save}), plan.Plan{})
			k.expectAttributes(niced, before, "after the release, a plain thread")
			k.expectAttributes(late, before, "after the release, a process from the runtime")
			k.expectAttributes(own, ownBefore, "after the release, a thread with its own choice")
		})
	}
}

func TestKernelTakesOverTheSliceThatAnotherReleaseGave(t *testing.T) {
	k := newKernel(t)
	if !threads.Probe(k.Layout).TimeSlices {
		// The lab takes a skip for a test that could not run.
		return
	}
	container := containersOf(k.pods[1])[0]
	stock := k.attributes(k.addThread(k.pods[0]+"/a", unix.SchedAttr{}))
	id := k.addThread(container, unix.SchedAttr{Runtime: 100_007})
	w := k.reconciler(k.journal)
	k.apply(w, claimOn(container, plan.ShortSlices()))
	if got := k.attributes(id).Runtime; got != uint64(threads.ShortSlice) {
		t.Errorf("the slice is %d ns", got)
	}
	k.apply(w, plan.Plan{})
	k.expectAttributes(id, stock, "after the release, the thread")
}

func TestKernelLeavesAContainerThatUsesSchedIdleItself(t *testing.T) {
	k := newKernel(t)
	container := containersOf(k.pods[1])[0]
	idle := k.addThread(container, unix.SchedAttr{Policy: unix.SCHED_IDLE})
	before := k.attributes(idle)
	w := k.reconciler(k.journal)
	for _, p := range []plan.Plan{claimOn(container, plan.IdleThreads()), claimOn(container, plan.IdleThreads()), {}} {
		if records := k.apply(w, p); len(records) > 0 {
			t.Errorf("the records are %+v", records)
		}
	}
	k.expectAttributes(idle, before, "the program's own idle thread")
}

func TestKernelIdlePodIsNotDriftAndGetsItsWeightBack(t *testing.T) {
	k := newKernel(t)
	if !k.has.Has("cpu.idle") {
		t.Skip("cpu.idle needs Linux 5.15")
	}
	pod := k.pods[0]
	k.must(sysfile.WriteText(k.file("cpu", pod, k.either("cpu.shares", "cpu.weight")), "77"))
	start := k.files()
	w := k.reconciler(k.journal)
	both := claimOn(pod, plan.Weight(0), plan.Idle(true))
	k.apply(w, both)
	if records := k.apply(w, both); len(records) > 0 {
		t.Errorf("a second pass did %+v", records)
	}
	if records := k.apply(w, claimOn(pod, plan.Weight(0))); len(records) != 1 {
		t.Errorf("lifting cpu.idle did %+v", records)
	}
	k.apply(w, both)
	k.apply(w, plan.Plan{})
	k.expectFiles(start, "after the release")
}

func TestKernelTakesEveryPlanForThreads(t *testing.T) {
	k := newKernel(t)
	values := []plan.Value{plan.IdleThreads(), plan.ShortSlices()}
	if !threads.Probe(k.Layout).TimeSlices {
		values = values[:1]
	}
	containers := slices.Sorted(maps.Keys(k.processes))
	draw := func() (p plan.Plan) {
		for _, container := range containers {
			// No policy gives one container both: the first is for batch work, and the second for services.
			own := values[slices.Index(containers, container)%len(values)]
			for _, value := range []plan.Value{own, plan.KilledFirst()} {
				if k.random.IntN(2) == 0 {
					p.Settings = append(p.Settings, claimOn(container, value).Settings...)
				}
			}
		}
		return p
	}
	state := func() map[string]string {
		all := map[string]string{}
		for container, process := range k.processes {
			score, err := sysfile.ReadText(fmt.Sprintf("/proc/%d/oom_score_adj", process.Process.Pid))
			k.must(err)
			all[string(container)] = fmt.Sprint(k.attributes(process.Process.Pid), score)
		}
		return all
	}
	k.subject(draw, state, 300).check(t)
}
