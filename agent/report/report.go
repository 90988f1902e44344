// Package report publishes what the agent sees and does, as the NodeMetric and the NodeTopology.
package report

import (
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/headroom-dev/headroom/internal/workload"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/gpu"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/qos"
)

// averagedTicks is how many full ticks current use is averaged over.
const averagedTicks = 5

// Report is the result of a full tick. It is immutable.
type Report struct {
	// Snapshots holds the snapshots of the last few full ticks, oldest first.
	Snapshots []*metrics.Snapshot
	// Decision is empty while the agent cannot decide.
	Decision *qos.Decision
	Features []api.Feature
	Config   api.ConfigStatus
	GPUs     *gpu.View
	Meter    metrics.Meter
}

// SnapshotsWith returns the Snapshots of the next report. r is nil for the first report.
func (r *Report) SnapshotsWith(latest *metrics.Snapshot) []*metrics.Snapshot {
	var earlier []*metrics.Snapshot
	if r != nil {
		earlier = r.Snapshots[max(0, len(r.Snapshots)-averagedTicks+1):]
	}
	return append(slices.Clip(earlier), latest)
}

// Snapshot returns the latest snapshot.
func (r *Report) Snapshot() *metrics.Snapshot { return r.Snapshots[len(r.Snapshots)-1] }

func (r *Report) mean(pick func(*metrics.Snapshot) metrics.Reading) metrics.Reading {
	readings := make([]metrics.Reading, len(r.Snapshots))
	for i, s := range r.Snapshots {
		readings[i] = pick(s)
	}
	return metrics.Mean(readings)
}

// Node returns the node's mean use.
func (r *Report) Node() metrics.Reading {
	return r.mean(func(s *metrics.Snapshot) metrics.Reading { return s.Node })
}

func (r *Report) system() metrics.Reading { return r.mean((*metrics.Snapshot).System) }

// Class returns the mean use of a class, and whether the class has pods now.
func (r *Report) Class(class api.Class) (metrics.Reading, bool) {
	_, found := r.Snapshot().Class(class)
	if !found {
		return metrics.Reading{}, false
	}
	return r.mean(func(s *metrics.Snapshot) metrics.Reading {
		reading, _ := s.Class(class)
		return reading
	}), true
}

// Capacity returns the node's online CPUs and its memory.
func (r *Report) Capacity() metrics.Reading {
	s := r.Snapshot()
	cpu := metrics.Maybe[api.Millicores]{Value: s.Topology.Capacity(), OK: !s.Topology.CPUs.IsEmpty()}
	return metrics.Reading{CPU: cpu, Memory: s.MemoryCapacity}
}

// PodReading is a pod's mean use.
type PodReading struct {
	Pod     *workload.Pod
	Reading metrics.Reading
}

// PodReadings has an entry for each running pod.
func (r *Report) PodReadings() (all []PodReading) {
	readings := map[types.UID][]metrics.Reading{}
	for _, past := range r.Snapshots {
		for i := range past.Pods {
			uid := past.Pods[i].Owner.UID
			readings[uid] = append(readings[uid], past.Pods[i].Reading)
		}
	}
	pods := r.Snapshot().Pods
	for i := range pods {
		if pod := &pods[i]; pod.CPU.OK {
			all = append(all, PodReading{pod.Pod, metrics.Mean(readings[pod.Owner.UID])})
		}
	}
	return all
}
