// Package throttle sets memory.high on batch pods, so that they recycle their own page cache and not
// others', and so that a leak stops short of the services' memory. The kernel never kills at
// memory.high, so this also frees a pod that hangs there. See docs/operate/memory.md.
package throttle

import (
	"cmp"
	"fmt"
	"time"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/qos/policy"
)

const (
	// stalledPercent is the memory pressure of a pod that sleeps at memory.high.
	stalledPercent api.Percent = 20
	// recoveredAfter is how long a pod must run without stalling to count as no longer stuck.
	recoveredAfter = 2 * time.Second
)

// throttled is what is known of one batch pod's memory.high.
type throttled struct {
	// share is the most that the node can spare for it.
	share api.Bytes
	// stuck grows while the pod stalls at memory.high, and shrinks while it does not.
	stuck time.Duration
	// calm is how long it has been since it last stalled there.
	calm time.Duration
	// lifted is set once it has been stuck too long, and nearLimit while it needs most of its limit.
	lifted, nearLimit bool
}

// Inputs is what the policy needs from others.
type Inputs struct {
	// WithLimits returns a pod as if the kubelet had set the limits that Headroom sets.
	WithLimits func(*metrics.PodSample, api.Settings) *metrics.PodSample
	// ReservedCache is the page cache of a service that is not batch work's to take.
	ReservedCache func(*metrics.PodSample, api.Settings) api.Bytes
}

// Policy follows each batch pod.
type Policy struct {
	inputs Inputs
	pods   map[workload.CgroupPath]throttled
}

// New returns a policy that tracks no pod yet.
func New(inputs Inputs) *Policy { return &Policy{inputs: inputs} }

// Reset forgets the pods.
func (p *Policy) Reset() { p.pods = nil }

// Stuck returns how long a pod has stalled at memory.high, and the value of memory.high.
func (p *Policy) Stuck(pod workload.CgroupPath) (time.Duration, api.Bytes) {
	t := p.pods[pod]
	if t.calm >= recoveredAfter {
		return 0, t.share
	}
	return t.stuck, t.share
}

// Info declares the policy.
func (*Policy) Info() policy.Info {
	return policy.Info{
		Name:       api.FeatureMemoryThrottle,
		EnabledKey: policy.MemoryQoSKey,
		Enabled:    policy.MemoryQoSEnabled,
		Requires: policy.Requirement{
			Needs: "cgroup v2",
			Fix:   policy.BootWithCgroupV2,
			Check: policy.CgroupFile("", "memory.high"),
		},
		Pace: policy.EverySecond,
		// Without an agent, nothing would free a pod that hangs at memory.high.
		OnAgentExit: policy.ReleaseAtOnce,
	}
}

// Decide lets each batch pod grow into the memory that the node can spare.
func (p *Policy) Decide(in *policy.Input) policy.Result {
	if len(in.MemoryScopes) == 0 {
		p.Reset()
		const reason = "the node's memory use is unknown, so nothing could free a pod stuck at memory.high"
		return policy.Result{State: api.StateFailing, Reason: reason}
	}
	room, spare := p.room(in)
	result := policy.Result{State: api.StateActive}
	next := map[workload.CgroupPath]throttled{}
	lifted := 0
	for _, pod := range in.BatchPods() {
		pod = p.inputs.WithLimits(pod, in.Settings)
		config := pod.Overrides.Apply(in.Settings).Memory.QoS
		if !config.Enabled || !pod.Memory.OK {
			continue
		}
		t := p.pods[pod.Cgroup].step(in.Snapshot, pod, config, room)
		next[pod.Cgroup] = t
		if t.lifted {
			lifted++
		}
		result.Settings = append(result.Settings, t.setting(pod, config, spare))
	}
	p.pods = next
	result.Reason = fmt.Sprintf("batch pods may grow by %s", max(0, room).Mi())
	if lifted > 0 {
		result.Reason += fmt.Sprintf("; pods let go after a stall: %d", lifted)
	}
	return result
}

// room is how much batch work may grow, and why.
func (p *Policy) room(in *policy.Input) (api.Bytes, plan.Reason) {
	threshold := in.Settings.Memory.QoS.ThresholdPercent
	scope, room := in.TightestScope(threshold)
	var reserved api.Bytes
	for i := range in.Pods {
		reserved += p.inputs.ReservedCache(&in.Pods[i], in.Settings)
	}
	return room - reserved, plan.Reason{
		Rule:      "batch work gets the memory that the node can spare",
		Measured:  fmt.Sprintf("%s in use and %s of services' page cache", scope.Used.Mi(), reserved.Mi()),
		Threshold: fmt.Sprintf("%v of %s for %s", threshold, scope.Size.Mi(), scope.Name),
	}
}

func (t throttled) setting(pod *metrics.PodSample, config api.MemoryQoSSettings, spare plan.Reason) plan.Setting {
	setting := plan.Setting{Cgroup: pod.Cgroup, Owner: pod.Owner, Reason: spare, EventLevel: plan.NoEvents}
	high := min(t.share, cmp.Or(pod.MemoryLimit, plan.Unlimited))
	switch belowLimit := config.HighPercent.OfBytes(pod.MemoryLimit); {
	case t.lifted:
		high = plan.Unlimited
		setting.EventLevel = plan.EventsOnEveryChange
		setting.Reason = plan.Reason{
			Rule:      "the pod was stuck at memory.high, and was not evicted",
			Measured:  "it uses " + pod.MemoryStat.Unreclaimable().Mi(),
			Threshold: config.StallTimeout.String(),
			Public:    true,
		}
	case belowLimit > 0 && belowLimit < high && !t.nearLimit:
		high = belowLimit
		setting.Reason = plan.Reason{
			Rule: fmt.Sprintf("page cache may fill %v of the memory limit", config.HighPercent),
		}
	case high < t.share:
		setting.Reason = plan.Reason{Rule: "the pod may use all of its memory limit"}
	}
	setting.Value = plan.MemoryHigh(high)
	return setting
}

// step offers each pod all the room there is. Several can overshoot together for
// a second, which the memory above the threshold absorbs.
func (t throttled) step(
	s *metrics.Snapshot, pod *metrics.PodSample, config api.MemoryQoSSettings, room api.Bytes,
) throttled {
	unreclaimable := pod.MemoryStat.Unreclaimable()
	if s.Full {
		stalled := pod.MemoryPressure.Value >= stalledPercent || !pod.MemoryPressure.OK && unreclaimable > t.share
		if t.share > 0 && !t.lifted && stalled && t.atHigh(pod) {
			t.stuck += time.Second
			t.calm = 0
		} else {
			t.stuck = max(0, t.stuck-time.Second)
			t.calm += time.Second
		}
	}
	// A pod that is being deleted will be killed in time, and may leak until then.
	ending := !pod.EndsBy.IsZero() && pod.EndsBy.Sub(s.Time) <= config.StallTimeout
	t.lifted = t.lifted && room <= 2*policy.CodeCache || t.stuck >= config.StallTimeout && !ending

	// With no room, the pod keeps what it has but may not grow. It always gets its request, which the
	// scheduler has set aside.
	withoutRoom := min(cmp.Or(t.share, plan.Unlimited), unreclaimable+policy.CodeCache)
	share := max(unreclaimable+room, withoutRoom, pod.MemoryRequest, policy.CodeCache)
	if band := s.MemoryScopes[0].Size / 100; t.share == 0 || max(share-t.share, t.share-share) > min(band, share/8) {
		t.share = share
	}
	// Whatever it waited for, it has room now, as when a victim has ended.
	if !t.atHigh(pod) {
		t.stuck = 0
	}

	// Below its limit, memory.high is only to trim cache. It is raised once the pod really needs the memory.
	near := api.Percent(90)
	if t.nearLimit {
		near = 80
	}
	t.nearLimit = unreclaimable+pod.MemoryStat.Mapped >= near.OfBytes(config.HighPercent.OfBytes(pod.MemoryLimit))
	return t
}

func (t throttled) atHigh(pod *metrics.PodSample) bool {
	return pod.MemoryStat.Unreclaimable()+pod.MemoryStat.Mapped+2*policy.CodeCache >= t.share
}
