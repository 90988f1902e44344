package e2e

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/headroom-dev/headroom/api"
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

// beside is how a service and a flood fare together.
type beside struct {
	median, p95 time.Duration
	// rate is the flood's bytes a second.
	rate float64
}

func movesBetween(least, most float64) func(beside) bool {
	return func(b beside) bool { return b.rate > least && b.rate < most }
}

// awaitBeside measures for three seconds at a time, until a result is good.
func (e *env) awaitBeside(service, batch *cluster.Pod, what string, good func(beside) bool) {
	e.Helper()
	e.await(func() error {
		_, drainErr := service.Requests(e.ctx)
		before, beforeErr := batch.Moved(e.ctx)
		start := time.Now()
		time.Sleep(3 * time.Second)
		after, afterErr := batch.Moved(e.ctx)
		got := beside{median: time.Hour, p95: time.Hour, rate: (after - before) / time.Since(start).Seconds()}
		requests, err := service.Requests(e.ctx)
		slices.SortFunc(requests, func(a, b cluster.Request) int { return int(a.Latency - b.Latency) })
		if len(requests) > 0 {
			got.median = requests[len(requests)/2].Latency
			got.p95 = requests[len(requests)*95/100].Latency
		}
		e.Logf("%s? The service's median is %v and its p95 %v, and the flood moves %.1f MiB/s",
			what, got.median, got.p95, got.rate/mib)
		return errors.Join(drainErr, beforeErr, afterErr, err, unless(good(got), "not %s: %+v", what, got))
	})
}

// killAgent sends SIGKILL, and waits for the next agent.
func (e *env) killAgent() {
	e.Helper()
	e.signal(new(e.agent()), "KILL")
	e.restarts++
	e.await(func() error { return e.node.AgentRestarts(e.ctx, e.restarts) })
	e.awaitAgent()
}

// upgradeAgent replaces the agent's pod, as a new version of the chart does.
func (e *env) upgradeAgent() {
	e.Helper()
	e.kubectl("delete", "pod", "--namespace", cluster.Namespace, e.agent().Name)
	e.awaitAgent()
	e.restarts = 0
}

// expectNoRelease fails if a policy has lifted a limit.
func (e *env) expectNoRelease(policy api.FeatureName) {
	e.Helper()
	for _, record := range e.records() {
		if strings.Contains(record, `"action":"release"`) && strings.Contains(record, `"policy":"`+string(policy)) {
			e.Errorf("a limit lapsed: %s", record)
		}
	}
}
