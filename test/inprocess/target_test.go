package inprocess

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
)

func (r rivals) setTarget(target time.Duration) {
	const annotation = "{metric: request_duration_seconds, port: 8080, percentile: p95, target: %v}"
	r.annotate(r.service, api.LatencyTargetKey, fmt.Sprintf(annotation, target))
}

func (r rivals) removeTarget() {
	r.update(r.service, func(p *corev1.Pod) { delete(p.Annotations, api.LatencyTargetKey) })
	r.awaitActive(api.FeatureLatencyTarget, "no pod has")
}

// expectSteering starts with harm that no other policy prevents. productive is what batch work must keep.
func (r rivals) expectSteering(policy api.FeatureName, target time.Duration, productive func(beside) bool) {
	r.Helper()
	over := func(b beside) bool { return b.median > target }
	r.expectSettled("over the target", 15*time.Second, over)
	r.setTarget(target)
	r.expectSettled("within the target", 8*time.Minute, func(b beside) bool { return b.p95 < target && productive(b) })
	r.expectRule(r.batch, policy, plan.ActionSet, "about to miss its latency target")
	r.awaitActive(api.FeatureLatencyTarget, "batch work is limited for default/"+r.service.name)
	r.removeTarget()
	r.expectSettled("over it again", 15*time.Second, over)
}

func (n *node) takeTheCPUs() rivals {
	n.Helper()
	r := n.startRivals(unprotected, lightService(), quietJob("hog"))
	r.batch.wantsCPU = 4 * nodeCPU
	return r
}

func TestALatencyTargetSteersTheCPU(t *testing.T) {
	simulate(t, func(n *node) {
		productive := func(b beside) bool { return b.cpu > 0.4*nodeCPU }
		n.takeTheCPUs().expectSteering(api.FeatureCPUSuppress, 10*time.Millisecond, productive)
	})
}

func TestALatencyTargetSteersTheLink(t *testing.T) {
	simulate(t, func(n *node) {
		n.addLink()
		r := n.startRivals("network: {qos: {delay: 1s}}", callingService(), quietJob("upload"))
		r.batch.transfers = flowing(plan.Outbound)
		productive := func(b beside) bool { return b.rate > 0.4*linkRate }
		r.expectSteering(api.FeatureNetworkQoS, 10*time.Millisecond, productive)
	})
}

func TestALatencyTargetSteersTheDisk(t *testing.T) {
	simulate(t, func(n *node) {
		r := n.floodDisk("disk: {qos: {stallPercent: 100}}")
		productive := func(b beside) bool { return b.rate > 0.4*diskRate }
		r.expectSteering(api.FeatureDiskQoS, 250*time.Millisecond, productive)
	})
}

func TestATargetThatCannotBeMetOrReadIsIgnored(t *testing.T) {
	simulate(t, func(n *node) {
		r := n.takeTheCPUs()
		r.setTarget(requestCPU / 2)
		n.await("an Event", 2*time.Minute, func() bool {
			return strings.Contains(strings.Join(n.events("service"), "\n"), "LatencyTargetIgnored")
		})
		n.expectEvent("service", "LatencyTargetIgnored", "even while batch work is idle or held down")
		r.expectSettled("free", 30*time.Second, func(b beside) bool { return b.cpu > 0.9*nodeCPU })

		n.annotate(r.service, api.LatencyTargetKey, "{metric: absent_seconds, port: 8080, target: 1ms}")
		n.run(30 * time.Second)
		n.expectEvent("service", "LatencyTargetIgnored", "has no series absent_seconds_bucket")
	})
}

func TestExplainSaysWhatWasTriedForAPod(t *testing.T) {
	simulate(t, func(n *node) {
		u := n.addUser()
		n.takeTheCPUs().setTarget(10 * time.Millisecond)
		n.run(30 * time.Second)
		n.awaitNextReport()
		u.says("headroom explain pod service", "CPUSuppress is Active: batch work is ",
			"about to miss its latency target; ", "a limit on the CPU", "(default/service served ")
	})
}
