// Package hardware runs the workers that deal with resctrl and the GPUs, outside the loop.
package hardware

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/enforce"
	"github.com/headroom-dev/headroom/internal/mailbox"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/resctrl"
)

// RDTWorker applies the plan's resctrl settings. It has its own reconciler, because moving threads between
// groups interrupts other CPUs and takes a global lock, and the loop must not wait for that.
type RDTWorker struct {
	dir        string
	mount      *resctrl.Mount
	reconciler *enforce.Reconciler
	record     func(...plan.Record)

	plans   chan plan.Plan
	reading atomic.Pointer[resctrl.Reading]
	failure mailbox.LastError
}

// NewRDTWorker takes over the groups that an earlier agent has left at dir.
func NewRDTWorker(dir string, threads func(workload.CgroupPath) []int, record func(...plan.Record)) *RDTWorker {
	mount := resctrl.NewMount(dir, threads)
	var journal enforce.Journal
	for _, class := range mount.Groups() {
		entry := enforce.JournalEntry{Knob: plan.PartitionKnob(class), Policy: api.FeatureRDT}
		journal.Entries = append(journal.Entries, entry)
	}
	return &RDTWorker{
		dir:        dir,
		mount:      mount,
		reconciler: enforce.New(journal, mount),
		record:     record,
		plans:      make(chan plan.Plan, 1),
	}
}

// Submit queues a plan without blocking. If the worker is behind, the plan is dropped, since another comes
// within a second.
func (w *RDTWorker) Submit(p plan.Plan) {
	if !slices.Contains(p.NotRunThisTick, api.FeatureRDT) {
		mailbox.TrySend(w.plans, p)
	}
}

// Reading returns the latest resctrl reading, or nil until a plan has been applied.
func (w *RDTWorker) Reading() *resctrl.Reading { return w.reading.Load() }

// Run applies the submitted plans until ctx ends. It leaves the groups in place when it returns.
func (w *RDTWorker) Run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case p := <-w.plans:
			p.Time = time.Now()
			w.reading.Store(w.Apply(p))
		}
	}
}

// Apply makes the resctrl groups match a plan, and reads their counters. It can block for a long time.
func (w *RDTWorker) Apply(p plan.Plan) *resctrl.Reading {
	reading := &resctrl.Reading{Time: p.Time}
	p.Settings = partitionSettings(p.Settings)
	if len(p.Settings) == 0 && w.reconciler.Claimed() == 0 {
		// This only makes the reconciler forget what it has observed.
		w.reconciler.Apply(p)
		return reading
	}
	reading.Unsupported = resctrl.UnavailableReason(w.dir)
	if reading.Unsupported != "" {
		return reading
	}
	// The reconciler records its own failures.
	err := w.applyLocked(p, reading)
	changed := w.failure.Set(err)
	if changed && err != nil {
		w.record(plan.Record{Time: p.Time, Action: plan.ActionFail, Policy: api.FeatureRDT, Error: err.Error()})
	}
	reading.Err = cmp.Or(reading.Err, err)
	return reading
}

func (w *RDTWorker) applyLocked(p plan.Plan, reading *resctrl.Reading) error {
	lock, err := w.mount.Lock()
	if err != nil {
		return err
	}
	defer func() { _ = lock.Close() }()
	if len(p.Settings) > 0 {
		if err := w.mount.Inspect(p.Settings[0].Value.Partition.PeakBandwidth, reading); err != nil {
			return err
		}
		p.Settings = w.settingsThatFit(p.Settings, reading)
	}
	records, failures := w.reconciler.Apply(p)
	w.record(records...)
	reading.Err = failures[api.FeatureRDT]

	var partitions []*plan.Partition
	for _, setting := range p.Settings {
		partitions = append(partitions, setting.Value.Partition)
	}
	return w.mount.Populate(partitions, reading)
}

// settingsThatFit drops the settings for which no resctrl group is left. It always keeps the first, so that
// the kernel's own error gets reported.
func (w *RDTWorker) settingsThatFit(settings []plan.Setting, reading *resctrl.Reading) []plan.Setting {
	if reading.Unsupported != "" {
		return nil
	}
	room := min(max(1, w.mount.Room()), len(settings))
	for _, setting := range settings[room:] {
		note := fmt.Sprintf("no group is left for the class %s", setting.Value.Partition.Class)
		reading.Notes = append(reading.Notes, note)
	}
	return settings[:room]
}

func partitionSettings(all []plan.Setting) (settings []plan.Setting) {
	for i := range all {
		if all[i].Value.Partition != nil {
			settings = append(settings, all[i])
		}
	}
	return settings
}
