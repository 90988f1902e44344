package partition

import (
	"fmt"
	"time"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/resctrl"
)

const (
	// activeTraffic is the bytes a second below which the protected classes have nothing to lose.
	activeTraffic api.Bytes = 100e6
	// A domain is crowded above nearPeak of its peak bandwidth. Where the peak is unknown, it is crowded
	// when batch traffic is above both heavyTraffic and dominant percent of all traffic.
	nearPeak, dominant api.Percent = 80, 70
	heavyTraffic       api.Bytes   = 5e9
	// bandwidthStep is given back after each bandwidthCalm without crowding.
	bandwidthStep api.Percent = 10
	bandwidthCalm             = 5 * time.Second
)

// bandwidthCuts holds the L3 domains in which batch work's bandwidth is cut.
type bandwidthCuts struct {
	cuts map[int]bandwidthCut
	// readAt is the time of the reading that the cuts are based on.
	readAt time.Time
}

type bandwidthCut struct {
	percent api.Percent
	at      time.Time
	reason  plan.Reason
}

// step halves batch work's bandwidth in each crowded domain, and gives it back in steps.
func (r bandwidthCuts) step(reading *resctrl.Reading, config api.RDTSettings) bandwidthCuts {
	next := bandwidthCuts{cuts: map[int]bandwidthCut{}, readAt: reading.Time}
	full := config.Batch.BandwidthPercent
	if !reading.CanThrottle || config.MinBandwidthPercent >= full {
		return next
	}
	for domain, cut := range r.cuts {
		// A domain that cannot be read keeps its cut.
		_, read := reading.Groups[api.ClassBatch].Traffic[domain]
		if read && reading.Time.Sub(cut.at) >= bandwidthCalm {
			cut = bandwidthCut{
				percent: cut.percent + bandwidthStep,
				at:      reading.Time,
				reason:  plan.Reason{Rule: "memory bandwidth is no longer crowded"},
			}
		}
		if cut.percent < full {
			next.cuts[domain] = cut
		}
	}
	for domain, batch := range reading.Groups[api.ClassBatch].Traffic {
		var protected api.Bytes
		for class, use := range reading.Groups {
			if class != api.ClassBatch {
				protected += use.Traffic[domain]
			}
		}
		all := batch + protected + reading.Others[domain]
		crowded := batch > heavyTraffic && batch > dominant.OfBytes(all)
		threshold := dominant.String() + " of all"
		if peak := config.PeakBandwidth; peak > 0 {
			crowded = all > nearPeak.OfBytes(peak) && batch > all/10
			threshold = fmt.Sprintf("%v of %d MB/s", nearPeak, peak/1e6)
		}
		if crowded && protected >= activeTraffic {
			now := full
			if cut, found := r.cuts[domain]; found {
				now = cut.percent
			}
			next.cuts[domain] = bandwidthCut{max(now/2, config.MinBandwidthPercent), reading.Time, plan.Reason{
				Rule:      "batch work crowds memory bandwidth",
				Measured:  fmt.Sprintf("%d of %d MB/s in L3 domain %d", batch/1e6, all/1e6, domain),
				Threshold: threshold,
			}}
		}
	}
	return next
}

// current returns the cuts by L3 domain, and the reason for the latest.
func (r bandwidthCuts) current() (cuts map[int]api.Percent, reason plan.Reason) {
	cuts = map[int]api.Percent{}
	var latest time.Time
	for domain, cut := range r.cuts {
		cuts[domain] = cut.percent
		if cut.at.After(latest) {
			latest = cut.at
			reason = cut.reason
		}
	}
	return cuts, reason
}
