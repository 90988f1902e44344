package inprocess

import (
	"fmt"
	"io/fs"
	"net/netip"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/headroom-dev/headroom/agent"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/traffic"
)

const (
	linkRate = 50 * plan.MbitPerSecond
	// A round trip takes linkTime on an idle link, and longestLinkQueue more for each direction that is full.
	linkTime, longestLinkQueue = 200 * time.Microsecond, 50 * time.Millisecond
	// A call is one packet of callBytes each way.
	callBytes, packetBytes = 200, 1500
	// These are only names: nothing here has a socket.
	nodeAddress, bridgeAddress, peerAddress, serviceAddress = "10.0.0.1", "10.1.0.1", "10.0.0.2", "10.96.0.9"
)

// link is the node's one NIC and its pods' network namespaces, as a traffic.Kernel.
type link struct {
	kernel *kernel

	mu     sync.Mutex
	queues plan.EachWay[queue]
	bytes  plan.EachWay[float64]
	// namespaces are by the folder in procfs of the pod's sandbox.
	namespaces map[string]*netNamespace
	pinged     []netip.Addr
	replies    map[netip.Addr][]time.Duration
	// callersSee is the peer that pods see for their calls, if it is not peerAddress. Their round trips are then a
	// server's, which hide a queue.
	callersSee string
	// bypassesCounters leaves what pods receive out of their interfaces' counters.
	bypassesCounters bool
}

type netNamespace struct {
	bytes          plan.EachWay[float64]
	packets, calls float64
	limits         plan.EachWay[*linkLimit]
}

type linkLimit struct {
	rate   plan.Rate
	local  []netip.Addr
	passed float64
}

// addLink must come before the agent starts.
func (n *node) addLink() *link {
	l := &link{kernel: n.kernel, namespaces: map[string]*netNamespace{}}
	for _, direction := range plan.Directions() {
		l.queues[direction] = queue{rate: linkRate, longest: longestLinkQueue}
	}
	n.tree.Write("proc/1/ns/net", "")
	n.tree.Write("proc/1/net/route", "Iface Destination Gateway Flags RefCnt Use Metric Mask MTU Window IRTT\n"+
		"eth0 00000000 FE00000A 0003 0 0 0 00000000 0 0 0")
	l.advance(nil, tick)
	n.kernel.devices = append(n.kernel.devices, l.advance)
	n.adapt = append(n.adapt, func(o *agent.Options) { o.Host.Network = l })
	return l
}

func (p *pod) sandboxProcess() string { return fmt.Sprint("proc/", p.pid+1) }

func (l *link) namespaceOf(p *pod) *netNamespace {
	dir := filepath.Join(l.kernel.tree.Root, p.sandboxProcess())
	if l.namespaces[dir] != nil {
		return l.namespaces[dir]
	}
	l.namespaces[dir] = new(netNamespace)
	if p.object.Spec.HostNetwork || p.lateNetwork {
		l.kernel.symlink("proc/1/ns", p.sandboxProcess()+"/ns")
	} else {
		l.kernel.tree.Write(p.sandboxProcess()+"/ns/net", "")
	}
	return l.namespaces[dir]
}

// limited reports whether a pod has a limit in either direction.
func (l *link) limited(p *pod) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.namespaceOf(p).limits != plan.EachWay[*linkLimit]{}
}

func (l *link) roundTrip() time.Duration {
	return linkTime + l.queues[plan.Inbound].delay + l.queues[plan.Outbound].delay
}

func (l *link) advance(pods []*pod, span time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	running := slices.DeleteFunc(slices.Clone(pods), func(p *pod) bool { return !p.running })
	for _, direction := range plan.Directions() {
		l.carry(running, direction, span)
	}
	for _, p := range running {
		l.namespaceOf(p).calls += p.calls * span.Seconds()
		p.roundTrip = l.roundTrip()
	}
	for _, p := range pods {
		shown := *l.namespaceOf(p)
		if l.bypassesCounters {
			netstat := fmt.Sprintf("IpExt: InOctets\nIpExt: %.0f", shown.bytes[plan.Inbound])
			l.kernel.show(p.sandboxProcess()+"/net", "netstat", netstat)
			shown.bytes[plan.Inbound] = 0
		}
		l.kernel.show(p.sandboxProcess()+"/net", "dev", shown.devices())
	}
	l.kernel.show("proc/1/net", "dev", deviceLine("eth0", l.bytes, 0))
	for _, peer := range l.pinged {
		if peer.String() == peerAddress {
			l.replies[peer] = append(l.replies[peer], l.roundTrip())
		} else if l.IsNodes("", peer) {
			l.replies[peer] = append(l.replies[peer], linkTime/10)
		}
	}
}

func (l *link) carry(pods []*pod, direction plan.Direction, span time.Duration) {
	offers := make([]plan.Rate, len(pods))
	var offered plan.Rate
	for i, p := range pods {
		offers[i] = p.transfers[direction] + plan.Rate(p.calls*callBytes)
		if limit := l.namespaceOf(p).limits[direction]; limit != nil {
			offers[i] = min(offers[i], limit.rate)
		}
		offered += offers[i]
	}
	share := l.queues[direction].advance(offered, span)
	for i, p := range pods {
		namespace := l.namespaceOf(p)
		bytes := float64(offers[i]) * share * span.Seconds()
		l.bytes[direction] += bytes
		limit := namespace.limits[direction]
		if limit != nil {
			limit.passed += bytes
		}
		if direction == plan.Outbound {
			onNode := p.sendsToNode
			if limit != nil && !slices.Contains(limit.local, netip.MustParseAddr(nodeAddress)) {
				onNode = min(onNode, limit.rate)
			}
			bytes += float64(onNode) * span.Seconds()
			namespace.packets += max(bytes/packetBytes, p.calls*span.Seconds())
		} else if p.transfers[direction] > 0 {
			// These are its acknowledgements.
			namespace.packets += bytes / packetBytes / 2
		}
		namespace.bytes[direction] += bytes
		p.moved += bytes
	}
}

func (n *netNamespace) devices() string {
	text := deviceLine(traffic.PodInterface, n.bytes, n.packets)
	for _, direction := range plan.Directions() {
		if limit := n.limits[direction]; limit != nil {
			text += "\n" + deviceLine(traffic.Device(direction), plan.EachWay[float64]{limit.passed, limit.passed}, 0)
		}
	}
	return text
}

func deviceLine(name string, bytes plan.EachWay[float64], packetsSent float64) string {
	return fmt.Sprintf("%s: %.0f 0 0 0 0 0 0 0 %.0f %.0f 0 0 0 0 0 0",
		name, bytes[plan.Inbound], bytes[plan.Outbound], packetsSent)
}

// Connections has one, for a pod that has made calls or moves data.
func (l *link) Connections(n traffic.Namespace) ([]traffic.Connection, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	namespace := l.namespaces[n.Process()]
	if namespace == nil || namespace.packets == 0 {
		return nil, nil
	}
	connection := traffic.Connection{
		Peer: netip.MustParseAddr(peerAddress), RoundTrip: l.roundTrip(), Shortest: linkTime,
		Sent: uint32(namespace.calls),
	}
	if l.callersSee != "" && namespace.calls > 0 {
		connection.Peer = netip.MustParseAddr(l.callersSee)
		connection.RoundTrip = longestLinkQueue
	}
	return []traffic.Connection{connection}, nil
}

func (l *link) Exchange(peers []netip.Addr) map[netip.Addr][]time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	replies := l.replies
	l.replies = map[netip.Addr][]time.Duration{}
	l.pinged = peers
	return replies
}

func (l *link) NodeAddresses(string) ([]netip.Addr, error) {
	return []netip.Addr{netip.MustParseAddr(nodeAddress)}, nil
}

func (*link) IsNodes(_ string, address netip.Addr) bool {
	return address.String() == nodeAddress || address.String() == bridgeAddress
}

// OpenShaper holds the lock until Close.
func (l *link) OpenShaper(n traffic.Namespace, direction plan.Direction) (traffic.Shaper, error) {
	l.mu.Lock()
	namespace := l.namespaces[n.Process()]
	if namespace == nil {
		l.mu.Unlock()
		return nil, fs.ErrNotExist
	}
	return shaper{limit: &namespace.limits[direction], lock: &l.mu}, nil
}

type shaper struct {
	limit **linkLimit
	lock  sync.Locker
}

func (s shaper) Close() { s.lock.Unlock() }

func (s shaper) Read() (string, error) {
	if *s.limit == nil {
		return traffic.Unlimited, nil
	}
	return strconv.FormatInt(int64((*s.limit).rate), 10), nil
}

func (s shaper) Set(bytesPerSecond uint64, local []netip.Addr) error {
	if *s.limit == nil {
		*s.limit = new(linkLimit)
	}
	(*s.limit).rate = plan.Rate(bytesPerSecond)
	return s.Refresh(local)
}

func (s shaper) Refresh(local []netip.Addr) error {
	if *s.limit != nil {
		(*s.limit).local = slices.Clone(local)
	}
	return nil
}

func (s shaper) Remove() error {
	*s.limit = nil
	return nil
}
