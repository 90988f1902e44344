package cpualloc

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/utils/cpuset"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/topology"
)

// searchAreas lists where to look, the best first: near the pod's GPUs; where all its
// containers are together; where its memory fits; and anywhere.
func (a *assignment) searchAreas(
	pod *workload.Pod, requests, others []plan.Pin, near []int,
) (searchAreas []cpuset.CPUSet) {
	var memory api.Bytes
	for _, wanted := range requests {
		memory += wanted.Memory
	}
	own := slices.DeleteFunc(slices.Clone(others), func(pin plan.Pin) bool { return pin.Owner.UID != pod.Owner.UID })
	several := len(own)+len(requests) > 1
	single := requests[0].Request.SingleNode
	bound := plan.BoundMemory(others)
	free := a.allowed.Difference(held(others))

	nodes := slices.DeleteFunc(slices.Clone(a.Topology.Nodes), func(n topology.Node) bool { return n.CPUs.IsEmpty() })
	slices.SortStableFunc(nodes, func(a, b topology.Node) int {
		return a.CPUs.Intersection(free).Size() - b.CPUs.Intersection(free).Size()
	})
	var nearby, roomy []cpuset.CPUSet
	for _, node := range nodes {
		if slices.Contains(near, node.ID) && (!single || held(own).IsSubsetOf(node.CPUs)) {
			nearby = append(nearby, node.CPUs)
		}
		spare, known := a.SpareMemory[node.ID]
		if node.Memory-bound[node.ID] >= memory && (!known || spare >= memory) && held(own).IsSubsetOf(node.CPUs) {
			roomy = append(roomy, node.CPUs)
		}
	}
	for _, group := range [][]cpuset.CPUSet{nearby, roomy} {
		if several {
			searchAreas = append(searchAreas, group...)
		}
		if len(group) > 0 && (!several || !single) {
			searchAreas = append(searchAreas, cpuset.New().Union(group...))
		}
	}
	if several && single {
		for _, node := range nodes {
			if held(own).IsSubsetOf(node.CPUs) {
				searchAreas = append(searchAreas, node.CPUs)
			}
		}
		if len(searchAreas) > 0 {
			return searchAreas
		}
	}
	return append(searchAreas, a.allowed)
}

// place chooses CPUs from within for each request, and returns the new pins after the others.
func (a *assignment) place(requests, others []plan.Pin, within cpuset.CPUSet) (pins []plan.Pin, err error) {
	pins = slices.Clone(others)
	for _, pin := range requests {
		pin.Choice, err = a.Topology.Choose(a.allowed.Intersection(within).Difference(held(pins)), pin.Request)
		if err != nil {
			return nil, fmt.Errorf("container %s: %w", pin.Owner.Container, err)
		}
		pin.Mems = a.bind(pin, pins)
		if pin.Mems.IsEmpty() && pin.Memory > 1 && pin.Request.SingleNode && len(a.Topology.Nodes) > 1 {
			return nil, fmt.Errorf("container %s: no NUMA node with the CPUs free has %s of memory left",
				pin.Owner.Container, pin.Memory.Mi())
		}
		pins = append(pins, pin)
	}

	// The scheduler counted requests, and knows nothing of what rounding up to cores or domains takes.
	shared := topology.Capacity(a.usable.Difference(held(pins)).Difference(a.Isolated))
	requested := api.Millicores(0)
	after := plan.Pins{List: pins}
	for _, pod := range a.pods {
		request := pod.Request
		for _, c := range pod.Containers {
			if after.Of(pod.Owner.UID, c.Name) != nil {
				request -= cmp.Or(c.Request, pod.Request)
			}
		}
		if !pod.Batch() {
			requested += max(0, request)
		}
	}
	if shared == 0 || shared < requested {
		// The pod's owner reads this, and the requests may all be one other tenant's.
		return nil, fmt.Errorf("it would leave %v for the other pods, which is too little", shared)
	}
	return pins, nil
}

// bind returns the NUMA nodes of a pin's CPUs, or none if its memory does not fit there:
// the container would be OOM-killed with the machine half empty.
func (a *assignment) bind(pin plan.Pin, others []plan.Pin) cpuset.CPUSet {
	bound := plan.BoundMemory(others)
	var ids []int
	var room api.Bytes
	for _, node := range a.Topology.NodesOf(pin.Held) {
		if node.Memory > 0 {
			ids = append(ids, node.ID)
			room += node.Memory - bound[node.ID]
		}
	}
	if pin.Memory == 0 || room < pin.Memory || !a.hasRoom(pin, cpuset.New(ids...)) {
		return cpuset.New()
	}
	return cpuset.New(ids...)
}

// hasRoom reports whether some NUMA nodes can still take all that a pinned container may grow to.
// Unpinned pods fill them too, while the machine as a whole looks fine. The margin covers a second's
// growth, and the kernel's reserve.
func (a *assignment) hasRoom(pin plan.Pin, mems cpuset.CPUSet) bool {
	const margin api.Percent = 10
	var spare api.Bytes
	for _, node := range a.Topology.Nodes {
		if !mems.Contains(node.ID) {
			continue
		}
		free, known := a.SpareMemory[node.ID]
		if !known {
			return true
		}
		spare += free - margin.OfBytes(node.Memory)
	}
	growth := pin.Memory - a.Running[pin.Owner.UID].Memory
	return spare >= max(0, growth)
}
