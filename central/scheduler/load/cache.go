package load

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/central/reports"
	"github.com/headroom-dev/headroom/internal/workload"
)

// smallCluster is the number of nodes up to which the cache is updated in every scheduling cycle.
const smallCluster = 500

// loadCache holds each node's load. It works from the scheduler's own list of a node's pods, which includes assumed
// pods and those of other schedulers.
// Only update changes it, at the start of a cycle.
type loadCache struct {
	Estimator
	store *reports.Store[reports.Metric]

	// list is in the order of the scheduler's snapshot, which spares a lookup for each node in each cycle.
	list   []entry
	byName map[string]*entry
	// byGeneration is the fast lookup. A NodeInfo's generation is unique across all nodes and all their changes.
	byGeneration map[int64]*entry
	// version is the store's version when the reports were last read, and checked is the time of that read. updated is
	// the time of the last update.
	version          uint64
	checked, updated time.Time
	// reporting counts the nodes with a fresh report.
	reporting int
}

type entry struct {
	info       fwk.NodeInfo
	generation int64
	name       string
	// report is nil unless it is fresh.
	report  *reports.Metric
	samples []Sample
	node
}

// node is what filtering and scoring know of a node.
type node struct {
	allocatable, requested, all, protected workload.Amount
	fresh                                  bool
}

// load is what a pod would compete with on the node. For a service it leaves out batch work, which yields to it.
func (n *node) load(batch bool) workload.Amount {
	if batch {
		return n.all
	}
	return n.protected
}

// updateDue rate-limits updates in a large cluster. Between updates, get still counts every pod, and a new report is
// delayed by at most 100 ms at 5,000 nodes.
func (c *loadCache) updateDue(nodes int, now time.Time) bool {
	const perNode = 20 * time.Microsecond
	return nodes != len(c.list) || nodes <= smallCluster || now.Sub(c.updated).Abs() >= time.Duration(nodes)*perNode
}

// update recomputes the load of the nodes whose pods or report have changed.
func (c *loadCache) update(nodes []fwk.NodeInfo, now time.Time) {
	version := c.store.Version()
	reread := c.syncNodes(nodes) || version != c.version || now.Sub(c.checked).Abs() >= time.Second
	if reread {
		c.version = version
		c.checked = now
	}
	var changed []*entry
	c.reporting = 0
	c.updated = now
	for i := range c.list {
		e := &c.list[i]
		report := e.report
		if reread {
			report = c.store.Get(e.name)
			if !report.Fresh(now, c.MaxReportAge.Duration) {
				report = nil
			}
		}
		if generation := e.info.GetGeneration(); generation != e.generation || report != e.report {
			c.Siblings.Remove(e.samples)
			delete(c.byGeneration, e.generation)
			c.byGeneration[generation] = e
			e.generation = generation
			e.report = report
			e.samples = nil
			if report != nil {
				e.samples = c.Siblings.Add(PodsOf(e.info), report)
			}
			changed = append(changed, e)
		}
		if report != nil {
			c.reporting++
		}
	}
	// Estimates depend on the siblings on all nodes, so they are computed after those are complete.
	for _, e := range changed {
		e.node = c.sum(e.info, e.report)
	}
}

// syncNodes rebuilds the list if the snapshot's nodes have changed, and reports whether they have.
func (c *loadCache) syncNodes(nodes []fwk.NodeInfo) bool {
	same := len(nodes) == len(c.list)
	for i := 0; same && i < len(nodes); i++ {
		same = nodes[i] == c.list[i].info
	}
	if same {
		return false
	}
	old := c.byName
	c.list = make([]entry, len(nodes))
	c.byName = make(map[string]*entry, len(nodes))
	c.byGeneration = make(map[int64]*entry, len(nodes))
	for i, info := range nodes {
		name := info.Node().Name
		e := &c.list[i]
		*e = entry{name: name, generation: -1}
		if old[name] != nil {
			*e = *old[name]
			delete(old, name)
		}
		e.info = info
		c.byName[name] = e
		c.byGeneration[e.generation] = e
	}
	for _, gone := range old {
		c.Siblings.Remove(gone.samples)
	}
	return true
}

// get returns a node's load. It computes it afresh for a node that has changed since the last update, and for the
// copies on which the scheduler tries out nominated pods and preemption.
func (c *loadCache) get(info fwk.NodeInfo) *node {
	if e := c.byGeneration[info.GetGeneration()]; e != nil {
		return &e.node
	}
	var report *reports.Metric
	if e := c.byName[info.Node().Name]; e != nil {
		report = e.report
	}
	return new(c.sum(info, report))
}

func (c *loadCache) sum(info fwk.NodeInfo, report *reports.Metric) node {
	amount := func(r fwk.Resource) workload.Amount {
		return workload.Amount{CPU: api.Millicores(r.GetMilliCPU()), Memory: api.Bytes(r.GetMemory())}
	}
	n := node{
		allocatable: amount(info.GetAllocatable()).Max(workload.Amount{CPU: 1, Memory: 1}),
		requested:   amount(info.GetRequested()),
		fresh:       report != nil,
	}
	n.all, n.protected = c.Node(PodsOf(info), report)
	return n
}

// PodsOf lists the pods that the scheduler counts on a node.
func PodsOf(info fwk.NodeInfo) []*corev1.Pod {
	pods := make([]*corev1.Pod, len(info.GetPods()))
	for i, pod := range info.GetPods() {
		pods[i] = pod.GetPod()
	}
	return pods
}
