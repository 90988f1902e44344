package e2e

import (
	"fmt"
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/test/cluster"
)

// generous lends what the last minutes left idle. Earlier tests have put a full node in the history.
const generous = "lending: {newPodAge: 0s, cpu: {rule: usage, thresholdPercent: 100}}\n" +
	"cpu: {suppress: {waitPercent: 100}}"

func (e *env) awaitLent(check func(corev1.ResourceList) bool) {
	e.Helper()
	e.await(func() error {
		node, err := cluster.Get[corev1.Node](e.ctx, e.cluster, "/api/v1/nodes/"+e.node.Name)
		e.must(err)
		return unless(check(node.Status.Allocatable) && check(node.Status.Capacity),
			"the Node has %v", node.Status.Allocatable)
	})
}

func (e *env) awaitRoom() {
	e.Helper()
	e.configure(generous)
	e.awaitLent(func(l corev1.ResourceList) bool {
		return l.Name(api.BatchCPU, "").Value() >= 400 && l.Name(api.BatchMemory, "").Value() >= 256*mib
	})
}

// borrower has no class of its own, and is left to the default scheduler.
func (e *env) borrower(name string, args ...string) *corev1.Pod {
	pod := cluster.Workload{Name: name, BatchCPU: "200", BatchMemory: "96Mi", Args: args}.Manifest(e.node)
	pod.Spec.NodeName = ""
	pod.Spec.NodeSelector = map[string]string{corev1.LabelHostname: e.node.Name}
	return pod
}

func TestJobRunsOnLentCapacity(t *testing.T) {
	onHostUnlessLong(t, func(e *env) {
		e.awaitRoom()
		e.awaitFeature(api.FeatureNRI, api.StateActive, "")
		report := e.awaitReport(func(s api.NodeMetricStatus) error {
			return unless(s.Lending != nil, "the report has no sum")
		})
		for _, sum := range []api.LendingSum{report.Lending.CPU, report.Lending.Memory} {
			left := sum.Capacity.DeepCopy()
			terms := []resource.Quantity{
				sum.Margin, sum.Predicted, sum.UnusedRequests, sum.UnusedReserved, sum.Lendable,
			}
			for _, term := range terms {
				left.Sub(term)
			}
			if !left.IsZero() || sum.Predicted.IsZero() {
				e.Errorf("the terms do not add up: %+v", sum)
			}
		}

		show := "-show=" + e.ownFile("cpu.cfs_quota_us", "cpu.max") + "," +
			e.ownFile("memory.limit_in_bytes", "memory.max")
		pod := e.borrower("job-"+e.node.Name, show, "-spin=1", "-job=6s")
		pod.Spec.RestartPolicy = corev1.RestartPolicyNever
		e.must(e.cluster.Create(e.ctx, "/apis/batch/v1/namespaces/default/jobs", &batchv1.Job{
			ObjectMeta: metav1.ObjectMeta{Name: pod.Name},
			Spec:       batchv1.JobSpec{BackoffLimit: new(int32(0)), Template: corev1.PodTemplateSpec{Spec: pod.Spec}},
		}))
		e.Cleanup(func() { e.kubectl("delete", "job", pod.Name, "--cascade=foreground") })
		e.kubectl("wait", "--for=condition=Complete", "--timeout=6m", "job/"+pod.Name)

		printed := e.awaitLog("job/"+pod.Name, "main")
		var used int
		rest, found := strings.CutPrefix(printed, fmt.Sprintf("%s\n%d\n", e.quota(200), 96*mib))
		if _, err := fmt.Sscanf(rest, "used %dm", &used); !found || err != nil || used == 0 || used > 230 {
			e.Errorf("with 200m and 96Mi, the Job started with and used:\n%s", printed)
		}
	})
}

// This is the way for a cluster that has no admission policy.
func TestAConvertedJobBorrows(t *testing.T) {
	on(t, "host", func(e *env) {
		e.fillNode()
		e.awaitRoom()
		e.ruledTeam("converting", allowedLabel)
		converted, _ := e.convert(jobManifest("job", "", "", e.reporter("Never", "-job=3s")), defaultsRange)
		e.apply("converting", converted)
		e.expectLimitedRun("converting", "job/job")
		e.awaitComplete("converting", "job")
	})
}

func TestFallingCapacityOnlyStopsAdmission(t *testing.T) {
	on(t, "host", func(e *env) {
		e.awaitRoom()
		bound := e.start(e.borrower("bound", "-spin=0"))
		e.awaitReport(func(s api.NodeMetricStatus) error {
			return unless(s.Pods[bound.UID].Class == api.ClassBatch, "the pod is reported as %+v", s.Pods[bound.UID])
		})
		asRequested := func(l corev1.ResourceList) bool {
			return l.Name(api.BatchCPU, "").Value() == 200 && l.Name(api.BatchMemory, "").Value() == 96*mib
		}

		// The cast requests nearly all the CPU of a small machine, and a hundredth of a large one is in use.
		e.configure("lending: {cpu: {rule: request, thresholdPercent: 1}, memory: {thresholdPercent: 1}}")
		e.awaitLent(asRequested)
		late := e.borrower("late-borrower")
		e.must(e.cluster.Create(e.ctx, "/api/v1/namespaces/default/pods", late))
		e.awaitEvent(late.Name, "FailedScheduling", "Insufficient "+api.BatchCPU)
		e.must(e.cluster.Delete(e.ctx, cluster.PodPath(late)))

		e.kubectl("patch", "node", e.node.Name, "--subresource=status", "--patch",
			`{"status":{"capacity":{"`+api.BatchCPU+`":"0"}}}`)
		e.awaitLent(asRequested)

		e.configure("lending: {enabled: false}")
		e.restart("kubelet")
		// A kubelet that has run a new pod has admitted the old ones again.
		e.start(cluster.Workload{Name: "witness"}.Manifest(e.node))
		e.expectUndisturbed(bound)
		e.awaitLent(asRequested)

		e.must(bound.Delete(e.ctx))
		e.awaitLent(func(l corev1.ResourceList) bool {
			_, cpu := l[api.BatchCPU]
			_, memory := l[api.BatchMemory]
			return !cpu && !memory
		})
		if e.countRecords("advertise") == 0 || e.countRecords("evict") > 0 {
			e.Errorf("the records are %q", e.records())
		}
	})
}

// A LimitRange gives the container limits of the kubelet's, above those on its lent resources.
func TestLentCapacityUnderALimitRangeAndAQuota(t *testing.T) {
	on(t, "host", func(e *env) {
		e.awaitRoom()
		policies := e.file(`{apiVersion: v1, kind: List, items: [
			{apiVersion: v1, kind: Namespace, metadata: {name: ruled, labels: {headroom.dev/borrow: allowed}}},
			{apiVersion: v1, kind: LimitRange, metadata: {name: defaults, namespace: ruled},
			 spec: {limits: [{type: Container, default: {cpu: 900m, memory: 512Mi},
			  defaultRequest: {cpu: 10m, memory: 8Mi}}]}},
			{apiVersion: v1, kind: ResourceQuota, metadata: {name: team, namespace: ruled},
			 spec: {hard: {limits.cpu: "2", requests.cpu: "1"}}}]}`)
		e.kubectl("apply", "--filename", policies)
		e.Cleanup(func() { e.kubectl("delete", "--wait=false", "--filename", policies) })
		manifest := e.borrower("ruled", "-spin=1")
		manifest.Namespace = "ruled"
		pod := e.start(manifest)
		e.awaitUse(pod, 100, 230)
		e.expectUndisturbed(pod)

		e.signal(e.pod(pod), "KILL")
		e.await(func() error {
			status := e.pod(pod).Status.ContainerStatuses[0]
			return unless(status.RestartCount == 1 && status.Ready, "the container has not restarted: %+v", status)
		})
		e.awaitUse(pod, 100, 230)
	})
}

// The offer has fallen under what the borrowers request, and must not fall on as the victims end.
func TestAPreemptorGetsItsVictimsRoom(t *testing.T) {
	on(t, "host", func(e *env) {
		e.Cleanup(func() { e.install() })
		e.install("borrow.guard.priorityClasses={urgent}")
		e.awaitRoom()
		e.kubectl("create", "priorityclass", "urgent", "--value=100")
		e.Cleanup(func() { e.kubectl("delete", "priorityclass", "urgent") })
		borrower := func(name, memory string) *corev1.Pod {
			pod := cluster.Workload{Name: name, BatchMemory: memory}.Manifest(e.node)
			pod.Spec.NodeName = ""
			pod.Spec.NodeSelector = map[string]string{corev1.LabelHostname: e.node.Name}
			pod.Labels = map[string]string{"app": "borrower"}
			return pod
		}
		var manifests []*corev1.Pod
		for i := range 4 {
			m := borrower(fmt.Sprint("borrower", i), "64Mi")
			m.Spec.Containers[0].Args = []string{"-linger"}
			m.Spec.TerminationGracePeriodSeconds = new(int64(2 + 2*i))
			manifests = append(manifests, m)
		}
		e.startAll(manifests...)
		e.configure("lending: {memory: {thresholdPercent: 1}}")
		e.awaitLent(func(l corev1.ResourceList) bool { return l.Name(api.BatchMemory, "").Value() == 256*mib })

		preemptor := borrower("preemptor", "128Mi")
		preemptor.Spec.PriorityClassName = "urgent"
		e.start(preemptor)
		left := strings.Fields(e.kubectl("get", "pods", "--selector=app=borrower", "--output=name"))
		if len(left) != 3 {
			e.Errorf("these are left: %v", left)
		}
	})
}
