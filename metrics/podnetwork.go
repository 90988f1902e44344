package metrics

import (
	"time"

	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/traffic"
)

// PodNetwork is what the network policy needs to know of a pod.
type PodNetwork struct {
	// Found is set once its network namespace is known, and OnHost if that is the node's.
	Found, OnHost bool
	// Limited says whether a limit of ours is in its namespace.
	Limited plan.EachWay[bool]
	// OffNode is its traffic over the node's link. Without a limit that cannot be told apart, so it is all its traffic.
	OffNode plan.EachWay[plan.Rate]
	// RoundTrips is set on the ticks that read it, and only for a protected pod that talks to other nodes.
	RoundTrips RoundTrips
}

// podNetwork follows the counters of a pod's namespace.
type podNetwork struct {
	namespace traffic.Namespace
	// lookedAt is when the namespace was last looked for in vain.
	lookedAt time.Time

	counters map[string]traffic.Counters
	at       time.Time
	// packets is how many it sends each second.
	packets plan.Rate
	// receivedByIP is zero unless the last reading needed it.
	receivedByIP uint64
	connections  map[uint64]traffic.Connection
	// toPing is the connection whose peer speaks for the pod's path. It is zero if there is none.
	toPing traffic.Connection
}

// readNetwork updates the pod's traffic. That of a pod on the host's network is unknown.
func (p *podSampler) readNetwork(now time.Time) {
	n := &p.network
	if !p.sample.Network.Found && !p.findNamespace(now) || n.namespace.IsNodes {
		return
	}
	counters, err := n.namespace.Counters()
	before, span := n.counters, now.Sub(n.at)
	if err != nil {
		// The sandbox has ended, and may have been replaced.
		p.network = podNetwork{}
		p.sample.Network = PodNetwork{}
		p.sample.NetworkUse = NetworkUse{}
		return
	}
	n.counters = counters
	n.at = now

	own, old := counters[traffic.PodInterface], before[traffic.PodInterface]
	n.packets = 0
	for _, direction := range plan.Directions() {
		device, limited := counters[traffic.Device(direction)]
		p.sample.Network.Limited[direction] = limited
		if before == nil {
			continue
		}
		rate := rateOf(old.Bytes[direction], own.Bytes[direction], span)
		n.packets = rateOf(old.PacketsSent, own.PacketsSent, span)
		if direction == plan.Inbound {
			rate = n.received(rate, counters["lo"].Bytes[plan.Inbound], span)
		}
		p.sample.NetworkUse[direction] = Some(rate)
		if limited {
			passedBefore := before[traffic.Device(direction)].Bytes[plan.Outbound]
			rate = rateOf(passedBefore, device.Bytes[plan.Outbound], span)
		}
		p.sample.Network.OffNode[direction] = rate
	}
}

// received corrects the interface's count. Before Linux 6.6 that leaves out what Cilium delivers with
// bpf_redirect_peer, which shows as a pod that sends packets and gets not even their acknowledgements.
func (n *podNetwork) received(counted plan.Rate, onLoopback uint64, span time.Duration) plan.Rate {
	const leastBytesPerPacketSent = 10
	before := n.receivedByIP
	n.receivedByIP = 0
	if n.packets < activeSegments || counted >= leastBytesPerPacketSent*n.packets {
		return counted
	}
	if total, err := n.namespace.ReceivedByIP(); err == nil && total > onLoopback {
		n.receivedByIP = total - onLoopback
	}
	if before == 0 {
		return counted
	}
	return max(counted, rateOf(before, n.receivedByIP, span))
}

func (p *podSampler) findNamespace(now time.Time) bool {
	n := &p.network
	if now.Sub(n.lookedAt) < slowInterval || !p.sampler.hasNamespaces {
		return false
	}
	var err error
	n.namespace, err = traffic.PodNamespace(p.sampler.host.Proc, p.sampler.layout, p.sample.Cgroup)
	if err != nil {
		n.lookedAt = now
		return false
	}
	// The runtime puts the sandbox's process into its cgroup before that leaves the node's namespace.
	if n.namespace.IsNodes && !p.sample.HostNetwork {
		return false
	}
	p.sample.Network = PodNetwork{Found: true, OnHost: n.namespace.IsNodes}
	return true
}
