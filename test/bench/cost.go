package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/test/cluster"
)

// cost is what the agent takes in one window.
type cost struct {
	cpu api.Millicores
	// rss is the highest of a reading each second.
	rss          api.Bytes
	cgroupWrites int
	// apiWrites is the number of writes a minute, from the API server's audit log.
	apiWrites float64
}

// process finds a process in the lab by its name.
func process(name string) (procfs.Proc, error) {
	all, err := procfs.AllProcs()
	for _, p := range all {
		if comm, _ := p.Comm(); comm == name {
			return p, nil
		}
	}
	return procfs.Proc{}, errors.Join(err, fmt.Errorf("no %s runs", name))
}

func agentAge() (time.Duration, error) {
	var now unix.Timespec
	clockErr := unix.ClockGettime(unix.CLOCK_BOOTTIME, &now)
	p, err := process("headroom-agent")
	if err != nil {
		return 0, err
	}
	stat, err := p.Stat()
	const tick = 10 * time.Millisecond
	return (time.Duration(now.Nano()) - time.Duration(stat.Starttime)*tick).Round(tick), errors.Join(clockErr, err)
}

// cpuTime is the whole process's, to the nanosecond.
func cpuTime(p procfs.Proc) (time.Duration, error) {
	var used unix.Timespec
	// This is how clock_getcpuclockid names the clock.
	err := unix.ClockGettime(int32(^p.PID<<3|2), &used)
	return time.Duration(used.Nano()), err
}

func processCost(name string, window time.Duration) (c cost, err error) {
	p, err := process(name)
	if err != nil {
		return c, err
	}
	before, err := cpuTime(p)
	start := time.Now()
	for err == nil && time.Since(start) < window {
		time.Sleep(time.Second)
		var status procfs.ProcStatus
		status, err = p.NewStatus()
		c.rss = max(c.rss, api.Bytes(status.VmRSS))
	}
	after, afterErr := cpuTime(p)
	c.cpu = api.Millicores(1000 * float64(after-before) / float64(time.Since(start)))
	return c, errors.Join(err, afterErr)
}

// awaitNoWrites waits for a span in which the agent does not write to a resource.
func awaitNoWrites(ctx context.Context, resource string, span time.Duration) error {
	last := -1
	since := time.Now()
	return cluster.Await(ctx, func() error {
		time.Sleep(time.Second)
		if now := apiWrites(`"resource":"` + resource + `"`); now != last {
			last = now
			since = time.Now()
		}
		if time.Since(since) < span {
			return errors.New("the agent keeps writing to " + resource)
		}
		return nil
	})
}

// awaitSteadyOffer waits for lending to have caught up with the last change, which it does once a minute.
func (b *bench) awaitSteadyOffer(ctx context.Context) error {
	if err := cluster.Await(ctx, func() error {
		report, err := b.node.Report(ctx)
		if err == nil && report.Status.Lending == nil {
			err = errors.New("the node makes no offer")
		}
		return err
	}); err != nil {
		return err
	}
	return awaitNoWrites(ctx, "nodes", 65*time.Second)
}

// agentCost first waits for the Events of the last change to have gone out.
func (b *bench) agentCost(ctx context.Context) (cost, error) {
	if err := awaitNoWrites(ctx, "events", 15*time.Second); err != nil {
		return cost{}, err
	}
	cgroupWrites := func() (int, error) {
		all, err := b.series(ctx)
		return int(all.sum(
			`headroom_decisions_total{action="set"`,
			`headroom_decisions_total{action="adjust"`,
			`headroom_decisions_total{action="release"`,
		)), err
	}
	written, beforeErr := cgroupWrites()
	sent := apiWrites("\n")
	c, err := processCost("headroom-agent", costWindow)
	c.apiWrites = float64(apiWrites("\n")-sent) / costWindow.Minutes()
	after, afterErr := cgroupWrites()
	c.cgroupWrites = after - written
	return c, errors.Join(beforeErr, err, afterErr, b.node.AgentRestarts(ctx, 0))
}

func apiWrites(mark string) int {
	log, _ := os.ReadFile("/var/log/audit.log")
	return strings.Count(string(log), mark)
}

// series is the agent's Prometheus series, by name and labels.
type series map[string]float64

func (b *bench) series(ctx context.Context) (series, error) { return b.scrape(ctx, "") }

// podSeries includes those about pods.
func (b *bench) podSeries(ctx context.Context) (series, error) {
	// These fail if an earlier call has made them.
	_, _ = b.cluster.Kubectl(ctx, "create", "serviceaccount", "prometheus")
	_, _ = b.cluster.Kubectl(ctx, "create", "clusterrolebinding", "prometheus",
		"--clusterrole=headroom-pod-metrics", "--serviceaccount=default:prometheus")
	token, err := b.cluster.Kubectl(ctx, "create", "token", "prometheus")
	if err != nil {
		return nil, err
	}
	return b.scrape(ctx, token)
}

func (b *bench) scrape(ctx context.Context, token string) (series, error) {
	agents, err := b.node.Agents(ctx)
	if err != nil || len(agents) != 1 {
		return nil, errors.Join(err, errors.New("the node does not have one agent"))
	}
	text, err := cluster.Scrape(ctx, "http://"+agents[0].Status.PodIP+":9753/metrics", token)
	all := series{}
	for line := range strings.Lines(text) {
		if i := strings.LastIndex(line, " "); i > 0 && line[0] != '#' {
			all[line[:i]], _ = strconv.ParseFloat(strings.TrimSpace(line[i:]), 64)
		}
	}
	return all, err
}

func (s series) sum(prefixes ...string) (total float64) {
	for name, value := range s {
		for _, prefix := range prefixes {
			if strings.HasPrefix(name, prefix) {
				total += value
			}
		}
	}
	return total
}
