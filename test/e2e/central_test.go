package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/test/cluster"
	"github.com/headroom-dev/headroom/test/fleet"
)

// This runs the chart's Deployments as pods. Most of their cases are on simulated nodes.
func TestSchedulerOnRealNodes(t *testing.T) {
	acrossBoth(t, func(host, guest *env) {
		host.install("scheduler.enabled=true,descheduler.enabled=true,descheduler.dryRun=true,descheduler.interval=5s")
		host.says("kubectl logs deployment/headroom-descheduler --namespace "+cluster.Namespace, "Hotspot cycle ended")
		guest.run("pins agree with the agent", pinsAgreeWithTheAgent)
		host.run("the standby takes over", standbyTakesOver)
		// This one waits for a five-minute average to rise.
		if long() {
			host.install("scheduler.enabled=true,scheduler.load.thresholds.cpu=70,scheduler.load.onStale=reject")
			host.run("real load", realHotNodeGetsNone)
		}
	})
}

// The guest has four cores of two threads, and its other pods need one of them. By their
// requests six of these pods would fit, but each takes a whole core.
func pinsAgreeWithTheAgent(e *env) {
	f := e.fleet(0, workload.Amount{})
	e.configure("")
	for i := range 4 {
		pod := f.Pod(fmt.Sprint("pinned-", i), amount(1000, 32))
		pod.Annotations = map[string]string{api.ClassKey: "pinned"}
		pod.Spec.NodeSelector = map[string]string{corev1.LabelHostname: "guest"}
		pod.Spec.TerminationGracePeriodSeconds = new(int64(1))
		e.must(f.Create(e.ctx, pod))
	}
	e.Cleanup(func() { e.kubectl("delete", "pods", "--all", "--namespace", f.Name) })
	e.awaitRefusal(f, "pinned-3", "could not pin the pod")
	pinned := func(want string) {
		e.await(func() error {
			got := strings.Fields(e.kubectl("get", "nodetopology", "guest", "--output=jsonpath={.status.pins[*].name}"))
			return unless(strings.Join(slices.Sorted(slices.Values(got)), " ") == want,
				"the agent has pinned %v, not %s", got, want)
		})
	}
	pinned("pinned-0 pinned-1 pinned-2")
	e.kubectl("delete", "pod", "--namespace", f.Name, "pinned-1")
	pinned("pinned-0 pinned-2 pinned-3")
}

func standbyTakesOver(e *env) {
	leader := func() string {
		holder := e.kubectl("get", "lease", "headroom-scheduler", "--namespace", cluster.Namespace,
			"--output=jsonpath={.spec.holderIdentity}")
		pod, _, _ := strings.Cut(holder, "_")
		return pod
	}
	old := leader()
	e.kubectl("delete", "pod", "--namespace", cluster.Namespace, old)
	f := e.fleet(2, amount(4000, 16<<10))
	e.report(f, 60, 5)
	e.must(f.Create(e.ctx, f.Pod("pod", amount(500, 100))))
	e.must(unless(e.placed(f, 1)[f.Nodes[1]] == 1 && leader() != old,
		"the pod is on the hot node, or %s still leads", old))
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
		f := e.fleet(0, workload.Amount{})
		pod := f.Pod("nginx", amount(500, 0))
		pod.Spec.SchedulerName = scheduler
		pod.Spec.NodeSelector = nil
		pod.Spec.TerminationGracePeriodSeconds = new(int64(1))
		// The pods wait for this for ever, which spares the guest a minute of starting them.
		pod.Spec.Volumes = []corev1.Volume{{
			Name:         "missing",
			VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: "missing"}},
		}}
		pod.Spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "missing", MountPath: "/missing"}}
		e.must(f.Deploy(e.ctx, pod, 6))
		if byNode := e.placed(f, 6); (byNode["host"] == 0) != (scheduler == fleet.Scheduler) {
			e.Errorf("%s placed %v, and the host is hot", scheduler, byNode)
		}
		e.kubectl("delete", "deployment", "nginx", "--namespace", f.Name, "--cascade=foreground")
	}
}
