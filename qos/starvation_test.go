package qos

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics"
)

// starve fills the node, and adds a borrower with 600 s of grace that gets a tenth of its request.
func (s *scene) starve(name string, controller types.UID) *metrics.PodSample {
	s.system.CPU = 3800
	p := s.batch(name, 0, 700)
	p.Controller = controller
	p.Grace = 600 * time.Second
	p.Borrowed.CPU = 1000
	p.CPU.Value = 100
	p.CPUPressure = metrics.Some[api.Percent](90)
	return p
}

func TestAStarvedPodThatNothingWouldReplaceStays(t *testing.T) {
	s := newScene(t)
	bare := s.starve("bare", "")
	s.run(900)
	s.expectEvicted()
	s.expectFeature(api.FeatureEviction, api.StateActive, "no pod that may be evicted would help")

	s.fill(9100)
	s.run(2)
	s.expectEvicted("bare")
	if grace := bare.EndsBy.Sub(s.Time); grace != 30*time.Second {
		t.Errorf("in a memory shortage it has %v", grace)
	}
}

func TestOnlyAMemoryShortageShortensAGracePeriod(t *testing.T) {
	s := newScene(t)
	s.batch("bystander", -1, 700)
	starved := s.starve("starved", "job")
	s.run(300)
	s.expectEvicted("starved")
	if grace := starved.EndsBy.Sub(s.Time); grace != 600*time.Second {
		t.Fatalf("it has %v", grace)
	}

	// The services cannot wait minutes for its memory, and no other pod need go for it.
	s.run(100)
	s.fill(9100)
	s.run(2)
	s.expectEvicted("starved", "starved")
	if grace := starved.EndsBy.Sub(s.Time); grace != 30*time.Second {
		t.Errorf("in a memory shortage it has %v", grace)
	}
}

func TestAMemoryShortageDoesNotWaitForAServicesLongGracePeriod(t *testing.T) {
	s := newScene(t)
	deleted := s.add("deleted", api.ClassLatency, corev1.PodQOSBurstable)
	deleted.MemoryStat.Used = 3000 * mi
	deleted.EndsBy = s.Time.Add(time.Hour)
	s.batch("job", 0, 700)
	s.fill(9100)
	s.run(5)
	s.expectEvicted("job")
}

// followQuota has a pod use all that its quota allows, up to 3 CPUs.
func (s *scene) followQuota(p *metrics.PodSample) {
	p.CPU.Value = workload.LowerLimit(3000, s.quota(p.Cgroup))
	p.CPUPressure = metrics.Some(100 - api.Percent(p.CPU.Value/30))
}

func TestAPodThatATargetHoldsDownIsNotStarved(t *testing.T) {
	s := newShop(t)
	s.writer.Controller = "job"
	s.writer.Borrowed.CPU = 3000
	second := s.each
	s.each = func() {
		second()
		s.followQuota(s.writer)
	}
	s.slowShare = func() float64 { return 0.002 + 0.1*float64(s.writer.CPU.Value)/3000 }
	if _, batch := s.measure(90); batch > 500 {
		t.Fatalf("batch work got %v, which is not starvation", batch)
	}
	s.expectEvicted()
}

func TestAPodThatATrialHoldsDownIsNotStarved(t *testing.T) {
	s := newScene(t)
	s.settings.Eviction.CPU.StarvedFor = 10 * time.Second
	s.system.CPU = 2000
	s.add("web", api.ClassLatency, corev1.PodQOSBurstable)
	job := s.batch("job", 0, 0)
	job.Controller = "job"
	job.Borrowed.CPU = 2000
	s.each = func() { s.followQuota(job) }
	s.run(2)
	s.engine.AskTrial(&plan.Trial{
		UID: "trial", Pod: types.NamespacedName{Name: "web"}, Duration: 15 * time.Minute, Turn: 20 * time.Second,
	})
	s.run(901)
	if status := s.decision.Trial.Status; status.Phase != api.TrialSucceeded {
		t.Errorf("got %+v", status)
	}
	s.expectEvicted()
}
