package lend

import (
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/qos/policy"
)

const (
	// maxUnreadSeconds is how many seconds without readings stop lending.
	maxUnreadSeconds = 5
	// smoothing is the weight of a new second in a mean over about a minute.
	smoothing = 1.0 / 60
)

// demand follows all the node's work that is not batch.
type demand struct {
	forecast metrics.Forecast
	// memory holds the last few seconds' use, of which the lowest counts. A batch pod that ends
	// between the node's reading and its own makes a false spike, which must not become a day's peak.
	memory [5]api.Bytes
	// system and pods hold smoothed CPU, and memory as it is now.
	system workload.Amount
	pods   map[types.UID]workload.Amount
	// seen is set after the first reading, and unreadSeconds counts the seconds since the last.
	seen          bool
	unreadSeconds int
}

func (d demand) step(
	s *metrics.Snapshot, settings api.Settings, reservedCache func(*metrics.PodSample, api.Settings) api.Bytes,
) demand {
	if !s.Full {
		return d
	}
	// With mismatched cgroup drivers, no pod could be told from the system, and no borrower held to its limits.
	if !s.Node.CPU.OK || len(s.MemoryScopes) == 0 || s.CgroupDriverMismatch {
		d.unreadSeconds++
		return d
	}
	smooth := func(old, now api.Millicores) api.Millicores {
		if !d.seen {
			return now
		}
		return old + (now-old)*smoothing
	}
	pods := make(map[types.UID]workload.Amount, len(d.pods))
	system := s.MemoryScopes[0].Used
	inPods := api.Bytes(0)
	for i := range s.Pods {
		pod := &s.Pods[i]
		if !pod.Memory.OK {
			continue
		}
		system -= pod.MemoryStat.Unreclaimable() + s.Swap.MemoryFor(pod.Swapped)
		if !pod.Batch() {
			// What a service has in swap, it may need again at any moment.
			use := workload.Amount{
				CPU:    smooth(d.pods[pod.Owner.UID].CPU, pod.CPU.Value),
				Memory: pod.MemoryStat.Unreclaimable() + pod.Swapped + reservedCache(pod, settings),
			}
			pods[pod.Owner.UID] = use
			inPods += use.Memory
		}
	}
	d.system = workload.Amount{CPU: smooth(d.system.CPU, s.System().CPU.Value), Memory: max(0, system)}
	d.pods = pods

	for i := range d.memory {
		if d.seen && i+1 < len(d.memory) {
			d.memory[i] = d.memory[i+1]
		} else {
			d.memory[i] = d.system.Memory + inPods
		}
	}
	d.forecast = d.forecast.Add(s.Time, workload.Amount{CPU: s.Protected().CPU.Value, Memory: slices.Min(d.memory[:])})
	d.seen = true
	d.unreadSeconds = 0
	return d
}

// expected returns a rule's prediction, and the unused part of the requests of those pods that count
// at their full request. What these pods use is in the prediction already.
func (d demand) expected(in *policy.Input, rule api.LendingRule) (predicted, unused workload.Amount) {
	s := in.Snapshot
	settings := in.Settings
	now := d.system
	for i := range s.Pods {
		pod := &s.Pods[i]
		// A placeholder's requests are for its borrower to use.
		if pod.Batch() || pod.Held.For != "" {
			continue
		}
		use := d.pods[pod.Owner.UID]
		now = now.Plus(use)
		isNew := pod.Starting || s.Time.Sub(pod.Started) < settings.Lending.NewPodAge
		// Batch work cannot run on an exclusive pod's CPUs, however idle.
		counts := workload.Amount{CPU: in.ExclusiveCPU(pod.Pod)}
		if isNew || rule == api.LendByRequest || !pod.Overrides.Apply(settings).Lending.Enabled {
			counts = counts.Max(workload.Amount{CPU: pod.Request, Memory: pod.MemoryRequest})
		}
		// CPU that was lent in error is taken back at once. Memory is taken back only by evictions.
		if rule == api.LendByPeak && !d.forecast.KnowsADay() {
			counts.Memory = pod.MemoryRequest
		}
		unused = unused.Plus(workload.Amount{CPU: max(0, counts.CPU-use.CPU), Memory: max(0, counts.Memory-use.Memory)})
	}
	switch rule {
	case api.LendByPeak:
		predicted, _ = d.forecast.Peak()
	case api.LendByUsage:
		predicted = d.forecast.Mean()
	case api.LendByRequest:
		predicted = now
	}
	return predicted, unused
}
