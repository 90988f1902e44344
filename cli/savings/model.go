package savings

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/cli/remote"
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
	// batch moves to lent capacity where it fits, and borrower is there already.
	batch
	borrower
)

type pod struct {
	*listedPod
	role role
	home *node
	// use is its mean. need is its part of what its node keeps back from lending at its busiest.
	use, need workload.Amount
}

func (p *pod) amount() workload.Amount { return p.request.Max(p.borrowed) }

type node struct {
	remote.Node
	// index is its place among the model's nodes.
	index             int
	pool              *pool
	scaler            scaler
	allocatable, used workload.Amount
	slots             int
	// taints are those that keep pods off.
	taints []obstacle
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
type pool struct {
	name  string
	nodes []*node
}

type model struct {
	nodes []*node
	// pools has the one whose nodes have the fewest services first.
	pools     []*pool
	poolLabel string
	// past has the batch pods that ran in busiestHour, beyond those that run now.
	past        []*pod
	busiestHour time.Time
	verdicts    map[*rules][]verdict
	// leftOut counts the nodes with no fresh report of what they would lend.
	leftOut int
	// refused counts the batch pods that cannot borrow, by the reason.
	refused map[string]int
}

func newModel(fleet *Fleet, options Options) *model {
	m := &model{
		poolLabel: cmp.Or(options.PoolLabel, findPoolLabel(fleet.Nodes)),
		refused:   map[string]int{}, verdicts: map[*rules][]verdict{},
	}
	byName := m.addNodes(fleet, options.Autoscaler)
	for _, listed := range fleet.pods {
		if n := byName[listed.node]; n != nil {
			n.pods = append(n.pods, &pod{listedPod: listed, role: m.roleOf(listed, options), home: n})
		}
	}
	fullness := map[*node]float64{}
	for _, n := range m.nodes {
		n.measure(fleet.Histories[n.Name])
		fullness[n] = n.fullness()
	}
	for _, p := range m.pools {
		slices.SortStableFunc(p.nodes, func(a, b *node) int { return cmp.Compare(fullness[a], fullness[b]) })
	}
	median := func(p *pool) float64 { return fullness[p.nodes[len(p.nodes)/2]] }
	slices.SortStableFunc(m.pools, func(a, b *pool) int { return cmp.Compare(median(a), median(b)) })
	m.addBusiestHour(fleet)
	return m
}

func (m *model) addNodes(fleet *Fleet, chosen Autoscaler) map[string]*node {
	byName := map[string]*node{}
	pools := map[string]*pool{}
	anyIsKarpenters := hasKarpenter(fleet.Nodes)
	for _, listed := range fleet.Nodes {
		if listed.Report == nil || listed.Stale() || listed.Report.Lending == nil {
			m.leftOut++
			continue
		}
		name := cmp.Or(listed.Labels[m.poolLabel], noPool)
		if pools[name] == nil {
			pools[name] = &pool{name: name}
			m.pools = append(m.pools, pools[name])
		}
		n := &node{
			Node: listed, index: len(m.nodes), pool: pools[name],
			scaler:      fleet.scalerOf(listed.Node, chosen, anyIsKarpenters),
			allocatable: workload.Native(listed.Status.Allocatable),
			slots:       int(listed.Status.Allocatable.Pods().Value()),
		}
		for _, taint := range listed.Spec.Taints {
			if keepsOff(&taint) {
				n.taints = append(n.taints, obstacle("batch work's lack of a toleration for "+taint.ToString()))
			}
		}
		m.nodes = append(m.nodes, n)
		n.pool.nodes = append(n.pool.nodes, n)
		byName[n.Name] = n
	}
	return byName
}

func hasKarpenter(nodes []remote.Node) bool {
	return slices.ContainsFunc(nodes, func(n remote.Node) bool { return n.Labels[remote.KarpenterPoolLabel] != "" })
}

func findPoolLabel(nodes []remote.Node) string {
	for _, label := range []string{
		remote.KarpenterPoolLabel, "eks.amazonaws.com/nodegroup", "cloud.google.com/gke-nodepool",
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
func (m *model) check(options Options, namespaces []string) error {
	var names []string
	for _, p := range m.pools {
		names = append(names, p.name)
	}
	slices.Sort(names)
	switch {
	case len(names) == 0:
		return errors.New("no node has a fresh report of what it would lend; " +
			"agents need a minute for that, and lending.enabled. Check with: headroom status")
	case options.PoolLabel != "" && slices.Equal(names, []string{noPool}):
		return fmt.Errorf("--pool-label: no node has the label %q", options.PoolLabel)
	}
	for _, pattern := range options.BatchNamespaces {
		if !slices.ContainsFunc(namespaces, func(name string) bool { return matches([]string{pattern}, name) }) {
			return fmt.Errorf("--batch-namespaces: no namespace matches %q", pattern)
		}
	}
	for name := range options.Prices {
		if name != "" && !slices.Contains(names, name) {
			return fmt.Errorf("--price: there is no pool %q; the pools are %s", name, strings.Join(names, ", "))
		}
	}
	return nil
}

func (m *model) roleOf(p *listedPod, options Options) role {
	switch isBatch := p.isBatch || matches(options.BatchNamespaces, p.namespace); {
	case p.isPerNode:
		return perNode
	case p.borrowed != workload.Amount{}:
		return borrower
	case isBatch && p.whyNot == "":
		return batch
	case isBatch:
		m.refused[p.whyNot]++
	}
	return service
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
		now := report.Pods[p.uid]
		p.use = amountOf(now.CPU, now.Memory)
		isOwn := func(w health.WorkloadUse) bool { return w.Namespace == p.namespace && w.Name == p.workload }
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
		class := n.Report.Pods[p.uid].Class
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

func (n *node) isControlPlane() bool {
	_, is := n.Labels["node-role.kubernetes.io/control-plane"]
	return is
}

// fullness orders nodes as an autoscaler would pick them.
func (n *node) fullness() float64 {
	if n.isControlPlane() {
		return 2
	}
	var requested workload.Amount
	for _, p := range n.pods {
		if p.role == service {
			requested = requested.Plus(p.request)
		}
	}
	return shareOf(requested, n.allocatable)
}

// shareOf goes by the scarcer resource.
func shareOf(part, whole workload.Amount) float64 {
	return max(float64(part.CPU/max(1, whole.CPU)), float64(part.Memory)/float64(max(1, whole.Memory)))
}
