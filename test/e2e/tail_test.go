package e2e

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/test/cluster"
)

// These are as /proc/ID/sched shows them.
const (
	policyNormal = "0"
	policyIdle   = "5"
	shortSlice   = "100007"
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
	if strings.Contains(strings.Join(e.records(), "\n"), `"rule":"step `) {
		e.configure("mode: observe")
	}
}

// idleWhileHeld is a batch pod's cpu.idle under the first step, which is left out where the kubelet could misread it.
func (e *env) idleWhileHeld() string {
	e.Helper()
	if e.node.V2 && e.pod(e.service).Status.Resources != nil {
		return "0"
	}
	return "1"
}

func TestServicesGetShortSlices(t *testing.T) {
	onHostUnlessLong(t, func(e *env) {
		e.configure("")
		stock := e.threadValues(e.proxy, "se.slice")
		e.markAs("latency", e.service)
		if len(stock) == 0 {
			e.awaitFeature(api.FeatureCPUQoS, api.StateActive, "the kernel cannot give services short time slices")
			return
		}
		e.awaitThreads(e.service, "se.slice", shortSlice)
		e.awaitRecord(e.service, "set", "a service preempts other work as it wakes")
		e.spin(2, e.service)
		if got := e.threadValues(e.service, "se.slice"); !slices.Equal(got, []string{shortSlice}) {
			e.Errorf("with two new threads, the slices are %v", got)
		}
		e.spin(0, e.service)

		e.awaitFeature(api.FeatureNRI, api.StateActive, "")
		spec := cluster.Workload{Name: "first", Class: api.ClassLatency, Args: []string{"-show=/proc/self/sched"}}
		first := e.start(spec.Manifest(e.node))
		if got := schedValues(e.awaitLog(first.Name, "main"), "se.slice"); !slices.Equal(got, []string{shortSlice}) {
			e.Errorf("a new service started with the slice %v", got)
		}

		e.annotate("", e.service)
		e.awaitThreads(e.service, "se.slice", stock...)
		e.configure("cpu: {qos: {shortSlices: false}}")
		e.awaitThreads(first, "se.slice", stock...)
	})
}

// The service waits behind another protected pod on its CPU, which no step can mend.
func TestStepsThatDoNotHelpAreTriedAndUndone(t *testing.T) {
	onHostUnlessLong(t, func(e *env) {
		e.configure("mode: observe")
		stock := e.cpuFiles()
		e.configure("cpu: {suppress: {waitPercent: 99, wholeCores: false}}")
		e.mark(e.burstable)
		e.spinOn(0, 1, e.service, e.guaranteed)
		e.spin(e.node.CPUs/2+1, e.burstable)

		if e.idleWhileHeld() == "1" {
			e.awaitRecord(e.burstable, "set", "step 1 of 3, cpu.idle")
		}
		e.awaitRecord(e.burstable, "set", "step 2 of 3, SCHED_IDLE")
		e.awaitRecord(e.burstable, "set", "step 3 of 3, separate CPUs")
		e.awaitRecord(e.burstable, "set", `"measured":"woke late `)
		e.says("headroom explain pod "+e.service.Name, "TailLatency is Active", "tried without effect")

		e.spin(0, e.service, e.guaranteed, e.burstable)
		e.annotate("", e.burstable)
		e.awaitFiles(stock)
		e.awaitThreads(e.burstable, "policy", policyNormal)
	})
}

// holdEveryStep restarts the agent with stored steps. It holds them for minutes while batch work rests.
func (e *env) holdEveryStep() {
	e.Helper()
	const stored = `{"version":1,"boot":"%s","limits":{"tailSteps":"idlePods,idleThreads,separateCPUs"}}`
	e.signal(new(e.agent()), "STOP")
	e.sh(`printf '%s' "$(</proc/sys/kernel/random/boot_id)" >/var/lib/headroom/limits.json`, stored)
	e.signal(new(e.agent()), "KILL")
	e.restarts++
	e.await(func() error { return e.node.AgentRestarts(e.ctx, e.restarts) })
}

func TestEveryStepIsAppliedAndReleased(t *testing.T) {
	onHostUnlessLong(t, func(e *env) {
		e.configure("mode: observe")
		stock := e.cpuFiles()
		e.configure("cpu: {suppress: {wholeCores: false}}")
		e.holdEveryStep()
		e.mark(e.shapes()...)
		for _, pod := range e.shapes() {
			e.awaitThreads(pod, "policy", policyIdle)
			e.awaitFile(e.node.File(pod.Cgroup, "cpu.idle"), e.idleWhileHeld())
			e.await(func() error {
				allowed := e.allowedCPUs(pod)
				return unless(allowed.Size() < e.node.CPUs, "%s may run on CPUs %v", pod.Name, allowed)
			})
		}
		e.awaitThreads(e.proxy, "policy", policyNormal)
		e.says("headroom explain pod "+e.burstable.Name, "holding step 3 of 3",
			"scheduling policy of container main: SCHED_IDLE")

		e.awaitFeature(api.FeatureNRI, api.StateActive, "")
		first := e.start(cluster.Workload{
			Name:    "first",
			Class:   api.ClassBatch,
			Request: "100m",
			Args:    []string{"-show=/proc/self/sched"},
		}.Manifest(e.node))
		if got := schedValues(e.awaitLog(first.Name, "main"), "policy"); !slices.Equal(got, []string{policyIdle}) {
			e.Errorf("a new batch pod started under the policy %v", got)
		}
		e.resizeIdlePod(first, "150m")
		if !e.node.Guest() || long() {
			// A kubelet that has run a new pod has passed its start-up, where a refused write is fatal.
			e.restart("kubelet")
			e.start(cluster.Workload{Name: "late"}.Manifest(e.node))
		}

		e.configure("cpu: {tail: {enabled: false}, suppress: {enabled: false}}")
		for _, pod := range append(e.shapes(), first) {
			e.awaitFile(e.node.File(pod.Cgroup, "cpu.idle"), "0")
			e.awaitThreads(pod, "policy", policyNormal)
			e.awaitFile(e.node.WeightFile(pod.Cgroup), e.lowestWeight())
		}
		e.annotate("", append(e.shapes(), first)...)
		e.awaitFile(e.node.WeightFile(first.Cgroup), e.node.Either("153", "6"))
		e.awaitFiles(stock)
		e.expectUndisturbed(append(e.shapes(), first)...)
	})
}

// resizeIdlePod changes a CPU request, which has the kubelet write a weight that the kernel refuses on an idle cgroup.
func (e *env) resizeIdlePod(pod *cluster.Pod, request string) {
	e.Helper()
	idle := e.node.File(pod.Cgroup, "cpu.idle")
	e.awaitFile(idle, e.idleWhileHeld())
	asked := time.Now()
	resize := fmt.Sprintf(`{"spec":{"containers":[{"name":"main","resources":{"requests":{"cpu":%q}}}]}}`, request)
	e.must(e.cluster.Patch(e.ctx, cluster.PodPath(pod.Pod)+"/resize", resize))
	e.await(func() error {
		status := e.pod(pod).Status
		granted := status.ContainerStatuses[0].Resources.Requests.Cpu().String()
		return unless(granted == request, "the request is %s, not %s: %+v", granted, request, status.Conditions)
	})
	e.Logf("the resize took %v", time.Since(asked))
	e.awaitFile(idle, e.idleWhileHeld())
}
