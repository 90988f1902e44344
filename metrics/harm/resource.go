package harm

import (
	"cmp"
	"slices"

	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/metrics"
)

// Kind is a kind of resource.
type Kind int

// The kinds.
const (
	CPU Kind = iota
	Memory
	Disk
	Link
)

// Resource is something that pods compete for: the CPUs, the memory, one disk or one direction of the link.
type Resource struct {
	Kind Kind
	// Disk is empty if a pod waits for a disk on which it has no traffic of its own.
	Disk      plan.Disk
	Direction plan.Direction
}

// resourcesOf lists those that a pod can use.
func resourcesOf(pod *metrics.PodSample) []Resource {
	all := []Resource{
		{Kind: CPU}, {Kind: Memory}, {Kind: Link, Direction: plan.Inbound}, {Kind: Link, Direction: plan.Outbound},
	}
	for _, traffic := range pod.DiskTraffic {
		all = append(all, Resource{Kind: Disk, Disk: traffic.Disk})
	}
	return all
}

// use is in busy neighbours: under 1, a pod cannot be a cause.
func (r Resource) use(s *metrics.Snapshot, pod *metrics.PodSample) float64 {
	switch r.Kind {
	case CPU:
		return ofCPU(s, float64(pod.CPU.Value))
	case Memory:
		return 10 * float64(pod.Memory.Value) / float64(max(1, s.MemoryCapacity.Value))
	case Disk:
		var cost plan.Rate
		for _, traffic := range pod.DiskTraffic {
			if traffic.Disk == r.Disk {
				cost += traffic.Cost()
			}
		}
		return float64(cost / plan.MiBPerSecond)
	default:
		return float64(onLink(s, pod, r.Direction) / (5 * plan.MbitPerSecond))
	}
}

// wholeCPU is the use of all a node's CPUs.
const wholeCPU = 10

func ofCPU(s *metrics.Snapshot, millicores float64) float64 {
	return wholeCPU * millicores / float64(max(1, s.Topology.Capacity()))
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

// rivals sums the use of a pod's neighbours.
func (r Resource) rivals(s *metrics.Snapshot, pod *metrics.PodSample) (batch, services float64) {
	for i := range s.Pods {
		if neighbour := &s.Pods[i]; neighbour.Batch() {
			batch += r.use(s, neighbour)
		} else if neighbour != pod {
			services += r.use(s, neighbour)
		}
	}
	return batch, services
}

// BatchIsAtWork is true for batch work that a limit holds down, and false once it has stopped by itself.
func (r Resource) BatchIsAtWork(s *metrics.Snapshot) bool {
	batch, _ := r.rivals(s, nil)
	return batch >= 0.25
}

// busiestWithBatch picks the resource on which batch work is busiest for its kind.
func busiestWithBatch(s *metrics.Snapshot, among []Resource) Resource {
	return slices.MaxFunc(among, func(a, b Resource) int {
		batchA, _ := a.rivals(s, nil)
		batchB, _ := b.rivals(s, nil)
		return cmp.Compare(batchA, batchB)
	})
}
