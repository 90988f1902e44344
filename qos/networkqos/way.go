package networkqos

import (
	"time"

	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/metrics/harm"
	"github.com/headroom-dev/headroom/qos/policy"
	"github.com/headroom-dev/headroom/qos/share"
	"github.com/headroom-dev/headroom/qos/steer"
)

const (
	// leastShare keeps a pod's connections alive.
	leastShare = plan.MbitPerSecond
	// driftTicks is the time between checks of a limit, each of which takes a lock that all pods' networks share.
	driftTicks = 10
)

// safeLoad is the share of the link that all pods together may use. An inbound limit is behind the link, so it must
// leave room for the senders' bursts.
func safeLoad(direction plan.Direction) plan.Rate {
	return plan.EachWay[plan.Rate]{plan.Inbound: 0.8, plan.Outbound: 0.9}[direction]
}

// LeverOf is batch work's part of one direction of the link, in bytes a second.
func LeverOf(direction plan.Direction) steer.LeverID {
	return steer.LeverID("link " + direction.String())
}

// way is one direction of the link.
type way struct {
	// limit is as last applied.
	limit  plan.Rate
	shares share.Rates
}

// Levers offers both directions for any delay, since a round trip does not say where it waited.
func (p *Policy) Levers(in *policy.Input) (levers []steer.Lever) {
	pods, _ := limitable(in)
	delay := harm.Level(in.Settings.Network.QoS.Delay) / harm.Level(time.Millisecond)
	tolerance := func(s *harm.Signal) harm.Level {
		switch {
		case s.Symptom == harm.NetworkDelay:
			return max(delay, s.Usual/2)
		case p.isShared(in.Time):
			return steer.ForTarget(s)
		}
		return 0
	}
	for _, direction := range plan.Directions() {
		total := in.Link[direction].Value
		lever := steer.Queue(batchUse(in, pods, direction), total, 2*leastShare, safeLoad(direction))
		lever.ID = LeverOf(direction)
		lever.Name = "a limit on " + direction.String() + " traffic"
		lever.Tolerance = tolerance
		lever.Drain = time.Second
		// A direction that is so much quieter than the other carries only its acknowledgements.
		lever.Suspect = lever.Suspect && total >= in.Link[direction.Opposite()].Value/4
		levers = append(levers, lever)
	}
	return levers
}

// batchUse allows for the inbound packets that a limit has dropped, which have crossed the link too.
// What is over the link's own count has stayed on the node.
func batchUse(in *policy.Input, pods []*metrics.PodSample, direction plan.Direction) (use plan.Rate) {
	const mostDropped = 1.25
	for _, pod := range pods {
		rate := pod.Network.OffNode[direction]
		if direction == plan.Inbound {
			rate = max(rate, min(pod.NetworkUse[direction].Value, mostDropped*rate))
		}
		use += rate
	}
	return min(use, in.Link[direction].Value)
}

// limit is the lower of the controller's, and what network.qos.linkRate leaves. Batch work keeps a tenth of that.
func (p *Policy) limit(in *policy.Input, pods []*metrics.PodSample, direction plan.Direction) (plan.Rate, plan.Reason) {
	steered := p.steering.Limit(LeverOf(direction))
	link := plan.Rate(in.Settings.Network.QoS.LinkRate) / 8
	others := in.Link[direction].Value - batchUse(in, pods, direction)
	stated := max(safeLoad(direction)*link-others, link/10)
	if link == 0 || !p.isShared(in.Time) || steered.Amount > 0 && plan.Rate(steered.Amount) < stated {
		return plan.Rate(steered.Amount), steered.Reason
	}
	return stated, plan.Reason{Rule: "this is the pod's share of what is left of network.qos.linkRate"}
}

func (p *Policy) settings(
	in *policy.Input, pods []*metrics.PodSample, direction plan.Direction,
) (settings []plan.Setting) {
	w := &p.ways[direction]
	var reason plan.Reason
	w.limit, reason = p.limit(in, pods, direction)
	if w.limit == 0 || len(pods) == 0 {
		*w = way{}
		return nil
	}
	var uses []share.Use
	for _, pod := range pods {
		uses = append(uses, share.Use{User: share.User{UID: pod.Owner.UID}, Rate: pod.Network.OffNode[direction]})
	}
	w.shares = w.shares.Divide(w.limit, leastShare, uses)
	for i, pod := range pods {
		setting := plan.Setting{
			Cgroup: pod.Cgroup, Owner: pod.Owner, Reason: reason,
			Value:          plan.NetworkLimit(direction, w.shares[uses[i].User]),
			SkipDriftCheck: pod.Network.Limited[direction] && (p.ticks+i)%driftTicks != 0,
		}
		if uses[i].Rate < leastShare {
			setting.EventLevel = plan.NoEvents
		}
		settings = append(settings, setting)
	}
	return settings
}
