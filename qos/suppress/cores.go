package suppress

import (
	"cmp"
	"math"
	"slices"

	"k8s.io/utils/cpuset"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/qos/policy"
	"github.com/headroom-dev/headroom/topology"
)

const (
	// coreMargin is the room that protected load gets to grow in, and idleLoad
	// the load that is not worth a core.
	coreMargin                = 0.25
	idleLoad   api.Millicores = 100
	// peakDecay frees cores over tens of seconds after the load has fallen.
	peakDecay = 0.95
	// stickiness is how much busier a batch core must be than another before the
	// two are swapped, since a move costs batch work its caches.
	stickiness api.Millicores = 250
)

// coreLoad is how much protected pods run, and where.
type coreLoad struct {
	peak  api.Millicores
	byCPU map[int]api.Millicores
}

func (c coreLoad) step(s *metrics.Snapshot, protected api.Millicores) coreLoad {
	if !s.Full {
		return c
	}
	next := coreLoad{peak: max(protected, c.peak*peakDecay), byCPU: map[int]api.Millicores{}}
	// Each thread's CPU is sampled only once a second, so the load is smoothed.
	const weight = 0.3
	for cpu, load := range c.byCPU {
		if load >= 1 {
			next.byCPU[cpu] = load * (1 - weight)
		}
	}
	for _, load := range s.ProtectedLoad {
		next.byCPU[load.CPU] += load.Used * weight
	}
	return next
}

// needed is protected pods' load with room to grow. Many threads vary less together, so the room follows its root.
func (c coreLoad) needed() api.Millicores {
	return c.peak + min(coreMargin*c.peak, api.Millicores(math.Sqrt(float64(c.peak*coreMargin*1000))))
}

// reserve is how many cores protected pods need for each busy thread to have
// one to itself, as the kernel would arrange on an otherwise idle machine.
func (c coreLoad) reserve() int { return int(math.Ceil(float64(max(0, c.needed()-idleLoad)) / 1000)) }

// rank orders the usable cores for batch work: the least protected load first,
// then the cores that it already has, then the highest numbered, away from CPU 0 and its housekeeping.
func (c coreLoad) rank(in *policy.Input, current cpuset.CPUSet) []cpuset.CPUSet {
	type candidate struct {
		cpus cpuset.CPUSet
		cost api.Millicores
	}
	var candidates []candidate
	usable := in.CPUSets.Usable
	if in.Pins.Any() {
		usable = in.Pins.Batch
	}
	usable = usable.Difference(in.CPUSets.Isolated)
	for _, core := range slices.Backward(in.Topology.Cores) {
		core = core.Intersection(usable)
		if core.IsEmpty() {
			continue
		}
		var cost api.Millicores
		for _, cpu := range core.UnsortedList() {
			cost += c.byCPU[cpu]
		}
		if core.IsSubsetOf(current) {
			cost -= stickiness
		}
		candidates = append(candidates, candidate{core, cost})
	}
	slices.SortStableFunc(candidates, func(a, b candidate) int { return cmp.Compare(a.cost, b.cost) })
	ranked := make([]cpuset.CPUSet, len(candidates))
	for i, c := range candidates {
		ranked[i] = c.cpus
	}
	return ranked
}

// coresCovering counts the ranked cores that it takes to reach an amount of CPU.
func coresCovering(ranked []cpuset.CPUSet, amount api.Millicores) int {
	var total api.Millicores
	for i, core := range ranked {
		total += topology.Capacity(core)
		if total >= amount {
			return i + 1
		}
	}
	return len(ranked)
}

// coresWithin counts the ranked cores that fit in an amount of CPU, and at least one.
func coresWithin(ranked []cpuset.CPUSet, amount api.Millicores) int {
	count := coresCovering(ranked, amount)
	if count > 1 && topology.Capacity(cpuset.New().Union(ranked[:count]...)) > amount {
		return count - 1
	}
	return count
}
