package e2e

import (
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/test/cluster"
)

// These are as /proc/ID/sched shows them.
const (
	policyNormal = "0"
	policyIdle   = "5"
)

// schedValues lists the different values of a field in the text of some threads' sched files.
func schedValues(text, field string) []string {
	var values []string
	for _, match := range regexp.MustCompile(`(?m)^`+field+` +: +(\d+)`).FindAllStringSubmatch(text, -1) {
		values = append(values, match[1])
	}
	slices.Sort(values)
	return slices.Compact(values)
}

// threadValues is schedValues for the threads of a pod's main container.
func (e *env) threadValues(pod *cluster.Pod, field string) []string {
	e.Helper()
	folder := path.Dir(e.node.WeightFile(e.container(pod, "main")))
	sched := e.sh("for id in $(<%s/cgroup.procs); do cat /proc/$id/task/*/sched || true; done", folder)
	return schedValues(sched, field)
}

func (e *env) awaitThreads(pod *cluster.Pod, field string, want ...string) {
	e.Helper()
	e.await(func() error {
		got := e.threadValues(pod, field)
		return unless(slices.Equal(got, want), "the threads of %s have %s %v, not %v", pod.Name, field, got, want)
	})
}

// forgetTailSteps keeps a step that one test has caused from being in force in the next.
func (e *env) forgetTailSteps() {
	e.Helper()
	if strings.Contains(e.sh("cat /var/lib/headroom/limits.json 2>/dev/null || true"), `"idle`) {
		config := e.config
		e.settle("mode: observe")
		e.configure(config)
	}
}

// holdEveryStep restarts the agent with both switches stored as on, and as needed enough to be held for minutes.
func (e *env) holdEveryStep() {
	e.Helper()
	const on = `{"amount":1,"severe":true,"reason":{"rule":"the test says so"}}`
	const stored = `{"version":1,"boot":"%s","limits":{"levers":{"idlePods":` + on + `,"idleThreads":` + on + `}}}`
	e.signal(new(e.agent()), "STOP")
	e.sh(`printf '%s' "$(</proc/sys/kernel/random/boot_id)" >/var/lib/headroom/limits.json`, stored)
	e.killAgent()
}

func TestThreads(t *testing.T) {
	onBoth(t, func(e *env) {
		e.step("services get short slices", servicesGetShortSlices)
		e.step("batch work is killed first", batchIsKilledFirst)
		e.step("every tail latency step is applied and released", everyStepIsAppliedAndReleased)
	})
}

// shortSlice is in nanoseconds.
const shortSlice = "690007"

func servicesGetShortSlices(e *env) {
	e.configure("")
	stock := e.threadValues(e.proxy, "se.slice")
	e.markAs("latency", e.service)
	if len(stock) == 0 {
		e.awaitFeature(api.FeatureCPUQoS, api.StateActive, "the kernel cannot give services short time slices")
		return
	}
	e.awaitRecord(e.service, "set", "a service preempts other work as it wakes")
	e.awaitThreads(e.service, "se.slice", shortSlice)
	e.spin(2, e.service)
	if got := e.threadValues(e.service, "se.slice"); !slices.Equal(got, []string{shortSlice}) {
		e.Errorf("with two new threads, the slices are %v", got)
	}
	e.spin(0, e.service)

	e.awaitFeature(api.FeatureNRI, api.StateActive, "")
	spec := cluster.Workload{Name: "sliced", Class: api.ClassLatency, Args: []string{"-show=/proc/self/sched"}}
	first := e.start(spec.Manifest(e.node))
	if got := schedValues(e.awaitLog(first.Name, "main"), "se.slice"); !slices.Equal(got, []string{shortSlice}) {
		e.Errorf("a new service started with the slice %v", got)
	}

	e.annotate("", e.service)
	e.awaitThreads(e.service, "se.slice", stock...)
	e.configure("cpu: {qos: {shortSlices: false}}")
	e.awaitThreads(first, "se.slice", stock...)
}

func batchIsKilledFirst(e *env) {
	e.configure("")
	// The kubelet makes a Guaranteed pod the last choice, and this one is smaller than the service.
	pod := e.guaranteed
	if e.node.Guest() {
		spec := cluster.Workload{Name: "doomed", Request: "100m", Limit: "100m", Args: []string{"-hold=30"}}
		pod = e.start(spec.Manifest(e.node))
	}
	cgroup := path.Dir(e.node.WeightFile(e.container(pod, "main")))
	score := "/proc/" + e.read(cgroup+"/cgroup.procs") + "/oom_score_adj"
	stock := e.read(score)
	e.mark(pod)
	e.awaitFile(score, "1000")
	e.annotate("", pod)
	e.awaitFile(score, stock)
	if stock == "1000" {
		e.Error("the pod had the highest score anyway")
	}
	if !e.node.Guest() {
		return
	}
	e.awaitListening(pod)
	e.annotate("batch", pod)
	e.awaitFile(score, "1000")
	e.sh("echo f >/proc/sysrq-trigger")
	e.await(func() error {
		log := e.sh("dmesg | grep oom-kill: | tail -n 1")
		return unless(strings.Contains(log, pod.Cgroup), "the OOM killer's last choice: %q", log)
	})
	e.expectUndisturbed(append(e.shapes(), e.service, e.proxy)...)
}

// expectIdle checks the first step. Where the kubelet could misread cpu.idle, the agent must leave it out and say so.
// TestReconcilerOnTheKernel sets it on those kernels.
func (e *env) expectIdle(pods ...*cluster.Pod) {
	e.Helper()
	want := "1"
	if e.node.V2 && e.pod(e.service).Status.Resources != nil {
		want = "0"
		e.awaitFeature(api.FeatureTailLatency, api.StateActive, "cpu.idle is not used")
	}
	for _, pod := range pods {
		e.awaitFile(e.node.File(pod.Cgroup, "cpu.idle"), want)
	}
}

// startUnderTheBaseline starts a batch pod, which NRI must have limited before its first instruction.
func (e *env) startUnderTheBaseline() *cluster.Pod {
	e.Helper()
	e.awaitFeature(api.FeatureNRI, api.StateActive, "")
	// The pod first prints its container's quota on v1, and on v2 every Burstable pod's.
	quotas := e.node.Either("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "/host/kubepods*/*burstable*/*pod*/cpu.max")
	manifest := cluster.Workload{
		Name:    "first",
		Class:   api.ClassBatch,
		Args:    []string{"-show=" + quotas + ",/proc/self/sched"},
		Request: "100m",
		Limit:   "800m",
	}.Manifest(e.node)
	cgroups := &corev1.HostPathVolumeSource{Path: "/sys/fs/cgroup"}
	manifest.Spec.Volumes = []corev1.Volume{{Name: "cgroup", VolumeSource: corev1.VolumeSource{HostPath: cgroups}}}
	manifest.Spec.Containers[0].VolumeMounts = []corev1.VolumeMount{
		{Name: "cgroup", MountPath: "/host", ReadOnly: true},
	}
	pod := e.start(manifest)
	printed := e.awaitLog(pod.Name, "main")
	if got := schedValues(printed, "policy"); !slices.Equal(got, []string{policyIdle}) {
		e.Errorf("a new batch pod started under the policy %v", got)
	}
	limited := false
	for _, text := range regexp.MustCompile(`(?m)^\d+`).FindAllString(printed, -1) {
		quota, _ := strconv.Atoi(text)
		limited = limited || quota <= 100*int(e.budget())
		if quota == 80000 {
			e.Errorf("the pod started under its own limit: %q", printed)
		}
	}
	if !limited {
		e.Errorf("the pod started with no batch quota: %q", printed)
	}
	return pod
}

func everyStepIsAppliedAndReleased(e *env) {
	stock := e.stockFiles()
	const sharedCores = "cpu: {suppress: {wholeCores: false}}\n"
	e.settle(sharedCores)
	e.holdEveryStep()
	// The old agent's last report lacks this configuration. The new one has no baseline until it has measured a second.
	e.configure(sharedCores + fixed(api.MethodAuto))
	e.awaitFeature(api.FeatureTailLatency, api.StateActive, "")
	first := e.startUnderTheBaseline()
	e.configure(sharedCores)
	e.mark(e.shapes()...)
	for _, pod := range e.shapes() {
		e.awaitThreads(pod, "policy", policyIdle)
	}
	batch := append(e.shapes(), first)
	e.expectIdle(batch...)
	e.awaitThreads(e.proxy, "policy", policyNormal)
	e.says("headroom explain pod "+e.burstable.Name, "scheduling policy of container main: SCHED_IDLE, by TailLatency")

	// A new request has the kubelet write a weight, which the kernel refuses on an idle cgroup.
	e.resize(first, 150, 500)
	e.awaitResized(first, 500)
	e.expectIdle(first)
	if e.read(e.node.File(first.Cgroup, "cpu.idle")) == "1" {
		// A kubelet that has run a new pod has passed its start-up, where a refused write is fatal.
		e.restart("kubelet")
		e.start(cluster.Workload{Name: "late"}.Manifest(e.node))
	}

	e.configure("cpu: {tail: {enabled: false}}\n" + fixed(api.MethodQuota))
	for _, pod := range batch {
		e.awaitFile(e.node.File(pod.Cgroup, "cpu.idle"), "0")
		e.awaitThreads(pod, "policy", policyNormal)
		e.awaitFile(e.node.WeightFile(pod.Cgroup), e.lowestWeight())
	}
	e.expectUndisturbed(batch...)
	e.restartContainer(first)
	e.spin(1, first)
	e.awaitHeld(first)

	// What comes back is the size that the pod has now.
	e.annotate("", batch...)
	e.awaitQuota(first, 500)
	e.awaitFile(e.node.WeightFile(first.Cgroup), e.node.Either("153", "6"))
	e.awaitUse(first, 300, 550)
	e.awaitFiles(stock)
}
