package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/test/cluster"
)

// kernels runs test/kernels on each stock kernel, while Kubernetes' daemons are stopped.
func (b *bench) kernels(ctx context.Context) (results []result, err error) {
	folders := strings.Fields(os.Getenv("HEADROOM_KERNELS"))
	if len(folders) == 0 {
		return nil, errors.New("HEADROOM_KERNELS is not set: use make bench")
	}
	const initramfs = "/run/kernels.cpio"
	const pack = `cd "$(mktemp -d -p /run)"; cp "$1/bin/kernels" init; echo init | cpio --quiet -o -H newc >"$2"`
	if _, err := cluster.Run(ctx, "sh", "-ec", pack, "sh", b.cluster.Source, initramfs); err != nil {
		return nil, err
	}
	daemons := append(controlPlane(), "kubelet", "containerd")
	if err := signalDaemons(daemons, syscall.SIGSTOP); err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, signalDaemons(daemons, syscall.SIGCONT)) }()
	for _, folder := range folders {
		modules, _ := filepath.Glob(folder + "/modules/*")
		name := "Linux " + regexp.MustCompile(`^\d+\.\d+`).FindString(filepath.Base(strings.Join(modules, "")))
		progress("\n%s", name)
		console, err := boot(ctx, folder+"/vmlinuz", initramfs, turnsPerRound*b.rounds)
		if err != nil {
			return nil, err
		}
		outcomes := parseTurns(console)
		if len(outcomes) == 0 {
			return nil, fmt.Errorf("%s printed no turns:\n%s", name, console)
		}
		if err := printOutcomes(outcomes...); err != nil {
			return nil, err
		}
		results = append(results, judgeKernel(name, outcomes)...)
	}
	return results, nil
}

// boot returns what the machine has printed. QEMU's main thread serves the timers, so it must never wait for a CPU.
func boot(ctx context.Context, kernel, initramfs string, rounds int) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute+time.Duration(rounds)*time.Minute)
	defer cancel()
	command := cluster.WithRealtimeBudget(os.Getenv("HEADROOM_QEMU")+"/qemu-system-x86_64",
		"-nodefaults", "-display", "none", "-serial", "stdio", "-no-reboot",
		"-accel", "tcg,thread=multi", "-cpu", "Nehalem", "-m", "1G", "-smp", "2",
		"-kernel", kernel, "-initrd", initramfs,
		"-append", fmt.Sprint("console=ttyS0 quiet mitigations=off tsc=reliable panic=-1 rounds=", rounds))
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	var console strings.Builder
	cmd.Stdout = &console
	cmd.Stderr = &console
	if err := cmd.Start(); err != nil {
		return "", err
	}
	// By now it has joined its cgroup. The flag keeps its other threads from inheriting the priority.
	time.Sleep(time.Second)
	fifo := unix.SchedAttr{Policy: unix.SCHED_FIFO, Priority: 50, Flags: unix.SCHED_FLAG_RESET_ON_FORK}
	if err := errors.Join(unix.SchedSetAttr(cmd.Process.Pid, &fifo, 0), cmd.Wait()); err != nil {
		return "", fmt.Errorf("%w:\n%s", err, &console)
	}
	return console.String(), nil
}

// parseTurns sorts the conditions by name, which puts "alone" first.
func parseTurns(console string) (outcomes []outcome) {
	for line := range strings.Lines(console) {
		var printed struct {
			Condition      string
			Round, Retaken int
			Latencies      []time.Duration
			BatchCPU       float64
		}
		if json.Unmarshal([]byte(line), &printed) != nil || printed.Condition == "" {
			continue
		}
		byName := func(o outcome, name string) int { return strings.Compare(o.name, name) }
		i, found := slices.BinarySearchFunc(outcomes, printed.Condition, byName)
		if !found {
			outcomes = slices.Insert(outcomes, i, outcome{name: printed.Condition})
		}
		outcomes[i].retaken += printed.Retaken
		slices.Sort(printed.Latencies)
		outcomes[i].turns = append(outcomes[i].turns, turn{
			round: printed.Round, to: time.Time{}.Add(time.Second),
			latencies: printed.Latencies, batch: api.Millicores(1000 * printed.BatchCPU),
		})
	}
	return outcomes
}

// judgeKernel takes a class for worse only if the whole interval says so.
func judgeKernel(kernel string, outcomes []outcome) (results []result) {
	named := func(name string) outcome {
		return outcomes[slices.IndexFunc(outcomes, func(o outcome) bool { return o.name == name })]
	}
	alone := named("alone")
	for _, suffix := range []string{"", " at a limit"} {
		stock := named("stock" + suffix)
		for _, c := range []struct {
			class string
			bound outcome
		}{{"latency", stock}, {"realtime", alone}} {
			own := named(c.class + suffix)
			results = append(results, result{
				"kernels", fmt.Sprintf("%s, `%s`%s: p99 / alone", kernel, c.class, suffix),
				fmt.Sprintf("%.2fx", ratioAt(stock.turns, alone.turns, p99)), slowdown(own, alone, p99).format(),
				"not above " + strings.Fields(c.bound.name)[0], slowdown(own, c.bound, p99).low <= 1,
			})
		}
	}
	var controls []string
	for _, o := range outcomes {
		if strings.HasPrefix(o.name, "weight") {
			controls = append(controls, fmt.Sprintf("%s %.2fx", o.name, ratioAt(o.turns, alone.turns, p99)))
		}
	}
	others := result{name: "kernels", figure: kernel + ", other controls", measured: strings.Join(controls, "; ")}
	return append(results, others)
}
