package inprocess

import (
	"math"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/headroom-dev/headroom/api"
)

// These tests hold that a borrower is bounded whatever the agent's mode, and however it started.

func smallBorrower() podSpec {
	return podSpec{name: "borrower", limits: "batch-cpu=100 batch-memory=64Mi", wantsCPU: 1000, wantsMemory: 10 * mi}
}

// expectLimits is for a smallBorrower.
func (n *node) expectLimits(p *pod, memory api.Bytes) {
	n.Helper()
	if n.kernel.cpuLimit(p) != 100 || n.kernel.memoryLimit(p) != float64(memory) {
		n.Fatalf("%s has limits of %v and %.0f", p.name, n.kernel.cpuLimit(p), n.kernel.memoryLimit(p))
	}
}

// offerByHand stands in for an offer that no running agent has made.
func (n *node) offerByHand() {
	n.api.change(func() {
		for name, amount := range resourceList("batch-cpu=2000 batch-memory=4Gi") {
			n.api.node.Status.Capacity[name] = amount
			n.api.node.Status.Allocatable[name] = amount
		}
		n.api.put("nodes", n.api.node)
	})
}

func TestABorrowerKeepsItsLimitsInEveryMode(t *testing.T) {
	simulate(t, func(n *node) {
		n.lendGenerously("")
		borrower := n.runPod(smallBorrower())
		others := []*pod{
			n.runPod(podSpec{name: "job", class: api.ClassBatch, requests: "cpu=500m", wantsCPU: 1000}),
			n.runPod(podSpec{name: "service", class: api.ClassLatency, requests: "memory=1Gi", limits: "cpu=1"}),
		}
		n.annotate(others[0], api.LimitsKey, "cpu: 600m")
		n.each = func() { n.expectLimits(borrower, 64*mi) }
		for _, config := range []string{"limits: {enabled: false}", "mode: drain", "", "mode: observe"} {
			n.configure(config)
			n.run(12 * time.Second)
		}
		n.awaitFeature(api.FeatureLimits, "borrowers that it still bounds: 1")
		n.stop()
		n.start()
		for _, p := range others {
			n.expectKubeletValues(p)
		}
	})
}

func TestABorrowerIsBoundedWithNoGoodConfiguration(t *testing.T) {
	simulate(t, func(n *node) {
		n.offerByHand()
		n.configure("mode: sideways")
		n.start()
		n.expectLimits(n.runPod(smallBorrower()), 64*mi)
	})
}

func TestObserveModeEvictsOnlyBorrowers(t *testing.T) {
	simulate(t, func(n *node) {
		n.lendGenerously("")
		n.runPod(podSpec{name: "borrower", requests: "batch-memory=512Mi", wantsMemory: 512 * mi, priority: 1})
		n.runPod(podSpec{name: "job", class: api.ClassBatch, wantsMemory: 1024 * mi})
		n.configure("{mode: observe, eviction: {memory: {thresholdPercent: 10, reliefPercent: 1}}}")
		n.run(30 * time.Second)
		n.expectEvicted("borrower")
		n.expectEvent("job", "WouldEvict", "")
	})
}

func TestABorrowerThatIsFoundAboveItsLimitIsHeldThere(t *testing.T) {
	for name, ordinary := range map[string]string{"no ordinary limit": "", "a high one": " memory=4Gi"} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(n *node) {
				n.offerByHand()
				spec := smallBorrower()
				spec.limits += ordinary
				spec.wantsMemory = 200 * mi
				p := n.runPod(spec)
				n.start()
				n.expectLimits(p, 225*mi)
				n.expectEvent("borrower", "LimitRefused", "held near its current use")

				// The bound follows use neither up nor down, nor does a new agent move it.
				for _, use := range []api.Bytes{220 * mi, 100 * mi} {
					p.wantsMemory = use
					n.stop()
					n.start()
					n.expectLimits(p, 225*mi)
				}
				p.wantsMemory = 20 * mi
				n.run(3 * time.Second)
				n.expectLimits(p, 64*mi)
				if p.oomKills > 0 {
					n.Error("it was killed")
				}
			})
		})
	}
}

func koordlet(namespace, image string, privileged bool) podSpec {
	return podSpec{name: "koordlet", namespace: namespace, edit: func(p *corev1.Pod) {
		p.Spec.Containers[0].Image = image
		p.Spec.Containers[0].SecurityContext = &corev1.SecurityContext{Privileged: &privileged}
	}}
}

func TestTheAgentHoldsBackBesideAKoordlet(t *testing.T) {
	simulate(t, func(n *node) {
		n.lendGenerously("")
		bestEffort := func(p *corev1.Pod) { p.Labels = map[string]string{"koordinator.sh/qosClass": "BE"} }
		theirs := n.runPod(podSpec{name: "theirs", limits: "batch-cpu=300", requests: "cpu=500m", edit: bestEffort})
		ours := n.runPod(smallBorrower())

		impostor := n.runPod(koordlet("default", "example.com/koordlet", false))
		n.expectFile(theirs.dir, "cpu.weight", "1")
		n.delete(impostor)
		n.await("its end", time.Minute, func() bool { return impostor.ended })

		other := n.runPod(koordlet("colocation", "example.com/acs/ack-koordlet:v1", true))
		n.awaitFeature(api.FeatureCPUQoS, "koordlet runs on this node")
		n.expectKubeletValues(theirs)
		n.expectLimits(ours, 64*mi)
		if n.api.report.Config.Mode != api.ModeObserve || n.api.offered() != ours.borrows().Plus(theirs.borrows()) {
			n.Errorf("it reports %+v, and offers %+v", n.api.report.Config, n.api.offered())
		}

		n.delete(other)
		n.run(3 * time.Second)
		n.expectFile(theirs.dir, "cpu.weight", "1")
		if math.IsInf(float64(n.kernel.cpuLimit(theirs)), 1) {
			n.Error("the agent has not taken over")
		}
	})
}
