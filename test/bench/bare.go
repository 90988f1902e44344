package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/headroom-dev/headroom/internal/sysfile"
	"github.com/headroom-dev/headroom/internal/threads"
)

// controls are what is set by hand on top of the lowest weight.
type controls struct {
	shortSlices, idlePod, idleThreads, separateCPUs bool
}

// bare measures what the kernel's controls achieve when they are written to the cgroups directly, beside a batch pod
// with no limit. There is no agent, and Kubernetes' daemons are stopped.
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
		with("slices", controls{shortSlices: true}, job),
		with("cpu.idle", controls{shortSlices: true, idlePod: true}, job),
		with("SCHED_IDLE", controls{shortSlices: true, idleThreads: true}, job),
		with("separate CPUs", controls{shortSlices: true, separateCPUs: true}, job),
	}
	daemons := append(controlPlane(), "kubelet", "containerd")
	if err := signalDaemons(daemons, syscall.SIGSTOP); err != nil {
		return nil, err
	}
	outcomes, err := b.takeTurns(ctx, p, conditions, turnsPerRound*b.rounds)
	if err := errors.Join(err, signalDaemons(daemons, syscall.SIGCONT)); err != nil {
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

	var service, batch unix.SchedAttr
	if set.shortSlices {
		service.Runtime = uint64(threads.ShortSlice)
	}
	if set.idleThreads {
		batch.Policy = unix.SCHED_IDLE
	}
	errs = append(errs, setThreads(b.threads(p.service), service), setThreads(b.threads(p.batch), batch))
	return errors.Join(errs...)
}

func setThreads(ids []int, attr unix.SchedAttr) error {
	for _, id := range ids {
		if err := unix.SchedSetAttr(id, &attr, 0); err != nil && !sysfile.Gone(err) {
			return err
		}
	}
	return nil
}
