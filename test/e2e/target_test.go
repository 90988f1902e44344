package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/test/cluster"
)

func latencyTarget(target string) string {
	return fmt.Sprintf("{metric: request_duration_seconds, port: 8080, percentile: p95, target: %s}", target)
}

func TestLatencyTargets(t *testing.T) {
	on(t, "host", func(e *env) {
		service, batch := e.startRivals()
		e.override(service, api.LatencyTargetKey, latencyTarget("10ms"))
		e.awaitFeature(api.FeatureLatencyTarget, api.StateActive, "batch work is limited for default/"+service.Name)
		e.awaitRecord(batch, "set", "about to miss its latency target")

		// A request takes 2 ms of CPU, so nothing can meet this.
		e.override(service, api.LatencyTargetKey, "")
		e.awaitFeature(api.FeatureLatencyTarget, api.StateActive, "no pod has")
		e.override(service, api.LatencyTargetKey, latencyTarget("1ms"))
		e.awaitEvent(service.Name, "LatencyTargetIgnored", "even while batch work is idle or held down")
		e.awaitFree(batch)

		e.override(service, api.LatencyTargetKey, "{metric: absent_seconds, port: 8080, target: 1ms}")
		e.awaitEvent(service.Name, "LatencyTargetIgnored", "has no series absent_seconds_bucket")
	})
}

// steering is a service whose target a flood makes it miss.
type steering struct {
	service, batch *cluster.Pod
	target         time.Duration
	// capacity is the bytes a second of the link or the disk.
	capacity float64
}

// expectSteering starts with a flood that no other policy holds.
func (e *env) expectSteering(s steering) {
	e.Helper()
	e.awaitBeside(s.service, s.batch, "over the target", func(b beside) bool { return b.median > s.target })
	e.override(s.service, api.LatencyTargetKey, latencyTarget(s.target.String()))
	e.awaitRecord(s.batch, "set", "about to miss its latency target")
	e.awaitBeside(s.service, s.batch, "within the target", func(b beside) bool {
		return b.p95 < s.target && b.rate > 0.2*s.capacity
	})
	e.awaitFeature(api.FeatureLatencyTarget, api.StateActive, "batch work is limited for default/"+s.service.Name)

	e.override(s.service, api.LatencyTargetKey, "")
	e.awaitBeside(s.service, s.batch, "over it again", func(b beside) bool { return b.median > s.target })
}

// The service calls a server on the far host, so its own histogram includes the link's queue.
func TestALatencyTargetSteersTheLink(t *testing.T) {
	on(t, "host", func(e *env) {
		e.configure("network: {qos: {delay: 1s}}")
		e.farClient()
		caller := cluster.Workload{Name: "caller", Args: []string{"-ask=" + cluster.FarAddress, "-rate=200"}}
		pods := e.startAll(caller.Manifest(e.node), batchPod("upload", "").Manifest(e.node))
		e.awaitListening(pods[0])
		e.flood(pods[1], "send", cluster.FarAddress)
		e.expectSteering(steering{service: pods[0], batch: pods[1], target: 10 * time.Millisecond, capacity: linkRate})
	})
}

func TestALatencyTargetSteersTheDisk(t *testing.T) {
	if !long() {
		t.Skip("needs LONG=1")
	}
	on(t, "guest", func(e *env) {
		e.configure("disk: {qos: {stallPercent: 100}}")
		syncing := cluster.Workload{Name: "journal", Args: []string{"-sync=" + cluster.MappedFolder, "-rate=20"}}
		pods := e.startAll(cluster.MountVolume(syncing.Manifest(e.node)),
			cluster.MountVolume(batchPod("restore", "").Manifest(e.node)))
		e.awaitListening(pods[0])
		e.flood(pods[1], "direct", cluster.VolumeFolder)
		e.expectSteering(steering{service: pods[0], batch: pods[1], target: 250 * time.Millisecond, capacity: 50 * mib})
	})
}
