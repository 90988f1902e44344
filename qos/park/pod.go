package park

import (
	"cmp"
	"slices"
	"time"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/qos/policy"
)

const (
	// A pod that waits for memory this much, for this long, is thrashing.
	stalledPercent api.Percent = 20
	longestStall               = 2 * time.Second
	// calmTime is how long memory must have had room before a pod resumes.
	calmTime = 10 * time.Second
	// settleTime is how long a pod takes to want back what it needs.
	settleTime = time.Minute
	// A pod that gives nothing in so many pushes may take it straight back, and is paused. If it still gives nothing,
	// it has locked its memory, and is left alone for a while.
	mostFailures, failurePause = 3, 10 * time.Minute
	// leastPush is the least that is worth asking for, and about what the kernel keeps of any pod.
	leastPush api.Bytes = 4 << 20
)

// parked is a pod that is parked, or could be.
type parked struct {
	*metrics.PodSample
	// allowance is its swap limit. It follows the pod's size only at a push, so that a leak cannot fill the swap.
	allowance  api.Bytes
	stalledFor time.Duration
	// returned is what has come back from swap since it was first pushed.
	returned api.Bytes
	failures int
	// lastSwapped is as of the last full tick.
	lastSwapped api.Bytes

	pushedAt, failedAt, pausedAt, resumedAt time.Time
}

func (p *parked) isPaused() bool  { return !p.pausedAt.IsZero() }
func (p *parked) size() api.Bytes { return p.MemoryStat.Unreclaimable() + p.Swapped }

// movable is what a push could still free.
func (p *parked) movable(now time.Time) api.Bytes {
	movable := p.MemoryStat.Unreclaimable() - p.MemoryStat.Unswappable
	if movable < 2*leastPush || now.Sub(p.failedAt) < failurePause || !p.EndsBy.IsZero() {
		return 0
	}
	return movable
}

func (p *parked) follow(sample *metrics.PodSample, in *policy.Input) {
	p.PodSample = sample
	if !p.EndsBy.IsZero() {
		p.pausedAt = time.Time{}
	}
	if !in.Full {
		return
	}
	p.stalledFor += time.Second
	if p.Swapped == 0 || p.MemoryPressure.Value < stalledPercent {
		p.stalledFor = 0
	}
	if p.Swapped > p.lastSwapped {
		p.failures = 0
	}
	p.returned += max(0, p.lastSwapped-p.Swapped)
	if in.Time.Sub(p.pushedAt) > settleTime {
		p.returned = 0
	}
	p.lastSwapped = p.Swapped
}

func (p *parked) push(amount api.Bytes, now time.Time) plan.Reclaim {
	p.pushedAt = now
	p.allowance = max(p.allowance, roundUp(p.size()))
	return plan.Reclaim{
		Cgroup: p.Cgroup, Owner: p.Owner, Amount: amount, ToSwap: true, Reason: plan.Reason{Rule: policy.MemoryIsShort},
	}
}

// expectProgress counts a push as failed until the pod has more in swap.
func (p *parked) expectProgress(now time.Time) {
	p.failures++
	if p.failures <= mostFailures {
		return
	}
	p.failures = 0
	if !p.isPaused() {
		p.pausedAt = now
		return
	}
	p.failedAt = now
	if p.Swapped == 0 {
		p.pausedAt = time.Time{}
	}
}

func roundUp(size api.Bytes) api.Bytes {
	const step = 64 << 20
	return (size/step + 1) * step
}

// pushFirst disturbs as few pods as it can, and those that would lose the least if they had to be evicted after all.
func pushFirst(a, b *parked) int {
	stage := func(p *parked) int {
		return slices.Index([]bool{p.isPaused(), p.Swapped > 0, true}, true)
	}
	cost := func(p *parked) float64 { return p.CPUTotal.Used.Seconds() / float64(1+p.size()) }
	return cmp.Or(
		cmp.Compare(stage(a), stage(b)), cmp.Compare(a.Priority, b.Priority), cmp.Compare(cost(a), cost(b)),
		cmp.Compare(a.Owner.UID, b.Owner.UID),
	)
}

// isThrashing also finds a pod that takes its memory back without much of a wait, or on a kernel without PSI.
func (p *parked) isThrashing() bool {
	return !p.isPaused() && p.EndsBy.IsZero() && (p.stalledFor >= longestStall || p.returned > p.size()/2)
}

// pauseOne leaves the others a second to gain from the room.
func pauseOne(pods []*parked, now time.Time) {
	if i := slices.IndexFunc(pods, (*parked).isThrashing); i >= 0 {
		pods[i].pausedAt = now
	}
}

// resumeOne takes the pod with the most to lose, of those whose memory fits.
func resumeOne(pods []*parked, room api.Bytes, now time.Time) {
	for _, pod := range pods {
		if now.Sub(pod.resumedAt) < settleTime {
			room -= pod.Swapped
		}
	}
	for _, pod := range slices.Backward(pods) {
		if pod.isPaused() && pod.Swapped <= room {
			*pod = parked{PodSample: pod.PodSample, lastSwapped: pod.Swapped, resumedAt: now}
			return
		}
	}
}

// settings let every pod swap while memory is tight, so that a surge which outruns the agent kills nothing.
// The kubelet gives a container swap by its ordinary memory request, and by default gives none.
func (p *parked) settings(isTight bool) (settings []plan.Setting) {
	if !isTight && !p.isPaused() && (p.EndsBy.IsZero() || p.Swapped == 0) {
		p.allowance = 0
		return nil
	}
	p.allowance = cmp.Or(p.allowance, roundUp(max(p.size(), p.AnyMemoryRequest())))
	reason := plan.Reason{Rule: "memory is nearly short, and batch work is the first to swap"}
	for _, c := range p.Running {
		settings = append(settings, plan.Setting{
			Cgroup: c.Cgroup, Value: plan.SwapMax(p.allowance).AsFloor(), Owner: p.Owner.WithContainer(c.Name),
			Reason: reason, EventLevel: plan.NoEvents,
		})
	}
	if p.isPaused() {
		settings = append(settings, plan.Setting{
			Cgroup: p.Cgroup, Value: plan.Paused(), Owner: p.Owner, Reason: plan.Reason{Rule: policy.MemoryIsShort},
		})
	}
	return settings
}
