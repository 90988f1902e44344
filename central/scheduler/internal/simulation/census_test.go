package simulation

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/headroom-dev/headroom/test/schedtest"
)

func TestCensusFollowsEveryChange(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	var census Census
	var nodes []fwk.NodeInfo
	counted := map[string]*corev1.Node{}
	for step := range 2000 {
		for range random.IntN(4) {
			i := random.IntN(len(nodes) + 1)
			name := fmt.Sprint(step, "-", random.Uint64())
			switch change := random.IntN(12); {
			case i == len(nodes):
				nodes = append(nodes, framework.NewNodeInfo())
				nodes[i].SetNode(schedtest.Node(name))
			case change == 0:
				nodes = slices.Delete(nodes, i, i+1)
			case change == 1:
				nodes[0], nodes[i] = nodes[i], nodes[0]
			case change == 2:
				nodes[i].SetNode(nodes[i].Node().DeepCopy())
			case change < 6 && len(nodes[i].GetPods()) > 0:
				// A pod that loses its place can be on another node by the next cycle.
				pod := nodes[i].GetPods()[0].GetPod()
				if err := nodes[i].RemovePod(klog.Background(), pod); err != nil {
					t.Fatal(err)
				}
				if change > 3 {
					nodes[random.IntN(len(nodes))].AddPodInfo(Info(pod.DeepCopy()))
				}
			default:
				nodes[i].AddPodInfo(Info(schedtest.Pod(name, "", 1, 1)))
			}
		}
		census.Update(nodes, func(pod *corev1.Pod, node *corev1.Node) {
			if counted[pod.Name] != node {
				t.Fatalf("step %d: %s has gone from a node that it did not come to", step, pod.Name)
			}
			delete(counted, pod.Name)
		}, func(pod *corev1.Pod, node *corev1.Node) {
			if counted[pod.Name] != nil {
				t.Fatalf("step %d: %s has come twice", step, pod.Name)
			}
			counted[pod.Name] = node
		})
		want := map[string]*corev1.Node{}
		for _, node := range nodes {
			for _, pod := range node.GetPods() {
				want[pod.GetPod().Name] = node.Node()
			}
		}
		if !maps.Equal(counted, want) {
			t.Fatalf("step %d: it counts %d pods of %d, or on the wrong nodes", step, len(counted), len(want))
		}
	}
}

func TestDistanceTellsRacksOfTwoZonesApart(t *testing.T) {
	at := func(rack, zone string) *corev1.Node {
		node := schedtest.Node("node")
		node.Labels = map[string]string{"rack": rack, "zone": zone}
		return node
	}
	distance := Distance([]string{"rack", "zone"}, []*corev1.Node{at("1", "a"), at("", "c")})
	got := []int{
		distance(at("1", "a")), distance(at("2", "a")), distance(at("1", "b")),
		distance(at("", "c")), distance(at("", "")),
	}
	if !slices.Equal(got, []int{0, 1, 2, 1, 2}) {
		t.Error(got)
	}
}
