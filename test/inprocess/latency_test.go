package inprocess

import (
	"testing"
	"time"

	"github.com/headroom-dev/headroom/api"
)

func (r rivals) setPlainTarget() {
	r.annotate(r.service, api.LatencyTargetKey, "{port: 8080, percentile: 95, target: 10ms}")
}

func TestATargetWithNoMetricSteersAndAStallIsHarm(t *testing.T) {
	simulate(t, func(n *node) {
		n.addPrograms()
		u := n.addUser()
		r := n.takeTheCPUs()
		r.setPlainTarget()
		r.expectSettled("within the target", 2*time.Minute, func(b beside) bool {
			return b.p95 < 10*time.Millisecond && b.cpu > 0.4*nodeCPU
		})
		r.expectHeldInAStall(rivals.setPlainTarget)
		u.says("headroom explain pod service", "served 100% of its requests over its latency target")
	})
}

func TestAnOwnerSeesItsOwnLatencyAndNoOthers(t *testing.T) {
	simulate(t, func(n *node) {
		n.addPrograms()
		u := n.addUser()
		n.addNamespaces("neighbours")
		culprit := quietJob("culprit")
		culprit.namespace = "neighbours"
		// Nothing limits batch work for the target.
		r := n.startRivals(unprotected+"latencyTarget: {enabled: false}", lightService(), culprit)
		r.setPlainTarget()
		n.runPod(podSpec{name: "rpc", class: api.ClassLatency, wantsCPU: 20, serves: 50, multiplexes: true})
		other := n.runPod(podSpec{
			name: "ledger", namespace: "neighbours", class: api.ClassLatency, wantsCPU: 20, serves: 70,
		})
		n.runIdle(time.Until(time.Now().Truncate(time.Minute).Add(2 * time.Minute)))
		r.batch.wantsCPU = 8 * nodeCPU
		n.runIdle(20 * time.Second)
		r.batch.wantsCPU = 20
		n.runIdle(70 * time.Second)

		if use := n.api.report.Pods[r.service.object.UID].Requests; *use.PerSecond != 200 ||
			*use.P50Microseconds < 1900 || *use.P50Microseconds > 2100 || *use.P99Microseconds > 2700 {
			n.Errorf("it has %d requests a second, with a p50 of %d µs", *use.PerSecond, *use.P50Microseconds)
		}
		for _, who := range []string{"", " --as owner"} {
			says := u.says("headroom top pods"+who, "REQUESTS/S P99", " 200 2.", "? rpc: port 8080 is not measurable") +
				u.says("headroom explain pod service"+who, "its target, p95 under 10ms, was met in 75% of 4 minutes",
					"p99 latency", "Target ··x· x missed") +
				u.says("headroom explain pod rpc"+who, "Latency: port 8080 is not measurable, since it speaks HTTP/2")
			if who != "" {
				says += u.says("headroom report"+who, "Headroom report on default", "default/Pod/service<td>199", "75%")
				n.expectNotIn(says, append(identifiers(other), identifiers(r.batch)...)...)
			}
		}
		u.refuses("headroom top pods -n neighbours --as owner", "forbidden")
		u.expectNoneLeft("historyrequests")
		n.expectIn(u.series(),
			`headroom_pod_requests_per_second{namespace="neighbours",pod="ledger",workload="Pod/ledger"} 70`,
			`headroom_pod_latency_target_met{namespace="default",pod="service",workload="Pod/service"} 0`)
	})
}

func TestATrialMeasuresRequestsWithNoTarget(t *testing.T) {
	simulate(t, func(n *node) {
		n.addPrograms()
		u := n.addUser()
		r := n.takeTheCPUs()
		n.mark(api.ClassLatency, r.service)
		u.says("headroom trial pod service --duration=40s", "p99 latency", "default/hog")
	})
}
