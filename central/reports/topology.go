package reports

import (
	"cmp"
	"time"

	"k8s.io/klog/v2"
	"k8s.io/utils/cpuset"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/cpulist"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/topology"
)

// topologyMaxAge is a little over the longest that a running agent goes without updating its NodeTopology.
const topologyMaxAge = 15 * time.Minute

// Topology is the digest of a NodeTopology: the part of it that scheduling needs. It is immutable.
type Topology struct {
	Made    time.Time
	Machine topology.Topology
	// Usable is the CPUs that pods may run on, pinned or not.
	Usable cpuset.CPUSet
	// Pinning is not Enabled on a node that pins nothing.
	Pinning api.CPUPinningSettings
	Pins    plan.Pins
	GPUs    []api.GPU
	RDT     bool
}

// Fresh reports whether there is a report, and it is recent.
func (t *Topology) Fresh(now time.Time) bool {
	return t != nil && now.Sub(t.Made).Abs() <= topologyMaxAge
}

// DigestTopology returns nil for a report that is empty or invalid.
func DigestTopology(report *api.NodeTopology) *Topology {
	s := &report.Status
	machine, err := topology.Described(s.Hardware)
	parse := func(list string) cpuset.CPUSet {
		cpus, parseErr := cpulist.Parse(list)
		err = cmp.Or(err, parseErr)
		return cpus
	}
	t := &Topology{
		Made:    s.UpdateTime.Time,
		Machine: machine,
		Usable:  parse(s.Shared),
		Pinning: api.DefaultSettings().CPU.Pinning,
		GPUs:    s.GPUs,
		RDT:     s.RDT,
	}
	if o := s.Pinning; o != nil {
		t.Pinning = api.CPUPinningSettings{
			Threads:        o.Threads,
			WholeL3:        o.WholeL3,
			SingleNUMANode: o.SingleNUMANode,
			BindMemory:     o.BindMemory,
		}
	}
	t.Pinning.Enabled = s.NoPinning == ""
	t.Pinning.ReservedCPUs = s.Reserved
	for _, pin := range s.Pins {
		held := parse(pin.Held)
		t.Usable = t.Usable.Union(held)
		t.Pins.List = append(t.Pins.List, plan.Pin{
			Owner:  workload.Owner{UID: pin.UID, Container: pin.Container},
			Choice: topology.Choice{CPUs: parse(pin.CPUs), Held: held},
			Mems:   parse(pin.MemoryNodes),
		})
	}
	if err != nil {
		klog.ErrorS(err, "Ignoring a NodeTopology", "node", report.Name)
	}
	if err != nil || machine.CPUs.IsEmpty() {
		return nil
	}
	return t
}
