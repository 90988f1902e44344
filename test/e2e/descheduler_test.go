package e2e

import (
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/test/cluster"
	"github.com/headroom-dev/headroom/test/fleet"
)

// hotFleet is three nodes of 4 CPUs whose Deployments all start on the first.
type hotFleet struct {
	*fleet.Fleet
	e *env
	// use is each Deployment's, for each of its pods.
	use map[string]api.Millicores
	age time.Duration
}

type deployment struct {
	name     string
	replicas int32
	use      api.Millicores
}

func (e *env) hotFleet(deployments ...deployment) *hotFleet {
	e.Helper()
	h := &hotFleet{Fleet: e.fleet(3, amount(4000, 16<<10)), e: e, use: map[string]api.Millicores{}}
	e.kubectl("cordon", h.Nodes[1], h.Nodes[2])
	count := 0
	for _, d := range deployments {
		e.must(h.Deploy(e.ctx, h.Pod(d.name, amount(100, 100)), d.replicas))
		h.use[d.name] = d.use
		count += int(d.replicas)
	}
	e.placed(h.Fleet, count)
	e.uncordon(h.Fleet)
	return h
}

// tick does the kubelets' and the agents' part, and returns each node's CPU use.
func (h *hotFleet) tick() (used []api.Millicores) {
	h.e.Helper()
	pods, err := h.Pods(h.e.ctx)
	h.e.must(err)
	h.e.must(h.Run(h.e.ctx, pods))
	used = make([]api.Millicores, len(h.Nodes))
	for i, node := range h.Nodes {
		load := fleet.Load{Pods: map[*corev1.Pod]workload.Amount{}, Age: h.age}
		for _, pod := range pods {
			if pod.Spec.NodeName == node {
				use := h.use[pod.Labels["app"]]
				load.Pods[pod] = amount(use, 100)
				used[i] += use
			}
		}
		h.e.must(h.Report(h.e.ctx, node, load))
	}
	return used
}

func (h *hotFleet) names() string {
	return h.e.kubectl("get", "pods", "--namespace", h.Name, "--output=name")
}

func (e *env) deschedulerLog() string {
	return e.plane.log(deschedulerName)
}

// threeCycles waits until the descheduler has ended three more cycles, and returns what it logged meanwhile.
func (e *env) threeCycles(meanwhile func()) (log string) {
	e.Helper()
	start := len(e.deschedulerLog())
	e.await(func() error {
		meanwhile()
		log = e.deschedulerLog()[start:]
		return unless(strings.Count(log, "Hotspot cycle ended") >= 3, "the descheduler has logged: %s", log)
	})
	return log
}

func TestDescheduler(t *testing.T) {
	// A cycle looks at every node, so the cases take turns.
	withoutNodes(t, func(e *env) {
		const values = "scheduler.enabled=true,descheduler.enabled=true," +
			"descheduler.interval=3s,descheduler.policy.nodeSelector=fleet"
		e.deploy(values, "descheduler.dryRun=true")
		e.run("a dry run evicts nothing", dryRunEvictsNothing)

		const upstream = "descheduler.policy.profiles[0]."
		e.deploy(values, upstream+"name=taints",
			upstream+"plugins.deschedule.enabled[0]=RemovePodsViolatingNodeTaints",
			upstream+"pluginConfig[0].name=RemovePodsViolatingNodeTaints")
		e.run("a hot node cools", hotNodeCools)
		e.run("the only Ready pod stays", largePodStays)
		e.run("stale reports and budgets", staleReportsAndBudgetsHold)
		e.run("upstream strategies", upstreamStrategyRuns)

		e.deploy(values, upstream+"name=typo", upstream+"plugins.deschedule.enabled[0]=RemovePodsViolatingNodeTaint")
		e.awaitLogged(deschedulerName, `plugins.deschedule.enabled: \"RemovePodsViolatingNodeTaint\" is not one of`)
	})
}

func dryRunEvictsNothing(e *env) {
	h := e.hotFleet(deployment{"web", 4, 900})
	before := h.names()
	h.tick()
	log := e.threeCycles(func() {})
	want := h.Nodes[0] + " is at 90% CPU (p50 over 5m) against a threshold of 80%. This pod uses 900m"
	e.must(unless(strings.Contains(log, want), "it logged: %s", log))
	e.must(unless(h.names() == before, "a pod was evicted"))
	moves := e.kubectl("get", "configmap", "headroom-moves", "--namespace", cluster.Namespace,
		"--output=jsonpath={.data}")
	e.must(unless(moves == "", "it remembers moves that it did not make: %s", moves))
}

// Cooling takes two large pods and a small one, and the cap for a workload allows one in each cycle.
func hotNodeCools(e *env) {
	h := e.hotFleet(deployment{"web", 9, 380}, deployment{"small", 4, 145})
	h.tick()
	evictions := func(log string) (count int) {
		for line := range strings.Lines(log) {
			if strings.Contains(line, "HotspotEvicted") && strings.Contains(line, h.Name+"/") {
				count++
			}
		}
		return count
	}
	e.await(func() error {
		used := h.tick()
		return unless(slices.Max(used) <= 3200 && used[0]+used[1]+used[2] == 4000, "the nodes use %v", used)
	})
	e.threeCycles(func() { h.tick() })
	var byCycle []int
	for cycle := range strings.SplitSeq(e.deschedulerLog(), "Hotspot cycle ended") {
		if n := evictions(cycle); n > 0 || len(byCycle) > 0 {
			byCycle = append(byCycle, n)
		}
	}
	e.Logf("evictions in each cycle from the first: %v", byCycle)
	e.must(unless(evictions(e.deschedulerLog()) == 3 && len(byCycle) > 3 && slices.Max(byCycle[3:]) == 0,
		"that is not three within three cycles"))
	evicted := metav1.ListOptions{FieldSelector: "reason=HotspotEvicted"}
	events, err := h.Kube.CoreV1().Events(h.Name).List(e.ctx, evicted)
	e.must(err)
	e.must(unless(len(events.Items) == 3, "there are %d Events", len(events.Items)))

	// What was moved now heats its new nodes, and a new leader knows to leave it there.
	e.plane.stop(deschedulerName)
	e.startDeployment(deschedulerName)
	pods, err := h.Pods(e.ctx)
	e.must(err)
	before := h.names()
	moved := pods[slices.IndexFunc(pods, func(pod *corev1.Pod) bool { return pod.Spec.NodeName == h.Nodes[1] })]
	e.must(h.Report(e.ctx, h.Nodes[1], fleet.Load{
		System: amount(3000, 100),
		Pods:   map[*corev1.Pod]workload.Amount{moved: amount(380, 100)},
	}))
	e.awaitEvent(h.Nodes[1], "HotspotRemains", "1 made since their workload was moved")
	e.must(unless(h.names() == before, "a pod was moved twice"))
}

func largePodStays(e *env) {
	h := e.hotFleet(deployment{"large", 1, 3400}, deployment{"small", 2, 100})
	before := h.names()
	h.tick()
	e.awaitEvent(h.Nodes[0], "HotspotRemains",
		"Of its pods: 1 the only Ready pod of their workload; 2 would not be enough")
	e.threeCycles(func() {})
	e.must(unless(h.names() == before, "a pod was evicted"))
}

func staleReportsAndBudgetsHold(e *env) {
	h := e.hotFleet(deployment{"web", 4, 900})
	before := h.names()
	h.age = 4 * time.Minute
	h.tick()
	log := e.threeCycles(func() {})
	e.must(unless(h.names() == before && strings.Contains(log, "nodes=3 withFreshReport=0"),
		"a pod was evicted on stale reports, or they were not seen: %s", log))

	e.kubectl("create", "poddisruptionbudget", "web", "--namespace", h.Name, "--selector=app=web", "--min-available=4")
	h.age = 0
	h.tick()
	e.awaitEvent(h.Nodes[0], "HotspotRemains", "4 held by a disruption budget")
	e.must(unless(h.names() == before, "a pod was evicted against its budget"))

	e.kubectl("patch", "poddisruptionbudget", "web", "--namespace", h.Name, "--patch", `{"spec":{"minAvailable":3}}`)
	e.await(func() error { return unless(h.tick()[0] == 2700, "no pod has moved") })
}

func upstreamStrategyRuns(e *env) {
	h := e.hotFleet(deployment{"web", 1, 100})
	h.tick()
	e.kubectl("taint", "node", h.Nodes[0], "retired:NoSchedule")
	e.await(func() error { return unless(h.tick()[0] == 0, "the pod is still on the tainted node") })
}
