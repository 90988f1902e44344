// Package recorder writes decision records to a file, the log, Events and counters.
package recorder

import (
	"context"
	"log/slog"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/record"

	"github.com/headroom-dev/headroom/agent/state"
	"github.com/headroom-dev/headroom/internal/decisions"
	"github.com/headroom-dev/headroom/internal/mailbox"
	"github.com/headroom-dev/headroom/internal/plaintext"
	"github.com/headroom-dev/headroom/internal/plan"
)

// Options says where records go.
type Options struct {
	Log    *slog.Logger
	Events record.EventRecorder
	Store  *state.Store
	// Count is called with each record, and whether it had to be dropped.
	Count func(r plan.Record, dropped bool)
	// Revision returns the revision of the configuration in effect.
	Revision func() string
	// IsStaying reports whether a pod has neither ended nor been deleted.
	IsStaying func(types.UID) bool
}

// Recorder writes records in the background. It is safe for concurrent use.
type Recorder struct {
	Options
	podEvents *podEvents
	queue     chan plan.Record
}

// New returns a Recorder, which only queues records until Run is called.
func New(o Options) *Recorder {
	return &Recorder{Options: o, podEvents: newPodEvents(o.Events, o.IsStaying), queue: make(chan plan.Record, 1024)}
}

// Add queues records without blocking, so that a stuck disk or log cannot stop enforcement.
func (r *Recorder) Add(records ...plan.Record) {
	for _, record := range records {
		queued := mailbox.TrySend(r.queue, record)
		r.Count(record, !queued)
	}
}

// Run writes the queued records until ctx ends, and then drains the queue.
func (r *Recorder) Run(ctx context.Context) {
	for ctx.Err() == nil || len(r.queue) > 0 {
		select {
		case record := <-r.queue:
			r.handle(ctx, record)
		case <-ctx.Done():
		}
	}
}

func (r *Recorder) handle(ctx context.Context, record plan.Record) {
	// A rule or an error can quote a pod's annotation.
	record.Reason.Rule = plaintext.Line(record.Reason.Rule)
	record.Error = plaintext.Line(record.Error)
	r.Store.AppendRecord(decisions.NewEntry(record, r.Revision()))

	view := decisions.ViewOf(record)
	attrs := []slog.Attr{slog.String("policy", string(record.Policy))}
	for _, attr := range [][2]string{
		{"pod", record.Owner.PodName()},
		{"change", view.Did},
		{"file", decisions.FileOf(record)},
		{"old", record.Old},
		{"new", record.New},
		{"reason", decisions.Why(record)},
	} {
		if attr[1] != "" {
			attrs = append(attrs, slog.String(attr[0], attr[1]))
		}
	}
	if record.Owner.Name == "" && record.Cgroup != "" {
		attrs = append(attrs, slog.String("cgroup", string(record.Cgroup)))
	}
	r.Log.LogAttrs(ctx, view.Level, string(record.Action), attrs...)
	r.podEvents.emit(record)
}
