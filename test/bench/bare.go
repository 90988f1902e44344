package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strconv"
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

// bare measures what the main kernel controls, or all of them, achieve when they are written to the cgroups directly.
// There is no agent, and Kubernetes' daemons are stopped.
func (b *bench) bare(ctx context.Context, c colocation, allControls bool) ([]result, error) {
	progress("\n%s, on bare cgroups", c.name)
	// With no agent the node lends nothing, so the pod gets its limit by hand.
	lent := c.lent
	c.lent = false
	p, err := b.start(ctx, c.placement)
	if err != nil {
		return nil, err
	}
	if lent {
		quota := strconv.Itoa(100 * lentLimit * b.scale)
		if err := os.WriteFile(b.node.QuotaFile(p.batch.Cgroup), []byte(quota), 0o644); err != nil {
			return nil, err
		}
	}
	with := func(set controls) func(context.Context) error {
		return func(context.Context) error { return b.setControls(p, c.placement, set) }
	}
	conditions := []condition{
		{name: "alone", enter: with(controls{})},
		{name: "slices", enter: with(controls{shortSlices: true}), batch: true},
		{name: "cpu.idle", enter: with(controls{shortSlices: true, idlePod: true}), batch: true},
	}
	if allControls {
		idleThreads := controls{shortSlices: true, idleThreads: true}
		separateCPUs := controls{shortSlices: true, separateCPUs: true}
		conditions = append(conditions,
			condition{name: "slices alone", enter: with(controls{shortSlices: true})},
			condition{name: "weight", enter: with(controls{}), batch: true},
			condition{name: "SCHED_IDLE", enter: with(idleThreads), batch: true},
			condition{name: "separate CPUs", enter: with(separateCPUs), batch: true})
	}
	daemons := append(controlPlane(), "kubelet", "containerd")
	if err := signalDaemons(daemons, syscall.SIGSTOP); err != nil {
		return nil, err
	}
	outcomes, err := b.takeTurns(ctx, p, conditions, turnsPerRound*b.rounds)
	if err := errors.Join(err, signalDaemons(daemons, syscall.SIGCONT)); err != nil {
		return nil, err
	}
	name := "bare-" + c.name
	if allControls {
		name = "controls-" + c.name
	}
	var slowdowns []string
	for _, o := range outcomes[1:] {
		slowdowns = append(slowdowns, o.name+" "+slowdown(o, outcomes[0]).format("x"))
	}
	results := []result{{name: name, figure: "p99 / alone", measured: strings.Join(slowdowns, "; ")}}
	return results, errors.Join(printOutcomes(c.job, outcomes...), p.stop(ctx))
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
