package metrics

import (
	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
)

const (
	// waitsPerOperation allows for the journal's requests and the cache flushes that follow a pod's own request.
	waitsPerOperation = 4
	// leastSyncStall tells a pod that syncs its writes from one that leaves them to the kernel, as a logger does.
	leastSyncStall api.Percent = 1
	// assumedSyncs is how many of a second's writes such a pod is taken to wait for. It is low, so that a busy
	// database's level has room to rise.
	assumedSyncs plan.Rate = 10
)

// DiskStall is the share of its time that a pod waits for one disk. PSI covers all disks, and also the waits for
// a lock or a journal that a throttled writer holds, which a deeper cut would only make longer. So it counts only as
// far as this disk's queue can explain it. PSI also misses the waits for ext4's journal, which are most of an fsync,
// so a writer that is seen to wait at all is taken to wait in the disk's queue for some of its writes.
func (p *PodSample) DiskStall(traffic DiskTraffic, load DiskLoad) api.Percent {
	queued := func(operations plan.Rate) api.Percent {
		return api.Percent(100 * float64(max(1, operations)) * load.Wait.Seconds())
	}
	all := queued(traffic.Read.Operations + traffic.Write.Operations)
	if !p.IOPressure.OK {
		return min(100, all)
	}
	stalled := min(p.IOPressure.Value, waitsPerOperation*all)
	if p.IOPressure.Value >= leastSyncStall {
		stalled = max(stalled, min(100, queued(min(traffic.Write.Operations+1, assumedSyncs))))
	}
	return stalled
}
