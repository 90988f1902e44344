package target

import (
	"time"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/qos/policy"
)

// The resources that can be limited.
const (
	cpu = iota
	disk
	network
	leverCount
)

// amounts holds millicores of CPU, and bytes a second for the others.
type amounts [leverCount]float64

const (
	// A lever's ceiling is ceilingShare of the share at which the target was last in danger. It is held for twice as
	// long each time. Where growth has already cost a window, the hold is at least lateHold.
	ceilingShare                     = 0.7
	firstHold, lateHold, longestHold = 30 * time.Second, 5 * time.Minute, 10 * time.Minute
	// Under the share nearFloor the hold is always the shortest, since minutes there get a batch pod evicted.
	nearFloor = 0.1
	// Trouble within probation of lifting a limit is put down to that.
	probation = 30 * time.Second
	// On disks and the link, batch work keeps floorShareIO of its use, and at least these rates.
	floorShareIO                    = 0.05
	leastDiskRate, leastNetworkRate = plan.MiBPerSecond, 2 * plan.MbitPerSecond
	// A resource is limited only if batch work uses leastUseOverFloor times its floor.
	leastUseOverFloor = 1.5
)

// batchUse takes the busier direction of the network.
func batchUse(in *policy.Input) amounts {
	var disks plan.Rate
	var link plan.EachWay[plan.Rate]
	for _, pod := range in.BatchPods() {
		for _, traffic := range pod.DiskTraffic {
			disks += traffic.Read.Cost() + traffic.Write.Cost()
		}
		for _, direction := range plan.Directions() {
			link[direction] += pod.Network.OffNode[direction]
		}
	}
	return amounts{float64(in.CPU.Batch), float64(disks), float64(max(link[plan.Inbound], link[plan.Outbound]))}
}

// floors is what batch work keeps, whatever a target asks for.
func floors(least api.Millicores, use amounts) amounts {
	return amounts{
		cpu:     float64(least),
		disk:    max(float64(leastDiskRate), floorShareIO*use[disk]),
		network: max(float64(leastNetworkRate), floorShareIO*use[network]),
	}
}

// lever is a limit on one resource. The zero value is none.
type lever struct {
	// The limit is share of the way from floor to full, which is what batch work used before it.
	floor, full, share float64

	ceiling     float64
	ceilingHold policy.Backoff
	liftedAt    time.Time
}

func (l *lever) on() bool { return l.full > 0 && l.share < 1 }

func (l *lever) liftedWithin(span time.Duration, now time.Time) bool {
	return l.share >= 1 && now.Sub(l.liftedAt) < span
}

func (l *lever) limit() float64 { return l.floor + l.share*(l.full-l.floor) }

// engage sets the floor as the limit, if there is none yet and batch work uses enough for that to matter.
func (l *lever) engage(use, floor float64) {
	if !l.on() && use >= leastUseOverFloor*floor {
		*l = lever{floor: floor, full: use}
	}
}

// rescale keeps the limit, and lets it grow as far as batch work has now been seen to go.
func (l *lever) rescale(use float64) {
	if use > l.full {
		l.share *= (l.full - l.floor) / (use - l.floor)
		l.full = use
	}
}

// cut halves the share, and remembers where the trouble began.
func (l *lever) cut(now time.Time, leastHold time.Duration) {
	const leastShare = 0.02
	if !l.ceilingHold.Active(now) {
		// A cut within the hold does not prolong it, or noise alone would ratchet the limit down to its floor.
		l.ceilingHold.Start(now, leastHold, longestHold)
	}
	l.ceiling = ceilingShare * l.share
	if l.ceiling < nearFloor {
		l.ceilingHold.Until = now.Add(firstHold)
	}
	l.share /= 2
	if l.share < leastShare {
		l.share = 0
	}
}

// grow reports whether the lever had room to.
func (l *lever) grow(step float64, now time.Time) bool {
	next := l.share + step
	if l.ceilingHold.Active(now) {
		next = min(next, l.ceiling)
	}
	if !l.on() || next <= l.share {
		return false
	}
	l.share = min(next, 1)
	if !l.on() {
		l.liftedAt = now
	}
	return true
}
