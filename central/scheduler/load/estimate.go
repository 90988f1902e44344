package load

import (
	"cmp"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/headroom-dev/headroom/central/reports"
	"github.com/headroom-dev/headroom/internal/koordinator"
	"github.com/headroom-dev/headroom/internal/workload"
)

// warmUp is how long a pod must have run before its measured use is trusted.
const warmUp = time.Minute

// Workload identifies a pod's controller. Pods with the same one are siblings. It is zero for a pod with no controller.
type Workload struct {
	Namespace string `json:"namespace"`
	Kind      string `json:"kind"`
	Name      string `json:"name"`
}

// WorkloadOf returns the pod's controller. A ReplicaSet is resolved to its Deployment, so that a rollout's first pods
// have siblings.
func WorkloadOf(pod *corev1.Pod) Workload {
	owner := metav1.GetControllerOfNoCopy(pod)
	if owner == nil {
		return Workload{}
	}
	if hash := pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey]; hash != "" && owner.Kind == "ReplicaSet" {
		if name, cut := strings.CutSuffix(owner.Name, hash); cut {
			return Workload{pod.Namespace, "Deployment", strings.TrimSuffix(name, "-")}
		}
	}
	return Workload{pod.Namespace, owner.Kind, owner.Name}
}

// Read returns a pod as its node's agent will see it. Invalid annotations are ignored, since the agent reports them.
func Read(pod *corev1.Pod, namespaces corelisters.NamespaceLister) *workload.Pod {
	p := new(workload.Pod)
	p.Owner.UID = pod.UID
	p.Owner.Namespace = pod.Namespace
	p.Owner.Name = pod.Name
	p.ReadResources(pod)
	p.Overrides, _ = p.Overrides.Update(classify(p, pod, namespaces).Annotations)
	return p
}

// readRequestsAndClass is a much faster Read that fills in only the requests and the class.
func readRequestsAndClass(pod *corev1.Pod, namespaces corelisters.NamespaceLister) *workload.Pod {
	requests := resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{})
	own := workload.Native(requests)
	p := &workload.Pod{Request: own.CPU, MemoryRequest: own.Memory, Borrowed: workload.Lent(requests)}
	classify(p, pod, namespaces)
	return p
}

// IsBatch reports whether a pod's agent will treat it as batch work.
func IsBatch(pod *corev1.Pod, namespaces corelisters.NamespaceLister) bool {
	return readRequestsAndClass(pod, namespaces).Batch()
}

// classify sets p's class. It returns the metadata that it used, with Koordinator's keys translated to ours.
func classify(p *workload.Pod, pod *corev1.Pod, namespaces corelisters.NamespaceLister) *metav1.ObjectMeta {
	var namespace metav1.Object
	if found, err := namespaces.Get(pod.Namespace); err == nil {
		namespace = found
	}
	meta, _ := koordinator.Translate(pod)
	_ = p.Classify(&meta, namespace)
	return &meta
}

// Siblings sums the use of each workload's running pods.
type Siblings map[Workload]tally

type tally struct {
	sum  workload.Amount
	pods int
}

// Sample is one pod's contribution to Siblings.
type Sample struct {
	workload Workload
	use      workload.Amount
}

// Add counts those of a node's pods that its report has measured. It returns their samples, to pass to Remove.
func (s Siblings) Add(pods []*corev1.Pod, report *reports.Metric) (added []Sample) {
	for _, pod := range pods {
		use, measured := report.Pods[pod.UID]
		owner := WorkloadOf(pod)
		if measured && owner != (Workload{}) && age(pod, report) >= warmUp && pod.DeletionTimestamp == nil {
			t := s[owner]
			s[owner] = tally{t.sum.Plus(use.Amount), t.pods + 1}
			added = append(added, Sample{owner, use.Amount})
		}
	}
	return added
}

// Remove subtracts samples that Add returned.
func (s Siblings) Remove(samples []Sample) {
	for _, sample := range samples {
		if t := s[sample.workload]; t.pods > 1 {
			s[sample.workload] = tally{t.sum.Less(sample.use), t.pods - 1}
		} else {
			delete(s, sample.workload)
		}
	}
}

// estimate returns the mean use of a pod's siblings, or else its requests. It is never zero, or a wave of such pods
// would all land on one node.
func (s Siblings) estimate(owner Workload, pod *workload.Pod) workload.Amount {
	if t := s[owner]; t.pods > 0 {
		return t.sum.Times(1 / float64(t.pods)).Max(workload.Amount{CPU: 10, Memory: 16 << 20})
	}
	// kube-scheduler assumes the same of a pod that requests nothing.
	return workload.Amount{
		CPU:    cmp.Or(pod.Request+pod.Borrowed.CPU, 100),
		Memory: cmp.Or(pod.MemoryRequest+pod.Borrowed.Memory, 200<<20),
	}
}

// age is how long a pod had run when a report was made, by the node's clock.
func age(pod *corev1.Pod, report *reports.Metric) time.Duration {
	if pod.Status.Phase != corev1.PodRunning || pod.Status.StartTime == nil {
		return 0
	}
	started := pod.Status.StartTime.Time
	// Pulling images and running init containers can take minutes.
	for i := range pod.Status.ContainerStatuses {
		c := &pod.Status.ContainerStatuses[i]
		if c.RestartCount == 0 && c.State.Running != nil && c.State.Running.StartedAt.After(started) {
			started = c.State.Running.StartedAt.Time
		}
	}
	return max(0, report.Made.Sub(started))
}

// Estimator works out the load of nodes.
type Estimator struct {
	Signal
	Siblings   Siblings
	Namespaces corelisters.NamespaceLister
}

// Node returns a node's total load, and its load without batch work, which is what a service competes with. Each is the
// report's statistic, plus the expected use of pods that the statistic does not reflect yet. With no report it is the
// sum of the pods' estimates.
func (e Estimator) Node(pods []*corev1.Pod, report *reports.Metric) (all, protected workload.Amount) {
	if report == nil {
		report = new(reports.Metric)
	}
	all, allMeasured := report.All.Over(e.Window.Duration, e.Statistic)
	protected, protectedMeasured := report.Protected.Over(e.Window.Duration, e.Statistic)
	for _, pod := range pods {
		use, listed := report.Pods[pod.UID]
		ran := age(pod, report)
		expected := use.Amount
		if !listed && ran >= warmUp {
			continue
		}
		if ran < warmUp {
			p := readRequestsAndClass(pod, e.Namespaces)
			expected = expected.Max(e.Siblings.estimate(WorkloadOf(pod), p))
			use.Batch = p.Batch()
		}
		all = all.Plus(expected.Less(use.Times(e.reflectedShare(ran, allMeasured))))
		if !use.Batch {
			protected = protected.Plus(expected.Less(use.Times(e.reflectedShare(ran, protectedMeasured))))
		}
	}
	return all, protected
}

// reflectedShare is the fraction of a steady pod's use that the statistic already includes, if the pod has run for only
// part of the measured window.
func (e Estimator) reflectedShare(ran, measured time.Duration) float64 {
	if ran >= measured {
		return 1
	}
	part := ran.Seconds() / measured.Seconds()
	switch {
	case e.Statistic == "avg":
		return part
	case e.Statistic == "p50" && part > 0.5,
		e.Statistic == "p90" && part > 0.1,
		e.Statistic == "p95" && part > 0.05,
		e.Statistic == "p99" && part > 0.01:
		return 1
	}
	return 0
}
