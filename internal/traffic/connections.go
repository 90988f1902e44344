package traffic

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"time"
	"unsafe"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// maxConnections bounds the work for a pod with very many. The kernel lists them in the order of their hashes, so
// the first ones are a fair sample, and much the same each time.
const maxConnections = 256

// Connection is an established TCP connection, as "ss -ti" shows it.
type Connection struct {
	ID   uint64
	Peer netip.Addr
	// RoundTrip is the kernel's running mean of the time from sending data to its acknowledgement.
	RoundTrip time.Duration
	// Shortest is the least of the last minutes.
	Shortest time.Duration
	// SinceSent is the time since it last sent data.
	SinceSent time.Duration
	// Sent and Retransmitted count segments of data.
	Sent, Retransmitted uint32
}

// diagRequest and diagReply are the kernel's inet_diag_req_v2 and inet_diag_msg.
type (
	diagRequest struct {
		Family, Protocol, Extensions, _ uint8
		States                          uint32
		_                               [48]byte
	}
	diagReply struct {
		Family uint8
		_      [23]byte
		Peer   [16]byte
		_      uint32
		Cookie uint64
		_      [20]byte
	}
)

// Connections returns some of the namespace's connections. The library's own function cannot stop early, and
// would hold every connection of a large server in memory.
func (*Linux) Connections(n Namespace) (all []Connection, err error) {
	for _, family := range []uint8{unix.AF_INET, unix.AF_INET6} {
		if !n.hasSockets(family) {
			continue
		}
		all, err = n.appendConnections(all, family)
		if err != nil {
			return nil, err
		}
	}
	return all, nil
}

// hasSockets saves a request, for which the kernel would walk the table of every socket on the node.
func (n Namespace) hasSockets(family uint8) bool {
	file, label := "net/sockstat", "TCP: inuse "
	if family == unix.AF_INET6 {
		file, label = "net/sockstat6", "TCP6: inuse "
	}
	data, _ := os.ReadFile(filepath.Join(n.dir, file))
	_, count, found := strings.Cut(string(data), label)
	return found && !strings.HasPrefix(count, "0")
}

func (n Namespace) appendConnections(all []Connection, family uint8) ([]Connection, error) {
	namespace, err := n.open()
	if err != nil {
		return nil, err
	}
	defer func() { _ = namespace.Close() }()
	socket, err := nl.GetNetlinkSocketAt(namespace, netns.None(), unix.NETLINK_INET_DIAG)
	if err != nil {
		return nil, err
	}
	defer socket.Close()

	body, err := binary.Append(nil, binary.NativeEndian, diagRequest{
		Family: family, Protocol: unix.IPPROTO_TCP,
		Extensions: 1 << (netlink.INET_DIAG_INFO - 1), States: 1 << netlink.TCP_ESTABLISHED,
	})
	request := nl.NewNetlinkRequest(nl.SOCK_DIAG_BY_FAMILY, unix.NLM_F_DUMP)
	request.AddRawData(body)
	timeoutErr := socket.SetReceiveTimeout(&unix.Timeval{Usec: 100_000})
	if err := errors.Join(err, timeoutErr, socket.Send(request)); err != nil {
		return nil, err
	}
	for most := len(all) + maxConnections; len(all) < most; {
		messages, _, err := socket.Receive()
		if err != nil {
			return nil, err
		}
		for _, message := range messages {
			if message.Header.Type != nl.SOCK_DIAG_BY_FAMILY {
				return all, dumpError(message.Data)
			}
			if connection, ok := parseConnection(message.Data); ok {
				all = append(all, connection)
			}
		}
	}
	return all, nil
}

// dumpError reads the message that ends a dump, which starts with zero or a negated errno.
func dumpError(data []byte) error {
	var status int32
	if _, err := binary.Decode(data, binary.NativeEndian, &status); err != nil || status == 0 {
		return err
	}
	return unix.Errno(-status)
}

func parseConnection(data []byte) (Connection, bool) {
	var reply diagReply
	size, err := binary.Decode(data, binary.NativeEndian, &reply)
	if err != nil {
		return Connection{}, false
	}
	peer := netip.AddrFrom16(reply.Peer).Unmap()
	if reply.Family == unix.AF_INET {
		peer = netip.AddrFrom4([4]byte(reply.Peer[:4]))
	}
	attributes, _ := nl.ParseRouteAttr(data[size:])
	for _, attribute := range attributes {
		if attribute.Attr.Type != netlink.INET_DIAG_INFO {
			continue
		}
		// The structure grows from one kernel to the next, so it may be shorter or longer than ours.
		var info unix.TCPInfo
		copy(unsafe.Slice((*byte)(unsafe.Pointer(&info)), unsafe.Sizeof(info)), attribute.Value)
		return Connection{
			ID:            reply.Cookie,
			Peer:          peer,
			RoundTrip:     time.Duration(info.Rtt) * time.Microsecond,
			Shortest:      time.Duration(info.Min_rtt) * time.Microsecond,
			SinceSent:     time.Duration(info.Last_data_sent) * time.Millisecond,
			Sent:          info.Data_segs_out,
			Retransmitted: info.Total_retrans,
		}, true
	}
	return Connection{}, false
}
