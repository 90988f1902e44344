package lend

import (
	"cmp"
	"math"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/qos/policy"
)

const mebibyte api.Bytes = 1 << 20

// supply is what a node has of a resource.
type supply[T api.Millicores | api.Bytes] struct {
	// shared is the part of capacity that batch work can reach.
	capacity, shared, allocatable T
	// unit is what the terms are rounded to, so that the published ones add up.
	unit T
}

func cpuSupply(in *policy.Input) supply[api.Millicores] {
	cpu := supply[api.Millicores]{capacity: in.Topology.Capacity(), shared: in.CPU.Capacity, unit: 1}
	// CPUs that are neither shared nor a pod's, such as isolated ones, count as reserved.
	forPods := cpu.shared
	for i := range in.Pods {
		forPods += in.ExclusiveCPU(in.Pods[i].Pod)
	}
	cpu.allocatable = workload.LowerLimit(in.Allocatable.CPU, forPods)
	return cpu
}

func memorySupply(s *metrics.Snapshot) supply[api.Bytes] {
	size := s.MemoryCapacity.Value
	if len(s.MemoryScopes) > 0 {
		size = s.MemoryScopes[0].Size
	}
	return supply[api.Bytes]{capacity: size, shared: size, allocatable: s.Allocatable.Memory, unit: mebibyte}
}

func newSum[T api.Millicores | api.Bytes](
	rule api.LendingRule, s supply[T], share api.Percent, predicted, unused, system T,
) *plan.Sum[T] {
	round := func(n T) T { return T(math.Round(float64(n)/float64(s.unit))) * s.unit }
	sum := &plan.Sum[T]{
		Rule: rule, Capacity: round(s.capacity), Margin: round(T(float64(s.shared) * float64(100-share) / 100)),
		Predicted: round(predicted), UnusedRequests: round(unused),
		UnusedReserved: round(max(0, s.capacity-cmp.Or(s.allocatable, s.capacity)-system)),
	}
	sum.Lendable = max(0, sum.Capacity-sum.Margin-sum.Needed())
	return sum
}

// nextOffer is either the target or the old offer.
func nextOffer[T api.Millicores | api.Bytes](capacity, offered, target T, due bool) T {
	move := float64(target-offered) / float64(capacity)
	if move < -largeMove || due && (math.Abs(move) > smallMove || target == 0) {
		return target
	}
	return offered
}
