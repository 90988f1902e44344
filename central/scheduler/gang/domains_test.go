package gang

import (
	"fmt"
	"strings"
	"testing"

	"github.com/headroom-dev/headroom/central/jobs/podgroup"

	corev1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/headroom-dev/headroom/test/schedtest"
)

func TestDomainsGoFromNarrowAndFullToWide(t *testing.T) {
	var nodes []fwk.NodeInfo
	for i, place := range []string{"1 a", "1 a", "2 a", "1 b", " b"} {
		node := schedtest.Node(fmt.Sprint(i))
		rack, zone, _ := strings.Cut(place, " ")
		node.Labels = map[string]string{"rack": rack, "zone": zone}
		nodes = append(nodes, framework.NewNodeInfo())
		nodes[i].SetNode(node)
	}
	order := func(s podgroup.Spec, rank func(*corev1.Node) int, anchors ...*corev1.Node) (text string) {
		for _, d := range domainsOf(s, nodes, anchors, rank) {
			for _, node := range d.Nodes {
				text += node.Node().Name
			}
			text += " "
		}
		return text
	}
	keys := []string{"rack", "zone"}
	required := podgroup.Spec{Keys: keys, Required: true}
	equal := func(*corev1.Node) int { return 0 }
	byName := func(n *corev1.Node) int { return int(n.Name[0]) }
	for want, got := range map[string]string{
		"3 2 01 34 012 01234 ": order(podgroup.Spec{Keys: keys}, equal),
		"3 2 01 34 012 ":       order(required, equal),
		"01 2 3 012 34 ":       order(required, byName),
		"2 012 ":               order(required, equal, nodes[2].Node()),
		"012 ":                 order(required, equal, nodes[0].Node(), nodes[2].Node()),
	} {
		if got != want {
			t.Errorf("%q, not %q", got, want)
		}
	}
}
