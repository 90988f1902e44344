// Package target steers batch work by services' own latency. It only decides how much batch work may use:
// CPU Suppress, Disk QoS and Network QoS divide and enforce that. See docs/operate/targets.md.
package target

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/qos/policy"
)

// mostTargets bounds the pods whose histograms are read.
const mostTargets = 32

// Policy holds a controller for each pod that has a target.
type Policy struct {
	// InTrial reports whether a trial runs. Its turns would be mistaken for the effects of the limits.
	InTrial  func() bool
	services map[types.UID]*service
}

// Reset lifts every limit.
func (p *Policy) Reset() { p.services = nil }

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

// CPU returns the budget that targets leave all batch work, and why. Zero is no limit.
func (p *Policy) CPU() (api.Millicores, plan.Reason) {
	limit, reason := p.tightest(cpu)
	return api.Millicores(limit), reason
}

// Disk is like CPU, for each disk that a protected pod uses.
func (p *Policy) Disk() (plan.Rate, plan.Reason) {
	limit, reason := p.tightest(disk)
	return plan.Rate(limit), reason
}

// Network is like CPU, for each direction of the link.
func (p *Policy) Network() (plan.Rate, plan.Reason) {
	limit, reason := p.tightest(network)
	return plan.Rate(limit), reason
}

func (p *Policy) tightest(resource int) (limit float64, reason plan.Reason) {
	for _, s := range p.services {
		l := &s.levers[resource]
		if l.on() && (limit == 0 || l.limit() < limit || l.limit() == limit && s.pod.UID < reason.Pod.UID) {
			limit = l.limit()
			reason = s.reason
		}
	}
	return limit, reason
}

// WantsIdle reports whether batch pods should have cpu.idle, and why. It ends with the limit: while batch work
// is free to fill every CPU, cpu.idle can make a server slower.
func (p *Policy) WantsIdle() (plan.Reason, bool) {
	for _, s := range p.services {
		if s.levers[cpu].on() {
			return plan.Reason{Rule: "batch work has put a latency target in danger"}, true
		}
	}
	return plan.Reason{}, false
}

// States has an entry for each pod with a target.
func (p *Policy) States() map[types.UID]plan.TargetState {
	states := make(map[types.UID]plan.TargetState, len(p.services))
	for uid, s := range p.services {
		states[uid] = s.state
	}
	return states
}

// Decide steps each target's controller once a second.
func (p *Policy) Decide(in *policy.Input) policy.Result {
	result := policy.Result{State: api.StateActive, Reason: "no pod has a latency target"}
	var services map[types.UID]*service
	var listed []*service
	for i := range in.Pods {
		pod := &in.Pods[i]
		if pod.Overrides.LatencyTarget == nil || pod.Removed {
			continue
		}
		problem := whyNotRead(in, pod, len(result.Scrape))
		if problem == "" && pod.Overrides.LatencyTarget.Metric != "" {
			result.Scrape = append(result.Scrape, pod.Pod)
		}
		if problem == "" {
			problem = in.TargetLatency(pod).Problem
		}
		s := p.follow(in, pod, problem == "")
		if s.state == plan.TargetNotBatch {
			problem = "it misses " + s.target.String() + " even while batch work is idle or held down"
		}
		if problem != "" {
			result.Refusals = append(result.Refusals, policy.Refusal(pod, "", problem))
		}
		if services == nil {
			services = map[types.UID]*service{}
		}
		services[pod.Owner.UID] = s
		listed = append(listed, s)
	}
	p.services = services
	if len(listed) > 0 {
		result.Reason = describe(listed)
	}
	return result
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

func (p *Policy) follow(in *policy.Input, pod *metrics.PodSample, readable bool) *service {
	target := pod.Overrides.LatencyTarget
	s := p.services[pod.Owner.UID]
	if s == nil {
		s = &service{pod: pod.Owner}
	}
	// Changing the target does not reset the back-off, or a pod could have batch work cut again and again.
	if s.target == nil || s.target.String() != target.String() || s.state == plan.TargetUnreadable {
		s.state = plan.TargetMet
		s.readings = nil
		s.abandon(in.Time, firstBackoff)
	}
	s.target = target
	switch {
	case !readable:
		s.state = plan.TargetUnreadable
		s.abandon(in.Time, firstBackoff)
	case in.Full && !p.InTrial():
		use := batchUse(in)
		s.step(in.Time, in.TargetLatency(pod), in.StealExplains(), use, floors(in.CPU.Floor, use))
	}
	return s
}

func describe(services []*service) string {
	text := fmt.Sprintf("pods with a target: %d", len(services))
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
		if i := slices.IndexFunc(services, func(s *service) bool { return s.state == notable.state }); i >= 0 {
			text += "; " + notable.says + services[i].pod.PodName()
		}
	}
	return text
}
