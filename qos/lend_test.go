package qos

import (
	"errors"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/cgroup"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics"
)

func (s *scene) expectOffer(cpu api.Millicores, memory api.Bytes) {
	s.Helper()
	// An offer may lag by a hundredth of the node.
	got := s.decision.Offer.Amount
	if max(got.CPU-cpu, cpu-got.CPU) > 40 || max(got.Memory-memory*mi, memory*mi-got.Memory) > 100*mi {
		s.Errorf("the offer is %v and %s, not %v and %dMi: %+v, %+v",
			got.CPU, got.Memory.Mi(), cpu, memory, s.decision.Offer.CPU, s.decision.Offer.Memory)
	}
}

// lender has a service that uses 500m of 2000m and 1,000 of 3,000 MiB, and batch work that takes all it can.
func lender(t *testing.T) (*scene, *metrics.PodSample) {
	t.Helper()
	s := newScene(t)
	s.watchedFor(24 * time.Hour)
	p := s.add("service", api.ClassNone, corev1.PodQOSBurstable)
	p.Request = 2000
	p.MemoryRequest = 3000 * mi
	p.CPU.Value = 500
	p.MemoryStat.Used = 1000 * mi
	s.batch("batch", 0, 4000).CPU.Value = 3400
	return s, p
}

func TestLendingRules(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*scene, *metrics.PodSample)
		cpu    api.Millicores
		memory api.Bytes
	}{
		"peak": {func(*scene, *metrics.PodSample) {}, 3200, 6000},
		"usage": {func(s *scene, _ *metrics.PodSample) {
			s.settings.Lending.CPU.Rule = api.LendByUsage
		}, 1800, 6000},
		"request": {func(s *scene, _ *metrics.PodSample) {
			s.settings.Lending.Memory.Rule = api.LendByRequest
		}, 3200, 4000},
		"a new pod": {func(s *scene, p *metrics.PodSample) { p.Started = s.Time }, 1700, 4000},
		"opted out": {func(s *scene, p *metrics.PodSample) { s.override(p, api.LendingKey, "off") }, 1700, 4000},
		"reserved": {func(s *scene, _ *metrics.PodSample) {
			s.Allocatable = workload.Amount{CPU: 3500, Memory: 8500 * mi}
		}, 2800, 5500},
		"a ceiling": {func(s *scene, _ *metrics.PodSample) {
			s.settings.CPU.Suppress.ThresholdPercent = 50
		}, 1400, 6000},
		"idle cache": {func(_ *scene, p *metrics.PodSample) {
			p.MemoryStat = cgroup.Memory{Used: 4000 * mi, Cache: 3000 * mi, Inactive: 3000 * mi}
		}, 3200, 6000},
		"protected cache": {func(_ *scene, p *metrics.PodSample) {
			p.Class = api.ClassLatency
			p.MemoryStat = cgroup.Memory{Used: 4000 * mi, Cache: 3000 * mi, Inactive: 3000 * mi}
		}, 3200, 4000},
	} {
		t.Run(name, func(t *testing.T) {
			s, p := lender(t)
			c.change(s, p)
			s.run(29)
			s.expectOffer(0, 0)
			s.run(62)
			s.expectOffer(c.cpu, c.memory)
		})
	}
}

func TestANewPodCountsAtOnceAndThenByItsHistory(t *testing.T) {
	s, _ := lender(t)
	s.run(120)
	p := s.add("new", api.ClassNone, corev1.PodQOSBurstable)
	p.Request = 1000
	p.Started = s.Time
	s.run(1)
	s.expectOffer(2200, 6000)
	s.run(int(16 * time.Minute / time.Second))
	s.expectOffer(3200, 6000)
}

func TestABlipDoesNotMoveTheOffer(t *testing.T) {
	s, _ := lender(t)
	s.run(120)
	// A batch pod ends between the node's reading and its own.
	s.system.Memory += 4000 * mi
	s.Pods[1].MemoryStat.Used = 0
	s.run(1)
	s.system.Memory -= 4000 * mi
	s.run(300)
	s.expectOffer(3200, 6000)
}

func TestFallingCapacityEvictsNothing(t *testing.T) {
	s, p := lender(t)
	batch := &s.Pods[1]
	batch.Borrowed = workload.Amount{CPU: 1000, Memory: 500 * mi}
	s.run(120)
	p.CPU.Value = 3700
	p.MemoryStat.Used = 7200 * mi
	batch.CPU.Value = 200
	batch.MemoryStat.Used = 500 * mi
	s.run(600)
	s.expectOffer(0, 0)
	s.expectEvicted()
	if o := s.decision.Offer; o.CPU.Offered != 1000 || o.Memory.Offered != 500*mi {
		t.Errorf("the sums are %+v and %+v", o.CPU, o.Memory)
	}
}

func TestNothingMoreIsLentWithoutReadingsOrWhileEvicting(t *testing.T) {
	s, _ := lender(t)
	s.run(120)
	s.engine = restarted(s.decision)
	s.Err = errors.New("a first pass has no rates")
	s.run(1)
	if s.decision.Offer != nil {
		t.Errorf("a restarted agent's first offer is %+v", s.decision.Offer)
	}
	s.run(10)
	s.expectOffer(0, 0)
	s.expectFeature(api.FeatureLending, api.StateFailing, "unknown")

	s.Err = nil
	s.run(1)
	s.expectOffer(3200, 6000)

	s.Pods[1].MemoryStat.Used = 7500 * mi
	s.run(2)
	s.Pods = s.Pods[:1]
	s.run(15)
	s.expectOffer(0, 0)
	s.run(10)
	s.expectOffer(3200, 6000)
}
