package suppress

import (
	"cmp"
	"fmt"
	"strings"

	"k8s.io/utils/cpuset"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/cgroup"
	"github.com/headroom-dev/headroom/internal/cpulist"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/qos/policy"
	"github.com/headroom-dev/headroom/topology"
)

// autoCPUSetCores is the least number of cores at which a cpuset is fine-grained
// enough for the auto method.
const autoCPUSetCores = 4

// limits is how batch work is held back. Either part may be absent.
type limits struct {
	cpus       cpuset.CPUSet
	cpusCause  plan.Reason
	quota      api.Millicores
	quotaCause plan.Reason
}

func wantsWholeCores(in *policy.Input) bool {
	return in.Settings.CPU.Suppress.WholeCores && in.Topology.SMT()
}

func (p *Policy) chooseLimits(in *policy.Input, pods int) (l limits) {
	steered, limit := p.steered(in)
	l.quota, l.quotaCause = p.ceiling.budget, p.ceiling.cause
	isSteered := steered > 0 && (l.quota == 0 || steered < l.quota)
	if isSteered {
		l.quota, l.quotaCause = max(steered, in.CPU.Floor), limit.Reason
	}
	wanted := l.quota > 0 || wantsWholeCores(in)
	if !wanted || in.Settings.CPU.Suppress.Method == api.MethodQuota || in.CPUSets.UnavailableReason != "" {
		return l
	}
	l.cpus, l.cpusCause = p.chooseCPUs(in, l.quota, l.quotaCause, isSteered)
	// Only quotas divide the set by weight. But each refill of one can stall the service that steering is for.
	if size := topology.Capacity(l.cpus); size > 0 && l.quota >= size {
		l.quota = 0
		if pods > 1 && !isSteered {
			l.quota = size
		}
	}
	return l
}

// chooseCPUs returns the empty set if batch work may have every core.
func (p *Policy) chooseCPUs(
	in *policy.Input, budget api.Millicores, budgetCause plan.Reason, isSteered bool,
) (cpuset.CPUSet, plan.Reason) {
	// If the stored text was garbled on disk, cores are chosen afresh.
	current, _ := cpulist.Parse(p.cpus)
	ranked := p.cores.rank(in, current)
	fewest := coresCovering(ranked, in.CPU.Floor)
	reserve := p.cores.reserve()

	count := len(ranked)
	var cause plan.Reason
	if wantsWholeCores(in) && reserve > 0 {
		count = max(len(ranked)-reserve, fewest)
		cause = plan.Reason{
			Rule:      "batch work keeps off the protected load's cores",
			Measured:  fmt.Sprintf("protected pods use up to %v", p.cores.peak),
			Threshold: fmt.Sprintf("%d of %d cores", len(ranked)-count, len(ranked)),
		}
	}
	forBudget := count
	switch {
	case budget <= 0:
	case in.Settings.CPU.Suppress.Method == api.MethodCPUSet || isSteered:
		forBudget = max(coresWithin(ranked, budget), fewest)
	case len(ranked) >= autoCPUSetCores:
		forBudget = max(coresCovering(ranked, budget), fewest)
	}
	if forBudget < count {
		count = forBudget
		cause = budgetCause
	}
	if count >= len(ranked) {
		return cpuset.New(), cause
	}
	return cpuset.New().Union(ranked[:count]...), cause
}

// settingsAtStart gives a starting pod an equal share beside the others, until a tick sees it.
func (l limits) settingsAtStart(layout cgroup.Layout, pod *metrics.PodSample, others int) []plan.Setting {
	if !pod.Batch() {
		return nil
	}
	var quotas []quota
	if l.quota > 0 {
		quotas = podQuotas(layout, pod, max(l.quota/api.Millicores(others+1), workload.MinQuota))
	}
	return l.settings([]*metrics.PodSample{pod}, quotas)
}

func (l limits) settings(batch []*metrics.PodSample, quotas []quota) (settings []plan.Setting) {
	if !l.cpus.IsEmpty() {
		cpus := plan.CPUs(l.cpus)
		for _, pod := range batch {
			settings = append(settings, plan.Setting{
				Cgroup: pod.Cgroup,
				Value:  cpus,
				Owner:  pod.Owner,
				Reason: l.cpusCause,
			})
		}
	}
	for _, q := range quotas {
		settings = append(settings, plan.Setting{
			Cgroup: q.cgroup,
			Value:  plan.Quota(q.amount),
			Owner:  q.owner,
			Reason: cmp.Or(q.exception, l.quotaCause),
		})
	}
	return settings
}

func (l limits) describe(s *metrics.Snapshot, config api.CPUSuppressSettings, pods int) string {
	var parts []string
	if l.quota > 0 {
		parts = append(parts, fmt.Sprintf("batch work is limited to %v: %v", l.quota, l.quotaCause))
	}
	if !l.cpus.IsEmpty() {
		parts = append(parts, fmt.Sprintf("batch work is confined to %d CPUs: %v", l.cpus.Size(), l.cpusCause))
	}
	switch {
	case pods == 0:
		parts = []string{"there are no batch pods"}
	case len(parts) == 2 && l.quotaCause == l.cpusCause:
		parts = []string{parts[0], fmt.Sprintf("it is also confined to %d CPUs", l.cpus.Size())}
	case len(parts) == 0:
		parts = []string{"batch work needs no limit"}
	}
	if config.Method != api.MethodQuota && s.CPUSets.UnavailableReason != "" {
		parts = append(parts, "only quotas are used, since "+s.CPUSets.UnavailableReason)
	}
	return strings.Join(parts, "; ")
}
