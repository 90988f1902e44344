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
}

// readLink reads the NICs, and the round trips of the protected pods that matter most.
func (s *Sampler) readLink(snap *Snapshot) {
	batch, _ := snap.Class(api.ClassBatch)
	batchIsActive := batch.NetworkUse[plan.Inbound].Value+batch.NetworkUse[plan.Outbound].Value >= activeTraffic
	if !batchIsActive && snap.Time.Sub(s.link.at) < quietInterval {
		s.network.Exchange(nil)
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

func (s *Sampler) readRoundTrips(snap *Snapshot, ping bool) {
	local := sets.New(snap.LocalAddresses()...)
	talkers := s.talkers()
	peers := sets.New[netip.Addr]()
	for _, i := range talkers {
		network := &s.inOrder[i].network
		snap.Pods[i].Network.RoundTrips = network.roundTrips(s.network, local)
		if peer := network.toPing.Peer; peer.IsValid() && ping {
			peers.Insert(peer)
		}
	}
	replies := s.network.Exchange(peers.UnsortedList())
	for _, i := range talkers {
		connection := s.inOrder[i].network.toPing
		snap.Pods[i].Network.RoundTrips.Queue = queueing(replies[connection.Peer], connection.Shortest)
	}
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
