package plan

import (
	"github.com/opencontainers/runtime-spec/specs-go"
	"k8s.io/utils/ptr"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/workload"
)

// ValueIn picks one knob's value out of a cgroup's resources. It reports false if they do not give it.
func ValueIn(resources specs.LinuxResources, knob Knob) (Value, bool) {
	cpu := ptr.Deref(resources.CPU, specs.LinuxCPU{})
	memory := ptr.Deref(resources.Memory, specs.LinuxMemory{})
	millicores := func(microseconds int64) api.Millicores {
		return api.Millicores(max(0, microseconds) * 1000 / int64(ptr.Deref(cpu.Period, workload.DefaultPeriod)))
	}
	switch {
	case knob == KnobWeight && cpu.Shares != nil:
		return Value{Knob: KnobWeight, Number: int64(*cpu.Shares)}, true
	case knob == KnobIdle && cpu.Idle != nil:
		return Idle(*cpu.Idle == 1), true
	case knob == KnobQuota && cpu.Quota != nil:
		return Quota(millicores(*cpu.Quota)), true
	case knob == KnobBurst && cpu.Burst != nil:
		return KernelBurst(millicores(int64(*cpu.Burst))), true
	case knob == KnobMemoryMax && memory.Limit != nil && *memory.Limit < 0:
		return MemoryMax(Unlimited), true
	case knob == KnobMemoryMax && memory.Limit != nil:
		return MemoryMax(api.Bytes(*memory.Limit)), true
	case knob == KnobMemoryHigh && resources.Unified["memory.high"] == "max":
		return MemoryHigh(Unlimited), true
	}
	return Value{}, false
}
