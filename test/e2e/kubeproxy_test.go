package e2e

import (
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/test/cluster"
)

func TestNetworkQoSBehindKubeProxy(t *testing.T) {
	on(t, "host", func(e *env) {
		program := os.Getenv("HEADROOM_TEST_KUBE_PROXY")
		if program == "" {
			e.Skip("it runs with LONG=1")
		}
		// With its defaults, it would set connection tracking's limits for the whole machine.
		stop, err := cluster.RunGroup(program, "--kubeconfig="+e.cluster.Kubeconfig, "--hostname-override=host",
			"--cluster-cidr=10.79.0.0/23", "--conntrack-max-per-core=0", "--conntrack-tcp-timeout-established=0",
			"--conntrack-tcp-timeout-close-wait=0", "--iptables-localhost-nodeports=false", "--oom-score-adj=0",
			"--healthz-bind-address=127.0.0.1:10256")
		e.must(err)
		e.Cleanup(func() {
			stop()
			e.sh("%s --cleanup || true", program)
		})
		e.must(cluster.SetLinkRate(e.ctx, linkMegabits))
		e.mark(e.bestEffort)
		e.step("a client that is masqueraded", func(e *env) {
			address := e.serviceFor("masqueraded", e.service.Status.PodIP)
			e.sh("ip -n far route replace %s via 10.77.0.1", address)
			client, stopClient, err := cluster.StartFar(e.ctx, "-ask="+address, "-rate=50")
			e.must(err)
			defer stopClient()
			e.expectProtected(client)
		})
		e.step("a caller of a Service", func(e *env) {
			_, stopFar, err := cluster.StartFar(e.ctx, "-spin=0")
			e.must(err)
			defer stopFar()
			args := []string{"-ask=" + e.serviceFor("far", cluster.FarAddress), "-rate=50"}
			caller := e.start(cluster.Workload{Name: "caller", Class: api.ClassLatency, Args: args}.Manifest(e.node))
			e.awaitListening(caller)
			e.expectProtected(caller)
		})
	})
}

// serviceFor makes a Service in front of an address, and returns its own once kube-proxy serves that.
func (e *env) serviceFor(name, endpoint string) (address string) {
	e.Helper()
	objects := e.file(fmt.Sprintf(`
{apiVersion: v1, kind: Service, metadata: {name: %[1]s}, spec: {ports: [{port: 8081}]}}
---
{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, addressType: IPv4, ports: [{name: "", port: 8081}],
 metadata: {name: %[1]s, labels: {kubernetes.io/service-name: %[1]s}}, endpoints: [{addresses: [%[2]s]}]}`,
		name, endpoint))
	e.kubectl("apply", "--filename", objects)
	e.Cleanup(func() { e.kubectl("delete", "--filename", objects) })
	e.await(func() error {
		_, err := e.node.Sh(e.ctx, "iptables-save | grep -q 'to-destination "+endpoint+":8081'")
		return err
	})
	return e.kubectl("get", "service", name, "--output=jsonpath={.spec.clusterIP}")
}

func (e *env) expectProtected(client *cluster.Pod) {
	e.Helper()
	e.settle("mode: observe")
	e.flood(e.bestEffort, "send", cluster.FarAddress)
	e.awaitBeside(client, e.bestEffort, "delayed", func(b beside) bool { return b.median > 10*time.Millisecond })
	e.configure("")
	e.expectSteady(client, e.bestEffort, "protected", func(b beside) bool {
		return b.median < 5*time.Millisecond && b.rate > 0.5*linkRate
	})
}
