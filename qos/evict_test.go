package qos

import (
	"errors"
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/cgroup"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics"
)

// fill makes the node's use, with that of its pods, so many MiB. The threshold is 9,000, and the aim 8,500.
func (s *scene) fill(used api.Bytes) {
	s.system.Memory = used * mi
	for i := range s.Pods {
		s.system.Memory -= s.Pods[i].MemoryStat.Unreclaimable()
	}
}

func TestOneVictimIsEnoughWhileItEnds(t *testing.T) {
	s := newScene(t)
	s.batch("tiny", 0, 10)
	victim := s.batch("large", 1, 700)
	s.batch("important", 2, 3000)
	s.fill(9100)
	s.run(1)
	s.expectEvicted()
	s.run(80)
	s.expectEvicted("large")
	s.expectFeature(api.FeatureEviction, api.StateActive, "waiting for pods that are ending")
	if grace := victim.EndsBy.Sub(s.Time); grace != -49*time.Second {
		t.Errorf("its grace period ends in %v", grace)
	}
	// A pod that never ends cannot be counted on for ever.
	s.run(20)
	s.expectEvicted("large", "important")
}

func TestWhatIsNeverEvicted(t *testing.T) {
	s := newScene(t)
	s.batch("static", 0, 1000).Static = true
	s.batch("critical", 2_000_000_000, 1000)
	s.batch("unmarked", 0, 1000).Class = api.ClassNone
	s.batch("unmeasured", 0, 1000).Memory.OK = false
	s.batch("no help", 0, 5)
	s.override(s.batch("opted out", 0, 1000), api.EvictionKey, "off")
	s.fill(9900)
	s.run(60)
	s.expectEvicted()
	s.expectFeature(api.FeatureEviction, api.StateActive, "no pod that may be evicted would help")
}

func TestPageCacheAndMissingReadingsAreNotPressure(t *testing.T) {
	s := newScene(t)
	s.service("service", corev1.PodQOSBurstable, 6000)
	s.batch("batch", 0, 0).MemoryStat = cgroup.Memory{Used: 3000 * mi, Cache: 500 * mi}
	s.run(60)
	s.fill(9900)
	s.Err = errors.New("unreadable")
	s.run(60)
	s.expectEvicted()
	s.expectFeature(api.FeatureEviction, api.StateFailing, "unknown")
}

func TestAPodStuckAtMemoryHighIsEvictedBeforeALargerOne(t *testing.T) {
	s := newScene(t)
	s.service("service", corev1.PodQOSBurstable, 3000)
	s.batch("honest", 0, 4000).Borrowed.Memory = 4000 * mi
	s.batch("leaker", 0, 1000).MemoryPressure = metrics.Some[api.Percent](90)
	s.run(60)
	s.expectEvicted("leaker")
}

func TestABudgetPassesTheEvictionOn(t *testing.T) {
	s := newScene(t)
	s.batch("budgeted", 0, 1000)
	s.batch("next", 1, 1000)
	s.fill(9100)
	tries := 0
	s.answer = func(e plan.Eviction) plan.Answer {
		tries++
		if e.Owner.Name == "budgeted" {
			return plan.BlockedByBudget
		}
		return plan.Accepted
	}
	s.run(20)
	s.expectEvicted("next")
	if tries != 2 {
		t.Errorf("it made %d requests", tries)
	}
}

func TestAnUnansweredEvictionKeepsItsPlace(t *testing.T) {
	s := newScene(t)
	s.batch("first", 0, 1000)
	s.batch("second", 1, 1000)
	s.fill(9100)
	s.answer = func(plan.Eviction) plan.Answer { return plan.Unanswered }
	s.run(15)
	s.expectFeature(api.FeatureEviction, api.StateFailing, "the API server is away")
	s.answer = func(plan.Eviction) plan.Answer { return plan.Accepted }
	s.run(3)
	s.expectEvicted("first")
}

func TestCooldownAndRateCap(t *testing.T) {
	s := newScene(t)
	for i := range 30 {
		s.batch(fmt.Sprint(i), 0, 200)
	}
	s.fill(9050)
	for _, c := range []struct {
		used             api.Bytes
		seconds, evicted int
	}{{9050, 2, 3}, {9990, 19, 3}, {9990, 1, 5}, {9990, 39, 5}, {9990, 1, 8}} {
		s.fill(c.used)
		s.run(c.seconds)
		if len(s.evicted) != c.evicted {
			t.Fatalf("%d pods were evicted, not %d", len(s.evicted), c.evicted)
		}
	}
}

func TestOnlyLastingStarvationEvicts(t *testing.T) {
	s := newScene(t)
	hungry := func(name string, request api.Millicores) *metrics.PodSample {
		p := s.batch(name, 0, 1)
		p.Controller = "job"
		p.Borrowed.CPU = request
		p.CPU.Value = 150
		p.CPUPressure = metrics.Some[api.Percent](90)
		return p
	}
	s.system.CPU = 3700
	s.batch("idle", -1, 1).Borrowed.CPU = 9000
	small, large := hungry("small", 500), hungry("large", 1500)
	s.run(290)
	small.CPU.Value = 500
	large.CPU.Value = 1000
	s.run(150)
	small.CPU.Value = 150
	large.CPU.Value = 150
	s.run(290)
	s.expectEvicted()
	s.run(60)
	s.expectEvicted("large")
}

func TestWaitingIsNotStarvationIfTheNodeIsNotTheCause(t *testing.T) {
	for name, c := range map[string]struct {
		kind          workload.ContainerKind
		limit, system api.Millicores
		evicted       []string
	}{
		"an init container's limit": {kind: workload.Init, limit: 50, system: 3900},
		"a sidecar's limit":         {kind: workload.Sidecar, limit: 50, system: 3900},
		"an idle node":              {kind: workload.Sidecar, system: 100},
		"a full node":               {kind: workload.Sidecar, limit: 500, system: 3900, evicted: []string{"job"}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			s.system.CPU = c.system
			helper := workload.ContainerSpec{Name: "helper", Kind: c.kind, Limit: c.limit}
			p := s.add("job", api.ClassBatch, corev1.PodQOSBurstable, helper)
			p.Controller = "job"
			p.Request = 400
			p.CPU.Value = 50
			p.Running[0].CPU = metrics.Some[api.Millicores](50)
			p.CPUPressure = metrics.Some[api.Percent](95)
			s.run(400)
			s.expectEvicted(c.evicted...)
		})
	}
}

func TestAVictimsLastReadingTakesNoSecondVictim(t *testing.T) {
	s := newScene(t)
	s.batch("next", 1, 700)
	s.batch("victim", 0, 700)
	s.fill(9100)
	s.run(25)
	// It has ended since the node was read, and before it was read itself.
	s.Pods = s.Pods[:1]
	s.fill(9100)
	s.run(1)
	s.fill(8400)
	s.run(10)
	s.expectEvicted("victim")
}

func TestAPodThatEndsInAShortagesSecondReadingTakesNoVictim(t *testing.T) {
	s := newScene(t)
	s.batch("bystander", 0, 700)
	s.batch("deleted", 0, 700).EndsBy = s.Time.Add(time.Minute)
	s.fill(9100)
	s.run(1)
	s.Pods = s.Pods[:1]
	s.fill(9100)
	s.run(1)
	s.fill(8400)
	s.run(10)
	s.expectEvicted()
}

// The node's reading comes before the pods' own, so on each of two ticks it includes a pod that has gone.
func TestPodsThatEndOneAfterAnotherCauseNoEviction(t *testing.T) {
	s := newScene(t)
	s.batch("bystander", 0, 1000)
	s.batch("second", 0, 800).EndsBy = s.Time.Add(time.Minute)
	s.batch("first", 0, 800).EndsBy = s.Time.Add(time.Minute)
	s.fill(9900)
	s.run(10)
	for _, reading := range []api.Bytes{9900, 9100} {
		s.Pods = s.Pods[:len(s.Pods)-1]
		s.fill(reading)
		s.run(1)
	}
	s.fill(8300)
	s.run(10)
	s.expectEvicted()
}

func TestAPodThatHasGotItsMemoryIsNotEvictedForItsPastStall(t *testing.T) {
	s := newScene(t)
	s.settings.Eviction.Enabled = false
	pod := s.batch("grown", 0, 1000)
	pod.MemoryPressure = metrics.Some[api.Percent](90)
	s.fill(8990)
	s.run(20)
	pod.MemoryPressure.Value = 0
	s.settings.Eviction.Enabled = true
	s.run(20)
	s.expectEvicted()
}
