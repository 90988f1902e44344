package cgroup

import (
	"os"

	"github.com/containerd/cgroups/v3/cgroup1"
	v1stats "github.com/containerd/cgroups/v3/cgroup1/stats"
	"github.com/containerd/cgroups/v3/cgroup2"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
)

// Memory is a cgroup's memory use.
type Memory struct {
	// Used includes Cache, the page cache. Inactive, Mapped and Dirty are parts of Cache.
	Used, Cache, Inactive, Mapped, Dirty api.Bytes
	// Slab is the kernel's reclaimable objects, which only v2 reports.
	Slab api.Bytes
	// Unswappable is locked memory and the rest of the kernel's. Only a Group on v2 reads it.
	Unswappable api.Bytes
}

// WorkingSet is memory in use less inactive page cache, as the kubelet counts it.
func (m Memory) WorkingSet() api.Bytes { return max(0, m.Used-m.Inactive) }

// Unreclaimable is what stays when every cache is dropped.
func (m Memory) Unreclaimable() api.Bytes { return max(0, m.Used-m.Cache-m.Slab) }

// Floor is the lowest limit that the kernel can meet at once, without a kill.
func (m Memory) Floor() api.Bytes { return m.Unreclaimable() + m.Dirty }

// MemoryStats is the memory use of a cgroup and all below it, with its own hard limit.
type MemoryStats struct {
	Memory
	// Limit is plan.Unlimited if there is none.
	Limit api.Bytes
}

// MemoryStats reads a container through containerd/cgroups. What is read all the time goes through a Group.
func (l Layout) MemoryStats(cgroup Path) (MemoryStats, error) {
	if l.Version == V1 {
		return l.memoryStatsOnV1(cgroup)
	}
	manager, err := cgroup2.Load(string(cgroup), cgroup2.WithMountpoint(l.Mount))
	if err != nil {
		return MemoryStats{}, err
	}
	stats, err := manager.StatFiltered(cgroup2.StatMemory)
	if err != nil {
		return MemoryStats{}, err
	}
	// The library reads a cgroup that has ended, or has no memory controller, as zeros.
	if _, err := os.Stat(l.file("memory", cgroup, "memory.stat")); err != nil {
		return MemoryStats{}, err
	}
	m := stats.GetMemory()
	memory := Memory{
		Used:     api.Bytes(m.GetUsage()),
		Cache:    api.Bytes(m.GetInactiveFile() + m.GetActiveFile()),
		Inactive: api.Bytes(m.GetInactiveFile()),
		Mapped:   api.Bytes(m.GetFileMapped()),
		Dirty:    api.Bytes(m.GetFileDirty() + m.GetFileWriteback()),
		Slab:     api.Bytes(m.GetSlabReclaimable()),
	}
	return MemoryStats{memory, limitOf(m.GetUsageLimit())}, nil
}

func (l Layout) memoryStatsOnV1(cgroup Path) (MemoryStats, error) {
	var stats v1stats.Metrics
	controller := cgroup1.NewMemory(l.Mount, cgroup1.IgnoreModules("memsw", "kmem", "kmem.tcp"))
	if err := controller.Stat(string(cgroup), &stats); err != nil {
		return MemoryStats{}, err
	}
	m := stats.GetMemory()
	memory := Memory{
		Used:     api.Bytes(m.GetUsage().GetUsage()),
		Cache:    api.Bytes(m.GetTotalInactiveFile() + m.GetTotalActiveFile()),
		Inactive: api.Bytes(m.GetTotalInactiveFile()),
		Mapped:   api.Bytes(m.GetTotalMappedFile()),
		Dirty:    api.Bytes(m.GetTotalDirty() + m.GetTotalWriteback()),
	}
	return MemoryStats{memory, limitOf(m.GetUsage().GetLimit())}, nil
}

// limitOf takes a limit from the library, which gives a very large number for none, and zero for a missing file.
func limitOf(bytes uint64) api.Bytes {
	if bytes == 0 || bytes >= uint64(plan.Unlimited/2) {
		return plan.Unlimited
	}
	return api.Bytes(bytes)
}
