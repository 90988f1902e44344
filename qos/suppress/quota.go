package suppress

import (
	"cmp"
	"math"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/cgroup"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics"
)

// setupCPU is far more CPU time than a runtime spends on setting up a pod.
const setupCPU = 10 * time.Second

// quota is one cgroup's part of the batch budget.
type quota struct {
	cgroup workload.CgroupPath
	owner  workload.Owner
	amount api.Millicores
	// parentQuota is set on v1, where the kernel refuses a quota above the parent's.
	parentQuota api.Millicores
	// exception says why the amount is above its part, if it is.
	exception plan.Reason
}

// divide shares a budget among batch pods, by demand and by CPU request.
func divide(layout cgroup.Layout, budget api.Millicores, batch []*metrics.PodSample) (quotas []quota) {
	batch = slices.DeleteFunc(slices.Clone(batch), settingUp)
	consumers := make([]consumer, len(batch))
	for i, pod := range batch {
		consumers[i] = newConsumer(pod.Request, pod.Limit, pod.CPU, pod.Throttled)
	}
	for i, amount := range divideAmong(budget, consumers) {
		quotas = append(quotas, podQuotas(layout, batch[i], amount)...)
	}
	return quotas
}

// settingUp pods get no quota. The runtime sets a pod up from inside its cgroup, and
// under a small quota would time out. With neither NRI nor the API server to tell
// of a first container, only the CPU time shows that the pod's own work runs.
func settingUp(pod *metrics.PodSample) bool {
	return pod.Starting && pod.CPUTotal.Used < setupCPU && !pod.HasStartedContainer()
}

// podQuotas puts a pod's share on its own cgroup where it can. On v1 it cannot
// if the pod has limits: the kernel refuses a container whose quota is above its
// parent's, so the next restart or resize would fail. Its containers share it instead.
func podQuotas(layout cgroup.Layout, pod *metrics.PodSample, amount api.Millicores) (quotas []quota) {
	if layout.Version == cgroup.V2 || !pod.HasCPULimit {
		return []quota{{cgroup: pod.Cgroup, owner: pod.Owner, amount: amount}}
	}
	consumers := make([]consumer, len(pod.Running))
	for i, c := range pod.Running {
		consumers[i] = newConsumer(leastWeight, pod.ContainerLimit(c.ContainerSpec), c.CPU, c.Throttled)
	}
	for i, amount := range divideAmong(amount, consumers) {
		c := pod.Running[i]
		quotas = append(quotas, quota{
			cgroup:      c.Cgroup,
			owner:       pod.Owner.WithContainer(c.Name),
			amount:      amount,
			parentQuota: pod.Limit,
		})
	}
	return quotas
}

// steady keeps the last quotas while they still fit the budget and are close to
// the new ones. Demand always jitters, and each write hands the cgroup a fresh period's worth of CPU.
func steady(quotas []quota, last map[workload.CgroupPath]api.Millicores) map[workload.CgroupPath]api.Millicores {
	next := make(map[workload.CgroupPath]api.Millicores, len(quotas))
	similar := len(last) == len(quotas)
	var before, after api.Millicores
	for _, q := range quotas {
		next[q.cgroup] = api.Millicores(math.Floor(float64(q.amount) + 1e-6))
		old, known := last[q.cgroup]
		similar = similar && known && max(old-q.amount, q.amount-old) <= max(workload.MinQuota, old/10)
		before += old
		after += q.amount
	}
	if similar && before <= after+1e-6 && before >= after*0.95 {
		return last
	}
	return next
}

// applyAllowances gives each quota its steady amount, or its pod's allowance if that is more.
func applyAllowances(
	quotas []quota,
	steady map[workload.CgroupPath]api.Millicores,
	allowed map[types.UID]allowance,
	capacity api.Millicores,
) {
	for i := range quotas {
		q := &quotas[i]
		q.amount = steady[q.cgroup]
		if least := allowed[q.owner.UID]; least.amount > q.amount {
			q.amount = least.amount
			q.exception = least.reason
		}
		q.amount = min(q.amount, cmp.Or(q.parentQuota, capacity))
	}
}
