// Package cpualloc chooses the CPUs of pinned containers. The agent decides with it,
// and the scheduler predicts with it, so that the two agree.
package cpualloc

import (
	"cmp"
	"errors"
	"math"
	"slices"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/cpuset"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/topology"
)

// Machine is the node as the allocator sees it.
type Machine struct {
	Topology topology.Topology
	// Usable is what pods may run on. Isolated CPUs are never pinned.
	Usable, Isolated cpuset.CPUSet
	// UnavailableReason says why nothing can be pinned, and is empty if something can.
	UnavailableReason  string
	KubeletBindsMemory bool
	// GPUNodes gives the NUMA nodes of a pod's GPUs. It reports false while they are expected but not yet known.
	GPUNodes func(*workload.Pod) (nodes []int, known bool)

	// Only the node itself knows the rest. SpareMemory is by NUMA node.
	SpareMemory map[int]api.Bytes
	Running     map[types.UID]RunningPod
}

// RunningPod is what the node has measured of a pod that may be pinned.
type RunningPod struct {
	Sandboxed bool
	// Memory leaves out page cache.
	Memory api.Bytes
}

func (m Machine) isSandboxed(pod *workload.Pod) bool {
	return m.Running[pod.Owner.UID].Sandboxed || workload.NamesSandbox(pod.RuntimeClass)
}

// Assign gives each pod that asks for them CPUs of its own. A pin stays where it
// is for as long as it is valid. It returns old itself if nothing changes.
func Assign(old *plan.Pins, m Machine, pods []*workload.Pod, settings api.Settings) *plan.Pins {
	a := assignment{Machine: m, settings: settings, pods: pods}
	var asking []*workload.Pod
	for _, pod := range pods {
		if WantsPins(pod, settings) {
			asking = append(asking, pod)
		}
	}
	if len(asking) == 0 {
		return nil
	}
	// The pod that has waited longest is served first.
	slices.SortStableFunc(asking, func(a, b *workload.Pod) int { return a.Created.Compare(b.Created) })
	reserved, _ := cpuset.Parse(settings.CPU.Pinning.ReservedCPUs)
	a.usable = m.Usable.Intersection(m.Topology.CPUs)
	a.allowed = a.usable.Difference(reserved).Difference(m.Isolated)

	for _, pod := range asking {
		if !m.isSandboxed(pod) {
			a.keep(pod, old)
		}
	}
	for _, pod := range asking {
		if err := a.choose(pod); err != nil {
			a.Refusals = append(a.Refusals, plan.PinRefusal{Owner: pod.Owner, Why: err.Error()})
		}
	}
	a.Shared = a.usable.Difference(held(a.List))
	a.Batch = a.usable
	for _, pin := range a.List {
		if pin.Class == api.ClassExclusive {
			a.Batch = a.Batch.Difference(pin.Held)
		}
	}
	slices.SortFunc(a.List, func(a, b plan.Pin) int {
		return cmp.Or(cmp.Compare(a.Owner.UID, b.Owner.UID), cmp.Compare(a.Owner.Container, b.Owner.Container))
	})
	same := func(a, b plan.Pin) bool {
		return a.Owner == b.Owner && a.Class == b.Class && a.Request == b.Request && a.Memory == b.Memory &&
			a.CPUs.Equals(b.CPUs) && a.Held.Equals(b.Held) && a.Mems.Equals(b.Mems)
	}
	if old != nil && old.Shared.Equals(a.Shared) &&
		slices.EqualFunc(old.List, a.List, same) && slices.Equal(old.Refusals, a.Refusals) {
		return old
	}
	return &a.Pins
}

// AsksForPins reports whether a node that pins would try to pin any of a pod's containers.
func AsksForPins(pod *workload.Pod) bool {
	a := assignment{settings: api.DefaultSettings()}
	return WantsPins(pod, a.settings) && len(a.requests(pod)) > 0
}

// WantsPins reports whether a pod has a class that is pinned, and has not opted out.
func WantsPins(pod *workload.Pod, settings api.Settings) bool {
	return pod.Pinnable() && pod.Overrides.Apply(settings).CPU.Pinning.Enabled
}

type assignment struct {
	Machine
	plan.Pins
	settings api.Settings
	pods     []*workload.Pod
	// allowed is usable without the reserved and the isolated CPUs.
	usable, allowed cpuset.CPUSet
}

// requests returns a pin with no CPUs yet for each regular or sidecar container that requests a CPU or more.
func (a *assignment) requests(pod *workload.Pod) (pins []plan.Pin) {
	config := pod.Overrides.Apply(a.settings).CPU.Pinning
	longRunning := slices.DeleteFunc(slices.Clone(pod.Containers), func(c workload.ContainerSpec) bool {
		return c.Kind == workload.Init || c.Kind == workload.Ephemeral
	})
	for _, c := range longRunning {
		// With pod-level resources, a lone container has the pod's.
		if len(longRunning) == 1 && c.Request == 0 {
			c.Request = pod.Request
			c.MemoryRequest = pod.MemoryRequest
			c.MemoryLimit = pod.MemoryLimit
		}
		if c.Request < 1000 {
			continue
		}
		pin := plan.Pin{Owner: pod.Owner, Class: pod.Class, Request: topology.Request{
			CPUs:       int(math.Ceil(float64(c.Request) / 1000)),
			Spread:     config.Threads == api.ThreadsSpread,
			WholeL3:    config.WholeL3,
			SingleNode: config.SingleNUMANode,
		}}
		pin.Owner.Container = c.Name
		// Nothing says which NUMA node will have huge pages free when the container asks for them.
		if config.BindMemory && !c.HugePages && !a.KubeletBindsMemory {
			pin.Memory = max(c.MemoryRequest, c.MemoryLimit, 1)
		}
		pins = append(pins, pin)
	}
	return pins
}

// keep carries over those of a pod's pins that are still valid, even if it now asks for something else.
func (a *assignment) keep(pod *workload.Pod, old *plan.Pins) {
	for _, wanted := range a.requests(pod) {
		pin := old.Of(pod.Owner.UID, wanted.Owner.Container)
		if pin == nil {
			continue
		}
		// A CPU may have gone offline or been reserved, or a core may have gained a thread.
		taken := held(a.List)
		isFree := pin.Held.IsSubsetOf(a.allowed.Difference(taken))
		isWholeCores := a.Topology.WholeCores(pin.Held).Equals(pin.Held)
		leavesSharedCPUs := !pin.Held.Union(taken).Equals(a.usable)
		if isFree && isWholeCores && leavesSharedCPUs {
			// A pin that is read from a report does not say what it was chosen for.
			reported := pin.Request == topology.Request{}
			wanted.Request = cmp.Or(pin.Request, wanted.Request)
			wanted.Choice = pin.Choice
			switch {
			case !reported && wanted.Memory != pin.Memory:
				wanted.Mems = a.bind(wanted, a.List)
			// A binding that is given up is not made again, since that would move all the pages back.
			case a.hasRoom(wanted, pin.Mems):
				wanted.Mems = pin.Mems
			}
			a.List = append(a.List, wanted)
		}
	}
}

// choose pins all of a pod's containers or none. If that fails, the pod keeps the pins that it has.
func (a *assignment) choose(pod *workload.Pod) error {
	requests := a.requests(pod)
	switch {
	case a.UnavailableReason != "":
		return errors.New(a.UnavailableReason)
	case a.isSandboxed(pod):
		return errors.New(pod.SandboxReason())
	case len(requests) == 0:
		return errors.New("no container requests a whole CPU")
	}
	requests = slices.DeleteFunc(requests, func(wanted plan.Pin) bool {
		pin := a.Of(pod.Owner.UID, wanted.Owner.Container)
		return pin != nil && pin.Request == wanted.Request
	})
	near, known := a.GPUNodes(pod)
	if len(requests) == 0 || !known && !pod.HasStartedContainer() {
		return nil
	}
	others := slices.DeleteFunc(slices.Clone(a.List), func(pin plan.Pin) bool {
		return slices.ContainsFunc(requests, func(wanted plan.Pin) bool { return wanted.Owner == pin.Owner })
	})
	var err error
	for _, within := range a.searchAreas(pod, requests, others, near) {
		var pins []plan.Pin
		pins, err = a.place(requests, others, within)
		if err == nil {
			a.List = pins
			break
		}
	}
	return err
}

func held(pins []plan.Pin) cpuset.CPUSet {
	sets := make([]cpuset.CPUSet, len(pins))
	for i, pin := range pins {
		sets[i] = pin.Held
	}
	return cpuset.New().Union(sets...)
}
