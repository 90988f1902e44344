package agent

import (
	"context"
	"io"
	"time"

	"github.com/headroom-dev/headroom/agent/report"
	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/enforce"
	"github.com/headroom-dev/headroom/internal/cgroup"
	"github.com/headroom-dev/headroom/internal/mailbox"
	"github.com/headroom-dev/headroom/internal/pause"
	"github.com/headroom-dev/headroom/internal/realtime"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/qos"
)

// reapplyInterval is how often an agent that is still starting reapplies the previous agent's limits.
const reapplyInterval = 500 * time.Millisecond

// lockedCgroups is the node's cgroups, once this agent holds the lock on them. It is zero until then.
type lockedCgroups struct {
	layout     cgroup.Layout
	reconciler *enforce.Reconciler
	priorities *realtime.Backend
	cgroupLock io.Closer
}

func (c *lockedCgroups) locked() bool { return c.cgroupLock != nil }

func (c *lockedCgroups) unlock() {
	if c.locked() {
		c.priorities.Close()
		c.reconciler.Close()
		_ = c.cgroupLock.Close()
	}
}

// awaitNode waits for the pods, the configuration and the cgroups, or until ctx ends. Meanwhile it runs no
// policy, and only keeps the previous agent's limits in place.
func (a *agent) awaitNode(ctx context.Context) error {
	started := time.Now()
	reappliedAt := started
	var logged string
	for {
		a.telemetry.Alive()
		problem := a.missingFromAPI()
		reapply := time.Since(reappliedAt) >= reapplyInterval
		var notFound, err error
		if problem == "" || reapply && !a.cgroups.locked() {
			notFound, err = a.lockCgroups()
		}
		switch {
		case err != nil:
			return err
		case problem != "":
		case notFound == nil:
			a.Log.Info("watching the node", "node", a.NodeName, "layout", a.cgroups.layout.String())
			return nil
		default:
			problem = notFound.Error()
			a.publishProblem(problem)
			pause.For(ctx, 2*time.Second)
		}
		if reapply {
			reappliedAt = time.Now()
			a.reapplyLimits(time.Since(started))
		}
		if problem != logged && time.Since(started) > 3*time.Second {
			logged = problem
			a.Log.Warn("not ready", "reason", problem)
		}
		if !pause.For(ctx, 50*time.Millisecond) {
			return nil
		}
	}
}

// missingFromAPI says what has yet to come from the API server, if anything.
func (a *agent) missingFromAPI() string {
	if missing := a.cluster.Missing(); missing != "" || a.config.Loaded() {
		return missing
	}
	return "the configuration has not been read"
}

// lockCgroups looks for the pods' cgroups, and locks them when it first finds them.
// notFound is retryable; err is fatal.
func (a *agent) lockCgroups() (notFound, err error) {
	layout, notFound := a.discover(a.cluster.Running())
	if notFound != nil || a.cgroups.locked() {
		return notFound, nil
	}
	lock, err := layout.Lock()
	if err != nil {
		return nil, err
	}
	reconciler, priorities := a.newReconciler(layout, a.store.Journal())
	a.cgroups = lockedCgroups{layout: layout, reconciler: reconciler, priorities: priorities, cgroupLock: lock}
	a.cluster.UseLayout(layout)
	return nil, nil
}

func (a *agent) reapplyLimits(waited time.Duration) {
	if a.cgroups.locked() {
		records, _ := a.cgroups.reconciler.Apply(qos.WhilePodsUnknown(time.Now(), waited))
		a.recorder.Add(records...)
	}
}

func (o Options) discover(running []workload.PodKey) (cgroup.Layout, error) {
	layout, err := cgroup.Discover(o.CgroupMount, o.Kubepods, running)
	layout.Proc = o.Host.Proc
	layout.Sys = o.Host.Sys
	return layout, err
}

func (a *agent) publishProblem(problem string) {
	_, config := a.config.Current(a.cluster.Node())
	mailbox.TrySend(a.toNodeMetric, &report.Report{
		Snapshots: []*metrics.Snapshot{{Time: time.Now()}},
		Decision:  new(qos.Decision),
		Config:    config,
		Features:  []api.Feature{{Name: api.FeatureMetrics, State: api.StateFailing, Reason: problem}},
	})
}

// releaseAtOnce undoes what a killed agent has left that can hang a pod or the node: memory.high, at which the kernel
// never kills, and real-time priority with no guard. Those would last for as long as each new agent crashes before
// its first tick. A failure is awaitNode's to report.
func (a *agent) releaseAtOnce() {
	if notFound, err := a.lockCgroups(); notFound != nil || err != nil {
		return
	}
	records, _ := a.cgroups.reconciler.Apply(qos.AtStart(time.Now()))
	a.recorder.Add(records...)
}
