// Package actions runs the one-off operations that can block, outside the loop: evictions, memory reclaim, and
// advertising lent capacity on the Node.
package actions

import (
	"context"
	"strconv"
	"time"

	"github.com/headroom-dev/headroom/internal/cgroup"
	"github.com/headroom-dev/headroom/internal/mailbox"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/sysfile"
)

// Reclaimer reclaims memory from pods.
type Reclaimer struct {
	record  func(...plan.Record)
	rounds  chan []plan.Reclaim
	failure mailbox.LastError
}

// NewReclaimer returns a Reclaimer, which drops every round until Run is called.
func NewReclaimer(record func(...plan.Record)) *Reclaimer {
	return &Reclaimer{record: record, rounds: make(chan []plan.Reclaim)}
}

// Submit starts a round of reclaim without blocking, and is called on each full tick. The round is dropped if
// the previous one is still running.
func (r *Reclaimer) Submit(round []plan.Reclaim) {
	if len(round) == 0 {
		r.failure.Set(nil)
		return
	}
	mailbox.TrySend(r.rounds, round)
}

// Err returns the error of the last reclaim. It is cleared once no reclaim is requested.
func (r *Reclaimer) Err() error { return r.failure.Get() }

// Run performs the submitted rounds until ctx ends. It may return much later, since a write can block in the
// kernel for a long time.
func (r *Reclaimer) Run(ctx context.Context, layout cgroup.Layout) {
	for {
		select {
		case <-ctx.Done():
			return
		case round := <-r.rounds:
			for _, reclaim := range round {
				r.reclaim(layout, reclaim)
			}
		}
	}
}

func (r *Reclaimer) reclaim(layout cgroup.Layout, reclaim plan.Reclaim) {
	before, after, err := layout.Reclaim(reclaim)
	if sysfile.Gone(err) {
		return
	}
	record := reclaim.Record(time.Now(), plan.ActionReclaim)
	record.Old = strconv.FormatInt(int64(before), 10)
	record.New = strconv.FormatInt(int64(after), 10)
	if err != nil {
		record.Action = plan.ActionFail
		record.Error = err.Error()
	}
	// An error that repeats is recorded once.
	changed := r.failure.Set(err)
	if changed || err == nil {
		r.record(record)
	}
}
