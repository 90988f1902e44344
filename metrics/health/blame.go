package health

import (
	"slices"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/metrics"
)

// resource is something that pods compete for.
type resource int

const (
	cpu resource = iota
	memory
	disk
	network
	resourceCount
)

// use is in millicores, bytes, or bytes a second.
func (r resource) use(s *metrics.Snapshot, pod *metrics.PodSample) float64 {
	switch r {
	case cpu:
		return float64(pod.CPU.Value)
	case memory:
		return float64(pod.Memory.Value)
	case disk:
		return float64(metrics.Flow{Bytes: diskBytes(pod), Operations: pod.DiskUse.Operations.Value}.Cost())
	default:
		return float64(onLink(s, pod, plan.Inbound) + onLink(s, pod, plan.Outbound))
	}
}

// onLink estimates the part of a pod's traffic that crosses the link. Only a limit tells that apart. But the more a
// pod moves beyond what the link carries, the likelier it is that its traffic stays on the node.
func onLink(s *metrics.Snapshot, pod *metrics.PodSample, direction plan.Direction) plan.Rate {
	rate, link := pod.Network.OffNode[direction], s.Link[direction].Value
	if rate <= link {
		return rate
	}
	return link * link / rate
}

func diskBytes(pod *metrics.PodSample) plan.Rate {
	return pod.DiskUse.Read.Value + pod.DiskUse.Written.Value
}

// busyFrom is the use under which neighbours cannot be a cause.
func (r resource) busyFrom(s *metrics.Snapshot) float64 {
	switch r {
	case cpu:
		return float64(s.Topology.Capacity() / 10)
	case memory:
		return float64(s.MemoryCapacity.Value / 10)
	case disk:
		return float64(plan.MiBPerSecond)
	default:
		return float64(5 * plan.MbitPerSecond)
	}
}

// limitedBy lists the policies that hold batch work back on the resource.
func (r resource) limitedBy() []api.FeatureName {
	return [resourceCount][]api.FeatureName{
		cpu:     {api.FeatureCPUSuppress, api.FeatureTailLatency},
		memory:  {api.FeatureMemoryThrottle},
		disk:    {api.FeatureDiskQoS},
		network: {api.FeatureNetworkQoS},
	}[r]
}

// rivalUse is the part of a neighbour's use that can be in a pod's way.
func (r resource) rivalUse(s *metrics.Snapshot, neighbour, pod *metrics.PodSample) float64 {
	sharesDisk := func(t metrics.DiskTraffic) bool {
		return slices.ContainsFunc(pod.DiskTraffic, func(own metrics.DiskTraffic) bool { return own.Disk == t.Disk })
	}
	if neighbour == pod || r == disk && !slices.ContainsFunc(neighbour.DiskTraffic, sharesDisk) {
		return 0
	}
	return r.use(s, neighbour)
}

// rivals sums a pod's neighbours. others includes the node's daemons, where their use is known.
func (r resource) rivals(s *metrics.Snapshot, pod *metrics.PodSample) (batch, others float64) {
	for i := range s.Pods {
		if neighbour := &s.Pods[i]; neighbour.Batch() {
			batch += r.rivalUse(s, neighbour, pod)
		} else {
			others += r.rivalUse(s, neighbour, pod)
		}
	}
	if r == cpu {
		others = max(others, float64(s.Node.CPU.Value)-batch-r.use(s, pod))
	}
	return batch, others
}

// resourceOf is what a symptom is a shortage of. For a missed target, it is the one on which batch work is busiest
// for its kind.
func resourceOf(symptom Symptom, s *metrics.Snapshot, pod *metrics.PodSample) resource {
	switch symptom {
	case CPUWait, Throttling:
		return cpu
	case MemoryStall:
		return memory
	case DiskStall:
		return disk
	case NetworkDelay:
		return network
	default:
		return slices.MaxFunc([]resource{cpu, disk, network}, func(a, b resource) int {
			batchA, _ := a.rivals(s, pod)
			batchB, _ := b.rivals(s, pod)
			return int(batchA/a.busyFrom(s) - batchB/b.busyFrom(s))
		})
	}
}

// causeOf blames one bad second. excess is how far the level is above the usual one.
func causeOf(symptom Symptom, excess Level, s *metrics.Snapshot, pod *metrics.PodSample) Cause {
	const nearLimit, saturated, suspectShare = 90, 80, 0.2
	r := resourceOf(symptom, s, pod)
	batch, others := r.rivals(s, pod)
	busy := r.busyFrom(s)
	capacity := s.Topology.Capacity()
	switch {
	case symptom == Throttling, symptom == TargetMissed && pod.Throttled.Value > 0:
		return OwnLimit
	case r == memory && pod.MemoryLimit > 0 && pod.MemoryStat.Used >= api.Percent(nearLimit).OfBytes(pod.MemoryLimit):
		return OwnLimit
	case r == disk && len(pod.Overrides.Limits.Disks) > 0 && batch < busy:
		return OwnLimit
	case symptom == CPUWait && Level(metrics.StealFactor*s.Stolen.Value) >= excess/2:
		return Hypervisor
	case r == cpu && others+r.use(s, pod) >= float64(api.Percent(saturated).Of(capacity)):
		// The node would be full without batch work.
	case batch >= busy && batch >= suspectShare*(batch+others+r.use(s, pod)):
		return Batch
	}
	if symptom != TargetMissed && others >= busy && others >= r.use(s, pod)/2 {
		return OtherServices
	}
	return Itself
}
