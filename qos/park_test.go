package qos

import (
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/cgroup"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics"
)

// swapScene moves what the last decision asked for, up to a speed.
type swapScene struct {
	*scene
	perSecond api.Bytes
	job, web  *metrics.PodSample
}

// newSwapScene is short of memory, and has a Job of 2,000 MiB.
func newSwapScene(t *testing.T) *swapScene {
	s := &swapScene{scene: newScene(t), perSecond: 1000 * mi}
	s.Kernel.CgroupFiles.Insert(cgroup.SwapMaxFile)
	s.Swap = metrics.Swap{Size: 4000 * mi, Free: 4000 * mi}
	s.job = s.add("job", api.ClassBatch, corev1.PodQOSBestEffort, workload.ContainerSpec{Name: "main"})
	s.job.MemoryStat.Used = 2000 * mi
	s.web = s.add("web", api.ClassNone, corev1.PodQOSBurstable)
	s.web.MemoryStat.Used = 6200 * mi
	s.each = func() {
		if s.decision == nil || len(s.decision.Reclaims) == 0 {
			return
		}
		moved := min(s.decision.Reclaims[0].Amount, s.perSecond, s.Swap.Free)
		s.job.MemoryStat.Used -= moved
		s.job.Swapped += moved
		s.Swap.Free -= moved
	}
	return s
}

func (s *swapScene) expectPaused(want bool) {
	s.Helper()
	if paused := len(s.claims(s.job.Cgroup, plan.KnobPaused)) > 0; paused != want {
		s.Errorf("paused is %v, with %s in swap", paused, s.job.Swapped.Mi())
	}
}

func (s *swapScene) thrash() {
	s.run(10)
	s.web.MemoryStat.Used += 200 * mi
	s.job.MemoryPressure = metrics.Some[api.Percent](80)
	s.run(3)
	s.job.MemoryPressure.Value = 0
	s.expectPaused(true)
}

func TestColdMemoryGoesToSwapAndThePodRunsOn(t *testing.T) {
	s := newSwapScene(t)
	s.run(5)
	s.expect(s.job.Running[0].Cgroup, plan.SwapMax(2048*mi).AsFloor())
	s.expect(s.web.Cgroup, plan.SwapMax(0))
	s.run(60)
	s.expectEvicted()
	s.expectPaused(false)
	if s.job.Swapped != 700*mi {
		t.Errorf("it has %s in swap", s.job.Swapped.Mi())
	}
}

func TestAServiceNearItsLimitKeepsItsSwap(t *testing.T) {
	s := newSwapScene(t)
	s.web.MemoryLimit = 7000 * mi
	s.run(2)
	s.expectNone(s.web.Cgroup, plan.KnobSwapMax)
}

func TestAPodThatThrashesIsPausedUntilThereIsRoom(t *testing.T) {
	s := newSwapScene(t)
	s.thrash()
	s.run(600)
	s.expectPaused(true)
	s.web.MemoryStat.Used = 3000 * mi
	s.run(12)
	s.expectPaused(false)
	s.expectNone(s.job.Running[0].Cgroup, plan.KnobSwapMax)
	s.expectEvicted()
}

func TestNothingStaysPausedForGood(t *testing.T) {
	for name, end := range map[string]func(*swapScene){
		"deleted":      func(s *swapScene) { s.job.EndsBy = s.Time.Add(time.Minute) },
		"opted out":    func(s *swapScene) { s.override(s.job, api.ParkingKey, "off") },
		"unmarked":     func(s *swapScene) { s.job.Class = api.ClassNone },
		"swap is gone": func(s *swapScene) { s.Swap = metrics.Swap{} },
		"too long":     func(s *swapScene) { s.settings.Parking.MaxPause = 5 * time.Second },
	} {
		t.Run(name, func(t *testing.T) {
			s := newSwapScene(t)
			s.thrash()
			end(s)
			s.run(10)
			s.expectPaused(false)
			if name == "deleted" {
				s.expect(s.job.Running[0].Cgroup, plan.SwapMax(2048*mi).AsFloor())
			}
			if evicted := len(s.evicted) > 0; evicted != (name == "too long") {
				t.Errorf("evicted %v", s.evicted)
			}
		})
	}
	if slices.Contains(AtStart(time.Now()).NotRunThisTick, api.FeatureParking) {
		t.Error("a new agent does not resume what a killed one has paused")
	}
}

func TestEvictionDoesWhatSwapCannot(t *testing.T) {
	for name, change := range map[string]func(*swapScene){
		"swap is full":         func(s *swapScene) { s.Swap.Free = 150 * mi },
		"the pod has a probe":  func(s *swapScene) { s.job.WhyNoPause = "it has a probe" },
		"its memory is locked": func(s *swapScene) { s.perSecond = 0 },
		"swap is too slow": func(s *swapScene) {
			s.perSecond = mi
			s.web.MemoryStat.Used = 6700 * mi
		},
		"the mode is observe": func(s *swapScene) {
			s.settings.Mode = api.ModeObserve
			s.job.Borrowed.Memory = 2000 * mi
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSwapScene(t)
			change(s)
			s.run(10)
			s.expectEvicted("job")
		})
	}
}

func TestWhatAServiceHasInSwapIsNotLent(t *testing.T) {
	lendable := func(resident, swapped api.Bytes) api.Bytes {
		s := newScene(t)
		web := s.add("web", api.ClassNone, corev1.PodQOSBurstable)
		web.MemoryStat.Used = resident * mi
		web.Swapped = swapped * mi
		s.run(130)
		return s.decision.Offer.Memory.Lendable
	}
	if whole, half := lendable(4000, 0), lendable(2000, 2000); half != whole {
		t.Errorf("it lends %s, and %s once the service has swapped", whole.Mi(), half.Mi())
	}
}

func TestTheJobThatLosesTheLeastIsWarnedAndThenEvicted(t *testing.T) {
	s := newScene(t)
	for name, ranFor := range map[string]time.Duration{"etl": 6 * time.Minute, "fresh": 42 * time.Second} {
		job := s.batch(name, 0, 600)
		job.CPUTotal.Used = ranFor / 5
		job.Started = s.Time.Add(-ranFor)
		job.Borrowed.Memory = map[string]api.Bytes{"etl": 500, "fresh": 750}[name] * mi
	}
	var records []plan.Record
	s.fill(8700)
	for range 5 {
		s.run(1)
		records = append(records, s.decision.Warnings...)
	}
	if len(records) != 1 || records[0].Owner.Name != "fresh" {
		t.Errorf("the warnings are %+v", records)
	}
	s.fill(9050)
	s.run(2)
	s.expectEvicted("fresh")
	e := s.decision.Evictions[0]
	if e.RanFor != 49*time.Second || !strings.Contains(e.Reason.Rule, "services need the room") {
		t.Errorf("the eviction is %+v", e)
	}
}

func TestManySmallPodsAreNotEvictedInPlaceOfOneThatIsEnough(t *testing.T) {
	s := newScene(t)
	for _, name := range strings.Split("abcdefghijkl", "") {
		s.batch(name, 0, 60)
	}
	s.batch("large", 0, 1000).CPUTotal.Used = time.Hour
	s.fill(9100)
	s.run(2)
	s.expectEvicted("large")
}
