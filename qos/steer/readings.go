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

// followed is a moving mean over about a window.
func (r reading) followed(by reading) reading {
	r.weight = min(r.weight, window.Seconds())
	return r.plus(by)
}

// readings has the newest last.
type readings []reading

func (all readings) with(r reading) readings {
	return append(slices.DeleteFunc(all, func(old reading) bool { return r.from.Sub(old.from) > absence }), r)
}

// since averages up to some seconds of the latest readings that show the effect of a change.
func (all readings) since(changedAt time.Time, seconds float64) (mean reading) {
	for _, r := range slices.Backward(all) {
		if mean.weight < seconds && r.from.Sub(changedAt) >= settleTime {
			mean = mean.plus(r)
		}
	}
	return mean
}

// judged is the mean by which a change is judged. It reports whether there are enough readings for that yet.
func (all readings) judged(changedAt, now time.Time) (mean reading, enough bool) {
	mean = all.since(changedAt, judgedSeconds)
	return mean, mean.weight >= judgedSeconds || mean.weight > 0 && now.Sub(changedAt) >= window
}
