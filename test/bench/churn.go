package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/test/cluster"
)

const churnSpan = 30 * time.Minute

// level is a figure that must not grow.
type level struct {
	name     string
	read     func(series) float64
	readings []float64
}

// churn replaces pods as fast as the node can, beside 30 that stay. It compares
// each figure's median in the last third of the time with that in the first.
func (b *bench) churn(ctx context.Context) (results []result, err error) {
	named := func(name string, unit float64) func(series) float64 {
		return func(s series) float64 { return s[name] / unit }
	}
	levels := []level{
		// The collector's goal follows the live heap, and not the garbage of the moment.
		{name: "heap goal, KiB", read: named("go_memstats_next_gc_bytes", 1024)},
		{name: "RSS, KiB", read: named("process_resident_memory_bytes", 1024)},
		{name: "goroutines", read: named("go_goroutines", 1)},
		{name: "open files", read: named("process_open_fds", 1)},
		{name: "series", read: func(s series) float64 { return float64(len(s)) }},
		{name: "state but records, KiB", read: func(series) float64 { return stateSize(false) / 1024 }},
	}
	if err := inTurn(
		func() error { return b.install(ctx) },
		func() error { return b.startAgent(ctx, everything) },
		func() error { return b.addReplicas(ctx, 30) },
	); err != nil {
		return nil, err
	}
	var records float64
	pods := 0
	for start := time.Now(); time.Since(start) < churnSpan; {
		wave := []*corev1.Pod{
			b.replica(api.ClassLatency), b.replica(api.ClassLatency),
			b.replica(api.ClassBatch), b.replica(api.ClassBatch),
			b.replica(api.ClassNone),
		}
		if pods%50 == 0 {
			name := fmt.Sprint("exclusive-", pods)
			exclusive := cluster.Workload{Name: name, Class: api.ClassExclusive, Request: "1", Limit: "1"}
			wave[4] = exclusive.Manifest(b.node)
		}
		remove := []string{"delete", "pods"}
		for _, pod := range wave {
			remove = append(remove, pod.Name)
		}
		_, startErr := b.node.Start(ctx, wave...)
		now, seriesErr := b.series(ctx)
		_, err := cluster.Run(ctx, "kubectl", remove...)
		if err := errors.Join(startErr, seriesErr, err); err != nil {
			return nil, err
		}
		for i, l := range levels {
			levels[i].readings = append(levels[i].readings, l.read(now))
		}
		pods += len(wave)
		records = max(records, stateSize(true))
	}
	const name = "churn"
	results = append(results, result{name: name, figure: "pods replaced", measured: fmt.Sprint(pods)})
	for _, l := range levels {
		thirds := slices.Collect(slices.Chunk(l.readings, (len(l.readings)+2)/3))
		first := medianOf(thirds[0])
		last := medianOf(thirds[2])
		results = append(results, result{
			name, l.name, fmt.Sprintf("%.0f", first), fmt.Sprintf("%.0f", last),
			"<= 1.1x", first > 0 && last <= 1.1*first,
		})
	}
	results = append(results, result{
		name, "records at their largest", "", fmt.Sprintf("%.1f MiB", records/(1<<20)),
		"two files of 4 MiB", records < 8.1*(1<<20),
	})
	return results, errors.Join(b.node.AgentRestarts(ctx, 0), b.emptyNode(ctx))
}

// stateSize sums the files of records, or else all the others.
func stateSize(records bool) (bytes float64) {
	files, _ := filepath.Glob("/var/lib/headroom/*")
	for _, file := range files {
		if info, err := os.Stat(file); err == nil && strings.Contains(file, ".jsonl") == records {
			bytes += float64(info.Size())
		}
	}
	return bytes
}
