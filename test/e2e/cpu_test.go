package e2e

import (
	"testing"

	"k8s.io/utils/cpuset"

	"github.com/headroom-dev/headroom/api"
)

func TestCPU(t *testing.T) {
	onBoth(t, func(e *env) {
		e.step("batch work yields wherever it sits", batchYields)
		if e.node.Guest() || long() {
			e.step("a starved pod gets a cut", aStarvedPodGetsACut)
		}
		if e.node.Guest() {
			e.step("batch work keeps off a service's core", batchKeepsOffTheServicesCore)
		}
	})
}

// The pods spin on one CPU, and weights alone must give it to the Guaranteed service.
func batchYields(e *env) {
	e.configure(unsuppressed)
	pods := append(e.shapes(), e.service)
	e.spinOn(1, 1, pods...)
	awaitShare := func(low, high api.Millicores) {
		e.await(func() error {
			use := e.use(pods...)
			share := use[3] / (use[0] + use[1] + use[2] + use[3])
			return unless(share > low && share < high, "the batch pods and the service use %v", use)
		})
	}
	awaitShare(0.4, 0.7)
	e.mark(e.shapes()...)
	awaitShare(0.87, 1)
	e.awaitRecord(e.burstable, "set", "batch work yields the CPU")

	// Yielding costs batch work nothing while the CPU is free.
	e.spin(0, e.service, e.guaranteed, e.bestEffort)
	e.awaitFree(e.burstable)
}

func aStarvedPodGetsACut(e *env) {
	// Weights are off, so that batch work really makes the BestEffort pod wait.
	e.configure("cpu: {qos: {enabled: false}, suppress: {method: quota}}")
	e.mark(e.burstable)
	e.spin(1, e.proxy)
	e.spin(e.node.CPUs+2, e.burstable)

	e.awaitRecord(e.burstable, "set", e.proxy.Name+`"},"measured":"waited`)
	e.await(func() error {
		use := e.use(e.proxy, e.burstable)
		return unless(use[0] > 450 && use[1] > 0, "the protected pod uses %v and batch work %v", use[0], use[1])
	})
}

// The guest's cores are CPUs 0-1, 2-3, 4-5 and 6-7. Left alone, batch work would prefer the last.
func batchKeepsOffTheServicesCore(e *env) {
	e.configure("")
	e.mark(e.burstable)
	e.spinOn(7, 1, e.service)
	e.spin(1, e.burstable)
	var allowed cpuset.CPUSet
	e.await(func() error {
		allowed = e.allowedCPUs(e.burstable)
		return unless(!allowed.Contains(6) && !allowed.Contains(7), "batch work may run on CPUs %v", allowed)
	})
	for _, cpu := range allowed.List() {
		if !allowed.Contains(cpu ^ 1) {
			e.Errorf("CPUs %v are not whole cores", allowed)
		}
	}
	e.awaitFeature(api.FeatureCPUSuppress, api.StateActive, "keeps off the protected load's cores")
}
