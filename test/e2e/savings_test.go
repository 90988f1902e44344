package e2e

import (
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/headroom-dev/headroom/cli/savings"
	"github.com/headroom-dev/headroom/internal/borrow"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/test/fleet"
)

// Each of these has Karpenter buy a fleet and pack it, asks for the estimate, lets the batch work borrow, and counts
// the nodes that Karpenter then removes.

func TestSavingsInOnePool(t *testing.T)  { savingsAgainstKarpenter(t, 11, "general") }
func TestSavingsInTwoPools(t *testing.T) { savingsAgainstKarpenter(t, 12, "services", "ci") }

// loadOn has the pods that do not borrow use two fifths of their requests.
func loadOn(node *corev1.Node, pods []*corev1.Pod) fleet.Load {
	load := fleet.Load{Pods: map[*corev1.Pod]workload.Amount{}}
	load.Lendable = workload.Native(node.Status.Allocatable).Times(0.9)
	for _, pod := range pods {
		if pod.Spec.NodeName == node.Name && !borrow.IsBorrower(pod) && !isPlaceholder(pod) {
			load.Pods[pod] = workload.Native(pod.Spec.Containers[0].Resources.Requests).Times(0.4)
			load.Lendable = load.Lendable.Less(load.Pods[pod])
		}
	}
	return load
}

// savingsAgainstKarpenter keeps the services in the first pool. Batch work selects none, and gets the last.
func savingsAgainstKarpenter(t *testing.T, seed uint64, pools ...string) {
	withSystem(t, "karpenter", nil, func(e *env, folder string) {
		e.patience = 15 * time.Minute
		f := e.fleet(0, workload.Amount{})
		e.team(f.Name, allowedLabel)
		nodes := e.simulateNodes(f, workload.Amount{}, 24*time.Hour)
		e.startKarpenter(folder, `, {key: node.kubernetes.io/instance-type, operator: In, values: [s-8x-amd64-linux]},
			{key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}`, pools...)
		random := rand.New(rand.NewPCG(seed, 0))
		manifests := func(kind string, count int, spec string) (all []string) {
			for i := range count {
				manifest := deploymentManifest(fmt.Sprint(kind, i), fmt.Sprintf(
					"%s containers: [{name: main, image: x, resources: {requests: {cpu: %dm, memory: 1Gi}}}]",
					spec, 500*(1+random.IntN(5))))
				const five = "spec: {replicas: 5, strategy: {type: Recreate},"
				all = append(all, strings.Replace(manifest, "spec: {", five, 1))
			}
			return all
		}
		services := manifests("web-", 24, "nodeSelector: {karpenter.sh/nodepool: "+pools[0]+"},")
		batch := asStream(manifests("batch-", 12, "")...)
		labelled := func(label string) string {
			return strings.ReplaceAll(batch, "{metadata: {labels: {", "{metadata: {labels: {"+label+", ")
		}
		if len(pools) > 1 {
			e.apply(f.Name, services...)
			e.awaitSteadyNodes(f, 5*24, 5*time.Second)
		}
		e.apply(f.Name, append(services, labelled("headroom.dev/qos: batch"))...)
		before, pods := e.awaitSteadyNodes(f, 5*36, time.Minute)
		for _, node := range before {
			f.Size = workload.Native(node.Status.Allocatable)
			e.must(f.Report(e.ctx, node.Name, loadOn(&node, pods)))
		}
		out, err := e.cluster.Command(e.ctx, "headroom", "savings", "--output=json").Output()
		e.must(err)
		var estimate savings.Estimate
		e.must(json.Unmarshal(out, &estimate))

		nodes.lendBy(func(node *corev1.Node, pods []*corev1.Pod) workload.Amount { return loadOn(node, pods).Lendable })
		e.apply(f.Name, labelled(`headroom.dev/borrow: "true"`))
		e.awaitPod(f.Name, "borrows", runsOnLentCapacity)
		after, _ := e.awaitSteadyNodes(f, 5*36, 90*time.Second)
		removed := len(before) - len(after)
		e.Logf("of %d nodes, the estimate is %d, and Karpenter removed %d", len(before), estimate.Removable, removed)
		if removed == 0 || math.Abs(float64(estimate.Removable-removed)) > 0.1*float64(removed) {
			e.Errorf("that is not within 10%%: %+v", estimate.Pools)
		}
	})
}

// awaitSteadyNodes waits for so many pods to run, on a number of nodes that has not changed for a while.
func (e *env) awaitSteadyNodes(f *fleet.Fleet, count int, steady time.Duration) ([]corev1.Node, []*corev1.Pod) {
	e.Helper()
	var nodes []corev1.Node
	var pods []*corev1.Pod
	changedAt := time.Now()
	e.await(func() error {
		list, err := f.Kube.CoreV1().Nodes().List(e.ctx, metav1.ListOptions{})
		e.must(err)
		pods, err = f.Pods(e.ctx)
		e.must(err)
		isIdle := func(pod *corev1.Pod) bool { return pod.Status.Phase != corev1.PodRunning || isPlaceholder(pod) }
		pods = slices.DeleteFunc(pods, isIdle)
		if len(list.Items) != len(nodes) || len(pods) != count {
			changedAt = time.Now()
		}
		nodes = list.Items
		return unless(time.Since(changedAt) >= steady, "%d pods run on %d nodes", len(pods), len(nodes))
	})
	return nodes, pods
}
