package inprocess

import (
	"fmt"
	"testing"
	"time"

	"github.com/headroom-dev/headroom/api"
)

// These tests hold that a pod's limits and its memory protection follow its annotations while it runs.

func (n *node) expectBytes(name string, amount api.Bytes, dirs ...string) {
	n.Helper()
	for _, dir := range dirs {
		n.expectFile(dir, name, fmt.Sprint(int64(amount)))
	}
}

func TestBatchLimitsChangeLive(t *testing.T) {
	simulate(t, func(n *node) {
		n.start()
		p := n.runPod(podSpec{name: "job", class: api.ClassBatch, wantsCPU: 1000, wantsMemory: 60 * mi})
		n.override(p, api.LimitsKey, "{cpu: 100m, memory: 128Mi}")
		n.expectBytes("memory.max", 128*mi, p.levels()...)
		n.expectUse(p, 100, 100)

		n.override(p, api.LimitsKey, "containers: {main: {cpu: 300m, memory: 40Mi}}")
		n.expectEvent("job", "LimitRefused", "the memory limit is below current use")
		n.expectUse(p, 300, 300)
		n.override(p, api.LimitsKey, "memroy: 1Gi")
		n.expectEvent("job", "InvalidAnnotation", "did you mean memory?")
		n.expectBytes("memory.max", 128*mi, p.containerDir())
		p.wantsMemory = 10 * mi
		n.run(3 * time.Second)
		n.expectBytes("memory.max", 40*mi, p.containerDir())

		// CPU Suppress and the pod's own limit share one file.
		n.reconfigure(fixedBudget(api.MethodQuota))
		n.expectHeld(p)
		n.reconfigure("")
		n.expectUse(p, 300, 300)

		n.override(p, api.LimitsKey, "")
		for _, dir := range p.levels() {
			n.expectFile(dir, "memory.max", "max")
		}
		n.expectFree(p)
		n.expectUndisturbed(p)
	})
}

func TestProtectionReachesEveryAncestor(t *testing.T) {
	simulate(t, func(n *node) {
		n.start()
		p := n.runPod(podSpec{name: "service", class: api.ClassLatency, requests: "memory=256Mi"})
		expect := func(least, low api.Bytes, dirs ...string) {
			n.Helper()
			n.expectBytes("memory.min", least, dirs...)
			n.expectBytes("memory.low", low, dirs...)
		}
		others := []string{p.containerDir(), burstableDir, podsDir}
		expect(128*mi, 256*mi, append(others, p.dir)...)

		// The kubelet's own MemoryQoS writes the same files. The higher value stands, and outlasts the agent's.
		n.kernel.write(p.dir, "memory.min", fmt.Sprint(int64(200*mi)))
		n.kernel.write(p.dir, "memory.low", fmt.Sprint(int64(100*mi)))
		n.run(10 * time.Second)
		expect(200*mi, 256*mi, p.dir)
		n.override(p, api.MemoryQoSKey, "{minPercent: 25, lowPercent: 50}")
		expect(64*mi, 128*mi, others...)
		n.reconfigure("memory: {qos: {enabled: false}}")
		expect(0, 0, others...)
		expect(200*mi, 100*mi, p.dir)
	})
}
