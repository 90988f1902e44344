package e2e

import (
	"fmt"
	"net/http"
	"path"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/test/cluster"
)

const (
	linkMegabits = 50
	linkRate     = linkMegabits * 1e6 / 8
	// statedLink gives batch pods limits at once, with no flood.
	statedLink = "network: {qos: {linkRate: 50M}}\n"
)

// farClient has the far host send requests to the service, until the test ends.
func (e *env) farClient() *cluster.Pod {
	e.Helper()
	e.must(cluster.SetLinkRate(e.ctx, linkMegabits))
	e.awaitListening(e.service)
	client, stop, err := cluster.StartFar(e.ctx, "-ask="+e.service.Status.PodIP, "-rate=200")
	e.must(err)
	e.Cleanup(stop)
	return client
}

// sandbox returns the process that holds a pod's network namespace. It is the one that has no flag.
func (e *env) sandbox(pod *cluster.Pod) (pid string) {
	e.Helper()
	const script = `for pid in $(cat %s/*/cgroup.procs 2>/dev/null); do
		[ "$(tr -d '\0' </proc/$pid/cmdline)" != /workload ] || echo $pid; done 2>/dev/null`
	e.await(func() error {
		pid = e.sh(script, path.Dir(e.node.QuotaFile(pod.Cgroup)))
		return unless(pid != "", "%s has no sandbox", pod.Name)
	})
	return pid
}

func (e *env) inNetworkOf(pod *cluster.Pod, script string) string {
	e.Helper()
	return e.sh("nsenter --net --target %s bash -ec '%s'", e.sandbox(pod), script)
}

// shaping lists the devices, qdiscs and filters of pods.
func (e *env) shaping(pods ...*cluster.Pod) (text string) {
	e.Helper()
	for _, pod := range pods {
		text += e.inNetworkOf(pod,
			"ip -brief link; tc qdisc; tc filter show dev eth0 ingress; tc filter show dev eth0 egress")
	}
	return text
}

func (e *env) awaitShaped(pod *cluster.Pod) {
	e.Helper()
	e.await(func() error {
		return unless(strings.Contains(e.shaping(pod), "Redirect to device headroom-out"), "%s has no limit", pod.Name)
	})
}

// shapedPackets counts those that have gone through the pod's outbound limit.
func (e *env) shapedPackets(pod *cluster.Pod) int {
	e.Helper()
	count, err := strconv.Atoi(strings.Fields(e.inNetworkOf(pod, "grep headroom-out: /proc/net/dev"))[10])
	e.must(err)
	return count
}

func isDelayed(b beside) bool   { return b.median > 10*time.Millisecond }
func isProtected(b beside) bool { return b.median < 5*time.Millisecond && b.rate > 0.5*linkRate }

func TestNetworkQoS(t *testing.T) {
	on(t, "host", func(e *env) {
		e.configure("mode: observe")
		client := e.farClient()
		spec := cluster.Workload{Name: "sender", Class: api.ClassBatch, Args: []string{"-spin=0"}}
		batch := e.start(spec.Manifest(e.node))
		nodesQdiscs := e.sh("tc qdisc")
		untouched := e.shaping(batch, e.service)

		e.flood(batch, "send", cluster.FarAddress)
		e.awaitBeside(client, batch, "delayed", isDelayed)
		e.awaitRecord(batch, "would-set", "were delayed")
		if e.shaping(batch, e.service) != untouched {
			e.Errorf("observe mode has changed a pod: %s", e.shaping(batch, e.service))
		}

		e.configure("")
		e.awaitBeside(client, batch, "protected from a sender", isProtected)
		e.awaitFeature(api.FeatureNetworkQoS, api.StateActive, "Mbit/s outbound")
		e.awaitReport(func(s api.NodeMetricStatus) error {
			sent := s.Pods[batch.UID].NetworkTransmitted
			return unless(sent != nil && sent.Value() > mib, "the sender is reported with %v", sent)
		})
		e.says("headroom top pods -o wide --sort-by network", "NET-IN,OUT", "Mi/s")
		address := "http://" + e.agent().Status.PodIP + ":9753/metrics"
		series, err := cluster.Scrape(e.ctx, address, e.cluster.Config.BearerToken)
		e.must(err)
		if !strings.Contains(series, `headroom_pod_network_transmitted_bytes_per_second{uid="`+string(batch.UID)) {
			e.Errorf("the sender has no series: %s", series)
		}
		if now := e.sh("tc qdisc"); now != nodesQdiscs {
			e.Errorf("the node's qdiscs were\n%s\nand are\n%s", nodesQdiscs, now)
		}
		e.flood(batch, "receive", cluster.FarAddress)
		e.awaitFeature(api.FeatureNetworkQoS, api.StateActive, "Mbit/s inbound")
		e.awaitBeside(client, batch, "protected from a receiver", isProtected)

		for _, replace := range []func(){e.killAgent, e.upgradeAgent} {
			replace()
			e.awaitBeside(client, batch, "protected by the next agent", isProtected)
		}
		e.expectNoRelease(api.FeatureNetworkQoS)

		e.must(batch.EndFlood(e.ctx))
		e.configure("network: {qos: {enabled: false}}")
		e.await(func() error { return unless(e.shaping(batch, e.service) == untouched, "%s", e.shaping(batch)) })
	})
}

func TestNetworkLimitsLeaveOtherTrafficAlone(t *testing.T) {
	on(t, "host", func(e *env) {
		e.configure(statedLink)
		client := e.farClient()
		spec := cluster.Workload{Name: "capped", Class: api.ClassBatch, Args: []string{"-spin=0"}}
		capped := spec.Manifest(e.node)
		capped.Annotations["kubernetes.io/egress-bandwidth"] = "20M"
		spec.Name = "on-host"
		onHost := spec.Manifest(e.node)
		onHost.Spec.HostNetwork = true
		pods := e.startAll(capped, onHost)
		batch := e.bestEffort
		e.mark(batch)
		e.awaitShaped(batch)
		e.awaitEvent(pods[1].Name, "LimitRefused", "it has hostNetwork")

		before := e.shapedPackets(batch)
		send := func(port string) {
			e.inNetworkOf(batch, "for _ in {1..20}; do echo >/dev/udp/"+cluster.FarAddress+"/"+port+"; done")
		}
		send("53")
		// This comes from the node, as a probe does.
		e.control(batch, http.MethodGet, "/ready")
		if passed := e.shapedPackets(batch) - before; passed > 0 {
			e.Errorf("%d packets of DNS or a probe went through the limit", passed)
		}
		send("54")
		e.await(func() error { return unless(e.shapedPackets(batch) >= before+20, "other packets pass the limit by") })

		e.flood(batch, "send", e.proxy.Status.PodIP)
		e.awaitBeside(client, batch, "free on the node", func(b beside) bool { return b.rate > 3*linkRate })
		e.must(batch.EndFlood(e.ctx))

		// The runtime gives the plugin's limit a burst of 512 MiB, which only traffic on the node can use up quickly.
		atPluginsLimit := movesBetween(0.3*linkRate, 0.5*linkRate)
		e.awaitShaped(pods[0])
		for _, target := range []string{e.proxy.Status.PodIP, cluster.FarAddress} {
			e.flood(pods[0], "send", target)
			e.awaitBeside(client, pods[0], "held by the bandwidth plugin", atPluginsLimit)
		}

		if strings.Contains(strings.Join(e.records(), "\n"), `"old":"incomplete"`) {
			e.Error("a limit has lost its filters")
		}

		// The kubelet takes most of a minute over this.
		if long() {
			e.must(pods[0].EndFlood(e.ctx))
			e.replaceSandbox(pods[0])
			e.awaitShaped(pods[0])
		}
	})
}

// replaceSandbox gives a pod a new network namespace.
func (e *env) replaceSandbox(pod *cluster.Pod) {
	e.Helper()
	old := e.sandbox(pod)
	e.sh("kill -KILL %s", old)
	e.await(func() error { return unless(e.sandbox(pod) != old, "the pod has no new sandbox") })
	e.Log("the pod has a new sandbox")
}

// The kernel keeps queued packets that a lower rate's bucket can never hold.
func TestALoweredNetworkLimitStillPassesTraffic(t *testing.T) {
	on(t, "host", func(e *env) {
		e.configure("network: {qos: {linkRate: 600M, delay: 1s}}")
		client := e.farClient()
		e.must(cluster.SetLinkRate(e.ctx, 1000))
		batch := e.bestEffort
		e.mark(batch)
		e.flood(batch, "send", cluster.FarAddress)
		for _, megabits := range []float64{600, 10} {
			e.configure(fmt.Sprintf("network: {qos: {linkRate: %gM, delay: 1s}}", megabits))
			rate := megabits * 1e6 / 8
			e.awaitBeside(client, batch, "at its limit", movesBetween(rate/2, rate))
		}
	})
}
