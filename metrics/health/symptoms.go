package health

import (
	"time"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/metrics"
)

// level reads a symptom in the last second. It reports false if that was not measured.
func (p *podState) level(symptom Symptom, s *metrics.Snapshot, pod *metrics.PodSample) (Level, bool) {
	switch symptom {
	case CPUWait:
		return Level(pod.CPUPressure.Value), pod.CPUPressure.OK
	case Throttling:
		return Level(pod.Throttled.Value), pod.Throttled.OK
	case MemoryStall:
		return Level(pod.MemoryPressure.Value), pod.MemoryPressure.OK
	case DiskStall:
		return diskStall(s, pod)
	case NetworkDelay:
		return p.networkDelay(pod.Network.RoundTrips)
	default:
		// A reading can arrive just after the pod's target has been removed.
		target, requests := pod.Overrides.LatencyTarget, s.Latencies[pod.Owner.UID].Histogram
		if target == nil || requests.Count() == 0 {
			return 0, false
		}
		return Level(100 * requests.Over(target.Target) / requests.Count()), true
	}
}

func diskStall(s *metrics.Snapshot, pod *metrics.PodSample) (level Level, ok bool) {
	level = Level(pod.IOPressure.Value)
	ok = pod.IOPressure.OK
	for _, traffic := range pod.DiskTraffic {
		if load, known := s.DiskLoads[traffic.Disk]; known {
			level = max(level, Level(pod.DiskStall(traffic, load)))
			ok = true
		}
	}
	return level, ok
}

// networkDelay prefers the pings. Without them, it compares the pod's round trips with its shortest of late.
func (p *podState) networkDelay(trips metrics.RoundTrips) (Level, bool) {
	const forgetting = 600
	if trips.Mean == 0 {
		return 0, false
	}
	if p.quietRoundTrip == 0 || trips.Mean < p.quietRoundTrip {
		p.quietRoundTrip = trips.Mean
	}
	p.quietRoundTrip += (trips.Mean - p.quietRoundTrip) / forgetting
	delay := trips.Mean - p.quietRoundTrip
	if trips.Queue.OK {
		delay = trips.Queue.Value
	}
	return Level(delay) / Level(time.Millisecond), true
}

// threshold is the level from which a second is bad.
func threshold(symptom Symptom, usual Level, pod *metrics.PodSample) Level {
	rise := func(least Level) Level { return usual + max(least, usual/2) }
	switch symptom {
	case CPUWait:
		// A service that the operator has named is held to its tail, which a little waiting already sets.
		if pod.Class != api.ClassNone {
			return rise(3)
		}
		return rise(10)
	case Throttling:
		return 10
	case MemoryStall:
		return rise(5)
	case DiskStall:
		return rise(10)
	case NetworkDelay:
		return rise(3)
	default:
		// One second has few requests, so it must be well over what the percentile allows.
		return 2 * Level(100-pod.Overrides.LatencyTarget.Percentile)
	}
}

// learn moves a usual level towards a reading: soon if that is lower, and hardly at all while batch work is blamed.
func learn(usual, level Level, cause Cause) Level {
	var seconds Level
	switch {
	case level < usual:
		seconds = 30
	case cause == "":
		seconds = 60
	case cause == Batch:
		seconds = 3600
	default:
		seconds = 600
	}
	return usual + (level-usual)/seconds
}
