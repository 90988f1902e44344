package harm

import (
	"time"

	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/metrics"
)

func (e *examination) examineMemory() {
	if pressure := e.pod.MemoryPressure; pressure.OK {
		e.report(e.judge(measure{
			series: series{symptom: MemoryStall}, resource: Resource{Kind: Memory}, level: Level(pressure.Value),
			tolerance: tolerance{5, 0.5}, blame: e.blameByUse,
		}))
	}
}

func (e *examination) examineDisks() {
	pressure := e.pod.IOPressure
	disks := e.pod.DiskTraffic
	if len(disks) == 0 {
		disks = []metrics.DiskTraffic{{}}
	}
	for _, traffic := range disks {
		load, hasLoad := e.DiskLoads[traffic.Disk]
		stall := pressure.Value
		switch {
		case hasLoad && len(disks) > 1:
			// Pressure covers all its disks.
			stall = e.pod.DiskStall(traffic, load)
		case hasLoad:
			stall = max(stall, e.pod.DiskStall(traffic, load))
		case !pressure.OK:
			continue
		}
		e.report(e.judge(measure{
			series: series{symptom: DiskStall, disk: traffic.Disk}, resource: Resource{Kind: Disk, Disk: traffic.Disk},
			level: Level(stall), tolerance: tolerance{10, 0.5}, blame: e.blameByUse,
		}))
	}
}

// examineLink takes the direction in which batch work is busier, since a round trip does not say where it waited.
func (e *examination) examineLink() {
	trips := e.pod.Network.RoundTrips
	if trips.Mean == 0 {
		return
	}
	ways := []Resource{{Kind: Link, Direction: plan.Inbound}, {Kind: Link, Direction: plan.Outbound}}
	e.report(e.judge(measure{
		series: series{symptom: NetworkDelay}, resource: busiestWithBatch(e.Snapshot, ways),
		level: milliseconds(e.state.networkDelay(trips)), tolerance: tolerance{3, 0.5}, blame: e.blameByUse,
	}))
}

// networkDelay prefers the pings. Without them, it compares the pod's round trips with its shortest of late.
func (p *podState) networkDelay(trips metrics.RoundTrips) time.Duration {
	const forgetting = 600
	if p.quietRoundTrip == 0 || trips.Mean < p.quietRoundTrip {
		p.quietRoundTrip = trips.Mean
	}
	p.quietRoundTrip += (trips.Mean - p.quietRoundTrip) / forgetting
	if trips.Queue.OK {
		return trips.Queue.Value
	}
	return trips.Mean - p.quietRoundTrip
}

func milliseconds(d time.Duration) Level { return Level(d) / Level(time.Millisecond) }
