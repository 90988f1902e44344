package e2e

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/headroom-dev/headroom/test/cluster"
)

// flood starts one, which lasts until the next or the test's end.
func (e *env) flood(pod *cluster.Pod, kind, target string) {
	e.Helper()
	e.awaitListening(pod)
	e.must(pod.Flood(e.ctx, kind, target))
	// The pod may be gone by then.
	e.Cleanup(func() {
		ctx, cancel := context.WithTimeout(e.ctx, 30*time.Second)
		defer cancel()
		_ = pod.EndFlood(ctx)
	})
}

// beside is a service's latency beside a flood.
type beside struct {
	median time.Duration
	// rate is the flood's bytes a second.
	rate float64
}

func (b beside) String() string {
	return fmt.Sprintf("the service's median is %v, and the flood moves %.1f MiB/s", b.median, b.rate/mib)
}

func movesBetween(least, most float64) func(beside) bool {
	return func(b beside) bool { return b.rate > least && b.rate < most }
}

// measureBeside takes one window of a second and a half.
func (e *env) measureBeside(service, batch *cluster.Pod) (beside, error) {
	_, drainErr := service.Requests(e.ctx)
	before, beforeErr := batch.Moved(e.ctx)
	start := time.Now()
	time.Sleep(1500 * time.Millisecond)
	after, afterErr := batch.Moved(e.ctx)
	got := beside{median: time.Hour, rate: (after - before) / time.Since(start).Seconds()}
	requests, err := service.Requests(e.ctx)
	slices.SortFunc(requests, func(a, b cluster.Request) int { return cmp.Compare(a.Latency, b.Latency) })
	if len(requests) > 0 {
		got.median = requests[len(requests)/2].Latency
	}
	return got, errors.Join(drainErr, beforeErr, afterErr, err)
}

// awaitBeside waits for one good window. That shows a fixed limit, or the lack of one.
func (e *env) awaitBeside(service, batch *cluster.Pod, what string, good func(beside) bool) {
	e.Helper()
	e.await(func() error {
		got, err := e.measureBeside(service, batch)
		e.Logf("%s? %v", what, got)
		return errors.Join(err, unless(good(got), "not %s: %v", what, got))
	})
}

// expectSteady shows a controller. After its first good window, it must be good in four of the next six,
// which are not measured again.
func (e *env) expectSteady(service, batch *cluster.Pod, what string, good func(beside) bool) {
	e.Helper()
	e.awaitBeside(service, batch, what, good)
	var bad []beside
	for range 6 {
		got, err := e.measureBeside(service, batch)
		e.must(err)
		e.Logf("still %s? %v", what, got)
		if !good(got) {
			bad = append(bad, got)
		}
	}
	e.must(unless(len(bad) <= 2, "it did not stay %s: %v", what, bad))
}
