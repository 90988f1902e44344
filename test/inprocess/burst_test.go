package inprocess

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
)

// These tests hold that a quota is raised only while the pod has credit, the node has room, and an agent runs.

func burstingService() podSpec {
	return podSpec{name: "service", class: api.ClassLatency, requests: "cpu=10m", limits: "cpu=200m"}
}

func TestBurstSpendsCreditAndThenHoldsTheLimit(t *testing.T) {
	simulate(t, func(n *node) {
		n.configure("cpu: {burst: {startCredit: 10m}}")
		n.start()
		p := n.runPod(burstingService())
		n.expectQuota(p.containerDir(), 600)
		n.expectEvent(p.name, "Raised", "saved CPU credit")

		p.wantsCPU = 1000
		n.expectUse(p, 600, 600)
		n.override(p, api.CPUBurstKey, "{credit: 6s, startCredit: 0s}")
		n.run(5 * time.Second)
		n.expectUse(p, 200, 200)
		p.wantsCPU = 0
		n.await("the next burst", 10*time.Second, func() bool { return n.kernel.cpuLimit(p) == 600 })
	})
}

func TestBurstBacksOffAndIsReleased(t *testing.T) {
	simulate(t, func(n *node) {
		n.start()
		p := n.runPod(burstingService())
		neighbour := n.runPod(podSpec{name: "neighbour"})
		for _, c := range []struct {
			name        string
			cause, undo func()
		}{
			{"a busy node", func() {
				neighbour.wantsCPU = 3800
				n.awaitState(api.FeatureCPUBurst, api.StateActive, "the shared pool is busy")
			}, func() { neighbour.wantsCPU = 0 }},
			{
				"the pod's override",
				func() { n.override(p, api.CPUBurstKey, "off") },
				func() { n.override(p, api.CPUBurstKey, "") },
			},
			{"the feature off", func() { n.reconfigure("cpu: {burst: {enabled: false}}") }, func() { n.configure("") }},
			{"no agent", n.stop, n.start},
		} {
			c.cause()
			for _, dir := range p.levels() {
				if quota := n.kernel.read(dir, "cpu.max"); quota != "20000 100000" {
					n.Errorf("with %s, %s has the quota %s", c.name, dir, quota)
				}
			}
			c.undo()
			n.await("a burst after "+c.name, 5*time.Second, func() bool { return n.kernel.cpuLimit(p) == 600 })
		}
		n.expectRecord(p, plan.ActionRelease, "the agent is stopping")
	})
}

func TestResizeDuringBurst(t *testing.T) {
	const kernelBurst = "cpu.max.burst"
	simulate(t, func(n *node) {
		n.configure("cpu: {burst: {startCredit: 10m}}")
		n.kernel.write(podsDir, kernelBurst, "0")
		n.start()
		p := n.runPod(burstingService())
		for _, dir := range p.levels() {
			n.kernel.write(dir, kernelBurst, "0")
		}
		grant := func(limit api.Millicores) {
			n.Helper()
			n.resize(p, "cpu=10m", "cpu="+limit.String())
			n.run(resizeTakes + 2*time.Second)
			n.expectQuota(p.containerDir(), 3*limit)
		}
		// The first is exactly the raised quota.
		grant(600)
		grant(100)

		// While a resize is pending, the ceiling is a share of the limit that the pod has.
		n.update(p, func(object *corev1.Pod) {
			object.Generation++
			object.Spec.Containers[0].Resources = resources("", "cpu=3900m")
			object.Status.Conditions = []corev1.PodCondition{
				{Type: corev1.PodResizePending, Status: corev1.ConditionTrue},
			}
		})
		n.override(p, api.CPUBurstKey, "ceilingPercent: 200")
		n.expectQuota(p.containerDir(), 200)

		n.configure("cpu: {burst: {startCredit: 10m, kernelBurst: true}}")
		n.annotate(p, api.CPUBurstKey, "")
		n.update(p, func(object *corev1.Pod) { object.Status.Conditions = nil })
		grant(400)
		n.expectFile(p.containerDir(), kernelBurst, "40000")
		grant(150)
		n.expectFile(p.containerDir(), kernelBurst, "15000")
		p.wantsCPU = 1000
		n.expectUse(p, 450, 450)

		n.mark("", p)
		n.expectFile(p.containerDir(), kernelBurst, "0")
		n.expectRestored()
		n.expectUse(p, 150, 150)
	})
}

// From Kubernetes 1.36, the kubelet reads a pod's own resources back from its cgroup.
func TestPodLevelLimitsSurviveABurst(t *testing.T) {
	simulate(t, func(n *node) {
		n.start()
		spec := burstingService()
		spec.podLevel = true
		p := n.runPod(spec)
		n.expectRecord(p, plan.ActionSet, "saved CPU credit")
		n.await("the kubelet's reading of the burst", syncInterval, func() bool {
			return p.object.Status.Resources.Limits.Cpu().MilliValue() == 600
		})
		n.mark("", p)
		n.expectRestored()
	})
}
