package qos

import (
	"hash/crc32"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/cgroup"
	"github.com/headroom-dev/headroom/metrics"
)

// threadCheckSeconds is how often a container's threads are checked for one that lacks our setting.
// New threads inherit it, so only the runtime's own, as for kubectl exec, do.
const threadCheckSeconds = 60

// shortSlices is for services that share CPUs with batch work. However low its weight, a batch thread that
// has just been given a CPU may keep it until the next tick, unless the thread that wakes has a shorter slice.
func shortSlices(s *metrics.Snapshot, pod *metrics.PodSample) []cgroup.Setting {
	if pod.Class != api.ClassLatency && pod.Class != api.ClassPinned {
		return nil
	}
	return threadSettings(s, pod, cgroup.ShortSlices(), cgroup.Reason{Rule: "a service preempts other work as it wakes"})
}

// threadSettings claims a thread attribute in each of a pod's containers. They take turns to be checked.
func threadSettings(s *metrics.Snapshot, pod *metrics.PodSample, value cgroup.Value, reason cgroup.Reason) (settings []cgroup.Setting) {
	for _, c := range pod.Running {
		// The sandbox does no work.
		if c.Name == "" {
			continue
		}
		turn := int64(crc32.ChecksumIEEE([]byte(c.ID)))
		due := s.Full && (s.Time.Unix()+turn)%threadCheckSeconds == 0
		settings = append(settings, cgroup.Setting{
			Cgroup: c.Cgroup, Value: value, Owner: ownerOf(pod, c.Name), Reason: reason,
			Unhurried: !due, Notice: cgroup.NoticeNone,
		})
	}
	return settings
}
