package inprocess

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/headroom-dev/headroom/api"
)

// These tests hold that limits and pins last as long as the processes do.

func TestAForceDeletedPodStaysLimitedAndCounted(t *testing.T) {
	for name, remove := range map[string]func(*node, *pod){
		"beside the agent": func(n *node, p *pod) { n.forceDelete(p) },
		"before a restart": func(n *node, p *pod) {
			n.forceDelete(p)
			n.run(2 * time.Second)
			n.kill()
			n.start()
		},
		"while no agent runs": func(n *node, p *pod) {
			n.stop()
			n.forceDelete(p)
			n.start()
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(n *node) {
				n.lendGenerously("")
				lendable := n.api.offered()
				p := n.runPod(podSpec{
					name: "job", limits: "batch-cpu=300 batch-memory=640Mi", wantsCPU: 1000, exitTakes: time.Hour,
				})
				n.delete(p)
				remove(n, p)
				if use := n.meanUse(p, 15*time.Second); use != 300 || n.kernel.memoryLimit(p) != float64(640*mi) {
					n.Errorf("it uses %v, under a memory limit of %.0f", use, n.kernel.memoryLimit(p))
				}
				if n.api.report.Pods[p.object.UID].Class != api.ClassBatch {
					n.Errorf("the report has %+v", n.api.report.Pods)
				}
				if n.api.offered().Memory > lendable.Memory-640*mi {
					n.Errorf("of %+v, the node still offers %+v", lendable, n.api.offered())
				}
				n.await("its end", time.Minute, func() bool { return p.ended && len(n.api.report.Pods) == 0 })
			})
		})
	}
}

func TestAForceDeletedPodKeepsItsCPUs(t *testing.T) {
	simulate(t, func(n *node) {
		n.start()
		p := n.runPod(podSpec{name: "service", class: api.ClassExclusive, requests: "cpu=1", exitTakes: time.Hour})
		job := n.runPod(podSpec{name: "job", class: api.ClassBatch})
		own := n.kernel.cpus(p)
		n.forceDelete(p)
		n.run(20 * time.Second)
		if now := n.kernel.cpus(p); own.Size() != 1 || !now.Equals(own) || own.IsSubsetOf(n.kernel.cpus(job)) {
			n.Errorf("it had %v and has %v, and batch work has %v", own, now, n.kernel.cpus(job))
		}
		n.run(15 * time.Second)
		n.expectFile(job.dir, "cpuset.cpus", "")
	})
}

func TestPinsHoldWhileTheCPUManagersPolicyIsUnknown(t *testing.T) {
	simulate(t, func(n *node) {
		n.start()
		p := n.runPod(podSpec{name: "service", class: api.ClassExclusive, requests: "cpu=1"})
		job := n.runPod(podSpec{name: "job", class: api.ClassBatch})
		own := n.kernel.cpus(p)
		others := n.kernel.cpus(job)
		n.each = func() {
			if own.Size() != 1 || !n.kernel.cpus(p).Equals(own) || !n.kernel.cpus(job).Equals(others) {
				n.Fatalf("the service has %v, not %v, and batch work has %v", n.kernel.cpus(p), own, n.kernel.cpus(job))
			}
		}
		n.tree.Remove("kubelet/cpu_manager_state")
		n.run(15 * time.Second)
		n.awaitFeature(api.FeatureCPUPinning, "it goes by what it last knew")
		n.stop()
		n.start()

		n.each = func() {}
		n.tree.Write("kubelet/cpu_manager_state", `{"policyName":"static"}`)
		n.run(12 * time.Second)
		n.expectFile(job.dir, "cpuset.cpus", "")
	})
}

func TestABatchNamespaceOutlastsUnknownKeysAndItsOwnRemoval(t *testing.T) {
	simulate(t, func(n *node) {
		n.start()
		later := func(p *corev1.Pod) { p.Annotations[api.Group+"/from-a-later-release"] = "on" }
		p := n.runPod(podSpec{name: "job", namespace: "jobs", requests: "cpu=500m", edit: later})
		n.expectFile(p.dir, "cpu.weight", "1")
		n.api.change(func() { n.api.remove("namespaces", "jobs") })
		n.run(2 * time.Second)
		n.expectFile(p.dir, "cpu.weight", "1")
	})
}

func TestAResizeStandsIfThePodIsForceDeletedBeforeAnAgentSeesIt(t *testing.T) {
	simulate(t, func(n *node) {
		n.start()
		p := n.runPod(podSpec{
			name: "service", class: api.ClassLatency, requests: "cpu=100m", limits: "cpu=400m", exitTakes: time.Hour,
		})
		n.kill()
		n.resize(p, "cpu=100m", "cpu=500m")
		n.run(2 * resizeTakes)
		n.forceDelete(p)
		n.start()
		n.each = func() {
			if limit := n.kernel.cpuLimit(p); limit != 500 {
				n.Fatalf("its quota is %v", limit)
			}
		}
		n.run(20 * time.Second)
	})
}
