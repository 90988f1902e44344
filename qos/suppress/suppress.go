// Package suppress is CPU Suppress. It limits batch work only on evidence, because throttling it costs the
// service latency too. It does so when a protected pod starves, when the operator sets a ceiling, when the two would
// share a core's threads, or when steering has found that it helps. See docs/operate/cpu.md.
package suppress

import (
	"cmp"

	"k8s.io/apimachinery/pkg/types"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/qos/policy"
	"github.com/headroom-dev/headroom/qos/steer"
	"github.com/headroom-dev/headroom/topology"
)

// Inputs is what the policy needs from others.
type Inputs struct {
	Steering *steer.Controller
	// WithLimits returns a pod as if the kubelet had set the limits that Headroom sets.
	WithLimits func(*metrics.PodSample, api.Settings) *metrics.PodSample
}

// Policy holds the limits on batch work's CPU.
type Policy struct {
	inputs Inputs
	// cpus is where batch work is confined, and empty while it is not.
	cpus    string
	waiters map[types.UID]waiter
	ceiling ceiling
	cores   coreLoad
	quotas  map[workload.CgroupPath]api.Millicores
	// inForce is the budget of the last tick, or zero.
	inForce api.Millicores
	// onPurpose is set if this tick's limits include an experiment's or a latency target's.
	onPurpose bool
}

// New prefers the CPUs that an earlier agent confined batch work to.
func New(cpus string, inputs Inputs) *Policy { return &Policy{inputs: inputs, cpus: cpus} }

// Reset lifts every limit.
func (p *Policy) Reset() { *p = Policy{inputs: p.inputs} }

// CPUs returns what to resume from.
func (p *Policy) CPUs() string { return p.cpus }

// Confines reports whether batch work is confined to some cores.
func (p *Policy) Confines() bool { return p.cpus != "" }

// HasIdleCores reports whether steering is why it is.
func (p *Policy) HasIdleCores() bool {
	return p.Confines() && p.inputs.Steering.Limit(Lever).Amount > 0
}

// HasQuotas reports whether batch work is held back by quotas.
func (p *Policy) HasQuotas() bool { return len(p.quotas) > 0 }

// Limits reports whether batch work is held back in any way, and whether that is on purpose: for an experiment,
// or for a latency target.
func (p *Policy) Limits() (limited, onPurpose bool) {
	return p.HasQuotas() || p.Confines(), p.onPurpose
}

// Info declares the policy.
func (p *Policy) Info() policy.Info {
	requires := policy.CPUWaits()
	requires.Fix += "; until then, set cpu.suppress.thresholdPercent"
	requires.Partial = true
	return policy.Info{
		Name:        api.FeatureCPUSuppress,
		EnabledKey:  "cpu.suppress.enabled",
		Enabled:     func(s api.Settings) bool { return s.CPU.Suppress.Enabled },
		Requires:    requires,
		Pace:        policy.EveryTick,
		OnAgentExit: policy.Keep,
		Gauges: []policy.Gauge{{
			Name:  "headroom_cpu_suppress_limit_cores",
			Help:  "What all batch pods may use of the CPUs. 0 is no limit.",
			Value: func(policy.Result) float64 { return float64(p.inForce) / 1000 },
		}},
	}
}

// Decide sets a budget, and divides it among the batch pods.
func (p *Policy) Decide(in *policy.Input) policy.Result {
	config := in.Settings.CPU.Suppress
	p.onPurpose = p.inputs.Steering.Limit(Lever).OnPurpose
	if !in.CPUIsKnown() {
		return policy.Result{
			State: api.StateFailing, Reason: "the node's CPU use is unknown, so limits stay as they are",
			KeepPrevious: true, WatchProbes: len(p.quotas) > 0 && in.HasExecProbes(),
		}
	}
	if in.Kernel.WaitSource() == "" && config.ThresholdPercent >= 100 && !wantsWholeCores(in) && !p.onPurpose {
		p.Reset()
		const reason = "the kernel does not tell how long pods wait for a CPU, and no ceiling is set"
		return policy.Result{State: api.StateUnsupported, Reason: reason}
	}

	withLimits := p.inputs.WithLimits
	batch := in.BatchPods()
	for i, pod := range batch {
		batch[i] = withLimits(pod, in.Settings)
	}
	p.cutForStarvedPod(in)
	p.ceiling = p.ceiling.step(in.Snapshot, config.ThresholdPercent, in.CPU)
	p.cores = p.cores.step(in.Snapshot, in.CPU.Protected)

	l := p.chooseLimits(in, len(batch))
	p.cpus = l.cpus.String()
	p.inForce = cmp.Or(l.quota, topology.Capacity(l.cpus))
	var quotas []quota
	if l.quota > 0 {
		quotas = divide(in.Layout, l.quota, batch)
	}
	p.quotas = steady(quotas, p.quotas)
	if len(quotas) > 0 {
		applyAllowances(quotas, p.quotas, allowances(in, batch), in.Topology.Capacity())
	}
	return policy.Result{
		State:       api.StateActive,
		Reason:      l.describe(in.Snapshot, config, len(batch)),
		Settings:    l.settings(batch, quotas),
		WatchProbes: len(quotas) > 0 && in.HasExecProbes(),
		OnContainerStart: func(pod *metrics.PodSample, _ *plan.Pins) []plan.Setting {
			return l.settingsAtStart(in.Layout, withLimits(pod, in.Settings), len(batch))
		},
	}
}

// LimitCPU divides a budget between some batch pods, for a trial. The caller adds the reason.
func (p *Policy) LimitCPU(in *policy.Input, budget api.Millicores, pods []*metrics.PodSample) []plan.Setting {
	p.onPurpose = true
	batch := make([]*metrics.PodSample, len(pods))
	for i, pod := range pods {
		batch[i] = p.inputs.WithLimits(pod, in.Settings)
	}
	quotas := divide(in.Layout, budget, batch)
	applyAllowances(quotas, steady(quotas, nil), allowances(in, batch), in.Topology.Capacity())
	return limits{}.settings(batch, quotas)
}
