package e2e

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/test/cluster"
)

// neverBusy keeps bursts on while the lab's own work fills the machine. Starting a container
// on the guest costs seconds of CPU.
const neverBusy = "cpu: {burst: {busyPercent: 100, startCredit: 10m}}"

// bursting is a latency pod with a limit of 200m, a sidecar with one of 150m, and an init container with one of 300m
// that prints its quota.
func (e *env) bursting() *corev1.Pod {
	container := func(name, limit string, args ...string) corev1.Container {
		c := cluster.Workload{Request: "10m", Limit: limit, Args: args}.Manifest(e.node).Spec.Containers[0]
		c.Name = name
		return c
	}
	setup := container("setup", "300m", "-quiet", "-job=1ms", "-show="+e.ownFile("cpu.cfs_quota_us", "cpu.max"))
	sidecar := container("sidecar", "150m", "-quiet")
	sidecar.RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
	manifest := cluster.Workload{Name: "spiky", Class: api.ClassLatency}.Manifest(e.node)
	manifest.Spec.InitContainers = []corev1.Container{setup, sidecar}
	manifest.Spec.Containers = []corev1.Container{container("main", "200m", "-spin=0")}
	return manifest
}

func TestBurst(t *testing.T) {
	onBoth(t, func(e *env) {
		e.configure(neverBusy)
		e.awaitFeature(api.FeatureNRI, api.StateActive, "")
		whole := cluster.Workload{Name: "whole", Class: api.ClassLatency, Args: []string{"-spin=0"}}.Manifest(e.node)
		whole.Spec.Resources = &corev1.ResourceRequirements{
			Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("50m")},
			Limits:   corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("200m")},
		}
		pods := e.startAll(e.bursting(), whole)
		e.step("credit is spent, and then the limit holds", func(e *env) { burstSpendsCredit(e, pods[0]) })
		e.step("pod-level limits survive", func(e *env) { podLevelLimitsSurviveABurst(e, pods[1]) })
		if e.node.Guest() || long() {
			e.step("a resize", func(e *env) { resizeDuringBurst(e, pods[0]) })
			e.step("a debug container", func(e *env) { ephemeralContainerSpendsThePodsCredit(e, pods[0]) })
		}
		e.expectUndisturbed(pods...)
	})
}

const noCredit = "{credit: 2s, startCredit: 0s}"

func burstSpendsCredit(e *env, pod *cluster.Pod) {
	printed := e.awaitLog(pod.Name, "setup")
	if want := e.quota(900) + "\n"; printed[:min(len(printed), len(want))] != want {
		e.Errorf("the init container started with %q, not %q", printed, want)
	}
	main := e.node.QuotaFile(e.container(pod, "main"))
	e.awaitFile(main, e.quota(600))
	e.awaitFile(e.node.QuotaFile(e.container(pod, "sidecar")), e.quota(450))

	e.spin(1, pod)
	e.awaitUse(pod, 350, 700)
	e.override(pod, api.CPUBurstKey, noCredit)
	e.awaitUse(pod, 150, 230)
	e.spin(0, pod)
	e.override(pod, api.CPUBurstKey, "")
	e.awaitFile(main, e.quota(600))
}

// awaitRaised waits until a pod's own quota is three times its limit.
func (e *env) awaitRaised(pod *cluster.Pod, limit api.Millicores) {
	e.Helper()
	e.await(func() error {
		var quota api.Millicores
		_, err := fmt.Sscan(e.read(e.node.QuotaFile(pod.Cgroup)), &quota)
		return errors.Join(err, unless(quota/100 >= 3*limit, "the pod's quota is %v", quota/100))
	})
}

// From Kubernetes 1.36, the kubelet reads a pod's own resources back from its cgroup.
func podLevelLimitsSurviveABurst(e *env, pod *cluster.Pod) {
	e.awaitRaised(pod, 200)
	// A changed pod is synced at once.
	e.override(pod, "example.com/sync", "now")
	e.await(func() error {
		echoed := e.pod(pod).Status.Resources
		return unless(echoed == nil || echoed.Limits.Cpu().MilliValue() > 200,
			"the kubelet has not read the burst: %+v", echoed)
	})
	e.override(pod, api.CPUBurstKey, noCredit)
	e.spin(1, pod)
	e.awaitUse(pod, 150, 230)
	e.annotate("", pod)
	e.awaitQuota(pod, 200)
}

// resize changes the CPU of a pod's main container.
func (e *env) resize(pod *cluster.Pod, request, limit api.Millicores) {
	e.Helper()
	patch := fmt.Sprintf(`{"spec":{"containers":[{"name":"main",`+
		`"resources":{"requests":{"cpu":"%v"},"limits":{"cpu":"%v"}}}]}}`, request, limit)
	e.must(e.cluster.Patch(e.ctx, cluster.PodPath(pod.Pod)+"/resize", patch))
}

// awaitResized goes by the status, whose limit the kubelet reads from the runtime's spec, not from the cgroup.
func (e *env) awaitResized(pod *cluster.Pod, limit api.Millicores) {
	e.Helper()
	e.await(func() error {
		status := e.pod(pod).Status
		busy := slices.ContainsFunc(status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.PodResizeInProgress
		})
		now := status.ContainerStatuses[0].Resources.Limits.Cpu().MilliValue()
		return unless(now == int64(limit) && !busy, "the limit is %dm, not %v: %+v", now, limit, status.Conditions)
	})
}

func resizeDuringBurst(e *env, pod *cluster.Pod) {
	main := e.container(pod, "main")
	// With the agent frozen, the kubelet is first, and the kernel refuses one of its writes.
	outrun := func(limit api.Millicores) {
		e.Helper()
		agent := new(e.agent())
		e.signal(agent, "STOP")
		defer e.signal(agent, "CONT")
		e.resize(pod, 10, limit)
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
		e.resize(pod, 10, limit)
		e.awaitResized(pod, limit)
		e.awaitFile(e.node.QuotaFile(main), e.quota(3*limit))
	}
	// First the pod's new limit is exactly its raised one, and then it is below the sidecar's raised one.
	granted(900)
	if !e.node.V2 {
		outrun(100)
	}
	granted(100)

	e.configure("cpu: {burst: {busyPercent: 100, startCredit: 10m, kernelBurst: true}}")
	granted(400)
	kernelBurst := e.node.File(main, e.node.Either("cpu.cfs_burst_us", "cpu.max.burst"))
	e.awaitFile(kernelBurst, "40000")
	if !e.node.Guest() {
		outrun(150)
	}
	granted(150)
	e.awaitFile(kernelBurst, "15000")
	e.configure(neverBusy)
	e.awaitFile(kernelBurst, "0")
}

// An ephemeral container has no limit but its pod's, which is 300m by now.
func ephemeralContainerSpendsThePodsCredit(e *env, pod *cluster.Pod) {
	e.awaitRaised(pod, 300)
	e.must(e.cluster.Patch(e.ctx, cluster.PodPath(pod.Pod)+"/ephemeralcontainers",
		`{"spec":{"ephemeralContainers":[{"name":"debug","image":"lab.local/workload:dev",`+
			`"args":["-quiet","-spin=1"]}]}}`))
	e.container(pod, "debug")
	e.override(pod, api.CPUBurstKey, noCredit)
	e.awaitQuota(pod, 300)
	e.awaitUse(pod, 220, 340)

	e.annotate("", pod)
	e.awaitFile(e.node.QuotaFile(e.container(pod, "main")), e.quota(150))
}
