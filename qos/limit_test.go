package qos

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/cgroup"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics"
)

func borrowing(name string, kind workload.ContainerKind, cpu api.Millicores, memory api.Bytes) workload.ContainerSpec {
	amount := workload.Amount{CPU: cpu, Memory: memory * mi}
	return workload.ContainerSpec{Name: name, Kind: kind, Borrowed: amount, BorrowLimit: amount}
}

func TestLentResourcesBecomeLimits(t *testing.T) {
	s := newScene(t)
	p := s.add("job", api.ClassBatch, corev1.PodQOSBestEffort,
		borrowing("log", workload.Sidecar, 100, 50),
		borrowing("setup", workload.Init, 2000, 10),
		borrowing("app", workload.Regular, 500, 200))
	p.Borrowed.CPU = 2100
	s.run(1)
	s.expect(p.Running[2].Cgroup, plan.Quota(500), plan.MemoryMax(200*mi), plan.Weight(500).AsFloor())
	s.expect(p.Cgroup, plan.Quota(2100), plan.MemoryMax(250*mi))

	// On v1, CPU Suppress must not put the pod's quota below a container's.
	s.Layout.Version = cgroup.V1
	s.settings.CPU.Suppress.ThresholdPercent = 10
	s.run(1)
	pod := s.claims(p.Cgroup, plan.KnobQuota)
	container := s.claims(p.Running[2].Cgroup, plan.KnobQuota)
	if len(pod) != 1 || len(container) != 2 {
		t.Errorf("the pod has %v and its container %v", pod, container)
	}

	// One container with no limit leaves the pod with none.
	p.Containers[0].BorrowLimit.Memory = 0
	s.run(1)
	s.expectNone(p.Cgroup, plan.KnobMemoryMax)

	p.Containers[2].BorrowLimit.CPU = 2
	s.run(1)
	s.expectFeature(api.FeatureLimits, api.StateActive, "counts millicores, so this limit is 2m")

	s.settings.Limits.Enabled = false
	s.override(p, api.LimitsKey, "containers: {app: {memory: 1Gi}}")
	s.run(1)
	s.expect(p.Running[2].Cgroup, plan.MemoryMax(200*mi))
}

func TestTheKubeletDoesNotThrottleAConvertedContainerBelowItsLimit(t *testing.T) {
	s := newScene(t)
	converted := workload.ContainerSpec{Name: "app", Borrowed: workload.Amount{Memory: 200 * mi}, MemoryLimit: 200 * mi}
	p := s.add("job", api.ClassBatch, corev1.PodQOSBurstable, converted)
	p.Borrowed = converted.Borrowed
	p.Memory.OK = true
	s.run(1)
	s.expect(p.Running[0].Cgroup, plan.MemoryHigh(plan.Unlimited))
}

func TestAMemoryLimitBelowUseIsRefusedOnce(t *testing.T) {
	s := newScene(t)
	p := s.add("job", api.ClassBatch, corev1.PodQOSBestEffort, borrowing("app", workload.Regular, 500, 200))
	app := &p.Running[0]
	app.MemoryMax = metrics.Some(200 * mi)
	app.MemoryFloor = metrics.Some(150 * mi)
	s.each = func() { app.MemoryFloor.Value += mi }
	s.override(p, api.LimitsKey, "{cpu: 2, memory: 100Mi}")
	s.run(5)
	s.expect(app.Cgroup, plan.Quota(2000), plan.MemoryMax(200*mi))
	s.expect(p.Cgroup, plan.MemoryMax(200*mi))
	if len(s.refusals) != 1 || !strings.Contains(s.refusals[0].Reason.String(), "151Mi in use") {
		t.Errorf("the refusals are %+v", s.refusals)
	}
	app.MemoryFloor.Value = 50 * mi
	s.run(1)
	s.expect(app.Cgroup, plan.MemoryMax(100*mi))
}

func TestLimitsThatCannotApplyAreRefused(t *testing.T) {
	for _, c := range []struct {
		class       api.Class
		value, want string
	}{
		{api.ClassLatency, "containers: {b: {cpu: 1}}", "cpu and memory are for batch pods"},
		{api.ClassBatch, "containers: {a: {cpu: 1}}", "change it with the resize subresource"},
		{api.ClassBatch, "containers: {c: {cpu: 1}}", `no container named "c"`},
		{api.ClassBatch, "cpu: 1", "several containers"},
	} {
		s := newScene(t)
		s.settings.CPU.Burst.Enabled = false
		p := s.add("pod", c.class, corev1.PodQOSBurstable,
			workload.ContainerSpec{Name: "a", Limit: 2000}, workload.ContainerSpec{Name: "b"})
		s.override(p, api.LimitsKey, c.value)
		s.run(2)
		s.expectFeature(api.FeatureLimits, api.StateActive, c.want)
		s.expectNone(p.Running[0].Cgroup, plan.KnobQuota)
		s.expectNone(p.Running[1].Cgroup, plan.KnobQuota)
	}
}
