package evict

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/qos/policy"
)

// minStuck is how long a pod waits at memory.high before that counts as pressure.
const minStuck = 3 * time.Second

// shortage is a lack of memory or CPU that evictions would cure.
type shortage struct {
	reason plan.Reason
	// need is how much must be freed, in bytes or millicores. It is zero if there is no shortage.
	need float64
	// critical is set once memory is so short that even a moment's relief is worth an eviction.
	critical bool
	// asCandidate says what evicting a pod would free, and format prints such an amount.
	asCandidate func(*metrics.PodSample) candidate
	format      func(float64) string
	// mayGo reports whether a pod may be evicted for this shortage.
	mayGo func(*metrics.PodSample) bool
	// longestGrace bounds a victim's grace period.
	longestGrace time.Duration
}

// cannotWaitFor reports a terminating pod that has far more of its grace period left than a victim would get.
func (s shortage) cannotWaitFor(pod *metrics.PodSample, now time.Time) bool {
	return pod.EndsBy.After(now) && pod.EndsBy.Sub(now)-endingGrace > s.longestGrace
}

// memoryShortage never counts page cache as use. A batch pod stuck at memory.high
// counts as a shortage too: it could grow only into services' memory.
func (p *Policy) memoryShortage(in *policy.Input) shortage {
	config := in.Settings.Eviction.Memory
	short := shortage{
		asCandidate: func(pod *metrics.PodSample) candidate {
			if !pod.Memory.OK {
				return candidate{}
			}
			own := pod.MemoryStat.Unreclaimable()
			excess := own + pod.Swapped - pod.AnyMemoryRequest()
			stuck, _ := p.inputs.Stuck(pod.Cgroup)
			return candidate{
				pod: pod, frees: float64(own + in.Swap.MemoryFor(pod.Swapped)), excess: float64(excess),
				isCause: stuck > 0 && excess > 0,
			}
		},
		format:       func(n float64) string { return api.Bytes(n).Mi() },
		mayGo:        func(*metrics.PodSample) bool { return true },
		longestGrace: in.Settings.Eviction.MaxGracePeriod,
	}
	if !config.Enabled {
		return short
	}
	scope, room := in.TightestScope(config.ThresholdPercent)
	relief := config.ReliefPercent.OfBytes(scope.Size)
	if room < 0 {
		short.critical = in.MemoryIsCritical()
		short.need = float64(relief - room)
		short.reason = plan.Reason{
			Rule:      policy.MemoryIsShort,
			Measured:  fmt.Sprintf("%s in use without page cache", scope.Used.Mi()),
			Threshold: fmt.Sprintf("%v of %s for %s", config.ThresholdPercent, scope.Size.Mi(), scope.Name),
			Public:    true,
		}
		return short
	}
	for _, pod := range in.BatchPods() {
		_, isPaused := p.inputs.Parking(in).PausedAt[pod.Owner.UID]
		if stuck, high := p.inputs.Stuck(pod.Cgroup); stuck >= minStuck && pod.EndsBy.IsZero() && !isPaused {
			short.need = float64(relief)
			short.reason = plan.Reason{
				Rule:      "batch work needs more memory than the node can spare",
				Pod:       pod.Owner,
				Measured:  fmt.Sprintf("has been stuck for %v with %s", stuck, pod.MemoryStat.Unreclaimable().Mi()),
				Threshold: "a memory.high of " + high.Mi(),
			}
		}
	}
	return short
}

// afterParking is what is left for eviction: a shortage that swap cannot end, or else a pod that was paused too long.
func (p *Policy) afterParking(in *policy.Input, short shortage) shortage {
	parking := p.inputs.Parking(in)
	short.need = max(0, short.need-float64(parking.Spare))
	// Getting under the threshold is enough, if that loses no work.
	if room, _ := in.MemoryRoom(); room < 0 && room+parking.Spare > 0 {
		short.need = 0
	}
	if short.need > 0 {
		return short
	}
	longest := in.Settings.Parking.MaxPause
	for _, pod := range in.BatchPods() {
		at, isPaused := parking.PausedAt[pod.Owner.UID]
		if isPaused && in.Time.Sub(at) >= longest && !in.Time.Before(p.blocked[pod.Owner.UID]) {
			return overdue(pod, short, longest)
		}
	}
	return short
}

// overdue is a shortage that only one pod's eviction ends.
func overdue(pod *metrics.PodSample, short shortage, longest time.Duration) shortage {
	short.need = float64(1 + pod.MemoryStat.Unreclaimable() + pod.Swapped)
	short.critical = true
	short.reason = plan.Reason{
		Rule: "the pod has been paused too long, and services still need the room", Public: true,
		Measured: "it has " + pod.Swapped.Mi() + " in swap", Threshold: longest.String(),
	}
	frees := short.need
	short.asCandidate = func(other *metrics.PodSample) candidate {
		if other.Owner != pod.Owner {
			return candidate{}
		}
		return candidate{pod: other, frees: frees}
	}
	return short
}

// cpuShortage looks only at batch pods that want more CPU than the node gives them: an idle one is not
// starved, nor one at its own limit, and one that requests nothing was promised nothing. It needs
// enough requests gone for the rest to get twice the threshold.
func (p *Policy) cpuShortage(in *policy.Input) shortage {
	config := in.Settings.Eviction.CPU
	short := shortage{
		asCandidate: func(pod *metrics.PodSample) candidate {
			wantsMore := pod.CPUPressure.Value >= 50 || pod.Throttled.Value >= 90
			if !wantsMore || !pod.Batch() || !pod.CPU.OK || atOwnLimit(p.inputs.WithLimits(pod, in.Settings)) {
				return candidate{}
			}
			// If any of several pods would be enough, the smallest loses the least work.
			request := float64(max(pod.Request, pod.Borrowed.CPU))
			return candidate{pod: pod, frees: request, excess: -request}
		},
		format: func(n float64) string { return api.Millicores(n).String() + " of requests" },
		// The point is to run the work on another node. Nothing would replace a pod with no controller,
		// and a DaemonSet's would come straight back.
		mayGo: func(pod *metrics.PodSample) bool { return pod.Controller != "" && !pod.DaemonSet },
		// No service is in danger.
		longestGrace: math.MaxInt64,
	}
	var requested, got api.Millicores
	for i := range in.Pods {
		if c := short.asCandidate(&in.Pods[i]); c.frees > 0 {
			requested += api.Millicores(c.frees)
			got += c.pod.CPU.Value
		}
	}
	// A limit for an experiment or a target must cost batch work time, and never the work that it has done.
	limited, onPurpose := p.inputs.BatchIsLimited()
	scarce := (limited || in.CPU.Crowded()) && !onPurpose
	if config.Enabled && in.Node.CPU.OK && scarce && got < config.StarvedPercent.Of(requested) {
		short.need = float64(requested) - float64(got)*100/float64(2*config.StarvedPercent)
		short.reason = plan.Reason{
			Rule:      "batch work is starved of CPU",
			Measured:  fmt.Sprintf("waiting pods get %v of the %v that they request", got, requested),
			Threshold: fmt.Sprintf("%v for %v", config.StarvedPercent, config.StarvedFor),
		}
	}
	return short
}

// atOwnLimit reports a pod that would run no faster on another node.
func atOwnLimit(pod *metrics.PodSample) bool {
	// A second's reading covers nine to eleven quota periods.
	const nearly api.Percent = 75
	reaches := func(used, limit api.Millicores) bool { return limit > 0 && used >= nearly.Of(limit) }
	return reaches(pod.CPU.Value, pod.Limit) ||
		slices.ContainsFunc(pod.Running, func(c metrics.ContainerSample) bool { return reaches(c.CPU.Value, c.Limit) })
}
