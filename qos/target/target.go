// Package target decides which latency targets are steered by, and says how each stands. See docs/operate/targets.md.
package target

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/metrics/harm"
	"github.com/headroom-dev/headroom/qos/policy"
	"github.com/headroom-dev/headroom/qos/steer"
)

// mostTargets bounds the pods whose histograms are read.
const mostTargets = 32

// Policy holds the state of each target.
type Policy struct {
	Steering *steer.Controller
	states   map[types.UID]plan.TargetState
	// missed has the pods that miss their targets, and whether batch work's use of the CPU is blamed.
	missed map[types.UID]bool
}

// Reset forgets every target.
func (p *Policy) Reset() { *p = Policy{Steering: p.Steering} }

// Info declares the policy.
func (*Policy) Info() policy.Info {
	return policy.Info{
		Name:        api.FeatureLatencyTarget,
		EnabledKey:  "latencyTarget.enabled",
		Enabled:     func(s api.Settings) bool { return s.LatencyTarget.Enabled },
		Pace:        policy.EverySecond,
		OnAgentExit: policy.Keep,
	}
}

// States has an entry for each pod with a target. It is not changed later.
func (p *Policy) States() map[types.UID]plan.TargetState { return p.states }

// Steers reports whether batch work may be limited for a pod's target.
func (p *Policy) Steers(pod types.UID) bool {
	state, found := p.states[pod]
	// Before its first tick, an agent keeps the limits of the last.
	return p.states == nil || found && state != plan.TargetUnreadable
}

// Decide lists the histograms to read, and tells each pod whose target has no effect.
func (p *Policy) Decide(in *policy.Input) policy.Result {
	result := policy.Result{State: api.StateActive}
	p.noteMisses(in)
	p.states = map[types.UID]plan.TargetState{}
	findings := p.Steering.Findings()
	for i := range in.Pods {
		pod := &in.Pods[i]
		target := pod.Overrides.LatencyTarget
		if target == nil || pod.Removed {
			continue
		}
		state := plan.TargetUnreadable
		problem := whyNotRead(in, pod, len(result.Scrape))
		if problem == "" && target.Metric != "" {
			result.Scrape = append(result.Scrape, pod.Pod)
		}
		if problem == "" {
			problem = in.TargetLatency(pod).Problem
		}
		if problem == "" {
			state, problem = p.stateOf(in, pod, findings[harm.Victim{Pod: pod.Owner.UID, Symptom: harm.TargetMissed}])
		}
		if problem != "" {
			result.Refusals = append(result.Refusals, policy.Refusal(pod, "", problem))
		}
		p.states[pod.Owner.UID] = state
	}
	result.Reason = p.describe(in)
	return result
}

func (p *Policy) noteMisses(in *policy.Input) {
	if !in.Full {
		return
	}
	before := p.missed
	p.missed = map[types.UID]bool{}
	for uid, isBlamed := range before {
		// A pod's own histogram need not change in each second.
		if in.Latencies[uid].Last != nil {
			p.missed[uid] = isBlamed
		}
	}
	for i := range in.Harm {
		if s := &in.Harm[i]; s.MissedWindow {
			p.missed[s.Pod.Owner.UID] = s.Cause == harm.Batch && s.Resource.Kind == harm.CPU
		}
	}
}

func (p *Policy) stateOf(in *policy.Input, pod *metrics.PodSample, finding harm.Finding) (plan.TargetState, string) {
	misses := "it misses " + pod.Overrides.LatencyTarget.String()
	isBlamed, missed := p.missed[pod.Owner.UID]
	isAtFloor := finding == harm.NoHelp || in.CPU.Batch <= in.CPU.QuietBatch()
	switch {
	case finding == harm.Trying:
		return plan.TargetTrying, ""
	case finding == harm.Helped:
		return plan.TargetHeld, ""
	case !missed:
		return plan.TargetMet, ""
	case finding == harm.NotEnough || isAtFloor && isBlamed:
		return plan.TargetMissed, "batch work slows it, but " + misses + " even with batch work at its floor"
	case finding == harm.NoHelp || !slices.ContainsFunc(in.BatchPods(), (*metrics.PodSample).IsBusy):
		return plan.TargetNotBatch, misses + " even while batch work is idle or held down"
	}
	return plan.TargetMissed, ""
}

func whyNotRead(in *policy.Input, pod *metrics.PodSample, others int) string {
	switch {
	case pod.Batch():
		return "a batch pod cannot have a latency target"
	case pod.Class != api.ClassRealtime && !in.Settings.Classes.Allows(api.ClassLatency, pod.Owner.Namespace):
		return "its namespace is not in the configuration's classes.latency.namespaces"
	case others >= mostTargets && pod.Overrides.LatencyTarget.Metric != "":
		return fmt.Sprintf("its node already reads %d targets with a metric, which is the most", mostTargets)
	}
	return ""
}

func (p *Policy) describe(in *policy.Input) string {
	if len(p.states) == 0 {
		return "no pod has a latency target"
	}
	text := fmt.Sprintf("pods with a target: %d", len(p.states))
	for _, notable := range []struct {
		state plan.TargetState
		says  string
	}{
		{plan.TargetTrying, "batch work is held down, to see if that helps "},
		{plan.TargetHeld, "batch work is limited for "},
		{plan.TargetMissed, "missed by "},
		{plan.TargetNotBatch, "missed, but not because of batch work, by "},
		{plan.TargetUnreadable, "not read for "},
	} {
		has := func(pod metrics.PodSample) bool { return p.states[pod.Owner.UID] == notable.state }
		if i := slices.IndexFunc(in.Pods, has); i >= 0 {
			text += "; " + notable.says + in.Pods[i].Owner.PodName()
		}
	}
	return text
}
