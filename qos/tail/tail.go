// Package tail is TailLatency. No one control suits every service, so it tries them in turn while a service
// wakes late, and keeps those that help. It sets cpu.idle and SCHED_IDLE itself. CPU Suppress, which
// owns batch pods' cpusets, carries out separate CPUs. See docs/operate/tail.md.
package tail

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/cgroup"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/qos/policy"
)

type tailState struct {
	ladder   ladder
	evidence evidence
	// throttled has the pods that ran into their own CPU limit lately, and when.
	throttled map[types.UID]time.Time
	// latest is the worst pod of the last judgement, and busyAt when batch work was last busy.
	latest lateness
	busyAt time.Time
	// idleForTarget is set if a latency target wants cpu.idle, whatever the ladder has found.
	idleForTarget plan.Reason
	// limited has the pods whose quotas get a long period, while longPeriods is set.
	limited     sets.Set[types.UID]
	longPeriods bool
}

// Policy holds the steps in force, and the evidence for the next.
type Policy struct {
	state  tailState
	inputs Inputs
}

// Inputs is what the policy needs from others.
type Inputs struct {
	TargetWantsIdle func() (plan.Reason, bool)
	// BatchHasQuotas reports whether CPU Suppress sets any.
	BatchHasQuotas func() bool
}

// New resumes the steps that Saved returned.
func New(saved string, inputs Inputs) *Policy { return &Policy{resume(saved), inputs} }

// Reset gives back every step.
func (p *Policy) Reset() { p.state = tailState{} }

// Saved names the steps that have been found to help, with commas between.
func (p *Policy) Saved() string { return p.state.saved() }

// SeparateCPUs reports whether that step is in force, and why.
func (p *Policy) SeparateCPUs() (plan.Reason, bool) {
	if !p.state.ladder.steps[separateCPUs].on {
		return plan.Reason{}, false
	}
	return p.state.reason(separateCPUs), true
}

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

// Decide takes, judges or gives back at most one step.
func (p *Policy) Decide(in *policy.Input) policy.Result {
	if !in.CPUIsKnown() {
		const reason = "the node's CPU use is unknown, so the steps stay as they are"
		return policy.Result{State: api.StateFailing, Reason: reason, KeepPrevious: true}
	}
	usable := usableSteps(in)
	state := p.state.step(in, usable)
	state.limited = atTheirLimits(in, p.state.limited)
	state.longPeriods = len(state.limited) > 0 && wantsLongPeriods(in, p.inputs.BatchHasQuotas())
	periodsChanged := state.longPeriods != p.state.longPeriods
	p.state = state
	if reason, wanted := p.inputs.TargetWantsIdle(); wanted && usable[idlePods] {
		state.idleForTarget = reason
	}
	result := policy.Result{
		State:       api.StateActive,
		Reason:      state.describe(in.Snapshot, in.Settings.CPU.Tail, usable),
		SkippedPods: in.NothingNew() && !periodsChanged,
		OnContainerStart: func(pod *metrics.PodSample, _ *plan.Pins) []plan.Setting {
			return state.settings(in, pod)
		},
	}
	if !result.SkippedPods {
		for _, pod := range in.BatchPods() {
			result.Settings = append(result.Settings, state.settings(in, pod)...)
		}
	}
	return result
}

// usableSteps leaves out what the kernel lacks, and what the settings of CPU QoS and CPU Suppress rule out.
func usableSteps(in *policy.Input) [stepCount]bool {
	s := in.Snapshot
	cpu := in.Settings.CPU
	mayConfine := cpu.Suppress.Enabled && cpu.Suppress.WaitPercent < 100 && cpu.Suppress.Method != api.MethodQuota
	canConfine := s.CPUSets.UnavailableReason == "" && len(s.Topology.Cores) > 1
	alreadyApart := cpu.Suppress.WholeCores && s.Topology.SMT()
	return [stepCount]bool{
		idlePods:     cpu.QoS.Enabled && s.Kernel.HasIdle() && !idleMisleadsKubelet(s),
		idleThreads:  cpu.QoS.Enabled && cpu.Tail.IdleThreads && s.Kernel.Threads.Policies && !alwaysIdleThreads(in),
		separateCPUs: cpu.Tail.SeparateCPUs && mayConfine && canConfine && !alreadyApart,
	}
}

// idleMisleadsKubelet reports a node on which cpu.idle could stop all scheduling. On cgroup v2, many kernels
// show an idle cgroup's weight as 0, and the kubelet's conversion turns that into a request of 10^12 CPUs.
func idleMisleadsKubelet(s *metrics.Snapshot) bool {
	reads := func(pod metrics.PodSample) bool { return pod.StatusFromCgroup }
	return s.Layout.Version == cgroup.V2 && slices.ContainsFunc(s.Pods, reads)
}

func (t tailState) step(in *policy.Input, usable [stepCount]bool) tailState {
	s := in.Snapshot
	t.ladder = t.ladder.dropUnusable(usable)
	t.throttled = recentlyThrottled(s, t.throttled)
	if t.busyAt.IsZero() {
		t.busyAt = s.Time
	}
	if !in.CPU.BatchIsSuspect(t.ladder.anyOn()) {
		if s.Time.Sub(t.busyAt) >= forgetAfter {
			return tailState{}
		}
		return t
	}
	t.busyAt = s.Time

	var sampled bool
	t.evidence, sampled = t.evidence.add(s, t.throttled)
	if !sampled {
		return t
	}
	seen := t.evidence.median()
	t.latest = seen.worst()
	var changed bool
	t.ladder, changed = t.ladder.advance(s.Time, seen, t.evidence.complete(), in.Settings.CPU.Tail.LatePercent, usable)
	if changed {
		t.evidence = evidence{}
	}
	return t
}

func recentlyThrottled(s *metrics.Snapshot, before map[types.UID]time.Time) map[types.UID]time.Time {
	now := map[types.UID]time.Time{}
	for uid, at := range before {
		if s.Time.Sub(at) <= metrics.ThrottleLag {
			now[uid] = at
		}
	}
	for i := range s.Pods {
		if s.Pods[i].Recent.Throttled {
			now[s.Pods[i].Owner.UID] = s.Time
		}
	}
	return now
}

func (t tailState) settings(in *policy.Input, pod *metrics.PodSample) (settings []plan.Setting) {
	if !pod.Batch() || in.NeedsWeight(pod) != "" {
		return nil
	}
	if t.longPeriods && t.limited.Has(pod.Owner.UID) {
		settings = periodSettings(in, pod)
	}
	// The kernel refuses to set an idle cgroup's weight. The kubelet sets the weight before the first
	// container starts, and in a resize.
	idleReason := t.idleForTarget
	if t.ladder.steps[idlePods].on {
		idleReason = t.reason(idlePods)
	}
	if idleReason.Rule != "" && len(pod.Running) > 0 && !pod.ResizeAsked {
		settings = append(settings, plan.Setting{
			Cgroup: pod.Cgroup, Value: plan.Idle(true), Owner: pod.Owner,
			Reason: idleReason, EventLevel: plan.NoEvents,
		})
	}
	if t.ladder.steps[idleThreads].on {
		settings = append(settings, in.ThreadSettings(pod, plan.IdleThreads(), t.reason(idleThreads))...)
	} else if alwaysIdleThreads(in) {
		reason := plan.Reason{Rule: "on this kernel, the lowest weight alone does not make batch threads yield"}
		settings = append(settings, in.ThreadSettings(pod, plan.IdleThreads(), reason)...)
	}
	return settings
}

// alwaysIdleThreads reports whether SCHED_IDLE comes with the lowest weight, and so is no step.
func alwaysIdleThreads(in *policy.Input) bool {
	cpu := in.Settings.CPU
	return cpu.QoS.Enabled && cpu.Tail.IdleThreads && in.Kernel.Threads.NeedsIdleThreads()
}

func (t tailState) reason(s step) plan.Reason {
	rules := s.rules()
	cause := t.ladder.steps[s].cause
	rule := fmt.Sprintf("step %d of %d, %s", s+1, stepCount, rules.name)
	if cause.pod.UID == "" {
		return plan.Reason{Rule: rule + ", as before the agent restarted"}
	}
	threshold := fmt.Sprintf("%.3g%%", float64(t.ladder.steps[s].threshold))
	return plan.Reason{Rule: rule, Pod: cause.pod, Measured: cause.describe(), Threshold: threshold}
}

func (t tailState) describe(s *metrics.Snapshot, config api.CPUTailSettings, usable [stepCount]bool) string {
	var parts, unhelpful []string
	for st := range stepCount {
		switch r := t.ladder.steps[st]; {
		case r.on && t.ladder.before != nil && t.ladder.latest == st:
			parts = append(parts, "trying "+t.reason(st).String())
		case r.on:
			parts = append(parts, "holding "+t.reason(st).String())
		case r.backoff.Active(s.Time):
			unhelpful = append(unhelpful, st.rules().name)
		}
	}
	if t.idleForTarget.Rule != "" && !t.ladder.steps[idlePods].on {
		parts = append(parts, "holding "+idlePods.rules().name+", since "+t.idleForTarget.Rule)
	}
	if len(parts) == 0 {
		parts = []string{"no step is in force"}
	}
	if len(unhelpful) > 0 {
		parts = append(parts, "tried without effect: "+strings.Join(unhelpful, ", "))
	}
	if t.latest.share < config.LatePercent && t.latest.stolen >= config.LatePercent {
		const why = " wakes late because the hypervisor withholds CPU, not because of batch work"
		parts = append(parts, t.latest.pod.PodName()+why)
	}
	if !slices.Contains(usable[:], true) {
		parts = append(parts, "the kernel or the settings rule out every step")
	} else if idleMisleadsKubelet(s) {
		parts = append(parts, "cpu.idle is not used, since this kubelet could misread it")
	}
	return strings.Join(parts, "; ")
}

// saved lists the steps that have been found to help.
func (t tailState) saved() string {
	var keys []string
	for s := range stepCount {
		if t.ladder.steps[s].hold > 0 && t.ladder.steps[s].on {
			keys = append(keys, s.rules().key)
		}
	}
	return strings.Join(keys, ",")
}

func resume(saved string) (t tailState) {
	for s := range stepCount {
		if slices.Contains(strings.Split(saved, ","), s.rules().key) {
			t.ladder.steps[s] = stepState{on: true, hold: s.rules().firstHold}
		}
	}
	return t
}
