package policy

import (
	"slices"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/metrics/harm"
)

const (
	// crowdedPercent is the use of the shared CPUs below which batch work is not suspected.
	crowdedPercent api.Percent = 50
	// saturatedPercent is the use by other work above which the lowest weight may get nothing.
	saturatedPercent api.Percent = 80
)

// CPUUsage covers the last second. The fields that end in Recent cover the time since the last tick.
type CPUUsage struct {
	// Capacity is that of the CPUs which batch work can reach, and Shared is the use of them.
	// A node that is mostly held by exclusive pods can look idle while those are full.
	Capacity, Shared, SharedRecent api.Millicores
	Batch, BatchRecent             api.Millicores
	// Protected leaves out exclusive pods.
	Protected api.Millicores
	// Floor is what batch work is always allowed.
	Floor api.Millicores
}

// MeasureCPU works out an Input's CPU, from its other fields.
func (in *Input) MeasureCPU() CPUUsage {
	use := CPUUsage{Capacity: in.SharedCapacity() - in.Pins.AllExclusive()}
	use.Floor = in.Settings.CPU.Suppress.MinPercent.Of(use.Capacity)
	var podsRecent, exclusive, exclusiveRecent api.Millicores
	for i := range in.Pods {
		pod := &in.Pods[i]
		second := pod.CPU.Value
		recent := second
		if pod.Recent.Span > 0 {
			recent = pod.Recent.CPU
		}
		podsRecent += recent
		held := in.ExclusiveCPU(pod.Pod)
		exclusive += min(second, held)
		exclusiveRecent += min(recent, held)
		if pod.Batch() {
			use.Batch += second
			use.BatchRecent += recent
		} else {
			use.Protected += second
		}
	}
	node := in.Node.CPU.Value
	nodeRecent := node
	if in.NodeRecent.Span > 0 {
		nodeRecent = in.NodeRecent.CPU
	}
	// The v2 root is sampled at timer ticks, and can fall short of its children's exact sum.
	use.Shared = max(node, use.Batch+use.Protected) - exclusive
	use.SharedRecent = max(nodeRecent, podsRecent) - exclusiveRecent
	use.Protected = max(0, use.Protected-exclusive)
	return use
}

// ExclusiveCPU is the CPU that a pod keeps from batch work, by our pins or the kubelet's.
func (in *Input) ExclusiveCPU(pod *workload.Pod) api.Millicores {
	return in.Pins.Exclusive(pod.Owner.UID) + in.CPUSets.HeldByKubelet(pod.Key)
}

// CPUIsKnown is false on the first tick, and while the node cannot be read.
func (in *Input) CPUIsKnown() bool { return in.Node.CPU.OK && !in.Topology.CPUs.IsEmpty() }

// QuietBatch is the CPU use up to which batch work counts as idle. It is the floor, plus a twentieth
// of the CPUs for the error of a short reading.
func (u CPUUsage) QuietBatch() api.Millicores { return u.Floor + u.Capacity/20 }

// Crowded reports whether the shared CPUs were busy enough in the last second for a pod to wait.
func (u CPUUsage) Crowded() bool { return u.Shared >= crowdedPercent.Of(u.Capacity) }

// Saturated reports whether other work leaves the lowest weight next to nothing.
func (u CPUUsage) Saturated() bool { return u.Shared-u.Batch >= saturatedPercent.Of(u.Capacity) }

// BatchIsSuspect reports whether batch work could be why a pod waits.
// While batch work is limited, that alone can make the node look empty.
func (u CPUUsage) BatchIsSuspect(limited bool) bool {
	return u.BatchRecent > u.QuietBatch() && (limited || u.SharedRecent >= crowdedPercent.Of(u.Capacity))
}

// Lateness returns the tolerance for late wake-ups, which is latePercent times a factor. It is zero for another
// signal, and on CPUs that are not crowded. While batch work is limited, that alone can make them look empty.
func (in *Input) Lateness(factor api.Percent, limited bool) func(*harm.Signal) harm.Level {
	// Pressure also counts prompt wake-ups.
	const promptPressure = 5
	isService := func(pod metrics.PodSample) bool { return pod.Class.Base() == api.ClassLatency || pod.Pinnable() }
	// A step for a log shipper could slow the services that the operator has named.
	onlyServices := slices.ContainsFunc(in.Pods, isService)
	tolerance := harm.Level(factor * in.Settings.CPU.Tail.LatePercent)
	return func(s *harm.Signal) harm.Level {
		switch {
		case s.Symptom != harm.CPUWait || onlyServices && !isService(*s.Pod) || !limited && !in.CPU.Crowded():
			return 0
		case !s.Pod.RunQueue.Known:
			return tolerance + promptPressure
		}
		return tolerance
	}
}
