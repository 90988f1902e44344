// Package realtime gives pods strict priority, and keeps that from hurting the node. The kernel applies no CPU limit to
// real-time threads, so the guard does: a process that runs above them, and needs neither the agent's loop nor the API
// server. Backend is the agent's side of it. See docs/operate/realtime.md.
package realtime

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"github.com/headroom-dev/headroom/internal/sysfile"
	"github.com/headroom-dev/headroom/internal/threads"
	"github.com/headroom-dev/headroom/internal/workload"
)

// recheckInterval is how often a container's threads are checked for one that has not inherited its level.
const recheckInterval = 30 * time.Second

type guard struct {
	socket     *socket
	poller     poller
	priorities threads.Priorities
	accounts   accounts
	applied    map[workload.CgroupPath]appliedLevel
	reportedAt time.Duration
}

type appliedLevel struct {
	level     threads.Level
	recheckAt time.Duration
	err       error
}

// RunGuard serves the agent that has started this process. It takes all priority away when that agent or ctx ends.
func RunGuard(ctx context.Context) error {
	runtime.LockOSThread()
	g := &guard{socket: newSocket(guardSocket), applied: map[workload.CgroupPath]appliedLevel{}}
	defer context.AfterFunc(ctx, func() { _ = unix.Shutdown(guardSocket, unix.SHUT_RD) })()
	var first order
	if err := g.socket.receive(&first); err != nil {
		return fmt.Errorf("only an agent can start the guard: %w", err)
	}
	if err := g.prepare(first); err != nil {
		return errors.Join(err, g.socket.send(notice{IsAnswer: true, Error: err.Error()}))
	}
	g.obey(first)
	err := g.loop()
	// The socket is reset, not closed, if the agent dies with a report unread.
	if errors.Is(err, io.EOF) || errors.Is(err, unix.ECONNRESET) {
		err = nil
	}
	return errors.Join(err, g.releaseAll())
}

func (g *guard) prepare(first order) error {
	g.priorities = threads.NewPriorities(first.Layout, first.Layout.Proc)
	g.poller = poller{layout: first.Layout, socket: unix.PollFd{Fd: guardSocket, Events: unix.POLLIN}}
	// When the agent dies, the runtime kills all that is in its container. That cgroup also has no real-time budget.
	first.Layout.JoinRoot()
	// It is only slower without this, when memory is short.
	_ = unix.Mlockall(unix.MCL_CURRENT | unix.MCL_FUTURE | unix.MCL_ONFAULT)
	if err := threads.PromoteSelf(threads.GuardLevel); err != nil {
		return fmt.Errorf("the kernel refuses the guard a real-time priority: %w", err)
	}
	g.poller.readAt = monotonic()
	return nil
}

func (g *guard) loop() error {
	for {
		g.poller.watch(g.accounts.thresholds())
		intervals, hasOrder := g.poller.poll(g.accounts.crowdedUse(pollInterval))
		for i := range intervals {
			g.accounts.charge(g.poller.spans[i], g.poller.usage(i))
		}
		g.applyLevels()
		if hasOrder {
			var next order
			if err := g.socket.receive(&next); err != nil {
				return err
			}
			g.obey(next)
		}
		if g.accounts.now-g.reportedAt >= time.Duration(mostIntervals)*pollInterval {
			g.report()
		}
	}
}

func (g *guard) obey(o order) {
	var err error
	delete(g.applied, o.Container)
	if o.Priority != nil {
		g.accounts.grant(o.Container, *o.Priority)
		g.applyLevels()
		err = g.applied[o.Container].err
	}
	if o.Priority == nil || err != nil {
		delete(g.applied, o.Container)
		g.accounts.revoke(o.Container)
		err = errors.Join(err, g.priorities.Release(o.Container))
	}
	answer := notice{IsAnswer: true}
	if err != nil {
		answer.Error = err.Error()
	}
	_ = g.socket.send(answer)
}

// applyLevels lowers before it raises, since others may be waiting for that.
func (g *guard) applyLevels() {
	for _, lowering := range []bool{true, false} {
		for _, pod := range g.accounts.pods {
			for _, c := range pod.containers {
				level := g.accounts.level(pod, c)
				last, found := g.applied[c.cgroup]
				due := !found || level != last.level || g.accounts.now >= last.recheckAt
				if due && lowering == (level < last.level) {
					g.applied[c.cgroup] = g.apply(c, level)
				}
			}
		}
	}
}

func (g *guard) apply(c *containerAccount, level threads.Level) appliedLevel {
	applied := appliedLevel{level: level, recheckAt: g.accounts.now + recheckInterval}
	sure := true
	if level == threads.NoLevel {
		sure, applied.err = g.priorities.Demote(c.cgroup, c.priority.ShortSlices)
	} else {
		applied.err = g.priorities.Promote(c.cgroup, level)
	}
	if !sure || applied.err != nil {
		applied.recheckAt = g.accounts.now + pollInterval
	}
	return applied
}

func (g *guard) report() {
	g.reportedAt = g.accounts.now
	report := notice{Uses: g.accounts.takeUses()}
	for _, applied := range g.applied {
		if applied.err != nil && !sysfile.Gone(applied.err) {
			report.Error = applied.err.Error()
		}
	}
	_ = g.socket.send(report)
	// The agent is kept off the CPUs of pinned pods, which the root cgroup is not.
	var cpus unix.CPUSet
	if unix.SchedGetaffinity(os.Getppid(), &cpus) == nil {
		_ = unix.SchedSetaffinity(0, &cpus)
	}
}

func (g *guard) releaseAll() (err error) {
	for container := range g.applied {
		err = errors.Join(err, g.priorities.Release(container))
	}
	return err
}
