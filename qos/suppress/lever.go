package suppress

import (
	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/cpulist"
	"github.com/headroom-dev/headroom/metrics/harm"
	"github.com/headroom-dev/headroom/qos/policy"
	"github.com/headroom-dev/headroom/qos/steer"
	"github.com/headroom-dev/headroom/topology"
)

// Lever is batch work's CPU, in millicores.
const Lever steer.LeverID = "cpu"

// coresFactor multiplies latePercent. A step that costs batch work CPU takes stronger evidence than a free one.
const coresFactor = 10

// AmountOf is the limit that confines batch work to a list of CPUs. It is zero if the list is garbled.
func AmountOf(list string) steer.Amount {
	cpus, _ := cpulist.Parse(list)
	return steer.Amount(topology.Capacity(cpus))
}

// Levers offers the CPU.
func (p *Policy) Levers(in *policy.Input) []steer.Lever {
	if !in.CPUIsKnown() {
		return nil
	}
	return []steer.Lever{p.lever(in, in.CPU.Batch)}
}

// lever first leaves idle the cores that protected pods need, and one more for each of their threads that waits.
func (p *Policy) lever(in *policy.Input, use api.Millicores) steer.Lever {
	cpu := in.Settings.CPU
	core := coreSize(in)
	safe := use / 2
	if core > 0 {
		var waiting api.Millicores
		for i := range in.Pods {
			waiting += in.Pods[i].RunQueue.Late().Of(max(1000, in.Pods[i].CPU.Value))
		}
		safe = max(core, min(use, p.spare(in))-max(waiting, idleLoad))
	}
	late := in.Lateness(coresFactor, p.inputs.Steering.Limit(Lever).Amount > 0)
	curesLateness := core > 0 && cpu.Tail.Enabled && cpu.Tail.SeparateCPUs && cpu.Suppress.WaitPercent < 100
	return steer.Lever{
		ID: Lever, Name: "a limit on the CPU", Suspect: use > in.CPU.QuietBatch(),
		Use: steer.Amount(use), Floor: steer.Amount(in.CPU.Floor), First: steer.Amount(safe), Safe: steer.Amount(safe),
		Grain: steer.Amount(core),
		Tolerance: func(s *harm.Signal) harm.Level {
			if curesLateness && s.Symptom == harm.CPUWait {
				return late(s)
			}
			return steer.ForTarget(s)
		},
	}
}

// coreSize is zero if batch work cannot be kept off some cores.
func coreSize(in *policy.Input) api.Millicores {
	cores := len(in.Topology.Cores)
	if cores < 2 || in.Settings.CPU.Suppress.Method == api.MethodQuota || in.CPUSets.UnavailableReason != "" {
		return 0
	}
	return 1000 * api.Millicores((in.Topology.CPUs.Size()+cores-1)/cores)
}

// spare is the CPU that protected pods can do without.
func (p *Policy) spare(in *policy.Input) api.Millicores { return in.CPU.Capacity - p.cores.needed() }

// steered is the controller's limit. Between its experiments, the idle cores follow the services' load.
func (p *Policy) steered(in *policy.Input) (api.Millicores, steer.Limit) {
	limit := p.inputs.Steering.Limit(Lever)
	if core := coreSize(in); core > 0 {
		return min(api.Millicores(limit.Amount), max(core, p.spare(in))), limit
	}
	return api.Millicores(limit.Amount), limit
}
