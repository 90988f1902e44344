package savings

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	resourcehelper "k8s.io/component-helpers/resource"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/cli/remote"
	"github.com/headroom-dev/headroom/internal/borrow"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics/health"
)

// noPool is the name for nodes that lack the pool's label.
const noPool = "(none)"

// role is what becomes of a pod.
type role int

const (
	// service moves to another node's ordinary capacity if its own node goes.
	service role = iota
	// perNode goes with its node.
	perNode
	// unmovable keeps its node, since nothing would replace it.
	unmovable
	// batch moves to lent capacity where it fits, and borrower is there already.
	batch
	borrower
)

type pod struct {
	*corev1.Pod
	role     role
	workload workload.Name
	// request is of ordinary capacity. devices holds its other resources, such as GPUs.
	request, borrowed workload.Amount
	devices           corev1.ResourceList
	// use is its mean. need is its part of what its node keeps back from lending at its busiest.
	use, need workload.Amount
	affinity  nodeaffinity.RequiredNodeAffinity
	// alone is set if two pods of its workload cannot share a node.
	alone bool
}

type node struct {
	remote.Node
	allocatable, used workload.Amount
	// idleOffer is what it would lend with no pod on it.
	idleOffer workload.Amount
	minutes   int
	pods      []*pod
}

// lowestOffer is what the node would lend at its busiest, once its batch work borrows.
func (n *node) lowestOffer() workload.Amount {
	offer := n.idleOffer
	for _, p := range n.pods {
		if p.role != batch {
			offer = offer.Less(p.need)
		}
	}
	return offer
}

// pool has the node to remove first at its start.
type pool []*node

type model struct {
	pools     map[string]pool
	poolLabel string
	// leftOut counts the nodes with no fresh report of what they would lend.
	leftOut int
	// refused counts the batch pods that cannot borrow, by the reason.
	refused map[string]int
	// unmatched lists the patterns that no namespace matches.
	unmatched []string
}

func newModel(fleet Fleet, options Options) *model {
	m := &model{
		pools: map[string]pool{}, poolLabel: cmp.Or(options.PoolLabel, findPoolLabel(fleet.Nodes)),
		refused: map[string]int{},
	}
	byName := map[string]*node{}
	for _, n := range fleet.Nodes {
		if n.Report == nil || n.Stale() || n.Report.Lending == nil {
			m.leftOut++
			continue
		}
		byName[n.Name] = &node{Node: n, allocatable: workload.Native(n.Status.Allocatable)}
		name := cmp.Or(n.Labels[m.poolLabel], noPool)
		m.pools[name] = append(m.pools[name], byName[n.Name])
	}
	namespaces := map[string]*corev1.Namespace{}
	for i := range fleet.Namespaces {
		namespaces[fleet.Namespaces[i].Name] = &fleet.Namespaces[i]
	}
	for _, pattern := range options.BatchNamespaces {
		isMatch := func(n corev1.Namespace) bool { return matches([]string{pattern}, n.Name) }
		if !slices.ContainsFunc(fleet.Namespaces, isMatch) {
			m.unmatched = append(m.unmatched, pattern)
		}
	}
	for i := range fleet.Pods {
		p := &fleet.Pods[i]
		if n := byName[p.Spec.NodeName]; n != nil {
			namespace := cmp.Or(namespaces[p.Namespace], new(corev1.Namespace))
			n.pods = append(n.pods, m.newPod(p, namespace, options))
		}
	}
	for _, nodes := range m.pools {
		for _, n := range nodes {
			n.measure(fleet.Histories[n.Name])
		}
		slices.SortStableFunc(nodes, removeFirst)
	}
	return m
}

func findPoolLabel(nodes []remote.Node) string {
	for _, label := range []string{
		"karpenter.sh/nodepool", "eks.amazonaws.com/nodegroup", "cloud.google.com/gke-nodepool",
		"kubernetes.azure.com/agentpool", corev1.LabelInstanceTypeStable,
	} {
		if slices.ContainsFunc(nodes, func(n remote.Node) bool { return n.Labels[label] != "" }) {
			return label
		}
	}
	return ""
}

func matches(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		matched, _ := path.Match(pattern, name)
		return matched
	})
}

// check refuses options that would silently have no effect.
func (m *model) check(options Options) error {
	names := slices.Sorted(maps.Keys(m.pools))
	switch {
	case len(names) == 0:
		return errors.New("no node has a fresh report of what it would lend; " +
			"agents need a minute for that, and lending.enabled. Check with: headroom status")
	case len(m.unmatched) > 0:
		return fmt.Errorf("--batch-namespaces: no namespace matches %q", m.unmatched[0])
	case options.PoolLabel != "" && slices.Equal(names, []string{noPool}):
		return fmt.Errorf("--pool-label: no node has the label %q", options.PoolLabel)
	}
	for name := range options.Prices {
		if name != "" && m.pools[name] == nil {
			return fmt.Errorf("--price: there is no pool %q; the pools are %s", name, strings.Join(names, ", "))
		}
	}
	return nil
}

func (m *model) newPod(p *corev1.Pod, namespace *corev1.Namespace, options Options) *pod {
	requests := resourcehelper.PodRequests(p, resourcehelper.PodResourcesOptions{})
	made := &pod{
		Pod: p, workload: workload.NameOf(p), request: workload.Native(requests), borrowed: workload.Lent(requests),
		devices: requests, affinity: nodeaffinity.GetRequiredNodeAffinity(p), alone: mustBeAlone(p),
	}
	for _, name := range []corev1.ResourceName{
		corev1.ResourceCPU, corev1.ResourceMemory, api.BatchCPU, api.BatchMemory,
	} {
		delete(made.devices, name)
	}
	var classed workload.Pod
	_ = classed.Classify(p, namespace)
	labelled := borrow.Labelled(p, namespace) && borrow.WhyNotByNamespace(p) == ""
	isBatch := made.workload.IsJob() || classed.Batch() || labelled || matches(options.BatchNamespaces, p.Namespace)
	// Its replacement would not have a node yet.
	unbound := *p
	unbound.Spec.NodeName = ""
	whyNot := borrow.WhyNot(&unbound, namespace)
	switch owner := metav1.GetControllerOfNoCopy(p); {
	case owner != nil && (owner.Kind == "DaemonSet" || owner.Kind == "Node"):
		made.role = perNode
	case made.borrowed != workload.Amount{}:
		made.role = borrower
	case isBatch && whyNot == "":
		made.role = batch
	case owner == nil:
		made.role = unmovable
	}
	if isBatch && whyNot != "" && made.role != perNode && made.role != borrower {
		m.refused[whyNot]++
	}
	return made
}

func mustBeAlone(p *corev1.Pod) bool {
	for _, c := range p.Spec.Containers {
		if slices.ContainsFunc(c.Ports, func(port corev1.ContainerPort) bool { return port.HostPort != 0 }) {
			return true
		}
	}
	affinity := p.Spec.Affinity
	return affinity != nil && affinity.PodAntiAffinity != nil &&
		len(affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution) > 0
}

func amountOf(cpu, memory *resource.Quantity) workload.Amount {
	cpu = cmp.Or(cpu, new(resource.Quantity))
	memory = cmp.Or(memory, new(resource.Quantity))
	return workload.Amount{CPU: api.Millicores(1000 * cpu.AsApproximateFloat64()), Memory: api.Bytes(memory.Value())}
}

// measure divides what the node keeps back at its busiest between its pods and its system, by their mean use.
func (n *node) measure(history health.Summary) {
	report, lending := n.Report, n.Report.Lending
	n.used = amountOf(report.Node.CPU, report.Node.Memory)
	peak := history.Predicted.Max(amountOf(&lending.CPU.Predicted, &lending.Memory.Predicted))
	if windows := report.Node.Windows; len(windows) > 0 {
		day := windows[len(windows)-1]
		n.used = amountOf(&day.CPU.Avg, &day.Memory.Avg)
		n.minutes = int(day.Samples / 60)
	}
	if report.Protected != nil && len(report.Protected.Windows) > 0 {
		peak.CPU = max(peak.CPU, amountOf(&report.Protected.Windows[len(report.Protected.Windows)-1].CPU.P99, nil).CPU)
	}

	system := amountOf(report.System.CPU, report.System.Memory)
	total := system
	for _, p := range n.pods {
		now := report.Pods[p.UID]
		p.use = amountOf(now.CPU, now.Memory)
		isOwn := func(w health.WorkloadUse) bool { return w.Namespace == p.Namespace && w.Name == p.workload }
		if i := slices.IndexFunc(history.Workloads, isOwn); i >= 0 {
			p.use = history.Workloads[i].Mean
		}
		if now.Class != api.ClassBatch {
			total = total.Plus(p.use)
		}
	}
	scale := func(use workload.Amount) workload.Amount {
		return workload.Amount{
			CPU:    use.CPU * peak.CPU / max(1, total.CPU),
			Memory: api.Bytes(float64(use.Memory) * float64(peak.Memory) / float64(max(1, total.Memory))),
		}
	}
	n.giveNeeds(scale)
	n.idleOffer = amountOf(&lending.CPU.Capacity, &lending.Memory.Capacity).
		Less(amountOf(&lending.CPU.Margin, &lending.Memory.Margin)).
		Less(amountOf(&lending.CPU.UnusedReserved, &lending.Memory.UnusedReserved)).
		Less(scale(system))
}

func (n *node) giveNeeds(scale func(workload.Amount) workload.Amount) {
	lending := n.Report.Lending
	for _, p := range n.pods {
		class := n.Report.Pods[p.UID].Class
		if class == api.ClassBatch {
			continue
		}
		p.need = scale(p.use)
		if lending.CPU.Rule == api.LendByRequest || class == api.ClassExclusive {
			p.need.CPU = max(p.need.CPU, p.request.CPU)
		}
		if lending.Memory.Rule == api.LendByRequest {
			p.need.Memory = max(p.need.Memory, p.request.Memory)
		}
	}
}

// mustStay reports a node that an autoscaler would not remove.
func (n *node) mustStay() bool {
	_, isControlPlane := n.Labels["node-role.kubernetes.io/control-plane"]
	return isControlPlane || slices.ContainsFunc(n.pods, func(p *pod) bool { return p.role == unmovable })
}

// removeFirst orders nodes as an autoscaler would pick them: the emptiest first.
func removeFirst(a, b *node) int {
	fullness := func(n *node) float64 {
		if n.mustStay() {
			return 2
		}
		var requested workload.Amount
		for _, p := range n.pods {
			if p.role == service {
				requested = requested.Plus(p.request)
			}
		}
		return max(float64(requested.CPU/max(1, n.allocatable.CPU)),
			float64(requested.Memory)/float64(max(1, n.allocatable.Memory)))
	}
	return cmp.Compare(fullness(a), fullness(b))
}
