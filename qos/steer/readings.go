package steer

import (
	"slices"
	"time"

	"github.com/headroom-dev/headroom/metrics/harm"
)

const (
	// A change shows in the readings after settleTime.
	settleTime = 500 * time.Millisecond
	// An experiment is judged on judgedSeconds of readings. With few requests it takes what window has given.
	judgedSeconds = 3
	window        = harm.Window
)

// reading is one signal, or the mean of several.
type reading struct {
	from   time.Time
	excess harm.Level
	// work is the victim's throughput, and weight is in seconds.
	work, weight float64
}

func (r reading) plus(other reading) reading {
	r.weight += other.weight
	r.excess += (other.excess - r.excess) * harm.Level(other.weight/r.weight)
	r.work += (other.work - r.work) * other.weight / r.weight
	return r
}

// readings has the newest last.
type readings []reading

func (all readings) with(r reading) readings {
	return append(slices.DeleteFunc(all, func(old reading) bool { return r.from.Sub(old.from) > window }), r)
}

// since averages some seconds of the latest readings that show the effect of a change. It reports whether they suffice.
func (all readings) since(changedAt, now time.Time, seconds float64) (mean reading, enough bool) {
	for _, r := range slices.Backward(all) {
		if mean.weight < seconds && r.from.Sub(changedAt) >= settleTime {
			mean = mean.plus(r)
		}
	}
	return mean, mean.weight >= judgedSeconds || mean.weight > 0 && now.Sub(changedAt) >= window
}
