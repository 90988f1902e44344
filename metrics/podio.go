package metrics

import (
	"cmp"
	"slices"
	"time"

	"github.com/headroom-dev/headroom/internal/cgroup"
	"github.com/headroom-dev/headroom/internal/plan"
)

// diskMemory is how long a pod counts as using a disk after its last request. One that waits in a long queue
// makes no new request for seconds.
const diskMemory = 15 * time.Second

// Flow is the reads or the writes on a disk.
type Flow struct {
	Bytes, Operations plan.Rate
}

// OperationSize is the least that an operation counts for, so that one figure covers both bytes and operations.
// Cloud volumes run out of the two together at about this size.
const OperationSize = 16 << 10

// Cost is the flow in bytes a second, with each operation counted as at least OperationSize.
func (f Flow) Cost() plan.Rate { return max(f.Bytes, f.Operations*OperationSize) }

func (f Flow) atLeast(other Flow) Flow {
	return Flow{max(f.Bytes, other.Bytes), max(f.Operations, other.Operations)}
}

// DiskTraffic is a pod's use of one whole, physical disk, whichever partitions or devices it goes through.
type DiskTraffic struct {
	Disk        plan.Disk
	Read, Write Flow
	// Above lists the devices on top of the disk that the pod uses, such as LVM's, dm-crypt's and md's.
	Above []StackedDevice
}

// Cost is that of its reads and its writes.
func (t DiskTraffic) Cost() plan.Rate { return t.Read.Cost() + t.Write.Cost() }

// StackedDevice is a block device that passes its requests on to some number of disks.
type StackedDevice struct {
	Device plan.Disk
	Disks  int
}

// podIO follows a pod's totals on each block device.
type podIO struct {
	totals map[plan.Disk]cgroup.IOTotals
	at     time.Time
	usedAt map[plan.Disk]time.Time
	stall  counter
}

// readDisks updates the pod's disk traffic and its I/O stall.
func (p *podSampler) readDisks(now time.Time) {
	io := &p.io
	if p.sampler.psi {
		p.sample.IOPressure = io.stall.advance(maybe(p.group.IOStall()), now).percent()
	}
	before, span := io.totals, now.Sub(io.at)
	totals, err := p.group.IO()
	io.totals = totals
	io.at = now
	p.sample.DiskUse = DiskUse{}
	p.sample.DiskTraffic = nil
	if err != nil || !p.sampler.countsIO {
		io.totals = nil
	}
	if io.totals == nil || before == nil || span <= 0 {
		return
	}

	var traffic []DiskTraffic
	for device, total := range totals {
		if total != before[device] {
			if io.usedAt == nil {
				io.usedAt = map[plan.Disk]time.Time{}
			}
			io.usedAt[device] = now
		}
		if now.Sub(io.usedAt[device]) > diskMemory {
			delete(io.usedAt, device)
			continue
		}
		traffic = addTraffic(traffic, device, p.sampler.disks.below(device, now), before[device], total, span)
	}
	slices.SortFunc(traffic, func(a, b DiskTraffic) int { return cmp.Compare(a.Disk, b.Disk) })
	p.sample.DiskTraffic = traffic
	p.sample.DiskUse = sumTraffic(traffic)
}

// addTraffic puts a device's traffic on the disks below it. A disk's own counter may or may not include that traffic,
// depending on the layers between, so the larger of the two is taken.
func addTraffic(
	traffic []DiskTraffic, device plan.Disk, disks []plan.Disk, before, total cgroup.IOTotals, span time.Duration,
) []DiskTraffic {
	each := span * time.Duration(len(disks))
	read := Flow{rateOf(before.ReadBytes, total.ReadBytes, each), rateOf(before.Reads, total.Reads, each)}
	write := Flow{rateOf(before.WrittenBytes, total.WrittenBytes, each), rateOf(before.Writes, total.Writes, each)}
	for _, disk := range disks {
		i := slices.IndexFunc(traffic, func(t DiskTraffic) bool { return t.Disk == disk })
		if i < 0 {
			i = len(traffic)
			traffic = append(traffic, DiskTraffic{Disk: disk})
		}
		t := &traffic[i]
		t.Read = t.Read.atLeast(read)
		t.Write = t.Write.atLeast(write)
		if disk != device {
			t.Above = append(t.Above, StackedDevice{device, len(disks)})
		}
	}
	return traffic
}

func sumTraffic(traffic []DiskTraffic) DiskUse {
	var read, written, operations plan.Rate
	for _, t := range traffic {
		read += t.Read.Bytes
		written += t.Write.Bytes
		operations += t.Read.Operations + t.Write.Operations
	}
	return DiskUse{Read: Some(read), Written: Some(written), Operations: Some(operations)}
}

// rateOf is zero for a counter that has started again.
func rateOf(before, now uint64, span time.Duration) plan.Rate {
	if now < before || span <= 0 {
		return 0
	}
	return plan.Rate(float64(now-before) / span.Seconds())
}
