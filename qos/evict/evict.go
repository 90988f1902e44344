// Package evict removes batch pods when memory is short or they are starved of CPU. It acts
// on measured use alone, never on how much the node lends. See docs/jobs/eviction.md.
package evict

import (
	"cmp"
	"maps"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/qos/policy"
)

const (
	// minShortage spans two readings, so that a single outlier evicts nothing.
	minShortage = 2 * time.Second
	// endingGrace is how long past its deadline a pod is still expected to end.
	endingGrace = time.Minute
	// A pod that may not be evicted is skipped for blockedPause. After any
	// other error, all evictions wait for errorPause.
	blockedPause, errorPause = 30 * time.Second, 2 * time.Second
	// notSentPause keeps a pod whose eviction was only recorded from being named over and over.
	notSentPause = 5 * time.Minute
)

// Policy follows the shortages, and the pods that it has evicted.
type Policy struct {
	inputs Inputs
	// memoryShortFor and cpuStarvedFor are how long each shortage has lasted.
	memoryShortFor, cpuStarvedFor time.Duration
	// evicting holds the pods that are expected to end, and blocked those whose eviction was refused.
	evicting, blocked untilByPod
	// recent holds the last minute's evictions.
	recent untilByPod
	// warned holds the pods that were told that they are next in line.
	warned untilByPod
	// lastEvictedAt is when a pod was last evicted.
	lastEvictedAt time.Time
	// coveredAt is the last time at which the pods that were already ending would free enough memory.
	coveredAt time.Time
	// lastFreed is the memory that they were going to free, as of the last full tick.
	lastFreed    float64
	replacements replacements
	failure      plan.Outcome
	// onlyRecorded is set once an eviction has not been sent.
	onlyRecorded bool
	// status describes the shortage, as of the last full tick.
	status string
}

// Inputs is what the policy needs from others.
type Inputs struct {
	// WithLimits returns a pod as if the kubelet had set the limits that Headroom sets.
	WithLimits func(*metrics.PodSample, api.Settings) *metrics.PodSample
	// BatchIsLimited reports whether CPU Suppress holds batch work back, and whether it does so on purpose.
	BatchIsLimited func() (limited, onPurpose bool)
	// Stuck returns how long a pod has stalled at memory.high, and the value of memory.high.
	Stuck func(workload.CgroupPath) (time.Duration, api.Bytes)
	// Parking says what swap does about a shortage.
	Parking func(*policy.Input) policy.Parking
}

// New returns a policy with no history of evictions.
func New(inputs Inputs) *Policy {
	p := &Policy{inputs: inputs}
	p.Reset()
	return p
}

// Reset forgets the shortages and the victims.
func (p *Policy) Reset() {
	*p = Policy{
		inputs: p.inputs, evicting: untilByPod{}, blocked: untilByPod{}, recent: untilByPod{}, warned: untilByPod{},
	}
}

// Info declares the policy.
func (*Policy) Info() policy.Info {
	return policy.Info{
		Name:       api.FeatureEviction,
		EnabledKey: "eviction.enabled",
		Enabled:    func(s api.Settings) bool { return s.Eviction.Enabled },
		Requires: policy.Requirement{
			Needs: "the right to evict pods",
			Fix:   "set the chart's agent.evict to true, or the configuration's eviction.enabled to false",
		},
		Pace:        policy.EverySecond,
		OnAgentExit: policy.Keep,
	}
}

// Learn records the outcome of an eviction.
func (p *Policy) Learn(o plan.Outcome) {
	p.failure = plan.Outcome{}
	switch o.Answer {
	case plan.Accepted:
		p.lastEvictedAt = o.Time
		p.cpuStarvedFor = 0
		p.replacements.addEviction(o.Eviction.Controller, o.Time)
		return
	case plan.NotSent:
		p.evicting[o.Eviction.Owner.UID] = o.Time.Add(notSentPause)
		p.onlyRecorded = true
		return
	case plan.BlockedByBudget:
		p.blocked[o.Eviction.Owner.UID] = o.Time.Add(blockedPause)
	case plan.Refused:
		p.blocked[o.Eviction.Owner.UID] = o.Time.Add(blockedPause)
		p.failure = o
	case plan.Unanswered:
		p.failure = o
	case plan.Outdated:
	}
	delete(p.evicting, o.Eviction.Owner.UID)
	delete(p.recent, o.Eviction.Owner.UID)
}

// Decide chooses victims once a shortage has lasted.
func (p *Policy) Decide(in *policy.Input) policy.Result {
	if len(in.MemoryScopes) == 0 {
		p.memoryShortFor = 0
		p.cpuStarvedFor = 0
		return policy.Result{State: api.StateFailing, Reason: "the node's memory use is unknown, so nothing is evicted"}
	}
	result := policy.Result{State: api.StateActive}
	if in.Full {
		result.Evictions = p.step(in)
		result.Warnings = p.warnNextInLine(in)
	}
	result.Reason = cmp.Or(p.status, "nothing calls for an eviction")
	if p.failure.Err != nil {
		result.State = api.StateFailing
		result.Reason = p.failure.Err.Error()
	}
	return result
}

// step runs on each full tick, and returns the evictions to make.
func (p *Policy) step(in *policy.Input) []plan.Eviction {
	for _, pods := range []untilByPod{p.evicting, p.blocked, p.recent, p.warned} {
		pods.expire(in.Time)
	}
	starvedFor := in.Settings.Eviction.CPU.StarvedFor
	memory := p.afterParking(in, p.memoryShortage(in))
	cpu := p.cpuShortage(in)
	p.replacements.step(in.Time, memory.need > 0 || cpu.need > 0)
	p.trackDurations(memory, cpu, starvedFor)
	// The node's reading may still include a pod that has ended since the last tick.
	freed, _ := p.ending(in.Snapshot, memory)
	if memory.need > 0 && max(freed, p.lastFreed) >= memory.need {
		p.coveredAt = in.Time
	}
	p.lastFreed = freed
	switch {
	case p.memoryShortFor >= minShortage:
		return p.relieve(in, memory)
	case p.cpuStarvedFor >= starvedFor && cpu.need > 0:
		return p.relieve(in, cpu)
	case p.cpuStarvedFor == 0:
		p.status = ""
		p.failure = plan.Outcome{}
	}
	return nil
}

// trackDurations updates how long each shortage has lasted. A starved pod's occasional good second
// does not reset the count, but a lasting recovery does.
func (p *Policy) trackDurations(memory, cpu shortage, starvedFor time.Duration) {
	p.memoryShortFor += time.Second
	if memory.need == 0 {
		p.memoryShortFor = 0
	}
	if cpu.need > 0 {
		p.cpuStarvedFor = min(p.cpuStarvedFor+time.Second, starvedFor)
	} else {
		p.cpuStarvedFor = max(0, p.cpuStarvedFor-2*time.Second)
	}
}

// Ongoing reports whether a pod admitted now might be the next to be evicted.
func (p *Policy) Ongoing(now time.Time, config api.EvictionSettings) bool {
	isShort := p.memoryShortFor >= minShortage || p.cpuStarvedFor >= config.CPU.StarvedFor
	return isShort || now.Sub(p.lastEvictedAt) < config.Cooldown
}

// Recent reports whether a pod was evicted in the last minutes, or in a shortage that still lasts.
func (p *Policy) Recent(now time.Time) bool { return p.replacements.remembers(now) }

// untilByPod remembers pods until a time.
type untilByPod map[types.UID]time.Time

func (m untilByPod) expire(now time.Time) {
	maps.DeleteFunc(m, func(_ types.UID, until time.Time) bool { return !now.Before(until) })
}
