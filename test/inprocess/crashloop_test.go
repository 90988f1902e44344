package inprocess

import (
	"context"
	"testing"
	"time"

	"github.com/headroom-dev/headroom/agent"
	"github.com/headroom-dev/headroom/api"
)

// These tests hold that an agent which does not come back costs no work.

// crashAtStart runs an agent that ends before its first tick, and so has no final plan.
func (n *node) crashAtStart() {
	ctx, cancel := context.WithCancel(n.Context())
	cancel()
	n.must(agent.Run(ctx, n.options()))
}

func TestACrashLoopLeavesNoPodAtMemoryHigh(t *testing.T) {
	simulate(t, func(n *node) {
		n.lendGenerously("")
		p := n.runPod(podSpec{name: "job", limits: "batch-cpu=300 batch-memory=1000Mi", wantsMemory: 100 * mi})
		n.kill()
		p.wantsMemory = 950 * mi
		n.run(time.Second)
		if !p.stalled {
			n.Fatal("it does not stall after the crash")
		}
		n.crashAtStart()
		n.run(time.Second)
		if p.stalled {
			n.Errorf("within its limit, it still stalls at %s", p.holds.Mi())
		}
		if cpu, memory := n.kernel.cpuLimit(p), n.kernel.memoryLimit(p); cpu != 300 || memory != float64(1000*mi) {
			n.Errorf("its limits are %v and %.0f", cpu, memory)
		}
	})
}

func TestAFullNUMANodeCannotKillAServiceWhileNoAgentRuns(t *testing.T) {
	simulate(t, func(n *node) {
		n.showNUMA(4000*mi, 4000*mi)
		n.start()
		p := n.runPod(podSpec{name: "service", class: api.ClassPinned, limits: "cpu=1 memory=2000Mi"})
		n.kill()
		n.expectFile(p.containerDir(), "cpuset.mems", "")
		if cpus := n.kernel.cpus(p); cpus.Size() != 1 {
			n.Errorf("its CPUs are %v", cpus)
		}
	})
}
