// Package diskqos limits batch work on a disk while a protected pod stalls there. See docs/operate/disk.md.
package diskqos

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/cgroup"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/qos/iobudget"
	"github.com/headroom-dev/headroom/qos/policy"
)

const (
	// warmUp is how many full ticks it takes to see who uses which disk.
	warmUp = 3
	// forgetAfter is how long what is known of a disk outlives its last use.
	forgetAfter = 10 * time.Minute
)

// Saved is the budget of each disk that has one.
type Saved map[plan.Disk]iobudget.Saved

// Policy keeps a budget for each disk that pods use.
type Policy struct {
	// resumed is used up by the first tick.
	resumed Saved
	disks   map[plan.Disk]*disk
	ticks   int
	// limited counts the disks on which a budget is in force, and total sums those budgets.
	limited    int
	total      plan.Rate
	forTargets func() (plan.Rate, plan.Reason)
}

// New continues from an earlier agent's budgets. forTargets gives what latency targets allow, or zero.
func New(saved Saved, forTargets func() (plan.Rate, plan.Reason)) *Policy {
	return &Policy{resumed: saved, disks: map[plan.Disk]*disk{}, forTargets: forTargets}
}

// Reset forgets every budget.
func (p *Policy) Reset() {
	*p = Policy{disks: map[plan.Disk]*disk{}, ticks: warmUp, forTargets: p.forTargets}
}

// Saved is nil if no disk has a budget.
func (p *Policy) Saved() (saved Saved) {
	for number, d := range p.disks {
		if budget := d.budget.Saved(); budget.Limit > 0 {
			if saved == nil {
				saved = Saved{}
			}
			saved[number] = budget
		}
	}
	return saved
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

// Decide steps each disk's budget once a second, and divides it between the batch pods.
func (p *Policy) Decide(in *policy.Input) policy.Result {
	for number, saved := range p.resumed {
		p.disks[number] = &disk{number: number, budget: iobudget.Resume(saved, in.Time), seenAt: in.Time}
	}
	p.resumed = nil
	if in.Full {
		p.ticks++
		p.step(in)
	}
	if p.ticks < warmUp {
		reason := "measuring the disks" + shortcomings(in)
		return policy.Result{State: api.StateActive, Reason: reason, KeepPrevious: true}
	}

	result := policy.Result{State: api.StateActive}
	var limits []string
	forTarget, targetReason := p.forTargets()
	p.total = 0
	// A disk that no pod has used lately may have been detached, and the kernel would refuse a limit on it.
	for _, number := range slices.Sorted(maps.Keys(in.DiskLoads)) {
		d := p.disks[number]
		if d == nil {
			continue
		}
		limit := d.budget.Limit(in.Time)
		rate, reason, forWhom := limit.Rate, d.reason(limit), limit.Cause.Name
		if forTarget > 0 && d.budget.Shared(in.Time) && (rate == 0 || forTarget < rate) {
			rate = forTarget
			reason = targetReason
			forWhom = "a latency target"
		}
		result.Settings = slices.Concat(result.Settings, d.budgetSettings(in, rate, reason), d.fixedSettings(in))
		if rate > 0 {
			limits = append(limits, "batch work may use "+rate.MiB()+" of "+d.name+", for "+forWhom)
			p.total += rate
		}
	}
	p.limited = len(limits)
	result.Reason = cmp.Or(strings.Join(limits, "; "), "no protected pod stalls behind batch work") + shortcomings(in)
	return result
}

func (p *Policy) step(in *policy.Input) {
	for number, load := range in.DiskLoads {
		if p.disks[number] == nil {
			p.disks[number] = &disk{number: number}
		}
		p.disks[number].step(in, load)
	}
	maps.DeleteFunc(p.disks, func(_ plan.Disk, d *disk) bool { return in.Time.Sub(d.seenAt) > forgetAfter })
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
