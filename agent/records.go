package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/record"

	"github.com/headroom-dev/headroom/cgroup"
)

// decisionsLimit is the size at which the file of records is rotated. One older file is kept.
const decisionsLimit = 4 << 20

// recorder turns decision records into their views: a file, log lines, Events
// and counters.
type recorder struct {
	log       *slog.Logger
	events    record.EventRecorder
	store     *store
	telemetry *telemetry
	queue     chan cgroup.Record
}

func newRecorder(log *slog.Logger, events record.EventRecorder, s *store, t *telemetry) *recorder {
	return &recorder{log: log, events: events, store: s, telemetry: t, queue: make(chan cgroup.Record, 1024)}
}

// add never waits: a stuck disk or log must not stop enforcement.
func (r *recorder) add(records []cgroup.Record) {
	for _, record := range records {
		r.telemetry.decisions.WithLabelValues(string(record.Policy), string(record.Action)).Inc()
		if !offer(r.queue, record) {
			r.telemetry.dropped.Inc()
		}
	}
}

func (r *recorder) run(ctx context.Context) {
	for {
		select {
		case record := <-r.queue:
			r.handle(ctx, record)
		case <-ctx.Done():
			for len(r.queue) > 0 {
				r.handle(ctx, <-r.queue)
			}
			return
		}
	}
}

func (r *recorder) handle(ctx context.Context, record cgroup.Record) {
	_ = r.store.note(decisionsFile, r.append(record))

	level, kind, reason, verb := slog.LevelInfo, corev1.EventTypeNormal, "", ""
	switch record.Action {
	case cgroup.ActionSet:
		reason, verb = "Limited", "changed"
	case cgroup.ActionRelease:
		reason, verb = "Released", "restored"
	case cgroup.ActionObserve:
		reason, verb = "WouldLimit", "would change"
	case cgroup.ActionFail:
		level, kind, reason, verb = slog.LevelError, corev1.EventTypeWarning, "WriteFailed", "could not change"
	case cgroup.ActionAdjust, cgroup.ActionObserveAdjust:
		// A budget can move every second.
		level = slog.LevelDebug
	case cgroup.ActionRepair:
	}

	attrs := []slog.Attr{slog.String("policy", string(record.Policy)), slog.String("cgroup", string(record.Cgroup))}
	if record.Owner.Name != "" {
		attrs[1] = slog.String("pod", record.Owner.Namespace+"/"+record.Owner.Name)
	}
	file, why := record.File, record.Reason.String()
	if record.Owner.Container != "" {
		file += " of container " + record.Owner.Container
	}
	if record.Error != "" {
		why = record.Error
	}
	r.log.LogAttrs(ctx, level, string(record.Action), append(attrs,
		slog.String("file", file), slog.String("old", record.Old), slog.String("new", record.New), slog.String("reason", why))...)
	if reason != "" && record.Owner.Name != "" {
		r.events.Event(podReference(record.Owner), kind, reason,
			fmt.Sprintf("%s %s %s from %q to %q: %s", record.Policy, verb, file, record.Old, record.New, why))
	}
}

func (r *recorder) append(record cgroup.Record) error {
	path := r.store.path(decisionsFile)
	if info, err := os.Stat(path); err == nil && info.Size() >= decisionsLimit {
		if err := os.Rename(path, path+".1"); err != nil {
			return err
		}
	}
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	line := struct {
		Version int `json:"version"`
		cgroup.Record
	}{formatVersion, record}
	return errors.Join(json.NewEncoder(f).Encode(line), f.Close())
}
