package realtime

import (
	"slices"
	"time"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/threads"
	"github.com/headroom-dev/headroom/internal/workload"
)

const (
	// longestFill is how long real-time threads may fill every shared CPU.
	longestFill = 100 * time.Millisecond
	// crowdedPercent is the use by all pods with priority above which one may be holding another up.
	crowdedPercent api.Percent = 50
	// rememberBursts is how long a pod that has burst stays below those that have not.
	rememberBursts = 10 * time.Minute
	// earningPercent is the part of its request that a pod earns while it has no priority. With all of it, one that
	// spins under a limit equal to its request would come back by the error of the measurement.
	earningPercent api.Percent = 98
	// budgetMargin is the most that threads can use of one CPU before the guard has seen it and acted.
	budgetMargin = pollInterval + 10*time.Millisecond
)

// accounts decides each container's level from the pods' use of CPU. It does no I/O.
type accounts struct {
	// now counts from the guard's start.
	now  time.Duration
	pool api.Millicores
	// node pays for the use of all pods with priority.
	node credit
	pods []*podAccount
	// lastToBurst runs below every other pod. Within a level, a waking thread could wait for SCHED_RR's 100 ms.
	lastToBurst *podAccount
}

type podAccount struct {
	cgroup     workload.CgroupPath
	containers []*containerAccount
	credit     credit
	penalty    penalty
	// excess is what it used beyond its request in the last interval.
	excess time.Duration
	// burstAt is zero if it has never burst.
	burstAt  time.Duration
	estimate estimate
	// unreported is what the agent has yet to hear.
	unreported plan.PriorityUse
}

// containerAccount keeps a container within the kernel's budget, at which its threads would stop for up to a second.
type containerAccount struct {
	cgroup   workload.CgroupPath
	priority plan.Priority
	window   window
	penalty  penalty
}

// usage returns what a cgroup used in one interval, or false if that is unknown.
type usage func(workload.CgroupPath) (time.Duration, bool)

// grant adds a container, or changes its terms.
func (a *accounts) grant(container workload.CgroupPath, priority plan.Priority) {
	i := slices.IndexFunc(a.pods, func(p *podAccount) bool { return p.cgroup == container.Parent() })
	if i < 0 {
		i = len(a.pods)
		a.pods = append(a.pods, &podAccount{cgroup: container.Parent()})
	}
	pod := a.pods[i]
	j := slices.IndexFunc(pod.containers, func(c *containerAccount) bool { return c.cgroup == container })
	if j < 0 {
		j = len(pod.containers)
		pod.containers = append(pod.containers, &containerAccount{cgroup: container})
	}
	pod.containers[j].priority = priority
	pod.credit.replace(creditFor(priority.Request))

	share := plan.RealtimePercent.Of(priority.Pool)
	if pod.estimate == nil || a.pool != priority.Pool {
		pod.estimate = newEstimate(share)
	}
	a.pool = priority.Pool
	allowance := (a.pool - share).Over(longestFill)
	a.node.replace(credit{rate: share, left: allowance, most: allowance})
}

func (a *accounts) revoke(container workload.CgroupPath) {
	isRevoked := func(c *containerAccount) bool { return c.cgroup == container }
	for _, pod := range a.pods {
		pod.containers = slices.DeleteFunc(pod.containers, isRevoked)
	}
	a.pods = slices.DeleteFunc(a.pods, func(p *podAccount) bool { return len(p.containers) == 0 })
}

// charge takes in one interval.
func (a *accounts) charge(span time.Duration, usage usage) {
	a.now += span
	var total time.Duration
	var mostExcess *podAccount
	for _, pod := range a.pods {
		hadPriority := !pod.penalty.active
		used := pod.charge(a.now, span, usage)
		if !hadPriority {
			continue
		}
		total += used
		if pod.excess > 0 && (mostExcess == nil || pod.excess > mostExcess.excess) {
			mostExcess = pod
		}
	}
	if mostExcess != nil && total >= a.crowdedUse(span) {
		mostExcess.burstAt = a.now
		a.lastToBurst = mostExcess
	}
	if !a.node.charge(span, total) && mostExcess != nil {
		a.relieveNode(mostExcess.excess)
	}
}

func (a *accounts) crowdedUse(span time.Duration) time.Duration {
	return crowdedPercent.Of(a.pool).Over(span)
}

// relieveNode spares a pod that is only a little over its request, beside one that is far over.
func (a *accounts) relieveNode(mostExcess time.Duration) {
	for _, pod := range a.pods {
		if !pod.penalty.active && pod.excess > mostExcess/4 {
			pod.penalty.start(a.now)
			pod.credit.left = 0
			pod.unreported.FilledNode = true
		}
	}
}

func (p *podAccount) charge(now, span time.Duration, usage usage) (used time.Duration) {
	p.unreported.Span += span
	withinBudgets := !slices.ContainsFunc(p.containers, func(c *containerAccount) bool { return c.penalty.active })
	if !p.penalty.active && withinBudgets {
		p.unreported.WithPriority += span
	}
	used, known := usage(p.cgroup)
	p.unreported.Needed = max(p.unreported.Needed, p.estimate.charge(span, used))
	p.excess = used - p.credit.rate.Over(span)

	earning := span
	if p.penalty.active {
		earning = time.Duration(float64(span) * float64(earningPercent) / 100)
	}
	if !p.credit.charge(earning, used) || !known {
		p.penalty.start(now)
	} else if p.credit.left == p.credit.most {
		p.penalty.endIfDue(now)
	}
	for _, c := range p.containers {
		if c.priority.Budget == 0 {
			continue
		}
		ownUse, known := usage(p.meterOf(c))
		c.window.add(span, ownUse)
		if known && c.budgetLeft() > 0 {
			c.penalty.endIfDue(now)
		} else if !p.penalty.active {
			c.penalty.start(now)
			p.unreported.ReachedBudget = true
		}
	}
	return used
}

// meterOf saves a reading where the pod's own will do.
func (p *podAccount) meterOf(c *containerAccount) workload.CgroupPath {
	if len(p.containers) == 1 {
		return p.cgroup
	}
	return c.cgroup
}

// budgetLeft assumes the worst, which is that all its use was on one CPU.
func (c *containerAccount) budgetLeft() time.Duration {
	return c.priority.Budget - budgetMargin - c.window.used
}

func (a *accounts) level(pod *podAccount, c *containerAccount) threads.Level {
	switch {
	case pod.penalty.active || c.penalty.active || c.priority.Budget > 0 && c.budgetLeft() <= 0:
		return threads.NoLevel
	case pod == a.lastToBurst:
		return threads.LowestLevel
	case pod.burstAt > 0 && a.now-pod.burstAt < rememberBursts:
		return threads.LowestLevel + 1
	}
	return threads.HighestLevel
}

// thresholds says which cgroups to read, and how much each can use before a level may have to fall.
func (a *accounts) thresholds() map[workload.CgroupPath]threshold {
	all := make(map[workload.CgroupPath]threshold, len(a.pods))
	for _, pod := range a.pods {
		all[pod.cgroup] = threshold{use: pod.credit.left, crowds: true}
		if pod.penalty.active {
			all[pod.cgroup] = threshold{use: never}
		}
		for _, c := range pod.containers {
			if c.priority.Budget == 0 {
				continue
			}
			t, shared := all[pod.meterOf(c)]
			if !shared {
				t.use = never
			}
			if a.level(pod, c) != threads.NoLevel {
				t.use = min(t.use, c.budgetLeft())
			}
			all[pod.meterOf(c)] = t
		}
	}
	return all
}

// takeUses returns what has been seen of each pod since the last call.
func (a *accounts) takeUses() map[workload.CgroupPath]plan.PriorityUse {
	uses := make(map[workload.CgroupPath]plan.PriorityUse, len(a.pods))
	for _, pod := range a.pods {
		uses[pod.cgroup] = pod.unreported
		pod.unreported = plan.PriorityUse{}
	}
	return uses
}
