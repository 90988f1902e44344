package workload

import (
	"cmp"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/headroom-dev/headroom/api"
)

// MinQuota is the kernel's smallest CPU quota, 1 ms, in the default period.
const MinQuota api.Millicores = 10

// DefaultPeriod is the kubelet's default CPU quota period, in microseconds.
const DefaultPeriod = 100_000

// CPUShares converts a CPU request as the kubelet does. No request gets the lowest shares.
func CPUShares(request api.Millicores) uint64 {
	const lowest, highest = 2, 262144
	return uint64(min(max(int64(request)*1024/1000, lowest), highest))
}

// LinuxResources is what the kubelet sets on the pod's own cgroup. A field that is nil is unknown.
func (p *Pod) LinuxResources() specs.LinuxResources {
	if p.ResourcesUncertain {
		return specs.LinuxResources{CPU: &specs.LinuxCPU{Idle: new(int64(0))}}
	}
	resources := withLimits(p.Limit, p.MemoryLimit)
	resources.CPU.Shares = new(CPUShares(p.Request))
	resources.CPU.Idle = new(int64(0))
	return resources
}

// ContainerLinuxResources is what the runtime sets on a container's cgroup. It leaves out the shares,
// since runtimes differ in how they turn those into a cgroup v2 weight.
func (p *Pod) ContainerLinuxResources(c ContainerSpec) specs.LinuxResources {
	if c.Name == "" || p.ResourcesUncertain {
		return specs.LinuxResources{}
	}
	return withLimits(p.ContainerLimit(c), cmp.Or(c.MemoryLimit, p.MemoryLimit))
}

// withLimits leaves out memory.min and memory.low, which depend on the kubelet's own MemoryQoS.
func withLimits(cpu api.Millicores, memory api.Bytes) specs.LinuxResources {
	const unlimited = -1
	quota := int64(cpu) * DefaultPeriod / 1000
	return specs.LinuxResources{
		CPU: &specs.LinuxCPU{
			Quota:  new(cmp.Or(quota, unlimited)),
			Period: new(uint64(DefaultPeriod)),
			Burst:  new(uint64(0)),
		},
		Memory:  &specs.LinuxMemory{Limit: new(cmp.Or(int64(memory), unlimited))},
		Unified: map[string]string{"memory.high": "max"},
	}
}
