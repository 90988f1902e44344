package diskqos

import (
	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/qos/policy"
	"github.com/headroom-dev/headroom/qos/share"
)

// leastShare keeps every pod moving, since one that stands still may hold a lock that a service needs.
const leastShare = 256 * plan.KiBPerSecond

// budgetSettings divides the budget between the reads and the writes of all batch pods. Those that do not use the
// disk get a small share too, so that they cannot start with a flood.
func (d *disk) budgetSettings(in *policy.Input, limit plan.Rate, reason plan.Reason) (settings []plan.Setting) {
	if limit == 0 {
		d.shares = nil
		d.smallRequests = nil
		return nil
	}
	pods := in.BatchPods()
	var uses []share.Use
	smallRequests := map[share.User]bool{}
	add := func(user share.User, flow metrics.Flow) {
		uses = append(uses, share.Use{User: user, Rate: flow.Cost()})
		smallRequests[user] = d.smallRequests[user]
		if flow.Cost() >= leastShare {
			smallRequests[user] = flow.Cost() > flow.Bytes
		}
	}
	for _, pod := range pods {
		traffic, _ := trafficOn(pod, d.number)
		add(reader(pod), traffic.Read)
		add(writer(pod), traffic.Write)
	}
	d.smallRequests = smallRequests
	d.shares = d.shares.Divide(limit, leastShare, uses)

	for _, pod := range pods {
		read, write := reader(pod), writer(pod)
		settings = append(settings, d.podSettings(in, pod, reason, rates{
			d.shares[read], d.shares[write], d.operationLimit(read), d.operationLimit(write),
		})...)
	}
	return settings
}

// operationLimit is zero for a user of large requests. Under both kinds of limit, some kernels, such as 6.1, queue
// the rest of each split request behind all the others, and then send seconds' worth of them to the disk at once.
func (d *disk) operationLimit(user share.User) plan.Rate {
	if !d.smallRequests[user] {
		return 0
	}
	return d.shares[user] / metrics.OperationSize
}

func reader(pod *metrics.PodSample) share.User { return share.User{UID: pod.Owner.UID} }
func writer(pod *metrics.PodSample) share.User {
	return share.User{UID: pod.Owner.UID, Writes: true}
}

// rates holds the bytes read, the bytes written, the reads and the writes of a second. Zero is no limit.
type rates [4]plan.Rate

// leastRates are the lowest that the limits annotation takes.
func leastRates() rates { return rates{4 << 10, 4 << 10, 2, 2} }

func (r rates) limits(factor int) api.DiskLimits {
	for i := range r {
		r[i] *= plan.Rate(factor)
	}
	// Whole units keep the records readable.
	const kibibyte = 1 << 10
	return api.DiskLimits{
		ReadBytesPerSecond:  api.Bytes(r[0]) / kibibyte * kibibyte,
		WriteBytesPerSecond: api.Bytes(r[1]) / kibibyte * kibibyte,
		ReadIOPS:            api.IOPS(r[2]),
		WriteIOPS:           api.IOPS(r[3]),
	}
}

// fixedSettings divides disk.qos.batchLimit between the batch pods that use the disk.
func (d *disk) fixedSettings(in *policy.Input) (settings []plan.Setting) {
	limit := in.Settings.Disk.QoS.BatchLimit
	fixed := rates{
		plan.Rate(limit.ReadBytesPerSecond), plan.Rate(limit.WriteBytesPerSecond),
		plan.Rate(limit.ReadIOPS), plan.Rate(limit.WriteIOPS),
	}
	if fixed == (rates{}) {
		return nil
	}
	var pods []*metrics.PodSample
	var uses [len(fixed)][]share.Use
	for _, pod := range in.BatchPods() {
		t, found := trafficOn(pod, d.number)
		if !found {
			continue
		}
		pods = append(pods, pod)
		for i, rate := range (rates{t.Read.Bytes, t.Write.Bytes, t.Read.Operations, t.Write.Operations}) {
			uses[i] = append(uses[i], share.Use{User: reader(pod), Rate: rate})
		}
	}
	for i, whole := range fixed {
		if whole == 0 {
			d.fixedShares[i] = nil
		} else {
			d.fixedShares[i] = d.fixedShares[i].Divide(whole, leastRates()[i], uses[i])
		}
	}
	reason := plan.Reason{Rule: "this is the pod's share of disk.qos.batchLimit on the disk " + d.name}
	for _, pod := range pods {
		var own rates
		for i := range own {
			own[i] = d.fixedShares[i][reader(pod)]
		}
		settings = append(settings, d.podSettings(in, pod, reason, own)...)
	}
	return settings
}

// podSettings also limits the devices on top of the disk that the pod uses. Some of them, such as RAID 5, send their
// requests down in no pod's name.
func (d *disk) podSettings(in *policy.Input, pod *metrics.PodSample, why plan.Reason, own rates) []plan.Setting {
	traffic, uses := trafficOn(pod, d.number)
	settings := in.DiskSettings(pod, d.number, own.limits(1))
	for _, above := range traffic.Above {
		settings = append(settings, in.DiskSettings(pod, above.Device, own.limits(above.Disks))...)
	}
	for i := range settings {
		settings[i].Reason = why
		settings[i].SkipDriftCheck = pod.ReadSkipped
		if !uses {
			settings[i].EventLevel = plan.NoEvents
		}
	}
	return settings
}
