package inprocess

import (
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
)

// These tests hold that a lowered offer starts no pod, and has none rejected.

func job(name string) podSpec {
	return podSpec{name: name, limits: "batch-cpu=700 batch-memory=100Mi", edit: func(p *corev1.Pod) {
		p.Spec.RestartPolicy = corev1.RestartPolicyNever
	}}
}

// queueJobs fills the node with five borrowers, behind which 19 wait.
func (n *node) queueJobs() (running, waiting []*pod) {
	n.Helper()
	n.lendGenerously("")
	for i := range 24 {
		n.create(job(fmt.Sprint("job", i)))
	}
	n.run(5 * time.Second)
	if !n.pods[4].running || n.pods[5].running {
		n.Fatalf("an offer of %+v is not for five", n.api.offered())
	}
	return slices.Clone(n.pods[:5]), slices.Clone(n.pods[5:])
}

func (n *node) expectWaiting(pods []*pod) {
	n.Helper()
	bound := slices.DeleteFunc(slices.Clone(pods), func(p *pod) bool { return p.boundAt.IsZero() })
	if len(bound) > 0 {
		n.Errorf("%d of the %d that waited were bound", len(bound), len(pods))
	}
}

func TestNoPodStartsInTheRoomThatAnotherLeaves(t *testing.T) {
	for name, stopLending := range map[string]func(*node){
		"drain":       func(n *node) { n.configure("mode: drain") },
		"observe":     func(n *node) { n.configure("mode: observe") },
		"lending off": func(n *node) { n.configure("lending: {enabled: false}") },
		"a fall":      func(n *node) { n.runPod(podSpec{name: "service", requests: "cpu=4"}) },
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(n *node) {
				running, waiting := n.queueJobs()
				n.configure("lending: {newPodAge: 1h}")
				stopLending(n)
				n.run(5 * time.Second)
				for _, end := range []func(){
					func() { n.exit(running[0], 0) },
					func() { n.delete(running[1]) },
					func() { n.exit(running[2], 1) },
					func() { n.exit(running[3], 0); n.delete(running[4]) },
				} {
					end()
					n.run(time.Second)
				}
				n.run(5 * time.Second)
				n.expectWaiting(waiting)
				if n.api.offered().CPU != 0 {
					n.Errorf("the node offers %+v", n.api.offered())
				}
			})
		})
	}
}

func TestAPlaceholdersRoomIsLentOnceInEveryMode(t *testing.T) {
	for _, config := range []string{"mode: observe", "lending: {cpu: {rule: request, thresholdPercent: 1}}"} {
		t.Run(config, func(t *testing.T) { lendsHeldRoomOnce(t, config) })
	}
}

func lendsHeldRoomOnce(t *testing.T, config string) {
	t.Helper()
	simulate(t, func(n *node) {
		n.configure(config)
		n.start()
		n.run(2 * time.Minute)
		build, next := n.create(job("build")), n.create(job("next"))
		n.runPod(podSpec{name: "placeholder", requests: "cpu=700m memory=100Mi", edit: func(p *corev1.Pod) {
			p.Labels = map[string]string{workload.PlaceholderLabel: string(build.object.UID)}
			p.Annotations = map[string]string{workload.PlaceholderLendsKey: "now"}
		}})
		n.run(3 * time.Second)
		if !build.running {
			n.Fatalf("under %s, the node offers %+v", config, n.api.offered())
		}
		n.run(time.Minute)
		n.exit(build, 0)
		n.run(time.Minute)
		n.expectWaiting([]*pod{next})
	})
}

func TestAKubeletThatRestartsInADrainRejectsNoPod(t *testing.T) {
	for name, restart := range map[string]func(*node, *pod){
		"a pod exits while it is down": func(n *node, p *pod) {
			n.stopKubelet()
			n.exit(p, 0)
			n.run(5 * time.Second)
			n.startKubelet()
		},
		"a pod is deleted soon after": func(n *node, p *pod) {
			n.stopKubelet()
			n.startKubelet()
			n.run(2 * time.Second)
			n.delete(p)
		},
		"a pod exits as it starts": func(n *node, p *pod) {
			n.stopKubelet()
			n.startKubelet()
			n.exit(p, 0)
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(n *node) {
				running, waiting := n.queueJobs()
				n.configure("mode: drain")
				n.run(5 * time.Second)
				restart(n, running[0])
				n.await("the pod's end", 5*time.Second, func() bool { return running[0].ended })
				n.run(5 * time.Second)
				n.expectNoneRejected()
				n.expectWaiting(waiting)
			})
		})
	}
}

// A waiting pod may start then, since the new kubelet finishes the pod with no warning.
func TestAKubeletThatDiesWhileItFinishesAPodRejectsNoPod(t *testing.T) {
	simulate(t, func(n *node) {
		running, _ := n.queueJobs()
		n.configure("mode: drain")
		n.run(5 * time.Second)
		n.exit(running[0], 0)
		n.await("a lower offer", time.Second, func() bool { return n.api.offered().CPU == 2800 })
		n.stopKubelet()
		n.run(tick)
		n.startKubelet()
		n.run(5 * time.Second)
		n.expectNoneRejected()
	})
}

func TestAKubeletThatRestartsDuringAnEvictionRejectsNoPod(t *testing.T) {
	simulate(t, func(n *node) {
		n.lendGenerously(unthrottled)
		n.runPod(podSpec{name: "victim", limits: "batch-memory=2Gi", wantsMemory: 2000 * mi, exitTakes: time.Minute})
		n.runPod(podSpec{name: "bystander", limits: "batch-memory=1Gi", priority: 1})
		n.kernel.system = 7100 * mi
		n.await("an eviction", 10*time.Second, func() bool { return len(n.api.evicted) > 0 })
		n.stopKubelet()
		n.run(tick)
		n.startKubelet()
		n.run(5 * time.Second)
		n.expectNoneRejected()
	})
}

func TestAPodThatWillRestartKeepsItsRequestOnTheNode(t *testing.T) {
	simulate(t, func(n *node) {
		n.lendGenerously("")
		spec := job("crashing")
		spec.edit = func(p *corev1.Pod) { p.Spec.RestartPolicy = corev1.RestartPolicyOnFailure }
		p := n.runPod(spec)
		n.configure("mode: drain")
		n.run(5 * time.Second)
		n.exit(p, 1)
		n.run(time.Second)
		if n.api.offered() != p.borrows() {
			n.Errorf("the node offers %+v", n.api.offered())
		}
	})
}

func TestAFallWaitsForThePodsThatAreBeingBound(t *testing.T) {
	simulate(t, func(n *node) {
		n.start()
		n.awaitOffer()
		n.run(5 * time.Second)
		n.create(podSpec{name: "service", requests: "cpu=3700m"})
		for i := range 14 {
			n.create(podSpec{name: fmt.Sprint("job", i), limits: "batch-cpu=200", bindTakes: 5 * tick})
			n.run(tick)
		}
		n.await("the fall", 4*time.Second, func() bool { return n.api.offered().CPU == 2800 })
		n.expectNoneRejected()
	})
}

func TestAFallDoesNotWaitForEver(t *testing.T) {
	simulate(t, func(n *node) {
		n.start()
		n.awaitOffer()
		n.create(podSpec{name: "service", requests: "cpu=3700m"})
		for i := range 12 {
			n.create(podSpec{name: fmt.Sprint("job", i), limits: "batch-cpu=20"})
			n.run(time.Second)
		}
		if offered := n.api.offered(); offered.CPU > 240 {
			n.Errorf("the node offers %+v", offered)
		}
	})
}

func TestAFallCountsAPodThatTheWatchHasNotShown(t *testing.T) {
	simulate(t, func(n *node) {
		n.lendGenerously("")
		n.api.change(func() { delete(n.api.watches, "pods") })
		p := n.runPod(job("unseen"))
		n.configure("mode: drain")
		n.each = func() {
			if p.borrows().Less(n.api.offered()) != (workload.Amount{}) {
				n.Fatalf("the node offers %+v", n.api.offered())
			}
		}
		n.await("the fall", 5*time.Second, func() bool { return n.api.offered() == p.borrows() })
		n.run(5 * time.Second)
	})
}

func TestAStoppingAgentLeavesEveryRequestOnTheNode(t *testing.T) {
	simulate(t, func(n *node) {
		n.lendGenerously(unthrottled)
		p := n.runPod(podSpec{
			name: "victim", limits: "batch-memory=2Gi", wantsMemory: 2000 * mi, exitTakes: time.Minute,
		})
		n.kernel.system = 7100 * mi
		n.await("an eviction", 10*time.Second, func() bool { return len(n.api.evicted) > 0 })
		n.stop()
		if n.api.offered() != p.borrows() {
			n.Errorf("the node offers %+v", n.api.offered())
		}
	})
}

func TestANodeThatIsMadeAgainInADrainGetsItsBorrowersRequests(t *testing.T) {
	simulate(t, func(n *node) {
		n.lendGenerously("")
		p := n.runPod(job("job"))
		n.configure("mode: drain")
		n.run(5 * time.Second)
		n.api.change(func() {
			n.api.node = newAPIServer().node
			n.api.put("nodes", n.api.node)
		})
		n.await("its request", time.Second, func() bool { return n.api.offered() == p.borrows() })
	})
}

func TestFallingCapacityOnlyStopsAdmission(t *testing.T) {
	simulate(t, func(n *node) {
		n.lendGenerously("")
		bound := n.runPod(job("bound"))
		n.awaitClass(bound, api.ClassBatch)
		asRequested := func() bool { return n.api.offered() == bound.borrows() }

		n.configure("lending: {cpu: {rule: request, thresholdPercent: 1}, memory: {thresholdPercent: 1}}")
		n.await("the fall", 5*time.Second, asRequested)
		late := n.create(job("late"))
		n.updateNode(func(object *corev1.Node) {
			object.Status.Capacity[api.BatchCPU] = resource.Quantity{}
			object.Status.Allocatable[api.BatchCPU] = resource.Quantity{}
		})
		n.await("the repair of the Node", 5*time.Second, asRequested)

		n.configure("lending: {enabled: false}")
		n.stopKubelet()
		n.startKubelet()
		n.run(5 * time.Second)
		n.expectUndisturbed(bound)
		n.expectWaiting([]*pod{late})
		n.await("the same offer", 0, asRequested)

		n.delete(bound)
		n.await("the resources' removal", time.Minute, func() bool {
			_, cpu := n.api.node.Status.Capacity[api.BatchCPU]
			_, memory := n.api.node.Status.Capacity[api.BatchMemory]
			return !cpu && !memory
		})
		n.expectRecord(nil, plan.ActionAdvertise, api.BatchCPU)
		n.expectNoRecord(nil, plan.ActionEvict, "")
	})
}
