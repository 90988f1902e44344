package policy

import (
	"hash/crc32"

	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/metrics"
)

// ThreadCheckSeconds is how often a container's threads are checked for one that lacks our setting.
// New threads inherit it, so only those that the runtime starts, as for kubectl exec, can lack it.
const ThreadCheckSeconds = 60

// ThreadSettings sets a thread attribute in each of a pod's containers. They take turns to be checked for drift.
func (in *Input) ThreadSettings(pod *metrics.PodSample, value plan.Value, reason plan.Reason) []plan.Setting {
	var settings []plan.Setting
	for _, c := range pod.Running {
		// The sandbox does no work.
		if c.Name == "" {
			continue
		}
		turn := int64(crc32.ChecksumIEEE([]byte(c.ID)))
		due := in.Full && (in.Time.Unix()+turn)%ThreadCheckSeconds == 0
		settings = append(settings, plan.Setting{
			Cgroup: c.Cgroup, Value: value, Owner: pod.Owner.WithContainer(c.Name), Reason: reason,
			SkipDriftCheck: !due, EventLevel: plan.NoEvents,
		})
	}
	return settings
}
