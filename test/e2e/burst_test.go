package e2e

import (
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/test/cluster"
)

// neverBusy keeps bursts on while the lab's own work fills the machine. Starting a container
// on the guest costs seconds of CPU.
const neverBusy = "cpu: {burst: {busyPercent: 100, startCredit: 10m}}"

// bursting is a latency pod with a limit of 200m, and a sidecar with one of 150m.
func (e *env) bursting(name string) *corev1.Pod {
	manifest := cluster.Workload{
		Name:    name,
		Class:   api.ClassLatency,
		Request: "10m",
		Limit:   "200m",
		Args:    []string{"-spin=0"},
	}.Manifest(e.node)
	quiet := cluster.Workload{Request: "10m", Limit: "150m", Args: []string{"-quiet"}}
	sidecar := quiet.Manifest(e.node).Spec.Containers[0]
	sidecar.Name = "sidecar"
	sidecar.RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
	manifest.Spec.InitContainers = []corev1.Container{sidecar}
	return manifest
}

func TestBurstSpendsCreditAndThenHoldsTheLimit(t *testing.T) {
	onBoth(t, func(e *env) {
		e.configure(neverBusy)
		e.awaitFeature(api.FeatureNRI, api.StateActive, "")
		manifest := e.bursting("spiky")
		args := []string{"-quiet", "-job=1ms", "-show=" + e.ownFile("cpu.cfs_quota_us", "cpu.max")}
		setup := cluster.Workload{Request: "10m", Limit: "300m", Args: args}.Manifest(e.node).Spec.Containers[0]
		setup.Name = "setup"
		manifest.Spec.InitContainers = slices.Insert(manifest.Spec.InitContainers, 0, setup)
		pod := e.start(manifest)
		printed := e.awaitLog(pod.Name, "setup")
		if want := e.quota(900) + "\n"; printed[:min(len(printed), len(want))] != want {
			e.Errorf("the init container started with %q, not %q", printed, want)
		}
		main := e.node.QuotaFile(e.container(pod, "main"))
		e.awaitFile(main, e.quota(600))
		e.awaitFile(e.node.QuotaFile(e.container(pod, "sidecar")), e.quota(450))
		e.awaitEvent(pod.Name, "Raised", "saved CPU credit")

		e.spin(1, pod)
		e.awaitUse(pod, 350, 700)
		e.override(pod, api.CPUBurstKey, "{credit: 6s, startCredit: 0s}")
		e.awaitUse(pod, 150, 230)
		e.spin(0, pod)
		e.awaitFile(main, e.quota(600))

		// An ephemeral container has no limit but its pod's.
		e.must(e.cluster.Patch(e.ctx, cluster.PodPath(pod.Pod)+"/ephemeralcontainers",
			`{"spec":{"ephemeralContainers":[{"name":"debug","image":"lab.local/workload:dev",`+
				`"args":["-quiet","-spin=1"]}]}}`))
		e.container(pod, "debug")
		e.awaitQuota(pod, 350)
		e.awaitUse(pod, 260, 400)
	})
}

func TestBurstBacksOffAndIsReleased(t *testing.T) {
	on(t, "host", func(e *env) {
		e.configure(neverBusy)
		e.markAs("latency", e.guaranteed)
		main := e.node.QuotaFile(e.container(e.guaranteed, "main"))
		lowered := func(cause func(), undo func()) {
			e.Helper()
			e.awaitFile(main, e.quota(600))
			cause()
			e.awaitFile(main, e.quota(200))
			e.awaitQuota(e.guaranteed, 200)
			undo()
		}
		lowered(func() {
			e.spin(1, e.proxy)
			e.configure(fmt.Sprintf("cpu: {burst: {busyPercent: %d, startCredit: 10m}}", max(1, 30/e.node.CPUs)))
			e.awaitFeature(api.FeatureCPUBurst, api.StateActive, "the shared pool is busy")
		}, func() {
			e.spin(0, e.proxy)
			e.configure(neverBusy)
		})
		lowered(
			func() { e.override(e.guaranteed, api.CPUBurstKey, "off") },
			func() { e.override(e.guaranteed, api.CPUBurstKey, "") },
		)
		lowered(func() { e.configure("cpu: {burst: {enabled: false}}") }, func() { e.configure(neverBusy) })
		lowered(e.withoutAgent, e.withAgent)
		e.awaitRecord(e.guaranteed, "release", "the agent is stopping")
	})
}

func TestResizeDuringBurst(t *testing.T) {
	onHostUnlessLong(t, func(e *env) {
		e.configure(neverBusy)
		pod := e.start(e.bursting("elastic"))
		main := e.container(pod, "main")
		e.awaitFile(e.node.QuotaFile(main), e.quota(600))
		resize := func(request, limit api.Millicores) {
			patch := fmt.Sprintf(`{"spec":{"containers":[{"name":"main",`+
				`"resources":{"requests":{"cpu":"%v"},"limits":{"cpu":"%v"}}}]}}`, request, limit)
			e.must(e.cluster.Patch(e.ctx, cluster.PodPath(pod.Pod)+"/resize", patch))
		}
		// With the agent frozen, the kubelet is first, and the kernel refuses one of its writes.
		outrun := func(limit api.Millicores) {
			e.Helper()
			agent := new(e.agent())
			e.signal(agent, "STOP")
			defer e.signal(agent, "CONT")
			resize(10, limit)
			e.await(func() error {
				status := e.pod(pod).Status
				failed := slices.ContainsFunc(status.Conditions, func(c corev1.PodCondition) bool {
					return c.Reason == corev1.PodReasonError
				})
				return unless(failed || status.ContainerStatuses[0].Resources.Limits.Cpu().MilliValue() == int64(limit),
					"the kubelet has not tried: %+v", status)
			})
		}
		granted := func(limit api.Millicores) {
			e.Helper()
			resize(10, limit)
			e.await(func() error {
				status := e.pod(pod).Status
				busy := slices.ContainsFunc(status.Conditions, func(c corev1.PodCondition) bool {
					return c.Type == corev1.PodResizeInProgress
				})
				now := status.ContainerStatuses[0].Resources.Limits.Cpu().MilliValue()
				return unless(now == int64(limit) && !busy,
					"the limit is %dm, not %v: %+v", now, limit, status.Conditions)
			})
			e.awaitFile(e.node.QuotaFile(main), e.quota(3*limit))
		}
		// First the pod's new limit is exactly its raised one, and then it is below the sidecar's raised one.
		granted(900)
		if !e.node.V2 {
			outrun(100)
		}
		granted(100)

		// The whole node fits in principle, or Kubernetes 1.37 would refuse the request.
		whole := api.Millicores(1000*e.node.CPUs - 100)
		resize(whole, whole)
		e.await(func() error {
			conditions := e.pod(pod).Status.Conditions
			pending := slices.ContainsFunc(conditions, func(c corev1.PodCondition) bool {
				return c.Type == corev1.PodResizePending
			})
			return unless(pending, "the resize is not pending: %+v", conditions)
		})
		e.override(pod, api.CPUBurstKey, "ceilingPercent: 200")
		e.awaitFile(e.node.QuotaFile(main), e.quota(200))

		e.configure("cpu: {burst: {busyPercent: 100, startCredit: 10m, kernelBurst: true}}")
		e.override(pod, api.CPUBurstKey, "")
		granted(400)
		kernelBurst := e.node.File(main, e.node.Either("cpu.cfs_burst_us", "cpu.max.burst"))
		e.awaitFile(kernelBurst, "40000")
		if !e.node.Guest() {
			outrun(150)
		}
		granted(150)
		e.awaitFile(kernelBurst, "15000")
		e.spin(1, pod)
		e.awaitUse(pod, 280, 520)

		e.annotate("", pod)
		e.awaitFile(kernelBurst, "0")
		e.awaitFile(e.node.QuotaFile(main), e.quota(150))
		e.awaitQuota(pod, 300)
		e.awaitUse(pod, 110, 180)
		e.expectUndisturbed(pod)
	})
}
