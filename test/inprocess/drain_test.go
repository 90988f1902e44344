package inprocess

import (
	"testing"
	"time"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
)

func TestDrainLetsGoOfAllButTheBorrowers(t *testing.T) {
	simulate(t, func(n *node) {
		u := n.addUser()
		n.lendGenerously("")
		borrower := n.runPod(podSpec{name: "borrower", limits: "batch-cpu=300 batch-memory=640Mi", wantsCPU: 1000})
		others := []*pod{
			n.runPod(podSpec{name: "job", class: api.ClassBatch, requests: "cpu=500m", wantsCPU: 1000}),
			n.runPod(podSpec{name: "service", class: api.ClassLatency, requests: "memory=1Gi", limits: "cpu=1"}),
		}
		n.run(5 * time.Second)
		n.each = func() {
			if borrower.running && (borrower.gets > 300 || n.kernel.memoryLimit(borrower) != float64(640*mi)) {
				n.Fatalf("it gets %v, under a memory limit of %.0f", borrower.gets, n.kernel.memoryLimit(borrower))
			}
		}
		n.expectFile(others[0].dir, "cpu.weight", "1")
		n.configure("mode: drain")
		n.awaitFeature(api.FeatureLending, "the mode is drain; pods left on lent capacity: 1")
		u.says("headroom status node", "node Draining", "pods left on lent capacity: 1")
		n.stop()
		n.start()
		n.kill()
		n.start()
		n.run(10 * time.Second)
		for _, p := range others {
			n.expectKubeletValues(p)
		}
		if offered := n.api.offered(); offered != borrower.borrows() {
			n.Errorf("the node offers %+v", offered)
		}

		n.reconfigure("mode: observe")
		u.says("headroom status node", "node Observing")
		n.expectUse(borrower, 300, 300)
		n.expectNoRecord(borrower, plan.ActionRelease, `"policy":"Limits"`)

		n.each = func() {}
		n.delete(borrower)
		n.await("the offer's removal", time.Minute, func() bool { return n.api.offered() == workload.Amount{} })
		n.configure("")
		n.run(5 * time.Second)
		n.expectFile(others[0].dir, "cpu.weight", "1")
	})
}

func TestDrainEvictsOnlyBorrowers(t *testing.T) {
	simulate(t, func(n *node) {
		n.lendGenerously("")
		n.runPod(podSpec{name: "borrower", requests: "batch-memory=512Mi", wantsMemory: 512 * mi, priority: 1})
		n.runPod(podSpec{name: "job", class: api.ClassBatch, wantsMemory: 1024 * mi})
		n.configure("{mode: drain, eviction: {memory: {thresholdPercent: 10, reliefPercent: 1}}}")
		n.runIdle(2 * time.Minute)
		n.expectEvicted("borrower")
	})
}
