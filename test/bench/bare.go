package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/headroom-dev/headroom/internal/sysfile"
	"github.com/headroom-dev/headroom/internal/threads"
	"github.com/headroom-dev/headroom/test/cluster"
)

// shortestSlice is the kernel's minimum.
const shortestSlice = 100 * time.Microsecond

// controls are what is set by hand on top of the lowest weight.
type controls struct {
	slice                                        time.Duration
	idlePod, idleThreads, separateCPUs, realtime bool
}

// bare measures what the kernel's controls achieve when they are written to the cgroups directly, beside a batch pod
// with no limit. There is no agent.
func (b *bench) bare(ctx context.Context, c colocation) ([]result, error) {
	progress("\n%s, on bare cgroups", c.name)
	c.lent = false
	p, err := b.start(ctx, c.placement)
	if err != nil {
		return nil, err
	}
	with := func(name string, set controls, l *load) condition {
		enter := func(context.Context) error { return b.setControls(p, c.placement, set) }
		return condition{name: name, setUp: name, enter: enter, load: l}
	}
	job := &p.loads()[0]
	conditions := []condition{
		with("alone", controls{}, nil),
		with("weight", controls{}, job),
		with("690 µs", controls{slice: threads.ShortSlice}, job),
		with("690 µs, cpu.idle", controls{slice: threads.ShortSlice, idlePod: true}, job),
		with("100 µs", controls{slice: shortestSlice}, job),
		with("100 µs, cpu.idle", controls{slice: shortestSlice, idlePod: true}, job),
		with("100 µs, SCHED_IDLE", controls{slice: shortestSlice, idleThreads: true}, job),
		with("100 µs, separate CPUs", controls{slice: shortestSlice, separateCPUs: true}, job),
		with("SCHED_RR", controls{realtime: true}, job),
	}
	if err := b.giveRealtimeBudget(ctx, p.service); err != nil {
		return nil, err
	}
	var outcomes []outcome
	err = b.withIdleControlPlane(func() (err error) {
		outcomes, err = b.takeTurns(ctx, p, conditions, turnsPerRound*b.rounds)
		return err
	})
	if err != nil {
		return nil, err
	}
	var ratios []string
	for _, o := range outcomes[1:] {
		ratios = append(ratios, o.name+" "+slowdown(o, outcomes[0], p99).format())
	}
	results := []result{{name: "bare-" + c.name, figure: "p99 / alone", measured: strings.Join(ratios, "; ")}}
	return results, errors.Join(printOutcomes(outcomes...), p.stop(ctx))
}

func (b *bench) setControls(p pair, place placement, set controls) error {
	var errs []error
	write := func(file, text string) { errs = append(errs, os.WriteFile(file, []byte(text), 0o644)) }
	lowest := b.node.Either("2", "1")
	idle := b.node.File(p.batch.Cgroup, "cpu.idle")

	write(idle, "0")
	write(b.node.WeightFile(p.batch.Cgroup), lowest)
	if guaranteed := place.serviceLimit > 0; guaranteed {
		write(b.node.WeightFile(path.Dir(p.batch.Cgroup)), lowest)
	}
	if set.idlePod {
		write(idle, "1")
	}

	first := 0
	if set.separateCPUs {
		first = b.node.CPUs / 2
	}
	sets, err := filepath.Glob(b.node.File(p.batch.Cgroup+"/*", "cpuset.cpus"))
	errs = append(errs, err)
	for _, file := range sets {
		write(file, fmt.Sprintf("%d-%d", first, b.node.CPUs-1))
	}

	service := unix.SchedAttr{Runtime: uint64(set.slice)}
	if set.realtime {
		service = unix.SchedAttr{Policy: unix.SCHED_RR, Priority: 1}
	}
	var batch unix.SchedAttr
	if set.idleThreads {
		batch.Policy = unix.SCHED_IDLE
	}
	errs = append(errs, setThreads(b.threads(p.service), service), setThreads(b.threads(p.batch), batch))
	return errors.Join(errs...)
}

// giveRealtimeBudget does nothing on a kernel without budgets. A pod has two containers, with its sandbox.
func (b *bench) giveRealtimeBudget(ctx context.Context, pod *cluster.Pod) error {
	const script = `cd /sys/fs/cgroup/cpu 2>/dev/null && [ -e cpu.rt_runtime_us ] || exit 0
		for name in $(echo "$1" | tr / ' '); do cd "$name"; echo 900000 >cpu.rt_runtime_us; done
		for file in */cpu.rt_runtime_us; do echo 450000 >"$file"; done`
	_, err := cluster.Run(ctx, "sh", "-ec", script, "sh", pod.Cgroup)
	return err
}

func setThreads(ids []int, attr unix.SchedAttr) error {
	for _, id := range ids {
		if err := unix.SchedSetAttr(id, &attr, 0); err != nil && !sysfile.Gone(err) {
			return err
		}
	}
	return nil
}
