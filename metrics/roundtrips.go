package metrics

import (
	"slices"
	"time"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/traffic"
)

// RoundTrips sums up a pod's TCP connections to anything off its node.
type RoundTrips struct {
	// Mean is zero if the pod has sent too little. For a server it includes the time until a client's next request,
	// which carries the acknowledgement, so it hides a queue that is shorter than that.
	Mean time.Duration
	// Queue is how much longer than its shortest round trip a ping across the link takes.
	Queue Maybe[time.Duration]
	// Retransmitted is the share of its segments that it had to send again.
	Retransmitted api.Percent
}

// roundTrips takes the pod's connections to anything off the node, and also returns those that are in use.
func (n *podNetwork) roundTrips(all []traffic.Connection) (RoundTrips, []traffic.Connection) {
	before := n.connections
	n.connections = make(map[uint64]traffic.Connection, len(all))
	for _, c := range all {
		n.connections[c.ID] = c
	}
	// The kernel's mean of an idle connection is out of date.
	active := slices.DeleteFunc(all, func(c traffic.Connection) bool { return c.SinceSent > time.Second })
	return summarize(active, before), active
}

// summarize weighs each connection by what it has sent since its last reading. Both the weight and the round trip
// are capped, so that one slow download cannot speak for all.
func summarize(active []traffic.Connection, before map[uint64]traffic.Connection) RoundTrips {
	const mostWeight, longest, leastForLosses = 16, 250 * time.Millisecond, 100
	var weights, weighted time.Duration
	var sent, retransmitted float64
	for _, c := range active {
		segments := c.Sent - before[c.ID].Sent
		weight := time.Duration(min(segments, mostWeight))
		weights += weight
		weighted += weight * min(c.RoundTrip, longest)
		sent += float64(segments)
		retransmitted += float64(c.Retransmitted - before[c.ID].Retransmitted)
	}
	if weights < activeSegments {
		return RoundTrips{}
	}
	// Among a few segments, a single loss is no evidence.
	losses := api.Percent(100 * retransmitted / max(sent, leastForLosses))
	return RoundTrips{Mean: weighted / weights, Retransmitted: losses}
}

// queueing takes the upper quartile, which shows a queue that comes and goes, and ignores one slow reply.
func queueing(pings []time.Duration, shortest time.Duration) Maybe[time.Duration] {
	const leastPings = 3
	if len(pings) < leastPings {
		return Maybe[time.Duration]{}
	}
	sorted := slices.Sorted(slices.Values(pings))
	return Some(max(0, sorted[(len(sorted)-1)*3/4]-shortest))
}
