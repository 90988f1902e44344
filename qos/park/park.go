// Package park answers a memory shortage by moving batch pods' memory to swap, and pauses a pod that would only
// thrash. Eviction gets what that cannot do. See docs/jobs/parking.md.
package park

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/cgroup"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/qos/policy"
)

// Inputs is what the policy needs from others.
type Inputs struct {
	// Stuck returns how long a pod has stalled at memory.high.
	Stuck func(workload.CgroupPath) (time.Duration, api.Bytes)
	// DiskLimit is what batch work may use of a disk, and zero if it has no limit.
	DiskLimit func(plan.Disk) plan.Rate
}

// Policy follows each batch pod that could be parked.
type Policy struct {
	inputs Inputs
	pods   map[types.UID]*parked
	// pushing is set from the start of a shortage until it is relieved.
	pushing bool
	// criticalFor is how long memory has been nearly exhausted, and tightAt when it last had no room to spare.
	criticalFor time.Duration
	tightAt     time.Time
	status      policy.Parking
}

// New returns a policy that has parked nothing.
func New(inputs Inputs) *Policy { return &Policy{inputs: inputs} }

// Reset forgets the pods, which resumes them.
func (p *Policy) Reset() { *p = Policy{inputs: p.inputs} }

// Status is as of the last full tick.
func (p *Policy) Status() policy.Parking { return p.status }

// Info declares the policy.
func (*Policy) Info() policy.Info {
	return policy.Info{
		Name:       api.FeatureParking,
		EnabledKey: "parking.enabled",
		Enabled:    func(s api.Settings) bool { return s.Parking.Enabled },
		Requires: policy.Requirement{
			Needs: "swap, cgroup v2, and Linux 5.19",
			Fix:   "add swap, and a shortage pauses batch pods where it now evicts them; see docs/jobs/parking.md",
			Check: check,
		},
		Pace: policy.EverySecond,
		// Without an agent, nothing would resume a pod.
		OnAgentExit: policy.ReleaseAtOnce,
	}
}

func check(s *metrics.Snapshot) (string, bool) {
	if s.Swap.Size == 0 {
		return "the node has no swap", false
	}
	for _, file := range []string{cgroup.SwapMaxFile, cgroup.ReclaimFile} {
		if found, ok := policy.CgroupFile("", file)(s); !ok {
			return found, false
		}
	}
	return "the node has " + s.Swap.Size.Mi() + " of swap", true
}

// Decide pushes, pauses and resumes on full ticks.
func (p *Policy) Decide(in *policy.Input) policy.Result {
	if len(in.MemoryScopes) == 0 {
		p.Reset()
		return policy.Result{State: api.StateFailing, Reason: "the node's memory use is unknown, so nothing is parked"}
	}
	pods := p.follow(in)
	result := policy.Result{State: api.StateActive}
	if in.Full {
		result.Reclaims = p.step(in, pods)
	}
	var swapped api.Bytes
	for _, pod := range pods {
		result.Settings = append(result.Settings, pod.settings(p.isTight(in.Time))...)
		swapped += pod.Swapped
	}
	if p.isTight(in.Time) && slices.ContainsFunc(pods, func(pod *parked) bool { return pod.movable(in.Time) > 0 }) {
		result.Settings = append(result.Settings, keepServicesInMemory(in)...)
	}
	result.Reason = fmt.Sprintf("paused pods: %d; batch work has %s in swap, and %s are free",
		len(p.status.PausedAt), swapped.Mi(), in.Swap.Free.Mi())
	return result
}

// follow lists the pods that could bear a pause, with the one to push first at the start.
func (p *Policy) follow(in *policy.Input) (pods []*parked) {
	known := p.pods
	p.pods = map[types.UID]*parked{}
	for _, sample := range in.BatchPods() {
		// A terminating pod keeps its swap, or it would stall at memory.high as it handles its signal.
		if mayPark(sample, in.Settings) || !sample.EndsBy.IsZero() && known[sample.Owner.UID] != nil {
			pod := cmp.Or(known[sample.Owner.UID], new(parked))
			pod.follow(sample, in)
			p.pods[sample.Owner.UID] = pod
			pods = append(pods, pod)
		}
	}
	slices.SortFunc(pods, pushFirst)
	return pods
}

// mayPark leaves out a pod that may not be evicted, since nothing would end its pause.
func mayPark(pod *metrics.PodSample, settings api.Settings) bool {
	own := pod.Overrides.Apply(settings)
	return pod.Memory.OK && pod.WhyNoPause == "" && pod.EndsBy.IsZero() && !pod.Removed && !pod.Starting &&
		!pod.Sandboxed() && !pod.DaemonSet && own.Parking.Enabled && policy.MayEvict(pod, own)
}

// isTight lasts a while after memory was near its threshold, so that the settings do not come and go.
func (p *Policy) isTight(now time.Time) bool { return now.Sub(p.tightAt) < calmTime }

func (p *Policy) step(in *policy.Input, pods []*parked) []plan.Reclaim {
	// longestCritical is how long swap may take to bring a nearly exhausted node back.
	const longestCritical = 5 * time.Second
	room, relief := in.MemoryRoom()
	if room < relief {
		p.tightAt = in.Time
		pauseOne(pods, in.Time)
	} else if !p.isTight(in.Time) {
		resumeOne(pods, room-relief, in.Time)
	}
	p.pushing = room < 0 || p.pushing && room < relief
	p.criticalFor += time.Second
	if !in.MemoryIsCritical() {
		p.criticalFor = 0
	}

	p.status = policy.Parking{PausedAt: map[types.UID]time.Time{}}
	for _, pod := range pods {
		p.status.Spare += pod.movable(in.Time)
		if pod.isPaused() {
			p.status.PausedAt[pod.Owner.UID] = pod.pausedAt
		}
	}
	p.status.Spare = min(p.status.Spare, freeSwap(in.Swap))
	isStuck, hasOutgrown := p.othersStuck(in)
	if p.criticalFor > longestCritical || hasOutgrown {
		p.status.Spare = 0
	}
	switch {
	case isStuck && !hasOutgrown:
		return p.push(in, pods, max(relief, relief-room))
	case !p.pushing:
		pods = slices.DeleteFunc(slices.Clone(pods), func(pod *parked) bool { return !pod.isPaused() })
	}
	return p.push(in, pods, relief-room)
}

// othersStuck looks for a pod that waits for memory, and cannot be parked itself. One that has outgrown its request
// may be leaking, and is left to eviction.
func (p *Policy) othersStuck(in *policy.Input) (isStuck, hasOutgrown bool) {
	for _, pod := range in.BatchPods() {
		if stuck, _ := p.inputs.Stuck(pod.Cgroup); stuck > 0 && p.pods[pod.Owner.UID] == nil {
			isStuck = true
			hasOutgrown = hasOutgrown || pod.MemoryStat.Unreclaimable() > pod.AnyMemoryRequest()
		}
	}
	return isStuck, hasOutgrown
}

// freeSwap leaves a little, since a page that returns from swap may keep its place there.
func freeSwap(swap metrics.Swap) api.Bytes { return max(0, swap.Free-swap.Size/50) }

// push asks for one second's worth.
func (p *Policy) push(in *policy.Input, pods []*parked, need api.Bytes) (reclaims []plan.Reclaim) {
	need = min(need, freeSwap(in.Swap), max(256<<20, in.MemoryScopes[0].Size/50))
	for _, pod := range pods {
		amount := min(need, pod.movable(in.Time))
		if amount <= 0 {
			continue
		}
		need -= amount
		// Recent kernels let writes to swap pass io.max.
		for _, traffic := range pod.DiskTraffic {
			amount = workload.LowerLimit(amount, api.Bytes(p.inputs.DiskLimit(traffic.Disk)))
		}
		// The pushes are made in turn, so only the first is sure of its time.
		if len(reclaims) == 0 {
			pod.expectProgress(in.Time)
		}
		reclaims = append(reclaims, pod.push(max(amount, leastPush), in.Time))
	}
	return reclaims
}
