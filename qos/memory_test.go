package qos

import (
	"errors"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/cgroup"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics"
)

// service adds a latency pod with a request, all of it full of page cache.
func (s *scene) service(name string, qos corev1.PodQOSClass, request api.Bytes) *metrics.PodSample {
	p := s.add(name, api.ClassLatency, qos, workload.ContainerSpec{Name: "app", MemoryRequest: request * mi})
	p.MemoryRequest = request * mi
	p.MemoryStat = cgroup.Memory{Used: request * mi, Cache: request * mi, Inactive: request * mi}
	return p
}

func TestProtectionIsSummedUpToTheRoot(t *testing.T) {
	s := newScene(t)
	a := s.service("a", corev1.PodQOSBurstable, 400)
	b := s.service("b", corev1.PodQOSGuaranteed, 1000)
	unmarked := s.service("c", corev1.PodQOSBurstable, 50)
	optedOut := s.service("d", corev1.PodQOSBurstable, 60)
	unmarked.Class = api.ClassNone
	s.override(b, api.MemoryQoSKey, "minPercent: 10")
	s.override(optedOut, api.MemoryQoSKey, "off")
	s.run(1)
	for _, path := range []workload.CgroupPath{a.Running[0].Cgroup, a.Cgroup, "/kubepods/burstable"} {
		s.expect(path, plan.MemoryMin(200*mi), plan.MemoryLow(400*mi))
	}
	s.expect("/kubepods", plan.MemoryMin(300*mi), plan.MemoryLow(1400*mi))
	for _, path := range []workload.CgroupPath{"/", unmarked.Cgroup, optedOut.Cgroup} {
		s.expectNone(path, plan.KnobMemoryLow)
	}
}

func TestMemoryHighLeavesTheServicesCacheAndIsLiftedAfterAStall(t *testing.T) {
	s := newScene(t)
	s.settings.Eviction.Enabled = false
	s.service("service", corev1.PodQOSBurstable, 3000)
	p := s.batch("batch", 0, 500)
	s.run(1)
	s.expect(p.Cgroup, plan.MemoryHigh(5000*mi))

	// Streaming at the limit stalls too, but is not stuck.
	p.MemoryStat = cgroup.Memory{Used: 5000 * mi, Cache: 4500 * mi}
	p.MemoryPressure = metrics.Some[api.Percent](60)
	s.run(60)
	s.expect(p.Cgroup, plan.MemoryHigh(5000*mi))

	s.each = func() { p.MemoryStat = cgroup.Memory{Used: max(p.MemoryStat.Used, 5000*mi) + mi} }
	s.run(29)
	s.expect(p.Cgroup, plan.MemoryHigh(5000*mi))
	s.run(10)
	s.expect(p.Cgroup, plan.MemoryHigh(plan.Unlimited))

	s.each = func() {}
	p.MemoryStat.Used = 100 * mi
	p.MemoryPressure.Value = 0
	s.run(15)
	s.expect(p.Cgroup, plan.MemoryHigh(5000*mi))

	s.Err = errors.New("unreadable")
	s.run(1)
	s.expectNone(p.Cgroup, plan.KnobMemoryHigh)
}

func TestMemoryHighBelowALimitOnlyTrimsCache(t *testing.T) {
	s := newScene(t)
	app := workload.ContainerSpec{Name: "app", BorrowLimit: workload.Amount{Memory: 1000 * mi}}
	p := s.add("batch", api.ClassBatch, corev1.PodQOSBestEffort, app)
	p.Borrowed.Memory = 1000 * mi
	for _, c := range []struct{ own, want api.Bytes }{{100, 900}, {820, 1000}, {750, 1000}, {700, 900}} {
		p.MemoryStat.Used = c.own * mi
		s.run(1)
		s.expect(p.Cgroup, plan.MemoryHigh(c.want*mi))
	}
}

func TestReclaimTakesOnlyBatchPodsIdleCache(t *testing.T) {
	s := newScene(t)
	s.service("service", corev1.PodQOSBurstable, 6000)
	streamer := s.batch("streamer", 0, 0)
	requester := s.batch("requester", 0, 0)
	requester.MemoryStat = cgroup.Memory{Used: 1500 * mi, Cache: 1500 * mi, Inactive: 1500 * mi}
	requester.Borrowed.Memory = 1500 * mi
	for cache, want := range map[api.Bytes]int{900: 0, 1200: 1} {
		streamer.MemoryStat = cgroup.Memory{Used: cache * mi, Cache: cache * mi, Inactive: cache * mi}
		s.run(1)
		got := s.decision.Reclaims
		if len(got) != want || want == 1 && (got[0].Owner != streamer.Owner || got[0].Amount != 256*mi) {
			t.Errorf("with %d MiB of cache: %+v", cache, got)
		}
	}
}

func TestOnlyBatchContainersAreKilledFirst(t *testing.T) {
	s := newScene(t)
	service := s.service("service", corev1.PodQOSBurstable, 100)
	batch := s.add("batch", api.ClassBatch, corev1.PodQOSGuaranteed,
		workload.ContainerSpec{Name: "app"}, workload.ContainerSpec{})
	s.run(1)
	s.expect(batch.Running[0].Cgroup, plan.KilledFirst())
	s.expectNone(batch.Running[1].Cgroup, plan.KnobOOMScore)
	s.expectNone(service.Running[0].Cgroup, plan.KnobOOMScore)
}
