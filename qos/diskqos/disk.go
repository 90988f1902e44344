package diskqos

import (
	"slices"
	"time"

	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/qos/iobudget"
	"github.com/headroom-dev/headroom/qos/policy"
)

const (
	// Batch work is a suspect from suspectRate and suspectShare of the disk's traffic.
	suspectRate, suspectShare = plan.MiBPerSecond, 0.2
	// safeLoad is lower than a link's, since the kernel lets a limited pod send up to 100 ms of requests at once.
	safeLoad = 0.75
)

// disk is one whole disk's state.
type disk struct {
	number plan.Disk
	name   string
	seenAt time.Time
	budget iobudget.Budget
	// submitted is batch work's traffic in each of the last seconds.
	submitted [3]plan.Rate

	shares iobudget.Shares
	// smallRequests marks the users whose operations cost more than their bytes, as of their last traffic.
	smallRequests map[iobudget.User]bool
	// fixedShares has a division for each of the four fixed limits.
	fixedShares [4]iobudget.Shares
}

func (d *disk) step(in *policy.Input, load metrics.DiskLoad) {
	d.name = load.Name
	d.seenAt = in.Time
	reading := iobudget.Reading{
		Time: in.Time, Total: load.Read.Cost() + load.Write.Cost(),
		SafeLoad: safeLoad, Tolerance: iobudget.Level(in.Settings.Disk.QoS.StallPercent),
	}
	var batch, protected plan.Rate
	for i := range in.Pods {
		pod := &in.Pods[i]
		traffic, uses := trafficOn(pod, d.number)
		use := traffic.Read.Cost() + traffic.Write.Cost()
		switch {
		case !uses || pod.Self:
		case pod.Batch():
			batch += use
		default:
			protected += use
			reading.Symptoms = append(reading.Symptoms, iobudget.Symptom{
				ID: string(pod.Owner.UID), Name: pod.Owner.PodName(), Use: use,
				Level: iobudget.Level(pod.DiskStall(traffic, load)),
			})
		}
	}
	// A cgroup's requests count when they are submitted, and the disk's when they finish. Buffered writes are submitted
	// in bursts that take the disk seconds.
	copy(d.submitted[1:], d.submitted[:])
	d.submitted[0] = batch
	reading.Batch = min(slices.Max(d.submitted[:]), max(0, reading.Total-protected))
	reading.Suspect = reading.Batch >= max(suspectRate, suspectShare*reading.Total)
	d.budget.Step(reading)
}
