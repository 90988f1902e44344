package metrics

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/headroom-dev/headroom/internal/traffic"
)

// silentSeconds is how long a peer is pinged in vain before another is tried.
const silentSeconds = 2

// peers knows the addresses whose pings say nothing of the link. A Service's address does not answer, or with IPVS is
// the node's own, as is that of a client which kube-proxy has masqueraded.
type peers struct {
	isNodes func(netip.Addr) bool
	known   map[netip.Addr]*peer
	asked   []netip.Addr
}

type peer struct {
	isNodes, hasAnswered bool
	// silent counts the seconds in a row without a reply.
	silent  int
	foundAt time.Time
}

func (p *peers) lookUp(address netip.Addr, now time.Time) *peer {
	if p.known[address] == nil {
		if p.known == nil {
			p.known = map[netip.Addr]*peer{}
		}
		p.known[address] = &peer{isNodes: p.isNodes(address), foundAt: now}
	}
	return p.known[address]
}

func (p *peer) isUseless() bool { return p != nil && (p.isNodes || p.silent >= silentSeconds) }

func (p *peers) answers(address netip.Addr) bool {
	return p.known[address] != nil && p.known[address].hasAnswered
}

// choose returns zero if no connection has a peer to ping.
func (p *peers) choose(all []traffic.Connection, last netip.Addr, now time.Time) traffic.Connection {
	all = slices.Clone(all)
	for {
		all = slices.DeleteFunc(all, func(c traffic.Connection) bool { return p.known[c.Peer].isUseless() })
		if best := chooseToPing(all, last); !best.Peer.IsValid() || !p.lookUp(best.Peer, now).isUseless() {
			return best
		}
	}
}

// exchange returns the last second's replies, and names the peers to ping from now on.
func (p *peers) exchange(kernel traffic.Kernel, next []netip.Addr, now time.Time) map[netip.Addr][]time.Duration {
	replies := kernel.Exchange(next)
	for _, address := range p.asked {
		if asked := p.lookUp(address, now); len(replies[address]) > 0 {
			asked.silent = 0
			asked.hasAnswered = true
		} else {
			asked.silent++
		}
	}
	p.asked = next
	maps.DeleteFunc(p.known, func(address netip.Addr, old *peer) bool {
		return now.Sub(old.foundAt) > listInterval && !slices.Contains(next, address)
	})
	return replies
}

// chooseToPing keeps to the last peer while that is in use, and otherwise takes the nearest.
func chooseToPing(active []traffic.Connection, last netip.Addr) (best traffic.Connection) {
	isBetter := func(c traffic.Connection) bool {
		if (c.Peer == last) != (best.Peer == last) {
			return c.Peer == last
		}
		return c.Shortest < best.Shortest
	}
	for _, c := range active {
		if traffic.IsInternal(c.Peer) && (!best.Peer.IsValid() || isBetter(c)) {
			best = c
		}
	}
	return best
}
