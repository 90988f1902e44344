package e2e

import (
	"fmt"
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
	// statedLink gives batch pods limits with no flood, once a service uses the link.
	statedLink = "network: {qos: {linkRate: 50M}}\n"
)

// farClient has the far host send requests to the service, until the test ends.
func (e *env) farClient() *cluster.Pod {
	e.Helper()
	e.must(cluster.SetLinkRate(e.ctx, linkMegabits))
	e.awaitListening(e.service)
	client, stop, err := cluster.StartFar(e.ctx, "-ask="+e.service.Status.PodIP, "-rate=50")
	e.must(err)
	e.Cleanup(stop)
	return client
}

// sandbox returns the process that holds a pod's network namespace. It is the one that has no flag.
func (e *env) sandbox(pod *cluster.Pod) (pid string) {
	e.Helper()
	const script = `for pid in $(cat %s/*/cgroup.procs 2>/dev/null); do
		mapfile -d '' args </proc/$pid/cmdline || continue
		[ "${args[*]}" != /workload ] || echo $pid; done 2>/dev/null`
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

func TestNetworkQoS(t *testing.T) {
	onBoth(t, func(e *env) {
		client := e.farClient()
		e.mark(e.bestEffort)
		e.step("a service is protected", func(e *env) { serviceIsProtectedOnTheLink(e, client) })
		e.step("DNS and probes pass the limit by", dnsAndProbesAreNotLimited)
		// The emulator cannot move packets at these rates.
		if !e.node.Guest() {
			e.step("other traffic is left alone", func(e *env) { otherTrafficIsLeftAlone(e, client) })
			e.step("a lowered limit passes traffic", func(e *env) { aLoweredLimitStillPassesTraffic(e, client) })
		}
	})
}

func serviceIsProtectedOnTheLink(e *env, client *cluster.Pod) {
	config, prompt, share := "", 5*time.Millisecond, 0.5
	if e.node.Guest() {
		// The emulator alone delays packets by more than the agent tolerates by default.
		config, prompt, share = "network: {qos: {delay: 10ms}}", 15*time.Millisecond, 0.25
	}
	protected := func(b beside) bool { return b.median < prompt && b.rate > share*linkRate }
	batch := e.bestEffort
	e.settle("mode: observe")
	nodesQdiscs := e.sh("tc qdisc")
	untouched := e.shaping(batch, e.service)

	e.flood(batch, "send", cluster.FarAddress)
	e.awaitBeside(client, batch, "delayed", func(b beside) bool { return b.median > 2*prompt })
	if now := e.shaping(batch, e.service); now != untouched {
		e.Errorf("observe mode has changed a pod: %s", now)
	}
	e.configure(config)
	e.expectSteady(client, batch, "protected from a sender", protected)
	e.awaitFeature(api.FeatureNetworkQoS, api.StateActive, "Mbit/s outbound")
	e.awaitReport(func(s api.NodeMetricStatus) error {
		sent := s.Pods[batch.UID].NetworkTransmitted
		return unless(sent != nil && sent.Value() > mib, "the sender is reported with %v", sent)
	})
	if now := e.sh("tc qdisc"); now != nodesQdiscs {
		e.Errorf("the node's qdiscs were\n%s\nand are\n%s", nodesQdiscs, now)
	}
	e.flood(batch, "receive", cluster.FarAddress)
	e.awaitFeature(api.FeatureNetworkQoS, api.StateActive, "Mbit/s inbound")
	e.awaitBeside(client, batch, "protected from a receiver", protected)

	e.must(batch.EndFlood(e.ctx))
	e.configure("network: {qos: {enabled: false}}")
	e.await(func() error { return unless(e.shaping(batch, e.service) == untouched, "%s", e.shaping(batch)) })
}

func dnsAndProbesAreNotLimited(e *env) {
	batch := e.bestEffort
	e.configure(statedLink)
	e.awaitShaped(batch)
	before := e.shapedPackets(batch)
	send := func(port string) {
		e.inNetworkOf(batch, "for _ in {1..20}; do echo >/dev/udp/"+cluster.FarAddress+"/"+port+"; done")
	}
	send("53")
	// This comes from the node, as a probe does.
	e.sh(`exec 3<>/dev/tcp/%s/8080; printf 'GET /ready HTTP/1.0\r\n\r\n' >&3; cat <&3`, batch.Status.PodIP)
	if passed := e.shapedPackets(batch) - before; passed > 0 {
		e.Errorf("%d packets of DNS or a probe went through the limit", passed)
	}
	send("54")
	e.await(func() error { return unless(e.shapedPackets(batch) >= before+20, "other packets pass the limit by") })
}

func otherTrafficIsLeftAlone(e *env, client *cluster.Pod) {
	manifest := cluster.Workload{Name: "capped", Class: api.ClassBatch, Args: []string{"-spin=0"}}.Manifest(e.node)
	manifest.Annotations["kubernetes.io/egress-bandwidth"] = "20M"
	capped := e.start(manifest)
	e.flood(e.bestEffort, "send", e.proxy.Status.PodIP)
	e.awaitBeside(client, e.bestEffort, "free on the node", func(b beside) bool { return b.rate > 3*linkRate })
	e.must(e.bestEffort.EndFlood(e.ctx))

	// The runtime gives the plugin's limit a burst of 512 MiB, which only traffic on the node can use up quickly.
	e.awaitShaped(capped)
	for _, target := range []string{e.proxy.Status.PodIP, cluster.FarAddress} {
		e.flood(capped, "send", target)
		e.awaitBeside(client, capped, "held by the bandwidth plugin", movesBetween(0.3*linkRate, 0.5*linkRate))
	}
	if strings.Contains(strings.Join(e.records(), "\n"), `"old":"incomplete"`) {
		e.Error("a limit has lost its filters")
	}

	// The kubelet takes most of a minute over this.
	if long() {
		e.must(capped.EndFlood(e.ctx))
		e.replaceSandbox(capped)
		e.awaitShaped(capped)
	}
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
func aLoweredLimitStillPassesTraffic(e *env, client *cluster.Pod) {
	e.must(cluster.SetLinkRate(e.ctx, 1000))
	e.flood(e.bestEffort, "send", cluster.FarAddress)
	for _, megabits := range []float64{600, 10} {
		e.configure(fmt.Sprintf("network: {qos: {linkRate: %gM, delay: 1s}}", megabits))
		rate := megabits * 1e6 / 8
		e.awaitBeside(client, e.bestEffort, "at its limit", movesBetween(rate/2, rate))
	}
}
