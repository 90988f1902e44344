package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/test/cluster"
)

const teamQuota = `{apiVersion: v1, kind: ResourceQuota, metadata: {name: team},
	spec: {hard: {requests.cpu: 4, requests.memory: 8Gi, limits.cpu: 8, limits.memory: 8Gi}}}`

// TestUnmodifiedWorkloadsBorrow runs on a node whose ordinary CPU is all requested, with the default scheduler, in
// namespaces that have a quota and a LimitRange.
func TestUnmodifiedWorkloadsBorrow(t *testing.T) {
	onNewest(t, func(e *env) {
		filler := e.fillNode()
		e.run("the agent fits on a full node", func(e *env) {
			e.upgradeAgent()
			e.expectUndisturbed(append(e.shapes(), e.service, e.proxy, filler)...)
		})
		e.awaitRoom()
		e.sideBySide(
			testCase{"the agent confines itself", aRealAgentConfinesItself},
			testCase{"a Job, a CronJob and a Deployment", threeKindsBorrow},
			testCase{"a team at its budget waits", aTeamAtItsBudgetWaits},
		)
		e.run("a Job survives an eviction", aJobSurvivesAnEviction)
		e.run("Jobs survive a falling offer", jobsSurviveAFallingOffer)
		if long() {
			e.run("Spark", sparkSurvivesAnEviction)
		}
		e.run("a Job and a bare pod fall back", func(e *env) { bothKindsFallBack(e, filler) })
	})
}

// fillNode starts a pod that requests all the CPU that is left.
func (e *env) fillNode() *cluster.Pod {
	e.Helper()
	node, err := cluster.Get[corev1.Node](e.ctx, e.cluster, "/api/v1/nodes/"+e.node.Name)
	e.must(err)
	free := workload.Native(node.Status.Allocatable)
	for _, pod := range e.podsIn("") {
		if pod.Spec.NodeName == e.node.Name && pod.DeletionTimestamp == nil && pod.Status.Phase == corev1.PodRunning {
			free = free.Less(workload.Native(resourcehelper.PodRequests(&pod, resourcehelper.PodResourcesOptions{})))
		}
	}
	return e.start(cluster.Workload{Name: "filler", Request: free.CPU.String()}.Manifest(e.node))
}

// podsIn lists a namespace's pods, or with no name, all.
func (e *env) podsIn(namespace string) []corev1.Pod {
	e.Helper()
	path := "/api/v1/pods"
	if namespace != "" {
		path = "/api/v1/namespaces/" + namespace + "/pods"
	}
	list, err := cluster.Get[corev1.PodList](e.ctx, e.cluster, path)
	e.must(err)
	return list.Items
}

// ruledTeam makes a namespace with a quota and a LimitRange. Its workloads last until the test ends.
func (e *env) ruledTeam(name, metadata string, objects ...string) {
	e.Helper()
	e.team(name, metadata, append(objects, teamQuota, defaultsRange)...)
	e.Cleanup(func() {
		e.kubectl("delete", "cronjobs,jobs,deployments,pods", "--all", "--namespace", name, "--wait=false")
		e.await(func() error { return unless(len(e.podsIn(name)) == 0, "%s still has pods", name) })
		e.kubectl("delete", "namespace", name, "--wait=false")
	})
}

// podFields is a pod's spec as its owner would write it, knowing nothing of Headroom.
func podFields(restartPolicy, args, containerFields string) string {
	return fmt.Sprintf(`restartPolicy: %s, terminationGracePeriodSeconds: 1,
		containers: [{name: main, image: "lab.local/workload:dev", args: [%s], %s}]`,
		restartPolicy, args, containerFields)
}

// reporter prints its own limits and its environment, and then spins.
func (e *env) reporter(restartPolicy, args string) string {
	show := fmt.Sprintf(`"-show=%s,%s,/proc/self/environ"`,
		e.ownFile("cpu.cfs_quota_us", "cpu.max"), e.ownFile("memory.limit_in_bytes", "memory.max"))
	return podFields(restartPolicy, show+", -spin=1, "+args, `
		resources: {requests: {cpu: 50m, memory: 32Mi}, limits: {cpu: 200m, memory: 96Mi}},
		env: [{name: CPU_LIMIT, valueFrom: {resourceFieldRef: {resource: limits.cpu, divisor: 1m}}},
			{name: MEMORY_LIMIT, valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: 1Mi}}},
			{name: CPU_REQUEST, valueFrom: {resourceFieldRef: {resource: requests.cpu, divisor: 1m}}}]`)
}

func (e *env) expectLimitedRun(namespace, object string) {
	e.Helper()
	e.says("kubectl logs --namespace "+namespace+" "+object,
		fmt.Sprint(e.quota(200), " ", 96*mib), "CPU_LIMIT=200\x00", "MEMORY_LIMIT=96\x00", "CPU_REQUEST=50\x00")
}

// expectLimitedUse reads what a reporter prints as it ends.
func (e *env) expectLimitedUse(namespace, object string) {
	e.Helper()
	var used int
	printed := e.kubectl("logs", "--namespace", namespace, object, "--tail=1")
	if _, err := fmt.Sscanf(printed, "used %dm", &used); err != nil || used == 0 || used > 230 {
		e.Errorf("under a limit of 200m, %s printed %q", object, printed)
	}
}

func (e *env) awaitComplete(namespace, job string) {
	e.Helper()
	e.await(func() error {
		conditions := e.kubectl("get", "job", job, "--namespace", namespace,
			"--output=jsonpath={.status.conditions[*].type}")
		e.must(unless(!strings.Contains(conditions, "Fail"), "the Job %s has failed", job))
		return unless(strings.Contains(conditions, "Complete"), "the Job %s has not completed", job)
	})
}

// awaitOnlyPod waits until a namespace has one pod, which is not ending, in a phase.
func (e *env) awaitOnlyPod(namespace string, phase corev1.PodPhase) *corev1.Pod {
	e.Helper()
	var pods []corev1.Pod
	e.await(func() error {
		pods = e.podsIn(namespace)
		ok := len(pods) == 1 && pods[0].Status.Phase == phase && pods[0].DeletionTimestamp == nil
		return unless(ok, "%s has no single %s pod: %s", namespace, phase, e.kubectl("get", "pods", "-n", namespace))
	})
	return &pods[0]
}

func deploymentManifest(name, podFields string) string {
	return fmt.Sprintf(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: %s}, spec: {
		selector: {matchLabels: {app: %[1]s}}, template: {metadata: {labels: {app: %[1]s}}, spec: {%s}}}}`,
		name, podFields)
}

// borrowingDeployment opts in, since a namespace's label takes no pod that runs for ever.
func borrowingDeployment(name, podFields string) string {
	return strings.Replace(deploymentManifest(name, podFields),
		"template: {metadata: {labels: {", `template: {metadata: {labels: {headroom.dev/borrow: "true", `, 1)
}

func threeKindsBorrow(e *env) {
	manifests := []string{
		jobManifest("job", "", "", e.reporter("Never", "-job=3s")),
		borrowingDeployment("worker", e.reporter("Always", "-quiet")),
		`{apiVersion: batch/v1, kind: CronJob, metadata: {name: cron}, spec: {schedule: "* * * * *", suspend: true,
			jobTemplate: {spec: {template: {spec: {` + e.reporter("OnFailure", "-job=3s") + `}}}}}}`,
	}
	e.ruledTeam("label-off", "", manifests...)
	e.ruledTeam("label-on", borrowLabel, manifests...)

	e.expectLimitedRun("label-on", "deployment/worker")
	e.expectLimitedRun("label-on", "job/job")
	e.awaitComplete("label-on", "job")
	e.expectLimitedUse("label-on", "job/job")
	// This is the Job that the next minute would bring.
	e.kubectl("create", "job", "scheduled", "--from=cronjob/cron", "--namespace=label-on")
	e.kubectl("create", "job", "scheduled", "--from=cronjob/cron", "--namespace=label-off")
	e.expectLimitedRun("label-on", "job/scheduled")
	e.awaitComplete("label-on", "scheduled")

	e.await(func() error {
		refused := e.kubectl("get", "pods", "--namespace=label-off", "--field-selector=spec.nodeName=",
			"--output=jsonpath={.items[*].status.conditions[0].message}")
		return unless(strings.Count(refused, "Insufficient cpu. preemption") == 3, "without the label: %s", refused)
	})
	complaints := e.kubectl("get", "events", "--namespace=label-on", "--field-selector=reason=InvalidAnnotation")
	e.must(unless(strings.HasPrefix(complaints, "No resources"), "the agent complains: %s", complaints))
}

func aTeamAtItsBudgetWaits(e *env) {
	const budget = `{apiVersion: v1, kind: ResourceQuota, metadata: {name: borrowed}, spec: {hard: {limits.cpu: 200m},
		scopeSelector: {matchExpressions: [{scopeName: PriorityClass, operator: In, values: [headroom-borrower]}]}}}`
	const size = "resources: {requests: {cpu: 50m, memory: 32Mi}, limits: {cpu: 200m}}"
	job := jobManifest("job", "", "", podFields("Never", "-job=1s", size))
	e.ruledTeam("spent", borrowLabel, budget, borrowingDeployment("holder", podFields("Always", "", size)))
	e.ruledTeam("fresh", borrowLabel, budget)
	e.awaitOnlyPod("spent", corev1.PodRunning)
	e.apply("spent", job)
	e.apply("fresh", job)

	e.awaitComplete("fresh", "job")
	e.says("headroom explain job spent/job", "0 active, 0 succeeded", "exceeded quota: borrowed")
	e.kubectl("delete", "deployment", "holder", "--namespace=spent")
	e.awaitComplete("spent", "job")
}

// shortOfMemory is a configuration under which the node must free so many MiB, one pod at a time.
func (e *env) shortOfMemory(mebibytes int) string {
	return generous + fmt.Sprintf("\neviction: {maxPerMinute: 1, cooldown: 1s, "+
		"memory: {thresholdPercent: %.2f, reliefPercent: 1}}", e.memoryPercent(-mebibytes))
}

func (e *env) evict(pod *corev1.Pod) {
	e.Helper()
	e.must(e.cluster.Create(e.ctx, cluster.PodPath(pod)+"/eviction", &policyv1.Eviction{
		TypeMeta:   metav1.TypeMeta{APIVersion: "policy/v1", Kind: "Eviction"},
		ObjectMeta: metav1.ObjectMeta{Name: pod.Name},
	}))
}

// Each program exits with 0 on SIGTERM. The agent evicts the large one, and a drain the other.
func aJobSurvivesAnEviction(e *env) {
	e.awaitRoom()
	e.ruledTeam("fragile", borrowLabel, jobManifest("job", "", "backoffLimit: 0,",
		podFields("Never", "-hold=200, -save=100ms, -job=15s", "resources: {requests: {memory: 250Mi}}")))
	e.ruledTeam("drained", borrowLabel, jobManifest("job", "", "backoffLimit: 0,",
		podFields("OnFailure", "-save=100ms, -job=10s", "resources: {requests: {cpu: 10m, memory: 16Mi}}")))
	drained := e.awaitOnlyPod("drained", corev1.PodRunning)
	e.evict(drained)
	victim := e.awaitOnlyPod("fragile", corev1.PodRunning)
	// The machine's other work moves its memory use, so the threshold follows that.
	e.await(func() error {
		e.settle(e.shortOfMemory(300))
		events, err := e.cluster.Events(e.ctx, victim.Name, "Evicted")
		return errors.Join(err, unless(len(events) > 0, "%s has not been evicted", victim.Name))
	})
	e.awaitEvent(victim.Name, "Evicted", "memory is short")
	e.awaitRoom()
	for _, evicted := range []*corev1.Pod{victim, drained} {
		e.awaitComplete(evicted.Namespace, "job")
		// The kubelet may have refused a replacement while memory was short, which leaves a failed pod too.
		ranAgain := func(p corev1.Pod) bool { return p.UID != evicted.UID && p.Status.Phase == corev1.PodSucceeded }
		if !slices.ContainsFunc(e.podsIn(evicted.Namespace), ranAgain) {
			e.Errorf("in %s, the evicted pod completed the Job", evicted.Namespace)
		}
	}
}

// The test does what a scheduler does with an offer that has just fallen: it binds a pod that no longer fits.
func jobsSurviveAFallingOffer(e *env) {
	e.awaitRoom()
	e.ruledTeam("late", borrowLabel, jobManifest("job", "", "backoffLimit: 0,", "schedulerName: by-hand, "+
		podFields("Never", "-job=1s", "resources: {requests: {cpu: 300m, memory: 16Mi}}")))
	bind := func(pod *corev1.Pod) {
		e.must(e.cluster.Create(e.ctx, cluster.PodPath(pod)+"/binding", &corev1.Binding{
			ObjectMeta: metav1.ObjectMeta{Name: pod.Name},
			Target:     corev1.ObjectReference{Name: e.node.Name},
		}))
	}
	first := e.awaitOnlyPod("late", corev1.PodPending)
	e.configure("lending: {cpu: {rule: request, thresholdPercent: 1}}")
	e.awaitLent(func(l corev1.ResourceList) bool { return workload.Lent(l).CPU < 300 })
	// A running agent might raise its offer to what is bound before the kubelet looks.
	agent := e.agent()
	e.signal(&agent, "STOP")
	resume := sync.OnceFunc(func() { e.signal(&agent, "CONT") })
	e.Cleanup(resume)
	bind(first)
	e.awaitEvent(first.Name, "OutOf"+api.BatchCPU, "")
	resume()
	e.awaitRoom()
	e.await(func() error {
		for _, pod := range e.podsIn("late") {
			if pod.UID != first.UID {
				bind(&pod)
				return nil
			}
		}
		return errors.New("the Job has no second pod")
	})
	e.awaitComplete("late", "job")
}
