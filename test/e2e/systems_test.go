package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/headroom-dev/headroom/internal/borrow"
	"github.com/headroom-dev/headroom/test/cluster"
	"github.com/headroom-dev/headroom/test/fleet"
)

// These tests run other projects' real programs on simulated nodes, with Headroom's default values.

func tolerant(cpus int) string {
	return fmt.Sprintf("restartPolicy: Never, tolerations: [{key: fleet, operator: Exists}], "+
		"containers: [{name: main, image: x, resources: {requests: {cpu: %d, memory: 64Mi}}}]", cpus)
}

func runsOnLentCapacity(pod *corev1.Pod) bool {
	return borrow.Converted(pod) && pod.Status.Phase == corev1.PodRunning
}

func (e *env) awaitCondition(namespace, condition string, objects ...string) {
	e.Helper()
	wait := []string{"wait", "--for=" + condition, "--timeout=1s", "--namespace", namespace}
	e.await(func() error {
		_, err := e.cluster.Kubectl(e.ctx, append(wait, objects...)...)
		return err
	})
}

func TestKueue(t *testing.T) {
	withSystem(t, "kueue", []string{"borrow.kueue=true"}, func(e *env, folder string) {
		f := e.fleet(2, amount(16_000, 64<<10))
		e.team(f.Name, borrowLabel)
		nodes := e.simulateNodes(f, amount(4000, 4096), 15*time.Second)
		e.startKueue(folder)
		queues, err := os.ReadFile(e.cluster.Source + "/docs/examples/kueue/queues.yaml")
		e.must(err)
		e.applyOnceServed(f.Name, string(queues))
		const show = "kubectl get clusterqueue batch --output=jsonpath="
		const quota = show + "{.spec.resourceGroups[0].flavors[0].resources[*].nominalQuota}"
		e.says(quota, "8 8Gi")
		e.doctorPrints("these ClusterQueues have a lent flavor: batch")

		// It fits the quota, and no node's offer.
		const queued = "labels: {kueue.x-k8s.io/queue-name: batch}"
		e.apply(f.Name, jobManifest("wide", queued, "backoffLimit: 0,", tolerant(5)))
		e.awaitComplete(f.Name, "wide")
		e.must(unless(e.fellBack(f.Name).Has("wide"), "the wide Job did not fall back"))

		var work []string
		for i := range 8 {
			work = append(work, jobManifest(fmt.Sprint("job-", i), queued, "backoffLimit: 0,", tolerant(1)),
				barePod(fmt.Sprint("plain-", i), queued, tolerant(1)))
		}
		e.apply(f.Name, work...)
		e.says(show+"{.status.flavorsReservation[*].resources[0].total}", "8 2")
		nodes.lend(amount(2000, 2048))
		e.evict(e.awaitPod(f.Name, "of a Job borrows", func(pod *corev1.Pod) bool {
			return runsOnLentCapacity(pod) && borrow.JobOf(pod) != nil
		}))
		e.awaitPod(f.Name, "is ordinary by its flavor", func(pod *corev1.Pod) bool {
			return strings.Contains(summarise(pod), "its queue admitted it on ordinary capacity")
		})
		e.says(quota, "4 4Gi")
		for i := range 8 {
			e.awaitComplete(f.Name, fmt.Sprint("job-", i))
			e.awaitCondition(f.Name, "jsonpath={.status.phase}=Succeeded", fmt.Sprint("pod/plain-", i))
		}
		e.Logf("the longest wait after admission was %v; %v fell back", nodes.longestWait(), e.fellBack(f.Name))
		e.must(unless(nodes.longestWait() <= time.Minute, "that is too long"))
	})
}

// survivesAndFallsBack runs two workloads: one that fits the offer and loses a pod, and one that does not fit.
func (e *env) survivesAndFallsBack(kind, done string, manifest func(name string, cpus int) string) {
	e.Helper()
	f := e.fleet(1, amount(16_000, 64<<10))
	e.team(f.Name, borrowLabel+", "+waitFor("20s"))
	e.simulateNodes(f, amount(4000, 4096), 10*time.Second)
	e.applyOnceServed(f.Name, manifest("small", 1))
	evicted := e.awaitPod(f.Name, "borrows", runsOnLentCapacity)
	e.evict(evicted)
	e.awaitPod(f.Name, "borrows in its place", func(pod *corev1.Pod) bool {
		isNew := pod.UID != evicted.UID && !pod.CreationTimestamp.Before(evicted.Status.StartTime)
		return isNew && runsOnLentCapacity(pod)
	})
	e.awaitCondition(f.Name, "condition="+done, kind+"/small")
	e.must(unless(e.fellBack(f.Name).Len() == 0, "the small one fell back"))
	e.apply(f.Name, manifest("large", 5))
	e.awaitCondition(f.Name, "condition="+done, kind+"/large")
	e.must(unless(e.fellBack(f.Name).Len() == 1, "%v fell back", e.fellBack(f.Name)))
	e.awaitNoPlaceholder(f.Name)
}

func TestJobSet(t *testing.T) {
	withSystem(t, "jobset", nil, func(e *env, folder string) {
		e.startJobSet(folder)
		e.survivesAndFallsBack("jobset", "Completed", func(name string, cpus int) string {
			return fmt.Sprintf(`{apiVersion: jobset.x-k8s.io/v1alpha2, kind: JobSet, metadata: {name: %s}, spec: {
				failurePolicy: {maxRestarts: 3}, replicatedJobs: [{name: ranks, template: {spec: {
					parallelism: 2, completions: 2, backoffLimit: 0, template: {spec: {%s}}}}}]}}`,
				name, tolerant(cpus))
		})
	})
}

func TestTekton(t *testing.T) {
	withSystem(t, "tekton", nil, func(e *env, folder string) {
		e.startTekton(folder)
		e.survivesAndFallsBack("taskrun", "Succeeded", func(name string, cpus int) string {
			return fmt.Sprintf(`{apiVersion: tekton.dev/v1, kind: TaskRun, metadata: {name: %s}, spec: {retries: 2,
				podTemplate: {tolerations: [{key: fleet, operator: Exists}]}, taskSpec: {steps: [
					{name: build, image: x, command: [build], computeResources: {requests: {cpu: %d}}}]}}}`, name, cpus)
		})
	})
}

// placeAgentsAsByDefault gives the placeholders the node affinity that they have with the chart's default values.
func (e *env) placeAgentsAsByDefault(f *fleet.Fleet) {
	e.Helper()
	e.kubectl("label", "nodes", "--selector=fleet="+f.Name, corev1.LabelOSStable+"=linux")
	affinity := e.kubectl("get", "daemonset", "headroom-agent", "--namespace", cluster.Namespace,
		"--output=jsonpath={.spec.template.spec.affinity}")
	e.plane.stop(borrow.ControllerName)
	e.startDeploymentWith(borrow.ControllerName,
		fmt.Sprintf("--agent-nodes={nodeSelector: {%s: linux}, affinity: %s}", corev1.LabelOSStable, affinity))
}

// The fleet's one node has no ordinary room.
func TestKarpenter(t *testing.T) {
	withSystem(t, "karpenter", nil, func(e *env, folder string) {
		f := e.fleet(1, amount(100, 1024))
		e.team(f.Name, borrowLabel)
		e.simulateNodes(f, amount(4000, 4096), 20*time.Second)
		e.placeAgentsAsByDefault(f)
		e.startKarpenter(folder, "", "default")
		bought := func() int { return len(strings.Fields(e.kubectl("get", "nodeclaims", "--output=name"))) }

		// The last two wait for the first two, for longer than Karpenter takes to buy a node.
		for i := range 4 {
			e.apply(f.Name, barePod(fmt.Sprint("fits-", i), "", tolerant(2)))
		}
		e.await(func() error {
			e.must(unless(bought() == 0, "a node was bought for pods that fit an offer"))
			_, err := e.cluster.Kubectl(e.ctx, "wait", "--for=jsonpath={.status.phase}=Succeeded", "--timeout=1s",
				"pods", "--all", "--namespace", f.Name)
			return err
		})

		e.apply(f.Name, jobManifest("evicted", "", "backoffLimit: 0,", tolerant(2)))
		e.evict(e.awaitPod(f.Name, "borrows", runsOnLentCapacity))
		e.awaitComplete(f.Name, "evicted")
		e.must(unless(bought() == 0, "a node was bought for an evicted pod"))

		e.apply(f.Name, barePod("large", "", tolerant(6)), jobManifest("large", waitFor("1m"), "", tolerant(6)))
		e.awaitCondition(f.Name, "jsonpath={.status.phase}=Running", "pod/large")
		e.must(unless(bought() > 0, "no node was bought"))
		e.awaitCondition(f.Name, "jsonpath={.status.phase}=Succeeded", "pod/large")
		e.awaitComplete(f.Name, "large")
		e.await(func() error { return unless(bought() == 0, "%d nodes are left", bought()) })
	})
}
