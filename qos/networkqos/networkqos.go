// Package networkqos limits batch pods' traffic over the node's link while it delays protected pods' packets.
// See docs/operate/network.md.
package networkqos

import (
	"cmp"
	"strings"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/qos/iobudget"
	"github.com/headroom-dev/headroom/qos/policy"
)

// warmUp is how many full ticks it takes to have rates.
const warmUp = 2

// Saved is the budget of each direction.
type Saved struct {
	Inbound  iobudget.Saved `json:"inbound,omitzero"`
	Outbound iobudget.Saved `json:"outbound,omitzero"`
}

// Policy keeps a budget for each direction of the link.
type Policy struct {
	// resumed is used up by the first tick.
	resumed    *Saved
	ways       plan.EachWay[way]
	ticks      int
	forTargets func() (plan.Rate, plan.Reason)
}

// New continues from an earlier agent's budgets. forTargets gives what latency targets allow, or zero.
func New(saved Saved, forTargets func() (plan.Rate, plan.Reason)) *Policy {
	return &Policy{resumed: &saved, forTargets: forTargets}
}

// Reset forgets the budgets.
func (p *Policy) Reset() { *p = Policy{ticks: warmUp, forTargets: p.forTargets} }

// Saved is zero if there is no budget.
func (p *Policy) Saved() Saved {
	return Saved{Inbound: p.ways[plan.Inbound].budget.Saved(), Outbound: p.ways[plan.Outbound].budget.Saved()}
}

// Info declares the policy.
func (p *Policy) Info() policy.Info {
	return policy.Info{
		Name:       api.FeatureNetworkQoS,
		EnabledKey: "network.qos.enabled",
		Enabled:    func(s api.Settings) bool { return s.Network.QoS.Enabled },
		Requires: policy.Requirement{
			Needs: "the kernel modules ifb, sch_tbf, sch_ingress, cls_u32 and act_mirred",
			Fix:   "install the package with your kernel's extra modules",
			Check: hasModules,
		},
		Pace:        policy.EverySecond,
		OnAgentExit: policy.Keep,
		Gauges:      []policy.Gauge{p.gauge(plan.Inbound), p.gauge(plan.Outbound)},
	}
}

func hasModules(s *metrics.Snapshot) (string, bool) {
	if missing := s.Kernel.MissingNetworkModules; len(missing) > 0 {
		return "the kernel lacks " + strings.Join(missing, ", "), false
	}
	return "no module is known to be missing", true
}

func (p *Policy) gauge(direction plan.Direction) policy.Gauge {
	return policy.Gauge{
		Name:  "headroom_network_qos_" + direction.String() + "_limit_bytes_per_second",
		Help:  "What all batch pods may move " + direction.String() + " over the node's link. 0 is no limit.",
		Value: func(policy.Result) float64 { return float64(p.ways[direction].limit) },
	}
}

// Decide steps the budgets once a second, and divides them between the batch pods.
func (p *Policy) Decide(in *policy.Input) policy.Result {
	if saved := p.resumed; saved != nil {
		p.ways[plan.Inbound].resume(saved.Inbound, in.Time)
		p.ways[plan.Outbound].resume(saved.Outbound, in.Time)
		p.resumed = nil
	}
	if in.Full {
		p.ticks++
	}
	if p.ticks < warmUp {
		return policy.Result{State: api.StateActive, Reason: "measuring the link", KeepPrevious: true}
	}
	pods, refusals := limitable(in)
	if in.Full {
		for direction, reading := range readings(in, pods) {
			p.ways[direction].step(reading, in.Settings.Network.QoS)
		}
	}

	result := policy.Result{State: api.StateActive, Refusals: refusals, Ping: in.Settings.Network.QoS.Ping}
	var limits []string
	for _, direction := range plan.Directions() {
		w := &p.ways[direction]
		w.forTarget, w.targetReason = p.forTargets()
		result.Settings = append(result.Settings, w.settings(in, direction, pods, p.ticks)...)
		if w.limit > 0 {
			limits = append(limits, "batch work may use "+w.limit.Mbit()+" "+direction.String())
		}
	}
	result.Reason = cmp.Or(strings.Join(limits, "; "), "batch work delays no protected pod's packets")
	if len(refusals) > 0 {
		result.Reason += "; " + policy.Summary("batch pods that can be limited", len(pods), refusals)
	}
	return result
}

// limitable returns the batch pods whose traffic can be limited, and the reason for each of the others.
func limitable(in *policy.Input) (pods []*metrics.PodSample, refusals []plan.Record) {
	for _, pod := range in.BatchPods() {
		switch {
		case !pod.Network.Found:
		case pod.Network.OnHost:
			refusals = append(refusals, policy.Refusal(pod, "",
				"it has hostNetwork, so its traffic could be limited only on the node's own interface"))
		case pod.Sandboxed():
			refusals = append(refusals, policy.Refusal(pod, "",
				"its runtime is a sandbox, which takes over the interface that a limit needs"))
		default:
			pods = append(pods, pod)
		}
	}
	return pods, refusals
}
