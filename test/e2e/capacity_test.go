package e2e

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/test/cluster"
)

// generous lends what the last five minutes left idle. A test that comes after the CPU's may wait minutes for that.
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

// TestLending runs on the oldest Kubernetes, which has no admission policy for borrowing.
func TestLending(t *testing.T) {
	on(t, "host", func(e *env) {
		e.step("on a full node", func(e *env) {
			e.fillNode()
			e.awaitRoom()
			e.awaitFeature(api.FeatureNRI, api.StateActive, "")
			e.sideBySide(
				testCase{"a converted Job borrows", aConvertedJobBorrows},
				testCase{"under a LimitRange and a quota", lentLimitsHoldUnderALimitRange},
			)
		})
		e.step("falling capacity only stops admission", fallingCapacityOnlyStopsAdmission)
		e.step("a preemptor gets its victims' room", aPreemptorGetsItsVictimsRoom)
	})
}

func aConvertedJobBorrows(e *env) {
	e.ruledTeam("converting", allowedLabel)
	converted, _ := e.convert(jobManifest("job", "", "", e.reporter("Never", "-job=3s")), defaultsRange)
	e.apply("converting", converted)
	e.expectLimitedRun("converting", "job/job")
	e.awaitComplete("converting", "job")
	e.expectLimitedUse("converting", "job/job")
}

// A LimitRange gives the container limits of the kubelet's, above those on its lent resources.
func lentLimitsHoldUnderALimitRange(e *env) {
	policies := e.file(`{apiVersion: v1, kind: List, items: [
		{apiVersion: v1, kind: Namespace, metadata: {name: ruled, labels: {headroom.dev/borrow: allowed}}},
		{apiVersion: v1, kind: LimitRange, metadata: {name: defaults, namespace: ruled},
		 spec: {limits: [{type: Container, default: {cpu: 900m, memory: 512Mi},
		  defaultRequest: {cpu: 0, memory: 8Mi}}]}},
		{apiVersion: v1, kind: ResourceQuota, metadata: {name: team, namespace: ruled},
		 spec: {hard: {limits.cpu: "2", requests.cpu: "1"}}}]}`)
	e.kubectl("apply", "--filename", policies)
	e.Cleanup(func() { e.kubectl("delete", "--wait=false", "--filename", policies) })
	manifest := e.borrower("ruled", "-spin=1")
	manifest.Namespace = "ruled"
	pod := e.start(manifest)
	e.awaitUse(pod, 100, 230)
	e.expectUndisturbed(pod)
	e.restartContainer(pod)
	e.awaitUse(pod, 100, 230)
}

func fallingCapacityOnlyStopsAdmission(e *env) {
	bound := e.start(e.borrower("bound", "-spin=0"))
	asRequested := func(l corev1.ResourceList) bool { return workload.Lent(l) == amount(200, 96) }
	e.configure("lending: {enabled: false}")
	e.awaitLent(asRequested)
	late := e.borrower("late-borrower")
	e.must(e.cluster.Create(e.ctx, "/api/v1/namespaces/default/pods", late))
	e.awaitEvent(late.Name, "FailedScheduling", "Insufficient "+api.BatchCPU)
	e.must(e.cluster.Delete(e.ctx, cluster.PodPath(late)))

	e.restart("kubelet")
	// A kubelet that has run a new pod has admitted the old ones again.
	e.start(cluster.Workload{Name: "after-restart"}.Manifest(e.node))
	e.expectUndisturbed(bound)
	e.awaitLent(asRequested)

	e.must(bound.Delete(e.ctx))
	e.awaitLent(func(l corev1.ResourceList) bool {
		_, cpu := l[api.BatchCPU]
		_, memory := l[api.BatchMemory]
		return !cpu && !memory
	})
}

// The offer has fallen under what the borrowers request, and must not fall on as the victims end.
func aPreemptorGetsItsVictimsRoom(e *env) {
	e.install("borrow.guard.priorityClasses={urgent}")
	e.configure(generous)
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
		m.Spec.TerminationGracePeriodSeconds = new(int64(1 + i))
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
}
