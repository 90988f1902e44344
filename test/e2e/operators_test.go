package e2e

import (
	"fmt"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/headroom-dev/headroom/test/cluster"
)

// These cases have the objects that other projects' operators write for scheduler-plugins. No operator runs.

const kubeRayScheduler = "scheduler-plugins-scheduler"

func (j job) podGroup(name, spec string) {
	j.Helper()
	j.apply("---\n{apiVersion: scheduling.x-k8s.io/v1alpha1, kind: PodGroup, metadata: {name: %s}, spec: {%s}}",
		name, spec)
}

// KubeRay counts the head and the workers, sums their requests, and names the scheduler itself.
func kubeRay(j job) {
	j = j.on(1, 4)
	ray := func(name, scheduler string) {
		j.podGroup(name, `minMember: 3, minResources: {cpu: "3", memory: 48Mi}`)
		pods := j.pods(name, 3, 1, gangKey+"="+name, "ray.io/cluster="+name)
		for _, pod := range pods {
			pod.Spec.SchedulerName = scheduler
		}
		j.create(pods)
	}
	ray("unserved", "another-scheduler")
	ray("first", kubeRayScheduler)
	j.bound("first", 3)
	j.shows("podgroups.scheduling.x-k8s.io/first", ".status.phase", "Scheduling")
	ray("second", kubeRayScheduler)
	j.stands("second", 0, 3, "there is room for 1")
	j.awaitEvent("unserved-0", "NoScheduler", "add that name to the chart's scheduler.extraNames")
}

// The operator's minimum is one pod, the driver, and its minResources cover the executors that the driver will create.
func sparkOperator(j job) {
	j = j.on(2, 4)
	submit := func(app string) {
		j.podGroup(app, `minMember: 1, minResources: {cpu: "4", memory: 64Mi}`)
		j.create(j.pods(app+"driver", 1, 1, gangKey+"="+app, "spark-role=driver"))
	}
	for _, app := range []string{"a", "b"} {
		submit(app)
		j.bound(app+"driver", 1)
	}
	submit("c")
	j.stands("cdriver", 0, 1, "gang c waits for its minResources of 4 cpu")
	for _, app := range []string{"a", "b"} {
		j.create(j.pods(app+"executor", 3, 1, gangKey+"="+app, "spark-role=executor"))
		j.bound(app+"executor", 3)
	}
	j.k("delete", "pods", "--selector="+gangKey+"=a")
	j.bound("cdriver", 1)

	// Nor may drivers fill a quota.
	j.k("delete", "pods", "--selector="+gangKey+"=b")
	j.quota("spark", "", "max: {cpu: 6}")
	j.shows("elasticquota/spark", ".status.used.cpu", "1")
	submit("d")
	j.stands("ddriver", 0, 1, "gang d waits for its minResources: quota")
}

// Trainer's gang spans the Jobs of a JobSet, and its time-out is only a wait before binding.
func kubeflowTrainer(j job) {
	j = j.on(1, 4)
	j.podGroup("train", `minMember: 3, minResources: {cpu: "3", memory: 48Mi}, scheduleTimeoutSeconds: 60`)
	for name, size := range map[string]int32{"initializer": 1, "node": 2} {
		pod := j.workload(name, 1, gangKey+"=train", "jobset.sigs.k8s.io/jobset-uid=1234")
		j.runJob(pod, batchv1.JobSpec{
			Parallelism: &size, Completions: &size, CompletionMode: new(batchv1.IndexedCompletion),
		})
	}
	j.bound("node", 2)
	j.bound("initializer", 1)
	j.succeed(j.named("initializer"))
	j.ready("node")
	j.shows("podgroups.scheduling.x-k8s.io/train", ".status.phase", "Running")
	j.end(corev1.PodFailed, j.named("node")...)
	j.bound("node", 2)
}

func defaultsOfACK(j job) {
	j = j.on(2, 8)
	j.label("tier", "own", "rented")
	const policy = `---
{apiVersion: scheduling.alibabacloud.com/v1alpha1, kind: ResourcePolicy, metadata: {name: web}, spec: {
 ignorePreviousPod: false, ignoreTerminatingPod: true, preemptPolicy: AfterAllUnits, strategy: prefer,
 whenTryNextUnits: {policy: %s}, selector: {app: web},
 units: [{resource: ecs, nodeSelector: {tier: own}, max: 2}, {resource: ecs, nodeSelector: {tier: rented}}]}}`
	j.refuses("kubectl create --namespace="+j.f.Name+" --filename="+j.file(fmt.Sprintf(policy, "ExceedMax")),
		`supported values: "LackResourceOrExceedMax"`)
	j.apply(policy, "LackResourceOrExceedMax")
	j.shows("resourcepolicy/web", ".status.pods", "[0,0]")
	j.create(j.pods("web", 3, 1))
	j.spread("web", "2 1")
}

// No pod here fits on the node, and a new node would help only two of them.
func whatAutoscalersSee(j job) {
	j = j.on(1, 1)
	j.quota("small", "", "max: {cpu: 1}")
	j.quota("roomy", "", "max: {cpu: 99}")
	const small, roomy = quotaKey + "=small", quotaKey + "=roomy"
	for _, c := range []struct {
		name, reason, message string
		marks                 []string
	}{
		{"plain", "Unschedulable", "Insufficient cpu", []string{roomy}},
		{"whole", "Unschedulable", "there is room for 0", gangOf("whole", 1, roomy)},
		{"overdrawn", "Waiting", "its maximum of 1", []string{small}},
		{"overdrawngang", "Waiting", "its maximum of 1", gangOf("overdrawn", 1, small)},
		{"dependent", "Waiting", "waits for job/none", []string{roomy, "headroom.dev/after=job/none"}},
		{"lonely", "Waiting", "waits for members", gangOf("lonely", 2, roomy)},
	} {
		j.create(j.pods(c.name, 1, 2, c.marks...))
		j.stands(c.name, 0, 1, c.message)
		j.shows("pod/"+c.name+"-0", ".status.conditions[0].reason", c.reason)
	}
}

func infrastructureKeepsItsScheduler(e *env) {
	example := e.cluster.Source + "/docs/examples/default-scheduler.yaml"
	e.kubectl("apply", "--filename", example)
	e.Cleanup(func() { e.kubectl("delete", "--filename", example) })
	const probe = "kubectl run probe --image=none --dry-run=server --output=jsonpath={.spec.schedulerName}"
	e.says(probe, schedulerName)
	e.says(probe+" --namespace="+cluster.Namespace, corev1.DefaultSchedulerName)
	for _, marks := range []string{
		`"spec":{"hostNetwork":true}`,
		`"spec":{"priorityClassName":"system-cluster-critical"}`,
		`"metadata":{"ownerReferences":[{"apiVersion":"apps/v1","kind":"DaemonSet","name":"cni","uid":"1"}]}`,
	} {
		got := e.kubectl(append(strings.Fields(probe)[1:], "--overrides={"+marks+"}")...)
		e.must(unless(got == corev1.DefaultSchedulerName, "a pod with %s waits for %s", marks, got))
	}
}
