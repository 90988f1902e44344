package load

import (
	"math"

	"github.com/headroom-dev/headroom/internal/workload"
)

// tolerance is how far a node's share of a resource may exceed the cluster's mean before the node is penalized.
const tolerance = 0.1

// shape matches a pod's mix of CPU and memory to what nodes have left. The idea is from
// Zhang et al., "ATASL", Future Generation Computer Systems, 2025; the formulas are ours.
type shape struct {
	batch bool
	need  workload.Amount
	// cluster is the sum of what is allocatable: the scale on which CPU and memory compare.
	cluster workload.Amount
	// mean is the fraction of the cluster that is taken, and pod the fraction that the pod needs.
	mean, pod Share
}

func newShape(nodes []entry, c *cycle, pod *workload.Pod) *shape {
	s := &shape{batch: c.batch, need: c.need.Max(workload.Amount{CPU: pod.Request, Memory: pod.MemoryRequest})}
	var taken workload.Amount
	for i := range nodes {
		s.cluster = s.cluster.Plus(nodes[i].allocatable)
		taken = taken.Plus(s.taken(&nodes[i].node))
	}
	s.mean = ShareOf(taken, s.cluster)
	s.pod = ShareOf(s.need, s.cluster)
	return s
}

// taken is the larger of a node's load and its requests, since either can fill it.
func (s *shape) taken(n *node) workload.Amount { return n.load(s.batch).Max(n.requested) }

// rate returns a node's merit, and whether it is of the pod's type.
func (s *shape) rate(n *node, headroom float64) (merit float64, matched bool) {
	taken := s.taken(n)
	left := ShareOf(n.allocatable.Less(taken), s.cluster)
	after := ShareOf(taken.Plus(s.need), n.allocatable)
	var fit float64
	if left != (Share{}) {
		dotProduct := s.pod.CPU*left.CPU + s.pod.Memory*left.Memory
		fit = dotProduct / (math.Hypot(s.pod.CPU, s.pod.Memory) * math.Hypot(left.CPU, left.Memory))
	}
	penalty := max(0, after.CPU-s.mean.CPU-tolerance) + max(0, after.Memory-s.mean.Memory-tolerance)
	// A pod or a node with no dominant resource matches both types.
	return (fit+headroom)/2 - penalty, (s.pod.CPU-s.pod.Memory)*(left.CPU-left.Memory) >= 0
}
