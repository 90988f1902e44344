// Package network runs the worker that limits pods' bandwidth, outside the loop.
package network

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"time"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/enforce"
	"github.com/headroom-dev/headroom/internal/cgroup"
	"github.com/headroom-dev/headroom/internal/mailbox"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/sysfile"
	"github.com/headroom-dev/headroom/internal/traffic"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics"
)

// addressInterval is how often the node's own addresses are listed while there are limits.
const addressInterval = time.Minute

// Worker applies the plan's network limits. It has its own reconciler, because each change waits for a lock that
// the kernel holds for long while it removes a pod's network. That reconciler needs no journal: a limit's
// device shows whose it is, and there is nothing to restore.
type Worker struct {
	layout     cgroup.Layout
	kernel     traffic.Kernel
	backend    *traffic.Backend
	reconciler *enforce.Reconciler
	record     func(...plan.Record)
	jobs       chan job
	failure    mailbox.LastError

	nodeAddresses []netip.Addr
	listedAt      time.Time
	// stale is set until every limit has the latest local addresses.
	stale bool
}

type job struct {
	plan     plan.Plan
	snapshot *metrics.Snapshot
}

// NewWorker changes nothing until it is given a plan.
func NewWorker(layout cgroup.Layout, kernel traffic.Kernel, record func(...plan.Record)) *Worker {
	backend := traffic.NewBackend(layout, layout.Proc, kernel)
	return &Worker{
		layout: layout, kernel: kernel, backend: backend, reconciler: enforce.New(enforce.Journal{}, backend),
		record: record, jobs: make(chan job, 1),
	}
}

// Submit queues a plan without blocking. It replaces one that is still waiting.
func (w *Worker) Submit(p plan.Plan, s *metrics.Snapshot) {
	if !slices.Contains(p.NotRunThisTick, api.FeatureNetworkQoS) {
		mailbox.Replace(w.jobs, job{p, s})
	}
}

// Err returns the last plan's failure, if any.
func (w *Worker) Err() error { return w.failure.Get() }

// Run applies the submitted plans until ctx ends, and then the last one, which releases what a trial holds.
func (w *Worker) Run(ctx context.Context) {
	for ctx.Err() == nil || len(w.jobs) > 0 {
		select {
		case <-ctx.Done():
		case j := <-w.jobs:
			w.failure.Set(w.apply(j.plan, j.snapshot))
		}
	}
}

func (w *Worker) apply(p plan.Plan, s *metrics.Snapshot) error {
	p.Settings = ownSettings(p.Settings)
	p.KubeletValue = nil
	found := limitsIn(s)
	w.reconciler.Adopt(found)
	var refreshErr error
	if len(p.Settings) > 0 && !p.Observe {
		// Without the node's addresses a new limit would also apply to the kubelet's probes.
		if err := w.listNodeAddresses(p.Time); err != nil {
			return err
		}
		changed := w.backend.SetLocal(append(s.LocalAddresses(), w.nodeAddresses...))
		w.stale = w.stale || changed
		refreshErr = w.refresh(p.Settings)
	}
	records, failures := w.reconciler.Apply(p)
	w.record(records...)
	return errors.Join(failures[api.FeatureNetworkQoS], failures[api.FeatureTrial], refreshErr)
}

func ownSettings(all []plan.Setting) (own []plan.Setting) {
	for i := range all {
		if knob := all[i].Value.Knob; knob == plan.Inbound.Knob() || knob == plan.Outbound.Knob() {
			own = append(own, all[i])
		}
	}
	return own
}

// limitsIn lists the limits that the sampler has seen, which may be an earlier agent's.
func limitsIn(s *metrics.Snapshot) (entries []enforce.JournalEntry) {
	for i := range s.Pods {
		for _, direction := range plan.Directions() {
			if pod := &s.Pods[i]; pod.Network.Limited[direction] {
				entries = append(entries, entry(pod.Cgroup, pod.Owner, direction))
			}
		}
	}
	return entries
}

func entry(pod workload.CgroupPath, owner workload.Owner, direction plan.Direction) enforce.JournalEntry {
	return enforce.JournalEntry{
		Cgroup: pod, Knob: direction.Knob(), Owner: owner, Policy: api.FeatureNetworkQoS, Original: traffic.Unlimited,
	}
}

func (w *Worker) listNodeAddresses(now time.Time) error {
	if now.Sub(w.listedAt) < addressInterval {
		return nil
	}
	addresses, err := w.kernel.NodeAddresses(w.layout.Proc)
	if err == nil {
		w.nodeAddresses = addresses
		w.listedAt = now
	}
	return err
}

func (w *Worker) refresh(settings []plan.Setting) (firstErr error) {
	if !w.stale {
		return nil
	}
	for _, setting := range settings {
		err := w.backend.Refresh(setting.Cgroup, setting.Value.Knob)
		if firstErr == nil && !sysfile.Gone(err) {
			firstErr = err
		}
	}
	w.stale = firstErr != nil
	return firstErr
}

// Leftovers returns a reconciler that has taken over the limits of every pod on the node, for their release.
func Leftovers(layout cgroup.Layout) *enforce.Reconciler {
	backend := traffic.NewBackend(layout, layout.Proc, new(traffic.Linux))
	var journal enforce.Journal
	for _, pod := range layout.PodCgroups() {
		for _, direction := range backend.Limited(pod) {
			journal.Entries = append(journal.Entries, entry(pod, workload.Owner{}, direction))
		}
	}
	return enforce.New(journal, backend)
}
