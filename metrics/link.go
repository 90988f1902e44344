package metrics

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/traffic"
)

const (
	// watchedOnLink bounds the pods whose connections are read.
	watchedOnLink = 8
	// activeSegments is the least that a pod must send for its round trips to mean anything.
	activeSegments = 5
	// While batch work's traffic is under activeTraffic, the link is read only every quietInterval.
	activeTraffic = plan.MbitPerSecond
	quietInterval = 5 * time.Second
)

// linkSampler follows the node's NICs, taken together.
type linkSampler struct {
	counters map[string]traffic.Counters
	at       time.Time
	peers    peers
	// standIn is pinged for the pods whose own peers do not answer. It was last looked for at standInAt.
	standIn   traffic.Connection
	standInAt time.Time
}

// readLink reads the NICs, and the round trips of the protected pods that matter most.
func (s *Sampler) readLink(snap *Snapshot) {
	batch, _ := snap.Class(api.ClassBatch)
	batchIsActive := batch.NetworkUse[plan.Inbound].Value+batch.NetworkUse[plan.Outbound].Value >= activeTraffic
	if !batchIsActive && snap.Time.Sub(s.link.at) < quietInterval {
		s.link.peers.exchange(s.network, nil, snap.Time)
		return
	}
	snap.Link = NetworkUse{}
	counters, _ := traffic.NodeNamespace(s.host.Proc).Counters()
	for _, name := range s.io.last.uplinks {
		before, known := s.link.counters[name]
		now, found := counters[name]
		for _, direction := range plan.Directions() {
			rate := rateOf(before.Bytes[direction], now.Bytes[direction], snap.Time.Sub(s.link.at))
			snap.Link[direction] = sum(snap.Link[direction], Maybe[plan.Rate]{rate, known && found})
		}
	}
	s.link.counters = counters
	s.link.at = snap.Time
	s.readRoundTrips(snap, batchIsActive && s.mayPing)
}

// readRoundTrips gives a pod whose own peers do not answer the queue that another ping shows. They share the link.
func (s *Sampler) readRoundTrips(snap *Snapshot, ping bool) {
	link := &s.link
	link.peers.isNodes = func(address netip.Addr) bool { return s.network.IsNodes(s.host.Proc, address) }
	local := sets.New(snap.LocalAddresses()...)
	talkers := s.talkers()
	var pinged []traffic.Connection
	needsStandIn := false
	for _, i := range talkers {
		network := &s.inOrder[i].network
		trips, active := network.roundTrips(s.offNode(network.namespace, local, snap.Time))
		snap.Pods[i].Network.RoundTrips = trips
		network.toPing = link.peers.choose(active, network.toPing.Peer, snap.Time)
		pinged = append(pinged, network.toPing)
		needsStandIn = needsStandIn || trips.Mean > 0 && !link.peers.answers(network.toPing.Peer)
	}
	if needsStandIn && ping {
		pinged = append(pinged, s.findStandIn(snap, local))
	}
	addresses := sets.New[netip.Addr]()
	for _, c := range pinged {
		if c.Peer.IsValid() && ping {
			addresses.Insert(c.Peer)
		}
	}
	replies := link.peers.exchange(s.network, addresses.UnsortedList(), snap.Time)
	queue := func(c traffic.Connection) Maybe[time.Duration] { return queueing(replies[c.Peer], c.Shortest) }
	var shared Maybe[time.Duration]
	for _, c := range pinged {
		shared = cmp.Or(shared, queue(c))
	}
	for _, i := range talkers {
		snap.Pods[i].Network.RoundTrips.Queue = cmp.Or(queue(s.inOrder[i].network.toPing), shared)
	}
}

// offNode keeps the connections with the node's own addresses, which is where masqueraded clients seem to be.
func (s *Sampler) offNode(n traffic.Namespace, local sets.Set[netip.Addr], now time.Time) []traffic.Connection {
	all, _ := s.network.Connections(n)
	return slices.DeleteFunc(all, func(c traffic.Connection) bool {
		return c.Peer.IsLoopback() || local.Has(c.Peer) && (n.IsNodes || !s.link.peers.lookUp(c.Peer, now).isNodes)
	})
}

// findStandIn looks among the peers of the node itself, and of the busiest batch pod.
func (s *Sampler) findStandIn(snap *Snapshot, local sets.Set[netip.Addr]) traffic.Connection {
	link := &s.link
	if link.peers.known[link.standIn.Peer].isUseless() {
		link.standIn = traffic.Connection{}
	} else if link.standIn.Peer.IsValid() || snap.Time.Sub(link.standInAt) < quietInterval {
		return link.standIn
	}
	link.standInAt = snap.Time
	all := s.offNode(traffic.NodeNamespace(s.host.Proc), local, snap.Time)
	var busiest podNetwork
	for _, p := range s.inOrder {
		if p.sample.Batch() && p.network.packets > busiest.packets {
			busiest = p.network
		}
	}
	if busiest.packets > 0 {
		all = append(all, s.offNode(busiest.namespace, local, snap.Time)...)
	}
	link.standIn = link.peers.choose(all, netip.Addr{}, snap.Time)
	return link.standIn
}

// AllowPings says whether protected pods' peers may be pinged while batch work uses the network.
func (s *Sampler) AllowPings(allow bool) { s.mayPing = allow }

// talkers picks protected pods by their place in the snapshot: those with a class first, and then the busiest.
func (s *Sampler) talkers() (indexes []int) {
	for i, p := range s.inOrder {
		// The host's connections are also the kubelet's and every DaemonSet's, so they count only for a marked pod.
		talks := p.network.packets >= activeSegments || p.sample.Network.OnHost && p.sample.Class != api.ClassNone
		if talks && !p.sample.Batch() && !p.sample.Self {
			indexes = append(indexes, i)
		}
	}
	slices.SortFunc(indexes, func(i, j int) int {
		a, b := s.inOrder[i], s.inOrder[j]
		byClass := slices.Index(api.Classes(), a.sample.Class) - slices.Index(api.Classes(), b.sample.Class)
		return cmp.Or(byClass, cmp.Compare(b.network.packets, a.network.packets))
	})
	return indexes[:min(len(indexes), watchedOnLink)]
}

// LocalAddresses lists the addresses of the node's pods, and those that Kubernetes knows the node by.
func (s *Snapshot) LocalAddresses() (addresses []netip.Addr) {
	for i := range s.Pods {
		addresses = append(addresses, s.Pods[i].Addresses...)
	}
	return addresses
}
