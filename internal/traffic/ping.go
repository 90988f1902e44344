package traffic

import (
	"encoding/binary"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync"
	"time"

	"golang.org/x/net/icmp"
	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
	"golang.org/x/sys/unix"
)

const pingInterval = 125 * time.Millisecond

// Pinger times ICMP echoes from the agent's own network. The zero value is ready for use.
type Pinger struct {
	mu      sync.Mutex
	peers   []netip.Addr
	replies map[netip.Addr][]time.Duration
	running bool
}

// IsInternal reports whether an address is on a private network. No other is ever pinged.
func IsInternal(address netip.Addr) bool {
	return address.IsPrivate() || netip.MustParsePrefix("100.64.0.0/10").Contains(address)
}

// Exchange returns the round trips since its last call, and names the peers to ping from now on.
func (p *Pinger) Exchange(peers []netip.Addr) map[netip.Addr][]time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	replies := p.replies
	p.replies = nil
	p.peers = peers
	if len(peers) > 0 && !p.running {
		p.running = true
		go p.run()
	}
	return replies
}

// run ends when there are no peers, since a socket with timestamps has the kernel stamp every packet on the node.
func (p *Pinger) run() {
	sockets := []echoSocket{
		openEchoSocket(unix.AF_INET, ipv4.ICMPTypeEcho, ipv4.ICMPTypeEchoReply),
		openEchoSocket(unix.AF_INET6, ipv6.ICMPTypeEchoRequest, ipv6.ICMPTypeEchoReply),
	}
	for peers := p.nextPeers(); len(peers) > 0; peers = p.nextPeers() {
		for _, socket := range sockets {
			socket.send(peers)
		}
		time.Sleep(pingInterval)
		for _, socket := range sockets {
			socket.receive(p.add)
		}
	}
	for _, socket := range sockets {
		_ = unix.Close(socket.fd)
	}
}

func (p *Pinger) nextPeers() []netip.Addr {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.running = len(p.peers) > 0
	return p.peers
}

func (p *Pinger) add(peer netip.Addr, roundTrip time.Duration) {
	const mostReplies = 64
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.replies == nil {
		p.replies = map[netip.Addr][]time.Duration{}
	}
	if slices.Contains(p.peers, peer) && len(p.replies[peer]) < mostReplies {
		p.replies[peer] = append(p.replies[peer], roundTrip)
	}
}

// echoSocket ignores every error. A peer that cannot be pinged is judged by its connections.
type echoSocket struct {
	fd, family     int
	request, reply icmp.Type
	// token tells the replies to this socket from all other ICMP, which it also gets.
	token uint64
}

// echoPayload comes back in the reply.
type echoPayload struct {
	Token  uint64
	SentAt int64
}

func openEchoSocket(family int, request, reply icmp.Type) echoSocket {
	fd, _ := unix.Socket(family, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, request.Protocol())
	// With the kernel's time of arrival, the agent's own wait for a CPU is not taken for a queue on the link.
	_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_TIMESTAMPNS, 1)
	return echoSocket{fd: fd, family: family, request: request, reply: reply, token: rand.Uint64()}
}

func (s echoSocket) send(peers []netip.Addr) {
	for _, peer := range peers {
		var to unix.Sockaddr
		switch {
		case peer.Is4() && s.family == unix.AF_INET:
			to = &unix.SockaddrInet4{Addr: peer.As4()}
		case peer.Is6() && s.family == unix.AF_INET6:
			to = &unix.SockaddrInet6{Addr: peer.As16()}
		default:
			continue
		}
		payload, _ := binary.Append(nil, binary.BigEndian, echoPayload{s.token, time.Now().UnixNano()})
		message := icmp.Message{Type: s.request, Body: &icmp.Echo{ID: int(uint16(s.token)), Data: payload}}
		packet, _ := message.Marshal(nil)
		_ = unix.Sendto(s.fd, packet, 0, to)
	}
}

func (s echoSocket) receive(found func(netip.Addr, time.Duration)) {
	const mostPackets = 256
	var packet, control [128]byte
	for range mostPackets {
		size, controlSize, _, from, err := unix.Recvmsg(s.fd, packet[:], control[:], 0)
		if err != nil {
			return
		}
		var peer netip.Addr
		data := packet[:size]
		switch from := from.(type) {
		case *unix.SockaddrInet6:
			peer = netip.AddrFrom16(from.Addr)
		case *unix.SockaddrInet4:
			peer = netip.AddrFrom4(from.Addr)
			// Only IPv4 sockets get the IP header too.
			data = data[min(size, ipv4.HeaderLen):]
		}
		if roundTrip, ok := s.parse(data, control[:controlSize]); ok {
			found(peer, roundTrip)
		}
	}
}

func (s echoSocket) parse(data, control []byte) (roundTrip time.Duration, ok bool) {
	if len(control) < unix.SizeofCmsghdr {
		return 0, false
	}
	message, messageErr := icmp.ParseMessage(s.reply.Protocol(), data)
	_, stamp, _, stampErr := unix.ParseOneSocketControlMessage(control)
	if messageErr != nil || stampErr != nil || message.Type != s.reply {
		return 0, false
	}
	var payload echoPayload
	var arrivedAt unix.Timespec
	_, payloadErr := binary.Decode(message.Body.(*icmp.Echo).Data, binary.BigEndian, &payload)
	_, timeErr := binary.Decode(stamp, binary.NativeEndian, &arrivedAt)
	roundTrip = time.Duration(arrivedAt.Nano() - payload.SentAt)
	// The clock may have been set in between.
	plausible := roundTrip > 0 && roundTrip < 2*time.Second
	return roundTrip, payloadErr == nil && timeErr == nil && payload.Token == s.token && plausible
}
