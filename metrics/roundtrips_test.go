package metrics

import (
	"net/netip"
	"testing"
	"time"

	"github.com/headroom-dev/headroom/internal/traffic"
)

func TestOnlyPrivatePeersArePinged(t *testing.T) {
	to := func(peer string, shortest time.Duration) traffic.Connection {
		return traffic.Connection{Peer: netip.MustParseAddr(peer), Shortest: shortest}
	}
	public := []traffic.Connection{to("203.0.113.1", 1), to("2001:db8::1", 1), to("169.254.0.1", 1)}
	near, far := to("100.64.0.1", 2), to("fd00::1", 3)
	all := append([]traffic.Connection{far, near}, public...)
	if got := chooseToPing(public, netip.Addr{}); got.Peer.IsValid() {
		t.Errorf("%v is pinged", got.Peer)
	}
	if got := chooseToPing(all, netip.Addr{}); got != near {
		t.Errorf("%v is pinged, not the nearest", got.Peer)
	}
	if got := chooseToPing(all, far.Peer); got != far {
		t.Errorf("%v is pinged, not the last", got.Peer)
	}
}

func TestOneSlowReplyIsNoQueue(t *testing.T) {
	if got := queueing([]time.Duration{3, 2, 90, 2, 3, 2, 2, 2}, 2); got != Some[time.Duration](1) {
		t.Errorf("got %+v", got)
	}
	if got := queueing([]time.Duration{90, 90}, 2); got.OK {
		t.Errorf("two replies gave %+v", got)
	}
}

func TestOneDownloadDoesNotSpeakForAServer(t *testing.T) {
	active := []traffic.Connection{{ID: 0, Sent: 100_000, Retransmitted: 1000, RoundTrip: 5 * time.Second}}
	for id := range uint64(49) {
		active = append(active, traffic.Connection{ID: id + 1, Sent: 20})
	}
	before := map[uint64]traffic.Connection{0: {Sent: 99_980, Retransmitted: 990}}
	if got := summarize(active, before); got != (RoundTrips{Mean: 5 * time.Millisecond, Retransmitted: 1}) {
		t.Errorf("got %+v", got)
	}
}
