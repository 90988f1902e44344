package report

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/headroom-dev/headroom/agent/state"
	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/qos"
)

// maxNamedPods is the kubelet's default pod limit. With more pods, a report leaves out their names and their
// zero percentages, which are half of its size.
const maxNamedPods = 110

// History summarises the past use of the node or a class.
type History interface {
	Windows(subject string, s *metrics.Snapshot) []metrics.Window
}

// status renders a report as a NodeMetric's status.
func (r *Report) status(history History, allocatable corev1.ResourceList) api.NodeMetricStatus {
	s := r.Snapshot()
	status := api.NodeMetricStatus{
		UpdateTime: metav1.NewTime(s.Time),
		Summary:    r.summary(allocatable),
		Features:   r.Features,
		Config:     r.Config,
		Capacity:   use(r.Capacity()).Resources,
		Node:       api.Load{Use: use(r.Node()), Windows: windows(history.Windows(state.NodeSubject, s), true)},
		Protected: &api.Load{
			Use:     use(r.mean((*metrics.Snapshot).Protected)),
			Windows: windows(history.Windows(state.ProtectedSubject, s), false),
		},
		System:  use(r.system()),
		Disks:   s.Disks,
		Network: s.NICs,
		Usage:   r.Meter.Counters.Report(),
		Classes: map[api.Class]api.Load{},
	}
	if r.GPUs != nil {
		status.GPUs = r.GPUs.Use
	}
	if offer := r.Decision.Offer; offer != nil && offer.CPU != nil {
		status.Lending = &api.Lending{
			CPU: lendingSum(offer.CPU, func(m api.Millicores) resource.Quantity {
				return *resource.NewMilliQuantity(int64(m), resource.DecimalSI)
			}),
			Memory: lendingSum(offer.Memory, func(b api.Bytes) resource.Quantity {
				return *resource.NewQuantity(int64(b), resource.BinarySI)
			}),
		}
		status.Summary.Lent = offer.CPU.Offered.String() + "," + offer.Memory.Offered.Mi()
	}
	for _, class := range api.Classes() {
		if reading, found := r.Class(class); found {
			load := api.Load{Use: use(reading), Windows: windows(history.Windows(string(class), s), false)}
			if s.RDT != nil {
				load.L3Occupancy = sumOverDomains(s.RDT.Groups[class].Occupancy)
				load.MemoryBandwidth = sumOverDomains(s.RDT.Groups[class].Traffic)
			}
			status.Classes[class] = load
		}
	}
	status.Pods = r.PodUses("")
	return status
}

// PodUses has the running pods of one namespace, or of all if that is empty.
func (r *Report) PodUses(namespace string) map[types.UID]api.PodUse {
	uses := map[types.UID]api.PodUse{}
	brief := namespace == "" && len(r.Snapshot().Pods) > maxNamedPods
	for _, pod := range r.PodReadings() {
		if owner := pod.Pod.Owner; namespace == "" || owner.Namespace == namespace {
			use := podUse(pod.Pod, pod.Reading, brief)
			use.Realtime = r.Decision.Realtime[owner.UID]
			use.Requests = r.requests(owner.UID)
			uses[owner.UID] = use
		}
	}
	return uses
}

func podUse(pod *workload.Pod, r metrics.Reading, brief bool) api.PodUse {
	r = withoutQuietIO(r)
	if !brief {
		return api.PodUse{Namespace: pod.Owner.Namespace, Name: pod.Owner.Name, Class: pod.Class, Use: use(r)}
	}
	for _, share := range []*metrics.Maybe[api.Percent]{&r.Throttled, &r.CPUPressure, &r.MemoryPressure} {
		share.OK = share.OK && share.Value >= 0.5
	}
	return api.PodUse{Class: pod.Class, Use: use(r)}
}

// withoutQuietIO leaves out the figures of a pod that only logs and answers probes, as most do.
func withoutQuietIO(r metrics.Reading) metrics.Reading {
	const quietBytes, quietOperations = 10 * plan.KiBPerSecond, 5
	network := &r.NetworkUse
	for _, rate := range []*metrics.Maybe[plan.Rate]{
		&r.DiskUse.Read, &r.DiskUse.Written, &network[plan.Inbound], &network[plan.Outbound],
	} {
		rate.OK = rate.OK && rate.Value >= quietBytes
	}
	r.DiskUse.Operations.OK = r.DiskUse.Operations.OK && r.DiskUse.Operations.Value >= quietOperations
	r.IOPressure.OK = r.IOPressure.OK && r.IOPressure.Value >= 0.5
	return r
}

func (r *Report) summary(allocatable corev1.ResourceList) api.Summary {
	summary := api.Summary{Status: qos.NodeStatus(r.Config.Mode)}
	if r.Config.Error != "" {
		summary.Status += ",BadConfig"
	}
	if slices.ContainsFunc(r.Features, func(f api.Feature) bool { return f.State == api.StateFailing }) {
		summary.Status += ",Failing"
	}
	shareOf := func(used float64, whole int64) string {
		if whole == 0 {
			return ""
		}
		return api.Percent(100 * used / float64(whole)).String()
	}
	node := r.Node()
	if node.CPU.OK {
		batch, _ := r.Class(api.ClassBatch)
		summary.CPU = node.CPU.Value.String()
		summary.BatchCPU = batch.CPU.Value.String()
		summary.CPUPercent = shareOf(float64(node.CPU.Value), allocatable.Cpu().MilliValue())
	}
	if node.Memory.OK {
		summary.Memory = node.Memory.Value.Mi()
		summary.MemoryPercent = shareOf(float64(node.Memory.Value), allocatable.Memory().Value())
	}
	return summary
}

func lendingSum[T api.Millicores | api.Bytes](s *plan.Sum[T], quantity func(T) resource.Quantity) api.LendingSum {
	return api.LendingSum{
		Rule: s.Rule, Capacity: quantity(s.Capacity), Margin: quantity(s.Margin), Predicted: quantity(s.Predicted),
		UnusedRequests: quantity(s.UnusedRequests), UnusedReserved: quantity(s.UnusedReserved),
		Lendable: quantity(s.Lendable), Requested: quantity(s.Requested), Offered: quantity(s.Offered),
	}
}
