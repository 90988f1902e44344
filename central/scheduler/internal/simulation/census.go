package simulation

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"
)

// Census tracks the pods in the scheduler's snapshot, bound or assumed. Sums that are built from it agree with the
// cycle's snapshot, which sums from an informer would not. The zero value is ready to use.
type Census struct {
	// order has the nodes in the snapshot's order, which saves a map lookup for each node that has not changed.
	order  []*nodePods
	byName map[string]*nodePods
}

type nodePods struct {
	generation int64
	node       *corev1.Node
	pods       []*corev1.Pod
}

// Update calls gone for each pod that was removed since the last call, and then came for each that was added. A pod
// that has changed, or whose Node has, gets both calls.
func (c *Census) Update(nodes []fwk.NodeInfo, gone, came func(*corev1.Pod, *corev1.Node)) {
	if c.byName == nil {
		c.byName = map[string]*nodePods{}
	}
	reordered := len(nodes) != len(c.order)
	if reordered {
		c.order = make([]*nodePods, len(nodes))
	}
	var changed [][2]*nodePods
	for i, info := range nodes {
		if c.order[i] != nil && c.order[i].generation == info.GetGeneration() {
			continue
		}
		name := info.Node().Name
		reordered = reordered || c.order[i].node.Name != name
		now := &nodePods{generation: info.GetGeneration(), node: info.Node()}
		for _, pod := range info.GetPods() {
			now.pods = append(now.pods, pod.GetPod())
		}
		changed = append(changed, [2]*nodePods{c.byName[name], now})
		c.order[i] = now
		c.byName[name] = now
	}
	if reordered {
		old := c.byName
		c.byName = make(map[string]*nodePods, len(nodes))
		for _, node := range c.order {
			c.byName[node.node.Name] = node
			delete(old, node.node.Name)
		}
		for _, node := range old {
			node.forEachNotIn(nil, gone)
		}
	}
	for _, pair := range changed {
		pair[0].forEachNotIn(pair[1], gone)
	}
	for _, pair := range changed {
		pair[1].forEachNotIn(pair[0], came)
	}
}

// Expect adds a pod that has just been reserved, so that gone is called for it even if no snapshot ever has it.
func (c *Census) Expect(pod *corev1.Pod, node string) {
	if n := c.byName[node]; n != nil {
		n.pods = append(n.pods, pod)
	}
}

// forEachNotIn visits the pods that the other does not have. Either can be nil.
func (c *nodePods) forEachNotIn(other *nodePods, visit func(*corev1.Pod, *corev1.Node)) {
	if c == nil {
		return
	}
	for _, pod := range c.pods {
		if other == nil || other.node != c.node || !slices.Contains(other.pods, pod) {
			visit(pod, c.node)
		}
	}
}
