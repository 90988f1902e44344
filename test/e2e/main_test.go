// Package e2e tests the chart and the agent on the lab's real kubelets and
// cgroups. "make e2e" runs it inside the lab.
package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/test/cluster"
)

// cast is the pods that every test finds on its node, idle and unmarked, since
// starting a pod on the guest takes half a minute. Together they request 1800m.
type cast struct {
	// service is Guaranteed, with 1 CPU.
	service *cluster.Pod
	// These are named after their QoS class. burstable requests 600m, and guaranteed 200m.
	burstable, guaranteed, bestEffort *cluster.Pod
	// proxy is a second BestEffort pod, which is never marked.
	proxy *cluster.Pod
}

// shapes is a pod of each kind that the policies tell apart.
func (c cast) shapes() []*cluster.Pod { return []*cluster.Pod{c.burstable, c.guaranteed, c.bestEffort} }

func (e *env) assembleCast() {
	e.Helper()
	idle := []string{"-spin=0"}
	members := []struct {
		into **cluster.Pod
		cluster.Workload
	}{
		{&e.service, cluster.Workload{Name: "service", Request: "1", Limit: "1", Args: []string{"-hold=50"}}},
		{&e.burstable, cluster.Workload{Name: "burstable", Request: "600m", Args: idle}},
		{&e.guaranteed, cluster.Workload{Name: "guaranteed", Request: "200m", Limit: "200m", Args: idle}},
		{&e.bestEffort, cluster.Workload{Name: "besteffort", Args: idle}},
		{&e.proxy, cluster.Workload{Name: "proxy", Args: idle}},
	}
	var manifests []*corev1.Pod
	for _, member := range members {
		member.Name += "-" + e.node.Name
		member.Data = true
		manifest := member.Manifest(e.node)
		if e.node.Guest() {
			cluster.MountVolume(manifest)
		}
		manifests = append(manifests, manifest)
	}
	pods, err := e.node.Start(e.ctx, manifests...)
	e.must(err)
	for i, member := range members {
		*member.into = pods[i]
	}
}

// budgetFor is 200m, or on a large machine, the least that the config can express.
func budgetFor(cpus int) api.Millicores { return api.Millicores(max(200, 10*cpus)) }

func (e *env) budget() api.Millicores { return budgetFor(e.node.CPUs) }

// fixed gives batch work each node's budget whatever else runs: the ceiling
// leaves it no more, and the floor no less.
func fixed(method api.Method) string {
	pool := func(node string, cpus int) string {
		return fmt.Sprintf("- name: %s\n  selector: {matchLabels: {kubernetes.io/hostname: %[1]s}}\n"+
			"  cpu: {suppress: {thresholdPercent: %[2]g, minPercent: %[2]g, method: %s}}\n",
			node, float64(budgetFor(cpus))/float64(10*cpus), method)
	}
	return "nodes:\n" + pool("host", runtime.NumCPU()) + pool("guest", 8)
}

// unsuppressed keeps CPU Suppress out of a test of something else.
const unsuppressed = "cpu: {suppress: {enabled: false}}"

// long reports whether this is the long run: "make test LONG=1".
func long() bool { return os.Getenv("HEADROOM_TEST_LONG") != "" }

// onBoth runs a test on each node. The Makefile picks one of the turns for each lab, by the subtest's name.
func onBoth(t *testing.T, test func(*env)) {
	t.Helper()
	on(t, "host", test)
	on(t, "guest", test)
}

// onGuest is onBoth for a closed loop or a restart, which need to be shown only once.
// Only the long run repeats it on the host.
func onGuest(t *testing.T, test func(*env)) {
	t.Helper()
	if long() {
		on(t, "host", test)
	}
	on(t, "guest", test)
}

func on(t *testing.T, node string, test func(*env)) {
	t.Helper()
	t.Run(node, func(t *testing.T) { test(newEnv(t, node)) })
}

// onNewest runs a test on the host node of a lab that has the newest Kubernetes, and no guest.
func onNewest(t *testing.T, test func(*env)) {
	t.Helper()
	t.Run("newest", func(t *testing.T) { test(newEnv(t, "host")) })
}

// onNewestUninstalled is for a test that installs Headroom itself.
func onNewestUninstalled(t *testing.T, test func(*env)) {
	t.Helper()
	t.Run("newest", func(t *testing.T) {
		e := connect(t, "host")
		e.uninstall()
		e.assembleCast()
		test(e)
	})
}

// acrossBoth runs a test that needs the two nodes at once, in the guest's lab.
func acrossBoth(t *testing.T, test func(host, guest *env)) {
	t.Helper()
	on(t, "guest", func(guest *env) { test(newEnv(guest.T, "host"), guest) })
}

func connect(t *testing.T, node string) *env {
	t.Helper()
	c, err := cluster.Connect()
	if errors.Is(err, cluster.ErrNoLab) {
		t.Skip(`needs the lab: run "make e2e" as root`)
	}
	// Clean-ups still need the context after the test's own has ended.
	e := &env{T: t, ctx: context.WithoutCancel(t.Context()), cluster: c, patience: 2 * time.Minute}
	e.expected = new(expected)
	e.must(err)
	if long() {
		e.patience = 6 * time.Minute
	}
	e.node, err = c.Node(e.ctx, node)
	e.must(err)
	return e
}

// newEnv gives a test a node with the cast and an agent, installed with the chart's default values.
func newEnv(t *testing.T, node string) *env {
	t.Helper()
	e := connect(t, node)
	e.ensureInstalled()
	e.assembleCast()
	e.awaitAgent()
	e.restarts = e.agent().Status.ContainerStatuses[0].RestartCount
	e.skipOldRecords()
	t.Cleanup(e.checkAgent)
	t.Cleanup(e.forgetTailSteps)
	return e
}

// step runs a part of a test, whose clean-ups run before the next. After a failure, the node's state is unknown.
func (e *env) step(name string, test func(*env)) {
	if e.Failed() {
		return
	}
	e.run(name, func(e *env) {
		e.skipOldRecords()
		e.Cleanup(e.forgetTailSteps)
		test(e)
	})
}
