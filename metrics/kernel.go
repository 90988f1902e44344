package metrics

import (
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/headroom-dev/headroom/internal/cgroup"
	"github.com/headroom-dev/headroom/internal/realtime"
	"github.com/headroom-dev/headroom/internal/threads"
	"github.com/headroom-dev/headroom/resctrl"
)

// Kernel says what the node's kernel offers. Each is probed for, and never inferred from a version.
type Kernel struct {
	// CgroupFiles has the names of the files in the pods' parent cgroup.
	CgroupFiles sets.Set[string]
	// PSI is whether pods have pressure files that can be read.
	PSI bool
	// RunQueue is whether the BPF programs time pods' waits.
	RunQueue bool
	Threads  threads.Support
	Realtime realtime.Support
	// CountsIO is whether cgroups' disk traffic is counted. On v1, recent kernels start that for a disk only once some
	// cgroup has had a limit on it.
	CountsIO bool
	// MissingNetworkModules are those that network limits need, and that the node is known to lack.
	MissingNetworkModules []string
	// ResctrlUnavailable says why there is no resctrl, and is empty if there is.
	ResctrlUnavailable string
}

// HasIdle reports whether cgroups have cpu.idle.
func (k Kernel) HasIdle() bool { return k.CgroupFiles.Has("cpu.idle") }

// HasBurst reports whether the kernel has CFS bandwidth burst.
func (k Kernel) HasBurst() bool { return k.CgroupFiles.HasAny("cpu.cfs_burst_us", "cpu.max.burst") }

// WaitSource names the kernel interface that measures how long pods wait for a CPU, or returns "" if there is none.
func (k Kernel) WaitSource() string {
	switch {
	case k.RunQueue:
		return "the run queues"
	case k.PSI:
		return "PSI"
	}
	return ""
}

func (s *Sampler) probeKernel() Kernel {
	return Kernel{
		CountsIO:              s.layout.Version == cgroup.V2 || s.hasCountedIO(),
		MissingNetworkModules: s.missingModules,
		CgroupFiles:           s.layout.Files(),
		PSI:                   s.psi,
		Threads:               threads.Probe(s.layout),
		Realtime:              s.realtime.Support(),
		ResctrlUnavailable:    resctrl.UnavailableReason(resctrl.Dir(s.host.Sys)),
	}
}

func (s *Sampler) hasCountedIO() bool {
	totals, _ := s.node.root.IO()
	return len(totals) > 0
}
