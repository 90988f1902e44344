package main

import (
	"encoding/json"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// request is one that has been served. Its latency counts from the planned arrival.
type request struct {
	Planned time.Time
	Latency time.Duration
}

// requestSource hands out each served request once.
type requestSource interface {
	drain() ([]request, error)
}

// drainAll returns JSON.
func drainAll(sources []requestSource) (string, error) {
	var all []request
	for _, source := range sources {
		requests, err := source.drain()
		if err != nil {
			return "", err
		}
		all = append(all, requests...)
	}
	text, err := json.Marshal(all)
	return string(text), err
}

// requestLog is a ring that one thread writes without the Go runtime's help.
type requestLog struct {
	// planned is on the monotonic clock. Both are in nanoseconds.
	entries []struct{ planned, latency int64 }
	written atomic.Int64
	drained int64
	// every, if it is above 1, asks the writer to leave out all but one arrival in so many.
	every atomic.Int64
}

// logsAmong leaves out the sources that read another program's results.
func logsAmong(sources []requestSource) (logs []*requestLog) {
	for _, source := range sources {
		if log, ok := source.(*requestLog); ok {
			logs = append(logs, log)
		}
	}
	return logs
}

// newRequestLog has room for a minute of requests. It keeps the latest if it is drained less often.
func newRequestLog(rate int) *requestLog {
	l := &requestLog{entries: make([]struct{ planned, latency int64 }, 60*rate)}
	// A page fault at the first use would be measured as latency.
	for i := range l.entries {
		l.entries[i].latency = -1
	}
	return l
}

//go:nosplit
func (l *requestLog) add(planned, latency int64) {
	entry := &l.entries[l.written.Load()%int64(len(l.entries))]
	entry.planned = planned
	entry.latency = latency
	l.written.Add(1)
}

// recentLatencies are those of the requests that ended within the last cycle.
func recentLatencies(logs []*requestLog) (all []int64) {
	since := clock(unix.CLOCK_MONOTONIC) - int64(cycle)
	for _, l := range logs {
		size := int64(len(l.entries))
		written := l.written.Load()
		for i := written - 1; i >= max(0, written-size); i-- {
			entry := l.entries[i%size]
			if entry.planned+entry.latency < since {
				break
			}
			all = append(all, entry.latency)
		}
	}
	return all
}

func (l *requestLog) drain() ([]request, error) {
	boot := time.Now().Add(-time.Duration(clock(unix.CLOCK_MONOTONIC)))
	size := int64(len(l.entries))
	written := l.written.Load()
	var requests []request
	for i := max(l.drained, written-size); i < written; i++ {
		entry := l.entries[i%size]
		requests = append(requests, request{boot.Add(time.Duration(entry.planned)), time.Duration(entry.latency)})
	}
	l.drained = written
	return requests, nil
}
