package traffic

import (
	"testing"

	"github.com/vishvananda/netlink"
)

func TestEveryQueuedPacketFitsItsBucket(t *testing.T) {
	for _, mtu := range []int{1280, 1500, 9001} {
		device := &netlink.Ifb{LinkAttrs: netlink.LinkAttrs{MTU: mtu}}
		largestByHandle := map[uint32]uint32{}
		for rate := uint64(125_000); rate < 125e9; rate += rate / 50 {
			b := bucket(device, rate)
			holds := netlink.Xmitsize(rate, b.Buffer)
			if int(b.Minburst) < mtu+14 || holds < b.Minburst || b.Limit < b.Minburst {
				t.Fatalf("at an MTU of %d, %v holds %d bytes", mtu, b, holds)
			}
			if largest, seen := largestByHandle[b.Handle]; seen && largest != b.Minburst {
				t.Fatalf("the qdisc %x would keep packets of %d bytes, and take %d", b.Handle, largest, b.Minburst)
			}
			largestByHandle[b.Handle] = b.Minburst
		}
	}
}
