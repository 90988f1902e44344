package inprocess

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
)

// These tests hold that every eviction is needed, helps, and happens once.

// unthrottled lets batch pods take the memory that they want, as on cgroup v1.
const unthrottled = "memory: {qos: {enabled: false}}\n"

func TestAPodAtItsOwnLimitIsNotStarved(t *testing.T) {
	simulate(t, func(n *node) {
		n.configure("eviction: {cpu: {starvedFor: 10s}}")
		n.start()
		p := n.runPod(podSpec{name: "job", class: api.ClassBatch, requests: "cpu=400m", wantsCPU: 1000, replaced: true})
		n.annotate(p, api.LimitsKey, "cpu: 50m")
		n.run(30 * time.Second)
		n.expectEvicted()

		n.runPod(podSpec{name: "service", requests: "cpu=3", wantsCPU: 3000})
		n.run(30 * time.Second)
		n.expectEvicted()

		// The same 50m is starvation once it is all that the node leaves.
		n.annotate(p, api.LimitsKey, "cpu: 1")
		n.runPod(podSpec{name: "another", requests: "cpu=500m", wantsCPU: 950})
		n.run(30 * time.Second)
		n.expectEvicted("job")
	})
}

func TestAVictimsRoomIsNotHandedToItsReplacement(t *testing.T) {
	simulate(t, func(n *node) {
		n.lendGenerously(unthrottled)
		n.runPod(podSpec{name: "hog", class: api.ClassBatch, priority: 1, wantsMemory: 7400 * mi})
		n.runPod(podSpec{name: "borrower", limits: "batch-memory=800Mi", wantsMemory: 700 * mi, replaced: true})
		n.runIdle(5 * time.Minute)
		n.expectEvicted("borrower")
		if replacement := n.pods[len(n.pods)-1]; !replacement.boundAt.IsZero() {
			n.Errorf("%s was bound, on an offer of %+v", replacement.name, n.api.offered())
		}
	})
}

func TestAReplacementThatComesBackIsNotEvictedInALoop(t *testing.T) {
	simulate(t, func(n *node) {
		n.configure(unthrottled)
		n.start()
		n.runPod(podSpec{name: "important", class: api.ClassBatch, priority: 1, wantsMemory: 1000 * mi})
		service := n.runPod(podSpec{name: "service", wantsMemory: 6400 * mi})
		n.runPod(podSpec{
			name: "job", class: api.ClassBatch, requests: "memory=100Mi", wantsMemory: 700 * mi, replaced: true,
		})
		n.runIdle(12 * time.Minute)
		n.expectEvicted("job")
		n.awaitFeature(api.FeatureEviction, "replacement has come to this node too")

		// The service is not left to run out of memory for that.
		service.wantsMemory += 500 * mi
		n.await("a second eviction", 5*time.Second, func() bool { return len(n.api.evicted) > 1 })
	})
}

func TestAPreemptorGetsTheRoomOfItsVictims(t *testing.T) {
	simulate(t, func(n *node) {
		n.lendGenerously("")
		var borrowers []*pod
		for i := range 4 {
			exitTakes := time.Duration(5+10*i) * time.Second
			spec := podSpec{name: fmt.Sprint("borrower", i), limits: "batch-memory=1500Mi", exitTakes: exitTakes}
			borrowers = append(borrowers, n.runPod(spec))
		}
		n.runPod(podSpec{name: "service", wantsMemory: 5500 * mi})
		n.await("the offer's fall", time.Minute, func() bool { return n.api.offered().Memory == 6000*mi })

		preemptor := n.create(podSpec{name: "preemptor", limits: "batch-memory=3000Mi"})
		for _, victim := range borrowers[:2] {
			n.update(victim, func(object *corev1.Pod) {
				object.Status.Conditions = []corev1.PodCondition{{
					Type:   corev1.DisruptionTarget,
					Status: corev1.ConditionTrue,
					Reason: corev1.PodReasonPreemptionByScheduler,
				}}
			})
			n.delete(victim)
		}
		n.await("the preemptor running", time.Minute, func() bool { return preemptor.running })
		n.expectUndisturbed(borrowers[2:]...)

		n.delete(borrowers[2])
		n.await("the offer's next fall", 2*time.Minute, func() bool { return n.api.offered().Memory == 4500*mi })
	})
}

func TestADeniedEvictionPassesToTheNextVictim(t *testing.T) {
	for _, denial := range []metav1.Status{
		{
			Code:    http.StatusUnprocessableEntity,
			Reason:  metav1.StatusReasonInvalid,
			Message: "ValidatingAdmissionPolicy 'keep' denied request",
		},
		{Code: http.StatusBadRequest, Message: `admission webhook "keep" denied the request`},
		{Code: http.StatusTooManyRequests, Message: `admission webhook "keep" denied the request`},
	} {
		t.Run(fmt.Sprint(denial.Code), func(t *testing.T) {
			simulate(t, func(n *node) {
				n.configure(unthrottled)
				n.api.admit = func(p *corev1.Pod) *apierrors.StatusError {
					if p.Name == "kept" {
						return &apierrors.StatusError{ErrStatus: denial}
					}
					return nil
				}
				n.start()
				n.runPod(podSpec{name: "kept", class: api.ClassBatch, wantsMemory: 1000 * mi})
				n.runPod(podSpec{name: "next", class: api.ClassBatch, priority: 1, wantsMemory: 1000 * mi})
				n.kernel.system = 7100 * mi
				n.run(10 * time.Second)
				n.expectEvicted("next")
				n.expectEvent("kept", "EvictionBlocked", denial.Message)
			})
		})
	}
}

func TestOneVictimFreesAPodStuckAtMemoryHigh(t *testing.T) {
	simulate(t, func(n *node) {
		n.configure("memory: {qos: {stallTimeout: 5m}}")
		n.start()
		n.runPod(podSpec{name: "service", wantsMemory: 4000 * mi})
		n.runPod(podSpec{name: "victim", class: api.ClassBatch, wantsMemory: 1000 * mi, exitTakes: 25 * time.Second})
		n.runPod(podSpec{name: "bystander", class: api.ClassBatch, priority: 1, wantsMemory: 1000 * mi})
		stuck := n.runPod(podSpec{name: "stuck", class: api.ClassBatch, priority: 2})
		stuck.wantsMemory = 2200 * mi
		n.runIdle(2 * time.Minute)
		n.expectEvicted("victim")
		if stuck.stalled {
			n.Error("the pod is still stuck")
		}
	})
}

func TestAStaleEvictionSpendsNoDisruptionBudget(t *testing.T) {
	simulate(t, func(n *node) {
		n.configure(unthrottled)
		changed := false
		n.api.admit = func(p *corev1.Pod) *apierrors.StatusError {
			if !changed {
				changed = true
				n.api.put("pods", p)
			}
			return nil
		}
		n.start()
		n.runPod(podSpec{name: "job", class: api.ClassBatch, wantsMemory: 1000 * mi})
		n.kernel.system = 8100 * mi
		n.run(10 * time.Second)
		n.expectEvicted("job")
		if n.api.budgetSpent != 1 {
			n.Errorf("one eviction spent %d disruptions", n.api.budgetSpent)
		}
	})
}

func TestOneVictimGoesAndABudgetHolds(t *testing.T) {
	const cause = "The disruption budget budgeted needs 1 healthy pods and has 1 currently"
	simulate(t, func(n *node) {
		n.api.admit = func(p *corev1.Pod) *apierrors.StatusError {
			if p.Name != "budgeted" {
				return nil
			}
			err := apierrors.NewTooManyRequests("Cannot evict pod as it would violate the pod's disruption budget.", 0)
			err.ErrStatus.Details.Causes = []metav1.StatusCause{{Type: policyv1.DisruptionBudgetCause, Message: cause}}
			return err
		}
		const eviction = unthrottled + "eviction: {cooldown: 1s, maxGracePeriod: 15s}\n"
		n.configure(eviction + "mode: observe")
		n.start()
		var pods []*pod
		for i, name := range []string{"budgeted", "victim", "spared"} {
			// The victim outlasts many cooldowns, holding its memory.
			pods = append(pods, n.runPod(podSpec{
				name: name, class: api.ClassBatch, priority: int32(i), wantsMemory: 1000 * mi, exitTakes: time.Hour,
			}))
		}
		n.kernel.system = 6100 * mi
		n.run(5 * time.Second)
		n.expectEvent("budgeted", "WouldEvict", "memory is short")
		n.expectUndisturbed(pods...)

		n.configure(eviction)
		n.await("the victim's end", 20*time.Second, func() bool { return pods[1].ended })
		n.expectEvent("budgeted", "EvictionBlocked", cause)
		n.expectEvent("victim", "Evicted", "in use without page cache")
		n.awaitState(api.FeatureEviction, api.StateActive, "nothing calls for an eviction")
		n.expectUndisturbed(pods[0], pods[2])
		if records := n.findRecords(nil, plan.ActionEvict, ""); len(records) != 1 {
			n.Errorf("the evictions on record are %q", records)
		}
	})
}

func TestStarvedBatchWorkIsEvicted(t *testing.T) {
	simulate(t, func(n *node) {
		const eviction = "eviction: {cooldown: 1s, cpu: {starvedPercent: 40, starvedFor: 10s}}"
		n.configure(fixedBudget(api.MethodQuota) + eviction)
		n.start()
		// The two request 800m, and share 200m. Only a pod with a controller is evicted for that.
		bare := n.runPod(podSpec{name: "bare", class: api.ClassBatch, limits: "cpu=200m memory=64Mi", wantsCPU: 1000})
		idle := n.runPod(podSpec{name: "idle", class: api.ClassBatch})
		starved := n.runPod(podSpec{
			name: "starved", class: api.ClassBatch, requests: "cpu=600m", wantsCPU: 1000, replaced: true,
		})
		// Its replacement goes to another node.
		starved.replaced = false
		n.await("its end", 20*time.Second, func() bool { return starved.ended })
		n.expectEvent("starved", "Evicted", "starved of CPU")
		n.run(15 * time.Second)
		n.expectHeld(bare)
		n.expectUndisturbed(bare, idle)
	})
}

func TestADeniedEvictionPassesOnAndItsVictimDoesNotReturn(t *testing.T) {
	simulate(t, func(n *node) {
		n.api.admit = func(p *corev1.Pod) *apierrors.StatusError {
			if p.Name != "kept" {
				return nil
			}
			return apierrors.NewBadRequest("ValidatingAdmissionPolicy 'keep' denied request")
		}
		n.lendGenerously(unthrottled + "eviction: {cooldown: 1s}")
		kept := n.runPod(podSpec{name: "kept", class: api.ClassBatch, priority: -1, wantsMemory: 200 * mi})
		n.runPod(podSpec{name: "returning", limits: "batch-memory=250Mi", wantsMemory: 200 * mi, replaced: true})

		// No eviction can bring the node under its threshold.
		n.kernel.system = 9200 * mi
		n.run(10 * time.Second)
		n.expectEvent("kept", "EvictionBlocked", "denied request")
		n.expectEvent("returning", "Evicted", "memory is short")
		n.awaitState(api.FeatureEviction, api.StateActive, "no pod that may be evicted would help")
		n.runIdle(2 * time.Minute)
		n.expectEvicted("returning")
		n.expectWaiting(n.pods[1:2])
		n.expectUndisturbed(kept)
	})
}
