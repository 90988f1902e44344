// Package tail is TailLatency. No one control suits every service, so it offers cpu.idle and SCHED_IDLE as switches,
// and sets those that steering has found to help. See docs/operate/tail.md.
package tail

import (
	"cmp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/cgroup"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/metrics/harm"
	"github.com/headroom-dev/headroom/qos/policy"
	"github.com/headroom-dev/headroom/qos/steer"
)

// The switches. Their IDs are stored.
const (
	idlePods    steer.LeverID = "idlePods"
	idleThreads steer.LeverID = "idleThreads"
)

// threadsFactor multiplies latePercent. SCHED_IDLE seldom adds to cpu.idle, and programs can notice it.
const threadsFactor = 6

// Policy holds the controls in force.
type Policy struct {
	state  controls
	inputs Inputs
}

type controls struct {
	// on has the reason for each switch that is on.
	on map[steer.LeverID]plan.Reason
	// limited has the pods whose quotas get a long period, while longPeriods is set.
	limited     sets.Set[types.UID]
	longPeriods bool
}

// Inputs is what the policy needs from others.
type Inputs struct {
	Steering *steer.Controller
	// BatchHasQuotas reports whether CPU Suppress sets any.
	BatchHasQuotas func() bool
	// HasIdleCores reports whether steering keeps batch work off some cores. The switches are then off: they make
	// batch work's CPUs look as idle as those, so a service would stay beside it.
	HasIdleCores func() bool
}

// New returns a policy with no control in force.
func New(inputs Inputs) *Policy { return &Policy{inputs: inputs} }

// Reset forgets which pods have run into their limits.
func (p *Policy) Reset() { p.state = controls{} }

// Info declares the policy.
func (*Policy) Info() policy.Info {
	return policy.Info{
		Name:       api.FeatureTailLatency,
		EnabledKey: "cpu.tail.enabled",
		Enabled:    func(s api.Settings) bool { return s.CPU.Tail.Enabled },
		Requires:   policy.CPUWaits(),
		Pace:       policy.EveryTick,
		// Without an agent, nothing would clear cpu.idle for a resize.
		OnAgentExit: policy.Release,
	}
}

// Levers leaves out what the kernel lacks, and what the settings rule out.
func (p *Policy) Levers(in *policy.Input) (levers []steer.Lever) {
	add := func(id steer.LeverID, name string, factor api.Percent) {
		late := in.Lateness(factor, false)
		levers = append(levers, steer.Lever{
			ID: id, Name: name, Switch: true, Suspect: in.CPU.Batch > in.CPU.QuietBatch(),
			Tolerance: func(s *harm.Signal) harm.Level {
				if s.Resource.Kind != harm.CPU || p.inputs.HasIdleCores() {
					return 0
				}
				return cmp.Or(late(s), steer.ForTarget(s))
			},
		})
	}
	cpu := in.Settings.CPU
	factor := api.Percent(1)
	if cpu.QoS.Enabled && in.Kernel.HasIdle() && !idleMisleadsKubelet(in.Snapshot) {
		add(idlePods, "cpu.idle on batch pods", 1)
		factor = threadsFactor
	}
	if cpu.QoS.Enabled && cpu.Tail.IdleThreads && in.Kernel.Threads.Policies && !alwaysIdleThreads(in) {
		add(idleThreads, "SCHED_IDLE on batch threads", factor)
	}
	return levers
}

// Decide sets the switches that are on, and the periods of batch pods' quotas.
func (p *Policy) Decide(in *policy.Input) policy.Result {
	if !in.CPUIsKnown() {
		const reason = "the node's CPU use is unknown, so the steps stay as they are"
		return policy.Result{State: api.StateFailing, Reason: reason, KeepPrevious: true}
	}
	state := controls{on: map[steer.LeverID]plan.Reason{}, limited: atTheirLimits(in, p.state.limited)}
	state.longPeriods = len(state.limited) > 0 && wantsLongPeriods(in, p.inputs.BatchHasQuotas())
	levers := p.Levers(in)
	for _, lever := range levers {
		if limit := p.inputs.Steering.Limit(lever.ID); limit.Amount > 0 && !p.inputs.HasIdleCores() {
			state.on[lever.ID] = limit.Reason
		}
	}
	isSame := state.longPeriods == p.state.longPeriods && len(state.on) == len(p.state.on)
	p.state = state
	result := policy.Result{
		State: api.StateActive, Reason: p.describe(in, levers), SkippedPods: in.NothingNew() && isSame,
		OnContainerStart: func(pod *metrics.PodSample, _ *plan.Pins) []plan.Setting { return state.settings(in, pod) },
	}
	if !result.SkippedPods {
		for _, pod := range in.BatchPods() {
			result.Settings = append(result.Settings, state.settings(in, pod)...)
		}
	}
	return result
}

// idleMisleadsKubelet reports a node on which cpu.idle could stop all scheduling. On cgroup v2, many kernels
// show an idle cgroup's weight as 0, and the kubelet's conversion turns that into a request of 10^12 CPUs.
func idleMisleadsKubelet(s *metrics.Snapshot) bool {
	reads := func(pod metrics.PodSample) bool { return pod.StatusFromCgroup }
	return s.Layout.Version == cgroup.V2 && slices.ContainsFunc(s.Pods, reads)
}

func (c controls) settings(in *policy.Input, pod *metrics.PodSample) (settings []plan.Setting) {
	if !pod.Batch() || in.NeedsWeight(pod) != "" {
		return nil
	}
	if c.longPeriods && c.limited.Has(pod.Owner.UID) {
		settings = periodSettings(in, pod)
	}
	// The kernel refuses to set an idle cgroup's weight. The kubelet sets the weight before the first
	// container starts, and in a resize.
	if reason, on := c.on[idlePods]; on && len(pod.Running) > 0 && !pod.ResizeAsked {
		settings = append(settings, plan.Setting{
			Cgroup: pod.Cgroup, Value: plan.Idle(true), Owner: pod.Owner, Reason: reason, EventLevel: plan.NoEvents,
		})
	}
	if reason, on := c.on[idleThreads]; on {
		settings = append(settings, in.ThreadSettings(pod, plan.IdleThreads(), reason)...)
	} else if alwaysIdleThreads(in) {
		reason := plan.Reason{Rule: "on this kernel, the lowest weight alone does not make batch threads yield"}
		settings = append(settings, in.ThreadSettings(pod, plan.IdleThreads(), reason)...)
	}
	return settings
}

// alwaysIdleThreads reports whether SCHED_IDLE comes with the lowest weight, and so is no switch.
func alwaysIdleThreads(in *policy.Input) bool {
	cpu := in.Settings.CPU
	return cpu.QoS.Enabled && cpu.Tail.IdleThreads && in.Kernel.Threads.NeedsIdleThreads()
}

func (p *Policy) describe(in *policy.Input, levers []steer.Lever) string {
	var parts, unhelpful []string
	for _, lever := range levers {
		if reason, on := p.state.on[lever.ID]; on {
			parts = append(parts, reason.String())
		} else if p.inputs.Steering.Unhelpful(lever.ID) {
			unhelpful = append(unhelpful, lever.Name)
		}
	}
	text := cmp.Or(strings.Join(parts, "; "), "no step is in force")
	if len(unhelpful) > 0 {
		text += "; tried without effect: " + strings.Join(unhelpful, ", ")
	}
	if len(levers) == 0 {
		text += "; the kernel or the settings rule out cpu.idle and SCHED_IDLE"
	}
	if idleMisleadsKubelet(in.Snapshot) {
		text += "; cpu.idle is not used, since this kubelet could misread it"
	}
	return text
}
