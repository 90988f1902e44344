package bpf

import "time"

// Buckets is how many a Histogram has. programs/histogram.h fills them.
const Buckets = 106

const tick = 256 * time.Nanosecond

// Histogram counts times. Its last bucket has no bound.
type Histogram [Buckets]uint32

// Bound is the time at which a bucket ends.
func Bound(bucket int) time.Duration {
	return time.Duration(4+bucket%4) << (bucket / 4) * tick
}

// since is right even after a counter has wrapped.
func (h *Histogram) since(before *Histogram) (added Histogram) {
	for i := range h {
		added[i] = h[i] - before[i]
	}
	return added
}
