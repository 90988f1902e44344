package inprocess

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/decisions"
	"github.com/headroom-dev/headroom/internal/plan"
)

const (
	window = 3 * time.Second
	// A policy has settleTime to reach its first good window. Of those that follow, leastGood must be good.
	settleTime, leastGood = time.Minute, 0.95

	// unprotected lets batch work take the CPUs, so that a trial, a target or explain has harm to find.
	unprotected = "cpu: {qos: {enabled: false}, tail: {enabled: false}, suppress: {waitPercent: 100}}\n"
)

func syncingService() podSpec {
	return podSpec{name: "database", wantsCPU: 20, syncs: 20, mapped: true, serves: 20}
}

func callingService() podSpec { return podSpec{name: "caller", wantsCPU: 20, calls: 200, serves: 200} }

// lightService has so little weight that it gets half of what it wants beside a hog.
func lightService() podSpec {
	return podSpec{name: "service", requests: "cpu=100m", wantsCPU: 400, serves: 200}
}

// quietJob does next to nothing until a test says so.
func quietJob(name string) podSpec {
	return podSpec{name: name, class: api.ClassBatch, requests: "cpu=2", wantsCPU: 20}
}

// beside is how a service and a batch pod have done in one window.
type beside struct {
	median, p95 time.Duration
	// rate is the batch pod's on the disk and the link.
	rate plan.Rate
	cpu  api.Millicores
}

func (b beside) String() string {
	return fmt.Sprintf("median %v, p95 %v, %s, %v of CPU",
		b.median.Round(100*time.Microsecond), b.p95.Round(100*time.Microsecond), b.rate.MiB(), b.cpu)
}

func movesBetween(least, most plan.Rate) func(beside) bool {
	return func(b beside) bool { return b.rate > least && b.rate < most }
}

// rivals are a service that has clients, and a batch pod that competes with it.
type rivals struct {
	*node
	service, batch *pod
}

// startRivals starts an agent too, and gives it time to learn what is usual for the service.
func (n *node) startRivals(config string, service, batch podSpec) rivals {
	n.Helper()
	n.addClients()
	n.configure(config)
	n.start()
	r := rivals{n, n.runPod(service), n.runPod(batch)}
	n.run(15 * time.Second)
	return r
}

func (r rivals) measure() beside { return r.measureWhile(func() { r.run(window) }) }

func (r rivals) measureWhile(run func()) beside {
	r.service.latencies = nil
	started := time.Now()
	moved := r.batch.moved
	cpu := r.batch.cpu
	run()
	seconds := time.Since(started).Seconds()
	sorted := slices.Sorted(slices.Values(r.service.latencies))
	return beside{
		median: sorted[len(sorted)/2], p95: sorted[len(sorted)*95/100],
		rate: plan.Rate((r.batch.moved - moved) / seconds),
		cpu:  api.Millicores(1000 * (r.batch.cpu - cpu).Seconds() / seconds),
	}
}

// expectSettled waits for a good window, and then expects them to last.
func (r rivals) expectSettled(what string, lasting time.Duration, good func(beside) bool) {
	r.Helper()
	started := time.Now()
	for got := r.measure(); !good(got); got = r.measure() {
		if time.Since(started) > settleTime {
			r.Fatalf("not %s within %v: %v", what, settleTime, got)
		}
	}
	r.expectSteady(what, lasting, good)
}

// expectSteady fails unless nearly all windows from now on are good. Of fewer than 20, that is all.
func (r rivals) expectSteady(what string, lasting time.Duration, good func(beside) bool) {
	r.Helper()
	windows := int(lasting / window)
	var bad []string
	for i := range windows {
		if got := r.measure(); !good(got) {
			bad = append(bad, fmt.Sprintf("\nafter %v: %v", time.Duration(i)*window, got))
		}
	}
	if float64(windows-len(bad)) < leastGood*float64(windows) {
		r.Errorf("not %s in %d of %d windows: %s", what, len(bad), windows, bad)
	} else if len(bad) > 0 {
		r.Logf("%s in all but %d of %d windows: %s", what, len(bad), windows, bad)
	}
}

// expectLimitsLast replaces the agent in both ways, and restarts the batch pod's container. No window may suffer.
func (r rivals) expectLimitsLast(policy api.FeatureName, protected func(beside) bool) {
	r.Helper()
	released := len(r.recordsOf(r.batch, policy, plan.ActionRelease))
	for _, end := range []struct {
		how string
		do  func()
	}{{"a kill", r.kill}, {"an upgrade", r.stop}} {
		end.do()
		r.expectSteady("protected with no agent after "+end.how, 2*window, protected)
		if got := r.measureWhile(r.start); !protected(got) {
			r.Errorf("not protected while the next agent starts after %s: %v", end.how, got)
		}
		r.expectSteady("protected by the next agent after "+end.how, 30*time.Second, protected)
	}
	r.restartContainer(r.batch)
	r.expectSteady("protected after a container's restart", 30*time.Second, protected)
	if lapses := r.recordsOf(r.batch, policy, plan.ActionRelease)[released:]; len(lapses) > 0 {
		r.Errorf("a limit lapsed: %+v", lapses)
	}
}

// restartContainer kills a pod's container, and starts another in a new cgroup.
func (n *node) restartContainer(p *pod) {
	n.exit(p, 137)
	n.run(time.Second)
	n.api.change(func() {
		p.restarts++
		p.exitedAt = time.Time{}
		p.running = true
		n.kernel.makeCgroup(p.containerDir())
		n.kernel.spawn(p.containerDir(), p.pid, 1)
		status := &p.object.Status.ContainerStatuses[0]
		status.ContainerID = "containerd://" + p.containerID()
		status.RestartCount++
		status.State = corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: metav1.Now()}}
		n.grant(p)
	})
}

func (n *node) recordsOf(p *pod, policy api.FeatureName, action plan.Action) []decisions.Entry {
	return slices.DeleteFunc(n.records(), func(e decisions.Entry) bool {
		return e.Owner.UID != p.object.UID || e.Policy != policy || e.Action != action
	})
}

func (n *node) expectRule(p *pod, policy api.FeatureName, action plan.Action, inRule string) {
	n.Helper()
	records := n.recordsOf(p, policy, action)
	if !slices.ContainsFunc(records, func(e decisions.Entry) bool { return strings.Contains(e.Reason.Rule, inRule) }) {
		n.Errorf("%s has no %s record of %s with %q: %+v", p.name, action, policy, inRule, n.records())
	}
}

func (n *node) awaitActive(name api.FeatureName, inReason string) {
	n.Helper()
	n.await(string(name)+" active with "+inReason, 20*time.Second, func() bool {
		return n.feature(name).State == api.StateActive && strings.Contains(n.feature(name).Reason, inReason)
	})
}
