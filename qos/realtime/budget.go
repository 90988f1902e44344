package realtime

import (
	"time"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/qos/policy"
)

// leastBudget is each container's part, before the rest goes by requests. It exceeds the margin that the guard keeps.
const leastBudget = 50 * time.Millisecond

func fitBudget(in *policy.Input, pods []*metrics.PodSample) bool {
	return in.Kernel.Realtime.Budget == 0 || spareBudget(in, pods) >= 0
}

func spareBudget(in *policy.Input, pods []*metrics.PodSample) time.Duration {
	spare := in.Kernel.Realtime.Budget
	for _, pod := range pods {
		spare -= leastBudget * time.Duration(len(pod.Running))
	}
	return spare
}

// divideBudget hands the kernel's real-time budget down the tree, where cgroups have one.
func divideBudget(
	in *policy.Input, pods []*metrics.PodSample,
) (budgets map[workload.CgroupPath]time.Duration, settings []plan.Setting) {
	if in.Kernel.Realtime.Budget == 0 {
		return nil, nil
	}
	// With pod-level resources, a container may have no request of its own.
	weight := func(pod *metrics.PodSample, c metrics.ContainerSample) api.Millicores {
		if c.Request == 0 {
			return pod.Request / api.Millicores(len(pod.Running))
		}
		return c.Request
	}
	var weights api.Millicores
	for _, pod := range pods {
		for _, c := range pod.Running {
			weights += weight(pod, c)
		}
	}
	spare := spareBudget(in, pods)
	budgets = map[workload.CgroupPath]time.Duration{}
	owners := map[workload.CgroupPath]workload.Owner{}
	for _, pod := range pods {
		owners[pod.Cgroup] = pod.Owner
		for _, c := range pod.Running {
			owners[c.Cgroup] = pod.Owner.WithContainer(c.Name)
			share := time.Duration(float64(spare) * float64(weight(pod, c)/weights))
			for _, path := range append(c.Cgroup.Ancestors(), c.Cgroup) {
				budgets[path] += leastBudget + share.Truncate(time.Millisecond)
			}
		}
	}
	for path, budget := range budgets {
		settings = append(settings, plan.Setting{
			Cgroup: path, Value: plan.RealtimeBudget(budget), Owner: owners[path], EventLevel: plan.NoEvents,
			Reason: plan.Reason{Rule: "the kernel runs real-time threads only in a cgroup with a budget"},
		})
	}
	return budgets, settings
}
