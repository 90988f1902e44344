// Package diskqos limits batch work on a disk while a protected pod stalls there. See docs/operate/disk.md.
package diskqos

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/cgroup"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/qos/policy"
	"github.com/headroom-dev/headroom/qos/steer"
)

// warmUp is how many full ticks it takes to see who uses which disk.
const warmUp = 3

// Policy enforces the limits on each disk that pods use.
type Policy struct {
	steering *steer.Controller
	disks    map[plan.Disk]*disk
	ticks    int
	// limited counts the disks on which a budget is in force, and total sums those budgets.
	limited int
	total   plan.Rate
}

// New returns a policy that has yet to see the disks.
func New(steering *steer.Controller) *Policy { return &Policy{steering: steering} }

// Reset forgets every disk.
func (p *Policy) Reset() { *p = Policy{steering: p.steering, ticks: warmUp} }

// Levers offers each disk that a pod has used lately. Another may have been detached.
func (p *Policy) Levers(in *policy.Input) (levers []steer.Lever) {
	p.ticks++
	known := p.disks
	p.disks = make(map[plan.Disk]*disk, len(in.DiskLoads))
	for _, number := range slices.Sorted(maps.Keys(in.DiskLoads)) {
		load := in.DiskLoads[number]
		p.disks[number] = cmp.Or(known[number], &disk{number: number, name: load.Name})
		levers = append(levers, p.disks[number].lever(in, load))
	}
	return levers
}

// Info declares the policy.
func (p *Policy) Info() policy.Info {
	return policy.Info{
		Name:        api.FeatureDiskQoS,
		EnabledKey:  "disk.qos.enabled",
		Enabled:     func(s api.Settings) bool { return s.Disk.QoS.Enabled },
		Requires:    policy.DiskThrottling(),
		Pace:        policy.EverySecond,
		OnAgentExit: policy.Keep,
		Gauges: []policy.Gauge{{
			Name:  "headroom_disk_qos_limited_disks",
			Help:  "Disks on which batch work is limited because a protected pod stalled.",
			Value: func(policy.Result) float64 { return float64(p.limited) },
		}, {
			Name:  "headroom_disk_qos_limit_bytes_per_second",
			Help:  "What all batch pods may move on those disks together. 0 is no limit.",
			Value: func(policy.Result) float64 { return float64(p.total) },
		}},
	}
}

// Decide divides each disk's budget between the batch pods.
func (p *Policy) Decide(in *policy.Input) policy.Result {
	if p.ticks < warmUp {
		reason := "measuring the disks" + shortcomings(in)
		return policy.Result{State: api.StateActive, Reason: reason, KeepPrevious: true}
	}

	result := policy.Result{State: api.StateActive}
	var limits []string
	p.total = 0
	for _, number := range slices.Sorted(maps.Keys(p.disks)) {
		d := p.disks[number]
		limit := p.steering.Limit(LeverOf(number))
		rate, reason := plan.Rate(limit.Amount), limit.Reason
		result.Settings = slices.Concat(result.Settings, d.budgetSettings(in, rate, reason), d.fixedSettings(in))
		if rate > 0 {
			limits = append(limits, "batch work may use "+rate.MiB()+" of "+d.name+": "+reason.String())
			p.total += rate
		}
	}
	p.limited = len(limits)
	result.Reason = cmp.Or(strings.Join(limits, "; "), "no protected pod stalls behind batch work") + shortcomings(in)
	return result
}

// shortcomings says what the node's kernel keeps the policy from doing.
func shortcomings(in *policy.Input) (text string) {
	if !in.Kernel.CountsIO {
		return "; the kernel counts no pod's disk traffic until some cgroup has had a disk limit, so none is seen"
	}
	if in.Layout.Version == cgroup.V1 {
		text += "; on cgroup v1 buffered writes are neither seen nor limited"
	}
	if !in.Kernel.PSI {
		text += "; without PSI, stalls are estimated from the disk's queue"
	}
	return text
}

// trafficOn returns a pod's use of a disk, if it has used it lately.
func trafficOn(pod *metrics.PodSample, number plan.Disk) (metrics.DiskTraffic, bool) {
	i := slices.IndexFunc(pod.DiskTraffic, func(t metrics.DiskTraffic) bool { return t.Disk == number })
	if i < 0 {
		return metrics.DiskTraffic{}, false
	}
	return pod.DiskTraffic[i], true
}
