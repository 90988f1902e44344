package pinning

import (
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/types"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/cpualloc"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics"
)

// Sources is how the allocator learns of pods between ticks. Its functions never wait for I/O.
type Sources struct {
	// Pods lists the node's pods as they are now.
	Pods func() []*workload.Pod
	// GPUNodes is as in cpualloc.Machine.
	GPUNodes func(*workload.Pod) ([]int, bool)
	// Changed is called with new pins, so that they can be saved.
	Changed func(*plan.Pins)
}

// Allocator assigns CPUs to containers. It is the one piece of policy state that the loop shares
// with NRI, since a container must be pinned before its first instruction.
type Allocator struct {
	sources     Sources
	gpusChanged atomic.Bool

	mu       sync.Mutex
	pins     *plan.Pins
	machine  cpualloc.Machine
	settings api.Settings
}

// NewAllocator takes an earlier agent's pins as hints, which the first tick checks against the pods and the machine.
func NewAllocator(saved *plan.Pins, sources Sources) *Allocator {
	return &Allocator{sources: sources, pins: saved}
}

// GPUsChanged makes the next tick choose again, since a pod may have been waiting for its GPUs to be known.
func (a *Allocator) GPUsChanged() { a.gpusChanged.Store(true) }

// OnTick returns the pins. It returns the same pointer for as long as they are the same.
func (a *Allocator) OnTick(s *metrics.Snapshot, settings api.Settings) *plan.Pins {
	a.mu.Lock()
	defer a.mu.Unlock()
	gpusChanged := a.gpusChanged.Swap(false)
	due := s.Full || s.Changed || settings != a.settings || gpusChanged
	// While the CPUs cannot be read, pins stay as they are.
	if due && !s.Topology.CPUs.IsEmpty() {
		a.machine = a.machineIn(s)
		a.settings = settings
		a.assign()
	}
	return a.pins
}

// OnContainerStart returns the pins. It chooses the container's CPUs if no tick has yet.
func (a *Allocator) OnContainerStart(pod *workload.Pod, container string) *plan.Pins {
	a.mu.Lock()
	defer a.mu.Unlock()
	machineIsKnown := !a.machine.Topology.CPUs.IsEmpty()
	if pod.Pinnable() && a.pins.Of(pod.Owner.UID, container) == nil && machineIsKnown {
		a.assign()
	}
	return a.pins
}

// assign lists the pods afresh: the loop's list may lack one that NRI has just pinned.
func (a *Allocator) assign() {
	pins := cpualloc.Assign(a.pins, a.machine, a.sources.Pods(), a.settings)
	if pins != a.pins && (pins.Any() || a.pins.Any()) {
		a.sources.Changed(pins)
	}
	a.pins = pins
}

func (a *Allocator) machineIn(s *metrics.Snapshot) cpualloc.Machine {
	running := map[types.UID]cpualloc.RunningPod{}
	for i := range s.Pods {
		if pod := &s.Pods[i]; pod.Pinnable() {
			running[pod.Owner.UID] = cpualloc.RunningPod{
				Sandboxed: pod.Sandboxed(),
				Memory:    pod.MemoryStat.Unreclaimable(),
			}
		}
	}
	return cpualloc.Machine{
		Topology:           s.Topology,
		Usable:             s.CPUSets.Usable,
		Isolated:           s.CPUSets.Isolated,
		UnavailableReason:  s.CPUSets.UnavailableReason,
		KubeletBindsMemory: s.CPUSets.KubeletBindsMemory,
		GPUNodes:           a.sources.GPUNodes,
		SpareMemory:        s.SpareMemory,
		Running:            running,
	}
}
