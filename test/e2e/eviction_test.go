package e2e

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/test/cluster"
)

func TestOneVictimGoesAndABudgetHolds(t *testing.T) {
	on(t, "guest", func(e *env) {
		e.configure(unsuppressed)
		var manifests []*corev1.Pod
		for priority, name := range []string{"budgeted", "victim", "spared"} {
			e.kubectl("create", "priorityclass", name, fmt.Sprint("--value=", priority))
			e.Cleanup(func() { e.kubectl("delete", "priorityclass", name) })
			m := cluster.Workload{Name: name, Class: api.ClassBatch, Args: []string{"-spin=0"}}.Manifest(e.node)
			m.Labels = map[string]string{"app": name}
			m.Spec.PriorityClassName = name
			manifests = append(manifests, m)
		}
		// The victim outlasts many cooldowns, holding its memory.
		manifests[1].Spec.Containers[0].Args = []string{"-linger"}
		manifests[1].Spec.TerminationGracePeriodSeconds = new(int64(3600))
		e.Cleanup(func() { e.kubectl("delete", "poddisruptionbudget", "budgeted") })
		e.kubectl("create", "poddisruptionbudget", "budgeted", "--selector=app=budgeted", "--min-available=1")
		pods := e.startAll(manifests...)
		budgeted, victim, spared := pods[0], pods[1], pods[2]
		e.Cleanup(func() { e.kubectl("delete", "pod", victim.Name, "--ignore-not-found", "--grace-period=1") })
		for _, pod := range pods {
			e.hold(pod, 300)
		}

		short := fmt.Sprintf("eviction: {cooldown: 1s, maxGracePeriod: 15s, "+
			"memory: {thresholdPercent: %.1f, reliefPercent: 1}}\n",
			e.memoryPercent(-120))
		e.configure(short + "mode: observe")
		e.awaitEvent(budgeted.Name, "WouldEvict", "memory is short")
		e.expectUndisturbed(pods...)

		e.configure(short)
		e.awaitEvent(budgeted.Name, "EvictionBlocked", "The disruption budget budgeted needs 1 healthy pods")
		e.awaitEvent(victim.Name, "Evicted", "in use without page cache")
		e.awaitGone(victim)
		e.awaitFeature(api.FeatureEviction, api.StateActive, "nothing calls for an eviction")
		e.expectUndisturbed(budgeted, spared)
		if n := e.countRecords("evict"); n != 1 {
			e.Errorf("%d pods were evicted", n)
		}
	})
}

func TestStarvedBatchWorkIsEvicted(t *testing.T) {
	onBoth(t, func(e *env) {
		if e.budget() > 250 {
			e.Skip("the least budget of this machine does not starve the cast")
		}
		// The two request 800m, and share 200m. The next test brings the victim back.
		e.configure(fixed(api.MethodQuota) + "eviction: {cooldown: 1s, cpu: {starvedPercent: 40, starvedFor: 10s}}")
		e.mark(e.guaranteed, e.bestEffort)
		// Only a pod with a controller is evicted for starvation. Any object can stand in for one.
		owner := e.kubectl("get", "namespace", "default", "--output=jsonpath={.metadata.uid}")
		e.must(e.cluster.Patch(e.ctx, cluster.PodPath(e.burstable.Pod), `{"metadata":{"ownerReferences":[{`+
			`"apiVersion":"v1","kind":"Namespace","name":"default","uid":"`+owner+`","controller":true}]}}`))
		e.annotate("batch", e.burstable)
		e.spin(1, e.guaranteed)
		e.must(e.burstable.Spin(e.ctx, 1))
		e.awaitEvent(e.burstable.Name, "Evicted", "starved of CPU")
		e.awaitGone(e.burstable)
		e.awaitHeld(e.guaranteed)
		e.expectUndisturbed(e.guaranteed, e.bestEffort)
	})
}

func TestADeniedEvictionPassesOnAndItsVictimDoesNotReturn(t *testing.T) {
	on(t, "host", func(e *env) {
		e.awaitRoom()
		objects := e.file(`{apiVersion: v1, kind: List, items: [
			{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {name: keep},
			 spec: {validations: [{expression: "request.name != 'kept-host'"}],
			  matchConstraints: {resourceRules: [
			   {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/eviction]}]}}},
			{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding,
			 metadata: {name: keep},
			 spec: {policyName: keep, validationActions: [Deny]}},
			{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: first}, value: -200},
			{apiVersion: apps/v1, kind: Deployment, metadata: {name: returning},
			 spec: {selector: {matchLabels: {app: returning}},
			 template: {metadata: {labels: {app: returning}},
			  spec: {priorityClassName: headroom-borrower, nodeSelector: {kubernetes.io/hostname: host},
			  containers: [{name: main, image: "lab.local/workload:dev", args: [-hold=200],
			   resources: {limits: {kubernetes.io/batch-memory: 250Mi}}}]}}}}]}`)
		e.kubectl("apply", "--filename", objects)
		e.Cleanup(func() { e.kubectl("delete", "--cascade=foreground", "--filename", objects) })
		spec := cluster.Workload{Name: "kept", Class: api.ClassBatch, Args: []string{"-hold=200"}}
		first := spec.Manifest(e.node)
		first.Spec.PriorityClassName = "first"
		kept := e.start(first)
		e.kubectl("wait", "--for=condition=Available", "--timeout=6m", "deployment/returning")
		victim := e.kubectl("get", "pods", "--selector=app=returning", "--output=jsonpath={.items[0].metadata.name}")

		// No eviction can bring the node under this threshold.
		threshold := e.memoryPercent(-600)
		eviction := fmt.Sprintf("\neviction: {cooldown: 1s, memory: {thresholdPercent: %.1f, reliefPercent: 1}}",
			threshold)
		e.configure(generous + eviction)
		e.Cleanup(func() { e.configure("") })
		e.awaitEvent(kept.Name, "EvictionBlocked", "denied request")
		e.awaitEvent(victim, "Evicted", "memory is short")
		e.kubectl("wait", "--for=delete", "--timeout=6m", "pod/"+victim)
		e.awaitFeature(api.FeatureEviction, api.StateActive, "no pod that may be evicted would help")
		node := e.kubectl("get", "pods", "--selector=app=returning", "--output=jsonpath={.items[*].spec.nodeName}")
		if node != "" {
			e.Errorf("the replacement was bound to %s", node)
		}
		e.expectUndisturbed(kept)
	})
}
