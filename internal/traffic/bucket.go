package traffic

import (
	"math/bits"
	"time"

	"github.com/vishvananda/netlink"
)

const (
	// burstTime is how much traffic may pass at once. The kernel cuts larger batches of packets apart, so that they
	// cannot hold up a service's packets at the link either.
	burstTime = time.Millisecond
	// The queue must hold all that a sender has in flight. BBR answers a shorter queue's losses with bursts, which fill
	// the link before they reach an inbound limit.
	queueTime, leastQueue = 100 * time.Millisecond, 128 << 10
	// mostQueue bounds the kernel memory that one pod's limit can hold.
	mostQueue = 16 << 20
)

// bucket is the qdisc that holds a device's limit.
//
// A queued batch of packets that is larger than a new, smaller bucket would block the queue for ever. So the size of a
// batch has a bound of its own, which moves in steps, and each step has its own handle. The kernel then makes a new
// qdisc, with an empty queue.
func bucket(device netlink.Link, bytesPerSecond uint64) *netlink.Tbf {
	const ethernetHeader = 14
	packet := uint32(device.Attrs().MTU + ethernetHeader)
	bytesIn := func(span time.Duration) uint32 {
		return uint32(min(float64(bytesPerSecond)*span.Seconds(), mostQueue))
	}
	burst := max(bytesIn(burstTime), 2*packet)
	step := bits.Len32(burst) - 1
	return &netlink.Tbf{
		QdiscAttrs: netlink.QdiscAttrs{
			LinkIndex: device.Attrs().Index, Handle: netlink.MakeHandle(uint16(step), 0), Parent: netlink.HANDLE_ROOT,
		},
		Rate:  bytesPerSecond,
		Limit: max(bytesIn(queueTime), leastQueue),
		// The extra covers the rounding of bytes to time.
		Buffer: netlink.Xmittime(bytesPerSecond, burst+burst/16),
		// The kernel takes the bound only with a peak rate, which is too high to matter.
		Minburst: 1 << step,
		Peakrate: 10 * bytesPerSecond,
	}
}
