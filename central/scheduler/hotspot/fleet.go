package hotspot

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/headroom-dev/headroom/central/jobs"

	corev1 "k8s.io/api/core/v1"
	corelisters "k8s.io/client-go/listers/core/v1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/central/reports"
	"github.com/headroom-dev/headroom/central/scheduler/load"
	"github.com/headroom-dev/headroom/internal/workload"
)

// minMeasured is the fraction of the window that a report must cover to count as sustained load.
const minMeasured = 0.8

// node is a node with a fresh report. Its loads leave out batch work, which yields to services anyway.
type node struct {
	*corev1.Node
	report      *reports.Metric
	pods        []*corev1.Pod
	allocatable workload.Amount
	// sourceLoad decides whether the node is hot. It is the lower of the sustained and the current load: the window
	// still includes pods that have left, and evicting because of those would never end.
	sourceLoad workload.Amount
	// destinationLoad decides whether the node can take a pod. It is the higher of the two, plus the pods that were
	// moved here.
	destinationLoad workload.Amount
}

// workloadState is what a cycle knows of a pod's siblings.
type workloadState struct {
	// newest is the creation time of the workload's newest pod.
	newest time.Time
	// waiting is set if one of its pods has no node.
	waiting bool
	// ready counts its Ready pods.
	ready int
	moves []move
}

// fleet is the cluster at the start of a cycle, changed by each move that is made.
type fleet struct {
	args *args
	// nodes is sorted from the least to the most loaded.
	nodes     []*node
	workloads map[load.Workload]*workloadState
}

func newFleet(
	a *args, nodes []*corev1.Node, pods []*corev1.Pod, all map[string]*reports.Metric,
	moves []move, namespaces corelisters.NamespaceLister, now time.Time,
) *fleet {
	f := &fleet{args: a, workloads: map[load.Workload]*workloadState{}}
	byNode := map[string][]*corev1.Pod{}
	for _, pod := range pods {
		if jobs.Ended(pod) || pod.DeletionTimestamp != nil {
			continue
		}
		byNode[pod.Spec.NodeName] = append(byNode[pod.Spec.NodeName], pod)
		w := f.workload(load.WorkloadOf(pod))
		w.waiting = w.waiting || pod.Spec.NodeName == ""
		if jobs.Has(pod, corev1.PodReady) {
			w.ready++
		}
		if pod.CreationTimestamp.After(w.newest) {
			w.newest = pod.CreationTimestamp.Time
		}
	}
	for _, m := range moves {
		w := f.workload(m.Workload)
		w.moves = append(w.moves, m)
	}
	estimator := load.Estimator{Signal: a.Signal, Siblings: load.Siblings{}, Namespaces: namespaces}
	for _, object := range nodes {
		n := &node{
			Node:        object,
			report:      all[object.Name],
			pods:        byNode[object.Name],
			allocatable: workload.Native(object.Status.Allocatable),
		}
		if n.report.Fresh(now, a.MaxReportAge.Duration) && n.allocatable.CPU > 0 && n.allocatable.Memory > 0 {
			estimator.Siblings.Add(n.pods, n.report)
			f.nodes = append(f.nodes, n)
		}
	}
	for _, n := range f.nodes {
		_, expected := estimator.Node(n.pods, n.report)
		n.destinationLoad = expected.Max(n.report.Protected.Now)
		sustained, measured := n.report.Protected.Over(a.Window.Duration, a.Statistic)
		if measured.Seconds() >= minMeasured*a.Window.Seconds() {
			n.sourceLoad = sustained.Min(n.report.Protected.Now.Less(n.departed()))
		}
	}
	fullness := func(n *node) float64 {
		share := load.ShareOf(n.destinationLoad, n.allocatable)
		return max(share.CPU, share.Memory)
	}
	slices.SortFunc(f.nodes, func(a, b *node) int {
		return cmp.Or(cmp.Compare(fullness(a), fullness(b)), cmp.Compare(a.Name, b.Name))
	})
	return f
}

func (f *fleet) workload(key load.Workload) *workloadState {
	if f.workloads[key] == nil {
		f.workloads[key] = new(workloadState)
	}
	return f.workloads[key]
}

// departed sums the use of the reported non-batch pods that have since ended or are terminating.
func (n *node) departed() (sum workload.Amount) {
	for uid, use := range n.report.Pods {
		if !use.Batch && !slices.ContainsFunc(n.pods, func(pod *corev1.Pod) bool { return pod.UID == uid }) {
			sum = sum.Plus(use.Amount)
		}
	}
	return sum
}

func (f *fleet) excess(n *node) workload.Amount {
	return f.args.Thresholds.Excess(n.sourceLoad, n.allocatable)
}

func (f *fleet) isHot(n *node) bool { return f.excess(n) != workload.Amount{} }

// describe says why a node is hot.
func (f *fleet) describe(n *node) string {
	share := load.ShareOf(n.sourceLoad, n.allocatable)
	resource := "CPU"
	figure := share.CPU
	threshold := f.args.Thresholds.CPU
	if f.excess(n).CPU == 0 {
		resource = "memory"
		figure = share.Memory
		threshold = f.args.Thresholds.Memory
	}
	return fmt.Sprintf("%s is at %v %s (%v) against a threshold of %v",
		n.Name, api.Percent(100*figure), resource, f.args.Signal, *threshold)
}

// mayBeReplacement reports whether a pod may have been created in place of one that was moved.
func (w *workloadState) mayBeReplacement(pod *corev1.Pod) bool {
	return slices.ContainsFunc(w.moves, func(m move) bool { return pod.CreationTimestamp.After(m.Newest) })
}

// movedOff reports whether one of the workload's pods was moved off a node.
func (w *workloadState) movedOff(n *node) bool {
	return slices.ContainsFunc(w.moves, func(m move) bool { return m.From == n.Name })
}
