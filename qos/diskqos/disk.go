package diskqos

import (
	"slices"
	"time"

	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/metrics/harm"
	"github.com/headroom-dev/headroom/qos/policy"
	"github.com/headroom-dev/headroom/qos/share"
	"github.com/headroom-dev/headroom/qos/steer"
)

const (
	// floor lets a pod that holds a file system's journal get on, since services wait for that too.
	floor = plan.MiBPerSecond
	// safeLoad is lower than a link's, since the kernel lets a limited pod send up to 100 ms of requests at once.
	safeLoad = 0.75
	// drain is how long a full queue of large requests takes a slow volume.
	drain = 7 * time.Second
)

// LeverOf is batch work's part of a disk, in bytes a second.
func LeverOf(number plan.Disk) steer.LeverID { return steer.LeverID("disk " + number) }

// disk is one whole disk's state.
type disk struct {
	number plan.Disk
	name   string
	// submitted is batch work's traffic in each of the last seconds.
	submitted [3]plan.Rate
	// finished is the disk's own count of the second before the last.
	finished plan.Rate

	shares share.Rates
	// smallRequests marks the users whose operations cost more than their bytes, as of their last traffic.
	smallRequests map[share.User]bool
	// fixedShares has a division for each of the four fixed limits.
	fixedShares [4]share.Rates
}

// lever is for a stall on any disk, since a virtual machine can have one limit for all its volumes.
func (d *disk) lever(in *policy.Input, load metrics.DiskLoad) steer.Lever {
	var batch, protected plan.Rate
	for i := range in.Pods {
		if traffic, _ := trafficOn(&in.Pods[i], d.number); in.Pods[i].Batch() {
			batch += traffic.Cost()
		} else {
			protected += traffic.Cost()
		}
	}
	// A cgroup's requests count when they are submitted, and the disk's when they finish. Buffered writes are submitted
	// in bursts that take the disk seconds.
	copy(d.submitted[1:], d.submitted[:])
	d.submitted[0] = batch
	total := max(d.finished, load.Read.Cost()+load.Write.Cost())
	d.finished = load.Read.Cost() + load.Write.Cost()
	batch = min(slices.Max(d.submitted[:]), max(0, total-protected))

	lever := steer.Queue(batch, total, floor, safeLoad)
	lever.ID = LeverOf(d.number)
	lever.Name = "a limit on the disk " + d.name
	lever.Drain = drain
	stall := harm.Level(in.Settings.Disk.QoS.StallPercent)
	lever.Tolerance = func(s *harm.Signal) harm.Level {
		switch {
		case len(s.Pod.DiskTraffic) == 0:
			return 0
		case s.Symptom == harm.DiskStall && s.Resource.Disk != "" && stall < 100:
			return max(stall, s.Usual/2)
		}
		return steer.ForTarget(s)
	}
	return lever
}
