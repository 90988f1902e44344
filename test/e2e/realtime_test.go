package e2e

import (
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/test/cluster"
)

const (
	policyRR    = "2"
	policyBatch = "3"

	grantRealtime = "classes: {realtime: {namespaces: [default]}}"
)

// guards lists the process IDs of the node's guards.
func (e *env) guards() []string {
	e.Helper()
	return strings.Fields(e.sh(`grep -lszx 'gu[a]rd' /proc/[0-9]*/cmdline | cut -d/ -f3 || true`))
}

func (e *env) threadIDs(pod *cluster.Pod) []string {
	e.Helper()
	folder := path.Dir(e.node.WeightFile(e.container(pod, "main")))
	return strings.Fields(e.read(folder + "/" + e.node.Either("tasks", "cgroup.threads")))
}

// threadSettings has a line for each thread: its ID, and then all that a real-time priority could change.
func (e *env) threadSettings(pod *cluster.Pod) []string {
	e.Helper()
	const script = `for id in %s; do
		echo $id $(cat /proc/$id/timerslack_ns; grep -E '^(policy|prio|se.slice) ' /proc/$id/sched); done`
	return strings.Split(e.sh(script, strings.Join(e.threadIDs(pod), " ")), "\n")
}

// realtimeBudgets lists the cgroups of pods that have one.
func (e *env) realtimeBudgets() string {
	e.Helper()
	return e.sh(`grep -rsvx 0 --include=cpu.rt_runtime_us /sys/fs/cgroup/cpu/kubepods || true`)
}

func TestRealtime(t *testing.T) {
	onBoth(t, func(e *env) {
		e.settle(grantRealtime)
		pod := e.burstable
		ids := e.threadIDs(pod)
		// These stand for the program's own choices.
		const choose = "echo %d >/proc/%s/timerslack_ns; chrt --%s -p 0 %s; renice --priority %d %s"
		e.sh(choose, 777, ids[1], "batch", ids[2], -3, ids[3])
		e.Cleanup(func() {
			// New threads may have inherited them.
			all := strings.Join(e.threadIDs(pod), " ")
			e.sh("for id in %s; do "+choose+"; done", all, 50000, "$id", "other", "$id", 0, "$id")
		})
		before := e.threadSettings(pod)
		if guards := e.guards(); len(guards) > 0 {
			e.Fatalf("with no realtime pod, there are the guards %v", guards)
		}

		e.markAs("realtime", pod, e.guaranteed)
		e.awaitThreads(pod, "policy", policyRR, policyBatch)
		e.awaitThreads(e.guaranteed, "policy", policyRR)
		e.kubectl("exec", pod.Name, "--", "/workload", "-work=10ms")
		e.step("a pod that spins is held to its limit", aRealtimePodSpins)
		// Neither depends on the cgroup version.
		if !e.node.Guest() || long() {
			e.step("a pod that forks loses priority", aRealtimePodForks)
			e.step("the guard dies", theGuardDies)
			// Those have the failure to start another guard at once.
			e.skipOldRecords()
		}
		e.step("the agent dies", theAgentDiesBesideItsGuard)

		e.annotate("", pod, e.guaranteed)
		e.await(func() error {
			left := e.realtimeBudgets() + strings.Join(e.guards(), " ")
			return unless(left == "", "this is left: %s", left)
		})
		inherited := regexp.MustCompile(`^(50000|777) policy : [03]`)
		e.await(func() error {
			after := e.threadSettings(pod)
			changed := slices.DeleteFunc(slices.Clone(after), func(line string) bool {
				id, settings, _ := strings.Cut(line, " ")
				isNew := !slices.Contains(ids, id)
				return slices.Contains(before, line) || isNew && inherited.MatchString(settings)
			})
			return unless(len(changed) == 0, "the threads have %q, and had %q", changed, before)
		})
	})
}

func aRealtimePodSpins(e *env) {
	pod := e.guaranteed
	// A thread needs no privilege to lower its own level, which must not hide it.
	e.sh("chrt --rr -p 1 %s", e.threadIDs(pod)[0])
	e.spin(e.node.CPUs, pod)
	e.awaitThreads(pod, "policy", policyNormal)
	if len(e.threadValues(e.proxy, "se.slice")) > 0 {
		e.awaitThreads(pod, "se.slice", shortSlice)
	}
	e.awaitUse(pod, 150, 220)
	e.awaitEvent(pod.Name, "RealtimeRefused", "it is scheduled as a latency pod")
	e.says("headroom explain pod "+pod.Name, "Priority: it had strict priority for", "its CPU request",
		"SCHED_RR within the pod's request of 200m")
	e.says("headroom top pods "+pod.Name, "PRIORITY", "NEEDS")
	e.spin(0, pod)
	e.awaitThreads(pod, "policy", policyRR)
}

func aRealtimePodForks(e *env) {
	// A thread that is born now must end up with the usual timer slack.
	e.spin(1, e.burstable)
	e.spin(0, e.burstable)
	pod := e.guaranteed
	e.must(pod.Fork(e.ctx, 3*time.Second))
	e.awaitThreads(pod, "policy", policyNormal)
	e.awaitThreads(pod, "policy", policyRR)
}

func theGuardDies(e *env) {
	e.sh("kill -KILL %s", e.guards()[0])
	e.awaitThreads(e.guaranteed, "policy", policyNormal)
	e.awaitFeature(api.FeatureRealtime, api.StateFailing, "the guard has ended")
	e.awaitThreads(e.guaranteed, "policy", policyRR)
}

// theAgentDiesBesideItsGuard stops the kubelet, so that no new agent can be what takes the priority away.
func theAgentDiesBesideItsGuard(e *env) {
	agent := e.agent()
	const signalKubelet = `kill -%s $(grep -lsx kubelet /proc/[0-9]*/comm | cut -d/ -f3)`
	threads := strings.Join(e.threadIDs(e.guaranteed), " ")
	e.sh(signalKubelet, "STOP")
	resume := func() { e.sh(signalKubelet, "CONT") }
	e.Cleanup(resume)
	e.signal(&agent, "KILL")
	e.await(func() error {
		policies := schedValues(e.sh("for id in %s; do cat /proc/$id/sched || true; done", threads), "policy")
		guards := e.guards()
		return unless(slices.Equal(policies, []string{policyNormal}) && len(guards) == 0,
			"the policies are %v, and the guards %v", policies, guards)
	})
	resume()
	e.restarts++
	e.awaitThreads(e.guaranteed, "policy", policyRR)
}

func TestALimitHoldsOverALongPeriod(t *testing.T) {
	onBoth(t, func(e *env) {
		e.configure(unsuppressed)
		e.markAs("latency", e.service)
		e.step("with no probe", func(e *env) {
			e.mark(e.guaranteed)
			e.spin(1, e.guaranteed)
			e.awaitLimit(e.guaranteed, "180000", "900000")
			e.awaitUse(e.guaranteed, 170, 230)
			e.annotate("", e.guaranteed)
			e.awaitLimit(e.guaranteed, "20000", "100000")
		})
		if !e.node.Guest() || long() {
			e.step("with a probe and a resize", aProbedPodIsResizedUnderALongPeriod)
		}
	})
}

func (e *env) awaitLimit(pod *cluster.Pod, quota, period string) {
	e.Helper()
	for _, cgroup := range []string{pod.Cgroup, e.container(pod, "main")} {
		e.awaitFile(e.node.QuotaFile(cgroup), quota+e.node.Either("", " "+period))
	}
}

func aProbedPodIsResizedUnderALongPeriod(e *env) {
	manifest := cluster.Workload{
		Name: "limited", Class: api.ClassBatch, Request: "50m", Limit: "300m", Args: []string{"-spin=2"},
	}.Manifest(e.node)
	ready := &corev1.HTTPGetAction{Path: "/ready", Port: intstr.FromInt32(8080)}
	manifest.Spec.Containers[0].LivenessProbe = &corev1.Probe{
		ProbeHandler:        corev1.ProbeHandler{HTTPGet: ready},
		InitialDelaySeconds: 2, PeriodSeconds: 1, FailureThreshold: 1,
	}
	pod := e.start(manifest)
	e.awaitLimit(pod, "90000", "300000")
	e.awaitUse(pod, 260, 330)
	e.resize(pod, 50, 500)
	e.awaitResized(pod, 500)
	e.awaitLimit(pod, "150000", "300000")
	e.expectUndisturbed(pod)
}
