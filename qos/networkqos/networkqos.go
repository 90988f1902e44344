// Package networkqos limits batch pods' traffic over the node's link while it delays protected pods' packets.
// See docs/operate/network.md.
package networkqos

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/qos/policy"
	"github.com/headroom-dev/headroom/qos/steer"
)

// warmUp is how many full ticks it takes to have rates.
const warmUp = 2

// Policy enforces the limits on each direction of the link.
type Policy struct {
	steering *steer.Controller
	ways     plan.EachWay[way]
	ticks    int
	// sharedAt is when a protected pod last talked to anything off the node.
	sharedAt time.Time
}

// New returns a policy that has yet to see the link.
func New(steering *steer.Controller) *Policy { return &Policy{steering: steering} }

// Reset forgets the link.
func (p *Policy) Reset() { *p = Policy{steering: p.steering, ticks: warmUp} }

func (p *Policy) isShared(now time.Time) bool { return now.Sub(p.sharedAt) <= metrics.LongestGap }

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

// Decide divides each direction's budget between the batch pods.
func (p *Policy) Decide(in *policy.Input) policy.Result {
	showsSharing := func(pod metrics.PodSample) bool {
		// A limit that the last agent has left stands for the round trips that it saw.
		return pod.Network.RoundTrips.Mean > 0 || p.ticks < warmUp && pod.Network.Limited != plan.EachWay[bool]{}
	}
	if slices.ContainsFunc(in.Pods, showsSharing) {
		p.sharedAt = in.Time
	}
	if in.Full {
		p.ticks++
	}
	if p.ticks < warmUp {
		return policy.Result{State: api.StateActive, Reason: "measuring the link", KeepPrevious: true}
	}
	pods, refusals := limitable(in)
	result := policy.Result{State: api.StateActive, Refusals: refusals, Ping: in.Settings.Network.QoS.Ping}
	var limits []string
	for _, direction := range plan.Directions() {
		settings := p.settings(in, pods, direction)
		result.Settings = append(result.Settings, settings...)
		if len(settings) > 0 {
			limit := p.ways[direction].limit.Mbit() + " " + direction.String()
			limits = append(limits, "batch work may use "+limit+": "+settings[0].Reason.String())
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
