package e2e

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/test/cluster"
	"github.com/headroom-dev/headroom/test/fleet"
)

// onTheHost adds values that run the central programs there, where the cast leaves little CPU to request.
func onTheHost(values []string) []string {
	for _, program := range []string{"scheduler", "descheduler"} {
		values = append(values, program+`.nodeSelector.kubernetes\.io/hostname=host`, program+".resources.requests.cpu=1m")
	}
	return values
}

func (e *env) install(values ...string) {
	e.Helper()
	e.must(e.cluster.Install(e.ctx, onTheHost(values)...))
	// A replica that is on its way out may still hold the lease.
	e.await(func() error {
		leaving := e.kubectl("get", "pods", "--namespace", cluster.Namespace, "--output=jsonpath={.items[*].metadata.deletionTimestamp}")
		return unless(leaving == "", "old replicas are still there")
	})
}

// run runs a subtest on the same node.
func (e *env) run(name string, test func(*env)) {
	e.Run(name, func(t *testing.T) {
		sub := *e
		sub.T = t
		test(&sub)
	})
}

func amount(cpu api.Millicores, mebibytes api.Bytes) metrics.Amount {
	return metrics.Amount{CPU: cpu, Memory: mebibytes << 20}
}

// fleet simulates nodes until the test ends.
func (e *env) fleet(nodes int, size metrics.Amount) *fleet.Fleet {
	e.Helper()
	f, err := fleet.New(e.ctx, e.cluster, "sim-"+rand.String(5), nodes, size)
	e.must(err)
	e.Cleanup(func() { e.must(f.Remove(e.ctx)) })
	return f
}

// uncordon waits for the cordon's taints to come, and then to go. Their controller is rate-limited,
// and adds a taint that it has decided on even if the cordon has been lifted since.
func (e *env) uncordon(f *fleet.Fleet) {
	e.Helper()
	settled := func() error {
		nodes := e.kubectl("get", "nodes", "--selector=fleet="+f.Name, "--output=jsonpath={.items[*].spec.unschedulable} {.items[*].spec.taints[*].key}")
		return unless(strings.Count(nodes, "true") == strings.Count(nodes, corev1.TaintNodeUnschedulable), "the cordons and taints are %s", nodes)
	}
	e.await(settled)
	e.kubectl("uncordon", "--selector=fleet="+f.Name)
	e.await(settled)
}

// report gives the nodes, in turn, so much CPU use outside their pods.
func (e *env) report(f *fleet.Fleet, percents ...api.Percent) {
	e.Helper()
	for i, percent := range percents {
		e.must(f.Report(e.ctx, f.Nodes[i], fleet.Load{System: amount(percent.Of(f.Size.CPU), 1500)}))
	}
}

// placed waits until the fleet has so many pods, all with a node, and counts them by node.
func (e *env) placed(f *fleet.Fleet, count int) (byNode map[string]int) {
	e.Helper()
	e.await(func() error {
		pods, err := f.Settle(e.ctx, count)
		byNode = map[string]int{}
		for _, pod := range pods {
			if byNode[pod.Spec.NodeName]++; pod.Spec.NodeName == "" {
				err = fmt.Errorf("%s: %s", pod.Name, fleet.Refusal(pod))
			}
		}
		return err
	})
	return byNode
}

func (e *env) awaitRefusal(f *fleet.Fleet, name, inMessage string) {
	e.Helper()
	e.await(func() error {
		pod, err := cluster.Get[corev1.Pod](e.ctx, e.cluster, "/api/v1/namespaces/"+f.Name+"/pods/"+name)
		e.must(err)
		e.must(unless(pod.Spec.NodeName == "", "%s went to %s", name, pod.Spec.NodeName))
		return unless(strings.Contains(fleet.Refusal(pod), inMessage), "%s is refused with %q, not %q", name, fleet.Refusal(pod), inMessage)
	})
}

func TestScheduler(t *testing.T) {
	on(t, "host", func(e *env) {
		e.Cleanup(func() { e.install() })
		e.install("scheduler.enabled=true")
		e.run("the hot node gets none of six pods", hotNodeGetsNone)
		e.run("a wave spreads", waveSpreads)
		e.run("GPUs", gpuPodsGetLinkedCards)
		e.run("pins agree with the agent", pinsAgreeWithTheAgent)
		e.run("the standby takes over", standbyTakesOver)

		e.install("scheduler.enabled=true,scheduler.replicas=1,scheduler.load.thresholds.cpu=70,scheduler.load.onStale=reject")
		e.run("a refused pod is retried", refusedPodIsRetried)
		e.run("an outage stops nothing", outageStopsNothing)
		e.run("real load", realHotNodeGetsNone)
	})
}

// This is the example in Alibaba ACK's manual, by score alone. The stock scheduler shows that the pods fit there.
func hotNodeGetsNone(e *env) {
	for _, scheduler := range []string{corev1.DefaultSchedulerName, fleet.Scheduler} {
		f := e.fleet(3, amount(4000, 16<<10))
		e.report(f, 53, 3, 2)
		pod := f.Pod("nginx", amount(500, 0))
		pod.Spec.SchedulerName = scheduler
		e.must(f.Deploy(e.ctx, pod, 6))
		if byNode := e.placed(f, 6); (byNode[f.Nodes[0]] == 0) != (scheduler == fleet.Scheduler) {
			e.Errorf("%s placed %v, and the first node is the hot one", scheduler, byNode)
		}
	}
}

// The pods are bare, so that nothing but their load spreads them, and each is under 1% of a node.
func waveSpreads(e *env) {
	f := e.fleet(20, amount(32000, 128<<10))
	e.report(f, make([]api.Percent, 20)...)
	var pods []*corev1.Pod
	for i := range 200 {
		pods = append(pods, f.Pod(fmt.Sprint("pod-", i), amount(200, 256)))
	}
	e.must(fleet.Each(pods, func(pod *corev1.Pod) error { return f.Create(e.ctx, pod) }))
	byNode := e.placed(f, 200)
	most := slices.Max(slices.Collect(maps.Values(byNode)))
	e.Logf("the fullest node has %d pods, and the mean is 10", most)
	e.must(unless(most <= 11, "that is over 15%% above the mean: %v", byNode))
}

func gpuPodsGetLinkedCards(e *env) {
	f := e.fleet(2, amount(4000, 16<<10))
	// The first node has no NVLinks, and is the less loaded. The second has two linked pairs, and one card has failed.
	e.report(f, 5, 40)
	for n, node := range f.Nodes {
		status := api.NodeTopologyStatus{Shared: "0", Hardware: api.Hardware{
			NUMANodes: []api.NUMANode{{CPUGroup: api.CPUGroup{CPUs: "0"}}}, Cores: []api.Core{{CPUs: "0"}}, GPUs: make([]api.GPU, 4),
		}}
		for i := range status.GPUs {
			status.GPUs[i].Free = true
			for j := range status.GPUs {
				link := api.GPULink{PCIe: api.PCIeSystem}
				if n == 1 && i != j && i/2 == j/2 {
					link.NVLinks = 4
				}
				status.GPUs[i].Links = append(status.GPUs[i].Links, link)
			}
		}
		if n == 1 {
			status.GPUs[3].Free, status.GPUs[3].Problem = false, "it has fallen off the bus"
		}
		e.must(f.Describe(e.ctx, node, status))
	}
	create := func(name string) {
		pod := f.Pod(name, amount(100, 100))
		pod.Spec.Containers[0].Resources.Limits = corev1.ResourceList{api.GPUResource: resource.MustParse("2")}
		e.must(f.Create(e.ctx, pod))
	}
	create("first")
	e.must(unless(e.placed(f, 1)[f.Nodes[1]] == 1, "the pod did not get the linked pair"))
	// No report shows the first pod's cards as taken.
	create("second")
	create("third")
	e.must(unless(e.placed(f, 3)[f.Nodes[0]] == 2, "the next two pods did not go to the node with cards left"))
	create("fourth")
	e.awaitRefusal(f, "fourth", "1 node(s) had 1 healthy GPUs free, not 2")
}

// The guest has four cores of two threads, and its other pods need one of them. By their
// requests six of these pods would fit, but each takes a whole core.
func pinsAgreeWithTheAgent(e *env) {
	f := e.fleet(0, metrics.Amount{})
	e.configure("")
	guest, err := e.cluster.Node(e.ctx, "guest")
	e.must(err)
	e.must(guest.Configure(e.ctx, ""))
	for i := range 4 {
		pod := f.Pod(fmt.Sprint("pinned-", i), amount(1000, 32))
		pod.Annotations, pod.Spec.NodeSelector = map[string]string{api.ClassKey: "pinned"}, map[string]string{corev1.LabelHostname: "guest"}
		pod.Spec.TerminationGracePeriodSeconds = new(int64(1))
		e.must(f.Create(e.ctx, pod))
	}
	e.Cleanup(func() { e.kubectl("delete", "pods", "--all", "--namespace", f.Name) })
	e.awaitRefusal(f, "pinned-3", "could not pin the pod")
	pinned := func(want string) {
		e.await(func() error {
			got := strings.Fields(e.kubectl("get", "nodetopology", "guest", "--output=jsonpath={.status.pins[*].name}"))
			return unless(strings.Join(slices.Sorted(slices.Values(got)), " ") == want, "the agent has pinned %v, not %s", got, want)
		})
	}
	pinned("pinned-0 pinned-1 pinned-2")
	e.kubectl("delete", "pod", "--namespace", f.Name, "pinned-1")
	pinned("pinned-0 pinned-2 pinned-3")
}

func standbyTakesOver(e *env) {
	leader := func() string {
		pod, _, _ := strings.Cut(e.kubectl("get", "lease", "headroom-scheduler", "--namespace", cluster.Namespace, "--output=jsonpath={.spec.holderIdentity}"), "_")
		return pod
	}
	old := leader()
	e.kubectl("delete", "pod", "--namespace", cluster.Namespace, old)
	f := e.fleet(2, amount(4000, 16<<10))
	e.report(f, 60, 5)
	e.must(f.Create(e.ctx, f.Pod("pod", amount(500, 100))))
	e.must(unless(e.placed(f, 1)[f.Nodes[1]] == 1 && leader() != old, "the pod is on the hot node, or %s still leads", old))
}

func refusedPodIsRetried(e *env) {
	f := e.fleet(2, amount(4000, 16<<10))
	e.report(f, 75, 60)
	e.must(f.Create(e.ctx, f.Pod("pod", amount(500, 100))))
	e.awaitRefusal(f, "pod", "1 node(s) would reach 73% CPU (avg over 5m, with 500m for this pod) against a threshold of 70%")
	e.awaitEvent("pod,involvedObject.namespace="+f.Name, "FailedScheduling", "would reach 73% CPU")

	// A DaemonSet's pods go where they must.
	e.kubectl("create", "--namespace", f.Name, "--filename", e.file(`{"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "daemon"}, "spec": {
		"selector": {"matchLabels": {"app": "daemon"}}, "template": {"metadata": {"labels": {"app": "daemon"}}, "spec": {
			"schedulerName": "headroom-scheduler", "nodeSelector": {"fleet": "`+f.Name+`"}, "tolerations": [{"operator": "Exists"}],
			"terminationGracePeriodSeconds": 0, "containers": [{"name": "main", "image": "none"}]}}}}`))
	pods, err := f.Settle(e.ctx, 3)
	e.must(err)
	for _, pod := range pods {
		e.must(unless((pod.Spec.NodeName == "") == (pod.Name == "pod"), "%s is on %q: %s", pod.Name, pod.Spec.NodeName, fleet.Refusal(pod)))
	}

	// The scheduler's own retry would come after five minutes, when these reports have gone stale.
	e.report(f, 75, 20)
	e.must(unless(e.placed(f, 3)[f.Nodes[1]] == 2, "the pod did not go to the node that has cooled"))
}

func outageStopsNothing(e *env) {
	f := e.fleet(8, amount(4000, 16<<10))
	e.report(f, 90, 90, 90, 90, 90, 90, 90)
	e.must(f.Create(e.ctx, f.Pod("pod", amount(500, 100))))
	e.awaitRefusal(f, "pod", "1 node(s) had no NodeMetric from the last 3m0s")
	for _, node := range f.Nodes {
		e.must(f.Report(e.ctx, node, fleet.Load{System: f.Size, Age: 10 * time.Minute}))
	}
	e.placed(f, 1)
}

// The guest's emulator runs on the host, so only the host can be hot alone.
func realHotNodeGetsNone(e *env) {
	// These two hold most of what the host has to request. The next test starts them again.
	e.must(errors.Join(e.service.Delete(e.ctx), e.burstable.Delete(e.ctx)))
	e.spin(e.node.CPUs, e.bestEffort)
	e.awaitReport(func(s api.NodeMetricStatus) error {
		percent := s.Protected.Windows[0].CPU.Avg.MilliValue() / int64(10*e.node.CPUs)
		return unless(percent+int64(50/e.node.CPUs) > 75 && percent >= 53, "the host is at %d%%", percent)
	})
	e.spin(e.node.CPUs/2, e.bestEffort)
	for _, scheduler := range []string{fleet.Scheduler, corev1.DefaultSchedulerName} {
		f := e.fleet(0, metrics.Amount{})
		pod := f.Pod("nginx", amount(500, 0))
		pod.Spec.SchedulerName, pod.Spec.NodeSelector, pod.Spec.TerminationGracePeriodSeconds = scheduler, nil, new(int64(1))
		// The pods wait for this for ever, which spares the guest a minute of starting them.
		pod.Spec.Volumes = []corev1.Volume{{Name: "missing", VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: "missing"}}}}
		pod.Spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "missing", MountPath: "/missing"}}
		e.must(f.Deploy(e.ctx, pod, 6))
		if byNode := e.placed(f, 6); (byNode["host"] == 0) != (scheduler == fleet.Scheduler) {
			e.Errorf("%s placed %v, and the host is hot", scheduler, byNode)
		}
		e.kubectl("delete", "deployment", "nginx", "--namespace", f.Name, "--cascade=foreground")
	}
}
