package cgroup

import (
	"github.com/containerd/cgroups/v3/cgroup1"
	v1stats "github.com/containerd/cgroups/v3/cgroup1/stats"
	"github.com/containerd/cgroups/v3/cgroup2"

	"github.com/headroom-dev/headroom/api"
)

// memory is a one-off reading, around a write. The loop reads through a Group.
func (l Layout) memory(cgroup Path) (Memory, error) {
	if l.Version == V1 {
		return l.memoryOnV1(cgroup)
	}
	manager, err := cgroup2.Load(string(cgroup), cgroup2.WithMountpoint(l.Mount))
	if err != nil {
		return Memory{}, err
	}
	// The library reads a cgroup that has ended as zeros. The write that follows then fails.
	stats, err := manager.StatFiltered(cgroup2.StatMemory)
	if err != nil {
		return Memory{}, err
	}
	m := stats.GetMemory()
	return Memory{
		Used:     api.Bytes(m.GetUsage()),
		Cache:    api.Bytes(m.GetInactiveFile() + m.GetActiveFile()),
		Inactive: api.Bytes(m.GetInactiveFile()),
		Mapped:   api.Bytes(m.GetFileMapped()),
		Dirty:    api.Bytes(m.GetFileDirty() + m.GetFileWriteback()),
		Slab:     api.Bytes(m.GetSlabReclaimable()),
	}, nil
}

func (l Layout) memoryOnV1(cgroup Path) (Memory, error) {
	var stats v1stats.Metrics
	controller := cgroup1.NewMemory(l.Mount, cgroup1.IgnoreModules("memsw", "kmem", "kmem.tcp"))
	if err := controller.Stat(string(cgroup), &stats); err != nil {
		return Memory{}, err
	}
	m := stats.GetMemory()
	return Memory{
		Used:     api.Bytes(m.GetUsage().GetUsage()),
		Cache:    api.Bytes(m.GetTotalInactiveFile() + m.GetTotalActiveFile()),
		Inactive: api.Bytes(m.GetTotalInactiveFile()),
		Mapped:   api.Bytes(m.GetTotalMappedFile()),
		Dirty:    api.Bytes(m.GetTotalDirty() + m.GetTotalWriteback()),
	}, nil
}
