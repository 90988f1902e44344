package tail

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/qos/policy"
)

// When a quota is refilled, its threads return to their CPUs with the lag that they have saved up, and can keep a
// service waiting until the next timer tick. A longer period has the same limit on average, and fewer refills.

// atTheirLimits lists the pods that have run into a limit of their own as batch work.
func atTheirLimits(in *policy.Input, before sets.Set[types.UID]) sets.Set[types.UID] {
	if in.NothingNew() {
		return before
	}
	pods := sets.New[types.UID]()
	for i := range in.Pods {
		pod := &in.Pods[i]
		hasLimit := pod.HasCPULimit || pod.HasHeadroomLimits()
		if hasLimit && (before.Has(pod.Owner.UID) || pod.Batch() && pod.Throttled.Value > 0) {
			pods.Insert(pod.Owner.UID)
		}
	}
	return pods
}

// wantsLongPeriods is false while CPU Suppress sets quotas, which must take effect within a tick.
func wantsLongPeriods(in *policy.Input, batchHasQuotas bool) bool {
	return !batchHasQuotas && slices.ContainsFunc(in.Pods, sharesCPUsWithBatch)
}

func sharesCPUsWithBatch(pod metrics.PodSample) bool {
	return pod.Class.Base() == api.ClassLatency || pod.Class == api.ClassPinned
}

// periodSettings leaves out a pod that is being resized, since the kubelet compares quotas without their periods.
func periodSettings(in *policy.Input, pod *metrics.PodSample) []plan.Setting {
	if pod.ResizeAsked || pod.Sandboxed() {
		return nil
	}
	own := plan.Setting{
		Cgroup: pod.Cgroup, Value: plan.Period(periodFor(in, pod)), Owner: pod.Owner, EventLevel: plan.NoEvents,
		Reason: plan.Reason{Rule: "each refill of a batch pod's quota can stall a service"},
	}
	settings := []plan.Setting{own}
	for _, c := range pod.Running {
		if c.Name != "" {
			own.Cgroup = c.Cgroup
			own.Owner = pod.Owner.WithContainer(c.Name)
			settings = append(settings, own)
		}
	}
	return settings
}

// periodFor is the longest period for which a probe waits under a third of its timeout. A probe waits longest
// if the container has used its quota up on all CPUs at once.
func periodFor(in *policy.Input, pod *metrics.PodSample) time.Duration {
	for _, c := range pod.Containers {
		limit := workload.LowerLimit(c.Limit, c.BorrowLimit.CPU)
		longestStop := time.Duration(float64(plan.LongestPeriod) * float64(1-limit/in.CPU.Capacity))
		if c.Probes.Timeout > 0 && longestStop > c.Probes.Timeout/3 {
			return plan.LongPeriod
		}
	}
	return plan.LongestPeriod
}
