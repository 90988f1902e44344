package suppress

import (
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/qos/policy"
)

const (
	// Pods with a deadline share the larger of deadlineCPU and deadlineShare, on top of the batch budget.
	// Each gets at least minDeadlineCPU.
	deadlineCPU    api.Millicores = 1000
	deadlineShare  api.Percent    = 10
	minDeadlineCPU api.Millicores = 100
	// probedQuota is the minimum for a pod that must answer probes over the network. With the kernel's
	// minimum quota, an overrun of one timer tick can throttle a pod for longer than a probe waits.
	probedQuota api.Millicores = 50
)

// allowance is the least quota that a pod gets, whatever its part of the budget.
type allowance struct {
	amount api.Millicores
	reason plan.Reason
}

func allowances(in *policy.Input, batch []*metrics.PodSample) map[types.UID]allowance {
	deadlines := map[types.UID]string{}
	all := map[types.UID]allowance{}
	for _, pod := range batch {
		if why := in.Deadline(pod); why != "" {
			deadlines[pod.Owner.UID] = why
		} else if slices.ContainsFunc(pod.Containers, func(c workload.ContainerSpec) bool { return c.Probes.Network }) {
			all[pod.Owner.UID] = allowance{probedQuota, plan.Reason{Rule: "the pod must be able to answer its probes"}}
		}
	}
	shared := max(deadlineCPU, deadlineShare.Of(in.CPU.Capacity))
	for uid, why := range deadlines {
		all[uid] = allowance{max(shared/api.Millicores(len(deadlines)), minDeadlineCPU), plan.Reason{Rule: why}}
	}
	return all
}
