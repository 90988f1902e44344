package gang

import (
	"cmp"
	"slices"

	"github.com/headroom-dev/headroom/central/jobs/podgroup"

	corev1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/headroom-dev/headroom/central/scheduler/internal/simulation"
)

// Domain is a topology domain, such as a rack: a set of nodes on which a whole gang may be placed.
type Domain struct {
	// Level is the index of the domain's topology key. 0 is the narrowest.
	Level int
	Nodes []fwk.NodeInfo

	// label is empty for the whole cluster.
	label string
	rank  int
	// free is the unrequested CPU, in millicores.
	free int64
}

// domainsOf lists the candidate domains in the order to try them: the narrowest key first, then by the nodes that the
// pods prefer, then the fullest, which keeps the large ones for large gangs. Only domains that contain every anchor are
// listed.
func domainsOf(s podgroup.Spec, nodes []fwk.NodeInfo, anchors []*corev1.Node, rank simulation.Rank) (all []Domain) {
	for level, key := range s.Keys {
		first := len(all)
		index := map[string]int{}
		for _, node := range nodes {
			name := simulation.Domain(node.Node(), s.Keys[level:])
			elsewhere := func(anchor *corev1.Node) bool { return simulation.Domain(anchor, s.Keys[level:]) != name }
			if name == "" || slices.ContainsFunc(anchors, elsewhere) {
				continue
			}
			if _, known := index[name]; !known {
				index[name] = len(all)
				label := key + "=" + node.Node().Labels[key]
				all = append(all, Domain{Level: level, label: label, rank: rank(node.Node())})
			}
			d := &all[index[name]]
			d.Nodes = append(d.Nodes, node)
			d.rank = min(d.rank, rank(node.Node()))
			d.free += node.GetAllocatable().GetMilliCPU() - node.GetRequested().GetMilliCPU()
		}
		slices.SortFunc(all[first:], func(a, b Domain) int {
			return cmp.Or(cmp.Compare(a.rank, b.rank), cmp.Compare(a.free, b.free), cmp.Compare(a.label, b.label))
		})
	}
	if !s.Required {
		all = append(all, Domain{Level: len(s.Keys), Nodes: nodes})
	}
	return all
}

// anchors lists the nodes of the placed members.
func (p *Plugin) anchors(g *gang) (nodes []*corev1.Node) {
	for _, pod := range g.placed {
		info, err := p.handle.SnapshotSharedLister().NodeInfos().Get(pod.Spec.NodeName)
		if err == nil && !slices.Contains(nodes, info.Node()) {
			nodes = append(nodes, info.Node())
		}
	}
	return nodes
}
