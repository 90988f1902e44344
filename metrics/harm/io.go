package harm

import (
	"time"

	"github.com/headroom-dev/headroom/api"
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

// examineDisks has a signal for each of the pod's disks, and one for the pressure that their queues do not explain.
// That may be a network file system, or a lock that a throttled writer holds.
func (e *examination) examineDisks() {
	stall := func(disk plan.Disk, level api.Percent, work plan.Rate) Signal {
		return e.judge(measure{
			series: series{symptom: DiskStall, disk: disk}, resource: Resource{Kind: Disk, Disk: disk},
			level: Level(level), tolerance: tolerance{10, 0.5}, work: float64(work), blame: e.blameByUse,
		})
	}
	rest := e.pod.IOPressure
	for _, traffic := range e.pod.DiskTraffic {
		load, hasLoad := e.DiskLoads[traffic.Disk]
		if !hasLoad && !rest.OK {
			continue
		}
		level := e.pod.IOPressure.Value
		if hasLoad {
			level = e.pod.DiskStall(traffic, load)
		}
		rest.Value = max(0, rest.Value-level)
		e.report(stall(traffic.Disk, level, traffic.Cost()))
	}
	if rest.OK {
		e.report(stall("", rest.Value, 0))
	}
}

// examineLink takes the direction in which batch work is busier, since a round trip does not say where it waited.
func (e *examination) examineLink() {
	// Linux waits at least this long before it sends a lost packet again.
	const lossDelay = 200 * time.Millisecond
	trips := e.pod.Network.RoundTrips
	if trips.Mean == 0 {
		return
	}
	ways := []Resource{{Kind: Link, Direction: plan.Inbound}, {Kind: Link, Direction: plan.Outbound}}
	way := busiestWithBatch(e.Snapshot, ways)
	signal := e.judge(measure{
		series: series{symptom: NetworkDelay}, resource: way, tolerance: tolerance{3, 0.5}, blame: e.blameByUse,
		level: milliseconds(e.state.networkDelay(trips)) + milliseconds(lossDelay)*Level(trips.Retransmitted)/100,
		work:  float64(e.pod.NetworkUse[plan.Inbound].Value + e.pod.NetworkUse[plan.Outbound].Value),
	})
	finding := e.findings[signal.Victim()]
	e.state.knowsQuiet = e.state.knowsQuiet || !way.BatchIsAtWork(e.Snapshot) || finding == Helped || finding == NoHelp
	if !e.state.knowsQuiet && !trips.Queue.OK {
		// Only a cut can show how much of the round trip is a queue.
		signal.Excess = milliseconds(trips.Mean)
	}
	e.report(signal)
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
