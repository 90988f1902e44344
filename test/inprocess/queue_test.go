package inprocess

import (
	"time"

	"github.com/headroom-dev/headroom/internal/plan"
)

// queue is in front of a disk, or of one direction of a link. It grows while more comes than its rate, and drains
// while less does. Once it is full, it holds every sender back alike.
type queue struct {
	rate           plan.Rate
	delay, longest time.Duration
}

// advance returns the share of what is offered that gets in.
func (q *queue) advance(offered plan.Rate, span time.Duration) (share float64) {
	work := time.Duration(float64(span) * float64(offered/q.rate))
	room := q.longest - q.delay + span
	q.delay = max(0, q.delay+min(work, room)-span)
	if work <= room {
		return 1
	}
	return float64(room) / float64(work)
}
