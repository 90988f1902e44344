package inprocess

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/decisions"
	"github.com/headroom-dev/headroom/internal/plan"
)

// These tests hold that what a pod should have never comes from a value that the agent has written.

// meanUse runs the node, and returns the CPU that a pod used meanwhile.
func (n *node) meanUse(p *pod, d time.Duration) api.Millicores {
	before := p.cpu
	n.run(d)
	return api.Millicores(1000 * (p.cpu - before) / d)
}

func TestABurstIsNotTakenForAPodsOwnLimit(t *testing.T) {
	simulate(t, func(n *node) {
		n.start()
		p := n.runPod(podSpec{name: "service", class: api.ClassLatency, podLevel: true, limits: "cpu=200m"})
		n.run(2 * syncInterval)
		if limit := p.object.Status.Resources.Limits.Cpu(); limit.MilliValue() != 600 {
			n.Fatalf("the kubelet reads back %v, not a burst", limit)
		}
		p.wantsCPU = 1000
		n.run(30 * time.Second)
		if use := n.meanUse(p, time.Minute); use > 210 {
			n.Errorf("with its credit spent it uses %v", use)
		}
		p.wantsCPU = 0
		n.run(2 * syncInterval)
		n.kill()
		n.uninstall()
		n.expectKubeletValues(p)
	})
}

func TestTheLowestWeightIsNotTakenForAPodsOwnRequest(t *testing.T) {
	simulate(t, func(n *node) {
		n.start()
		p := n.runPod(podSpec{
			name: "job", class: api.ClassBatch, podLevel: true, requests: "cpu=150m", limits: "cpu=1",
		})
		n.run(2 * syncInterval)
		n.expectFile(p.dir, "cpu.weight", "1")
		n.annotate(p, api.ClassKey, "none")
		n.run(2 * time.Second)
		n.expectKubeletValues(p)
	})
}

func TestALentLimitIsNotTakenForAPodsOwn(t *testing.T) {
	simulate(t, func(n *node) {
		n.lendGenerously("")
		borrow := func(p *corev1.Pod) { p.Spec.Containers[0].Resources = resources("", "batch-memory=64Mi") }
		p := n.runPod(podSpec{name: "job", podLevel: true, limits: "cpu=1", edit: borrow})
		n.run(2 * syncInterval)
		n.annotate(p, api.LimitsKey, "memory: 256Mi")
		n.run(2 * time.Second)
		p.wantsMemory = 120 * mi
		n.run(2 * time.Second)
		if p.oomKills > 0 || n.kernel.memoryLimit(p) != float64(256*mi) {
			n.Errorf("its limit is %.0f, and it was killed %d times", n.kernel.memoryLimit(p), p.oomKills)
		}
	})
}

func TestAPodLevelResizeThatWaitsChangesNothing(t *testing.T) {
	simulate(t, func(n *node) {
		n.start()
		p := n.runPod(podSpec{name: "service", class: api.ClassLatency, podLevel: true, limits: "cpu=200m"})
		n.run(2 * syncInterval)
		n.update(p, func(object *corev1.Pod) {
			object.Spec.Resources = new(resources("", "cpu=3"))
			object.Status.Conditions = []corev1.PodCondition{
				{Type: corev1.PodResizePending, Status: corev1.ConditionTrue},
			}
		})
		p.wantsCPU = 4000
		n.run(2 * time.Second)
		if use := n.meanUse(p, 20*time.Second); use > 210 {
			n.Errorf("it uses %v", use)
		}
		n.uninstall()
		n.expectKubeletValues(p)
	})
}

func TestAHalfMadeCgroupIsLeftAlone(t *testing.T) {
	simulate(t, func(n *node) {
		n.start()
		p := n.create(podSpec{name: "job", class: api.ClassBatch, requests: "cpu=30m", slowStart: 5 * time.Second})
		n.run(4 * time.Second)
		n.expectFile(p.dir, "cpu.weight", "100")
		n.run(3 * time.Second)
		n.expectFile(p.dir, "cpu.weight", "1")
		n.uninstall()
		n.expectKubeletValues(p)
	})
}

func TestExecProbesAreNoFightOverTheOOMScore(t *testing.T) {
	simulate(t, func(n *node) {
		n.start()
		p := n.runPod(podSpec{name: "job", class: api.ClassBatch, requests: "cpu=100m"})
		for range 5 {
			n.kernel.spawn(p.containerDir(), p.pid+2, 1)
			n.run(2 * time.Second)
			n.tree.Expect("proc/102/oom_score_adj", "1000")
			n.kernel.reap(p.containerDir(), p.pid+2)
		}
		repair := func(e decisions.Entry) bool {
			return e.Policy == api.FeatureOOMPriority && e.Action == plan.ActionRepair
		}
		if slices.ContainsFunc(n.records(), repair) {
			n.Error("a probe counts as another writer")
		}
	})
}
