package plan

import (
	"slices"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/cpuset"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/topology"
)

// Pin is the set of CPUs that one container is pinned to.
type Pin struct {
	Owner workload.Owner
	Class api.Class
	// Request is what the CPUs were chosen for. They are chosen again when it changes.
	Request topology.Request
	topology.Choice
	// Memory is bound to Mems, unless that is empty.
	Mems   cpuset.CPUSet
	Memory api.Bytes
}

// PinRefusal says why a pod does not have the CPUs that it asks for.
type PinRefusal struct {
	Owner workload.Owner
	Why   string
}

// Pins is the node's assignment of CPUs to containers. It is immutable, and nil holds no pin.
type Pins struct {
	List     []Pin
	Refusals []PinRefusal
	// Shared is the CPUs that no pin holds. Batch adds the pinned CPUs that batch work may borrow.
	// Both are set only while there are pins.
	Shared, Batch cpuset.CPUSet
}

// Any reports whether there is a pin.
func (p *Pins) Any() bool { return p != nil && len(p.List) > 0 }

// Of returns a container's pin, or nil.
func (p *Pins) Of(uid types.UID, container string) *Pin {
	if p.Any() {
		matches := func(pin Pin) bool { return pin.Owner.UID == uid && pin.Owner.Container == container }
		if i := slices.IndexFunc(p.List, matches); i >= 0 {
			return &p.List[i]
		}
	}
	return nil
}

// Exclusive is the CPU that a pod keeps from batch work.
func (p *Pins) Exclusive(uid types.UID) (held api.Millicores) {
	if p.Any() {
		for i := range p.List {
			if pin := &p.List[i]; pin.Owner.UID == uid && pin.Class == api.ClassExclusive {
				held += topology.Capacity(pin.Held)
			}
		}
	}
	return held
}

// BoundMemory is the memory that pins have on each NUMA node. One that spans several has an equal part on each.
func BoundMemory(pins []Pin) map[int]api.Bytes {
	bound := map[int]api.Bytes{}
	for _, pin := range pins {
		for _, node := range pin.Mems.UnsortedList() {
			bound[node] += pin.Memory / api.Bytes(pin.Mems.Size())
		}
	}
	return bound
}

// AllExclusive is the CPU that all pods together keep from batch work.
func (p *Pins) AllExclusive() (held api.Millicores) {
	if !p.Any() {
		return 0
	}
	for i := range p.List {
		if pin := &p.List[i]; pin.Class == api.ClassExclusive {
			held += topology.Capacity(pin.Held)
		}
	}
	return held
}
