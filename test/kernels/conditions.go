package main

import (
	"slices"
	"time"

	"github.com/headroom-dev/headroom/internal/cgroup"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/threads"
)

// condition is one way to run the service.
type condition struct {
	name                     string
	settings                 []plan.Setting
	alone, limited, realtime bool
	// slice is set by hand.
	slice time.Duration
}

func set(path cgroup.Path, value plan.Value) []plan.Setting {
	return []plan.Setting{{Cgroup: path, Value: value}}
}

// conditions has each class as the agent would set it up on this kernel, and then the controls one by one.
func (n *node) conditions() []condition {
	var (
		weight      = slices.Concat(set(batchPod, plan.Weight(0)), set(burstable, plan.Weight(1000)))
		shortSlices = set(service, plan.ShortSlices())
		idleThreads = set(batch, plan.IdleThreads())
		idlePod     = set(batchPod, plan.Idle(true))
		limit       = set(batch, plan.Quota(1200))
		longPeriod  = set(batch, plan.Period(plan.LongestPeriod))
		priority    = set(service, plan.Priority{Request: 1000, Pool: 2000}.Value())
	)
	kernel := threads.Probe(n.layout)
	ofBatch := weight
	if kernel.NeedsIdleThreads() {
		ofBatch = slices.Concat(weight, idleThreads)
	}
	latency := ofBatch
	if kernel.TimeSlices {
		latency = slices.Concat(ofBatch, shortSlices)
	}
	all := []condition{
		{name: "alone", alone: true},
		{name: "alone again", alone: true},
		{name: "stock"},
		{name: "latency", settings: latency},
		{name: "realtime", settings: slices.Concat(ofBatch, priority), realtime: true},
		{name: "stock at a limit", settings: limit, limited: true},
		{name: "latency at a limit", settings: slices.Concat(latency, limit, longPeriod), limited: true},
		{
			name: "realtime at a limit", settings: slices.Concat(ofBatch, priority, limit, longPeriod),
			limited: true, realtime: true,
		},
		{name: "weight", settings: weight},
		{name: "weight, cpu.idle", settings: slices.Concat(weight, idlePod)},
	}
	if kernel.TimeSlices {
		all = append(all,
			condition{name: "weight, SCHED_IDLE", settings: slices.Concat(weight, idleThreads)},
			condition{name: "weight, 100 µs slices", settings: weight, slice: 100 * time.Microsecond})
	}
	return all
}
