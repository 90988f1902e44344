package qos

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics"
)

// newTrialScene has a service that waits harm more while the quieter of two batch pods is free. Its waiting also
// drifts, and has spikes.
func newTrialScene(t *testing.T, seed uint64, harm api.Percent) (s *scene, culprit *metrics.PodSample) {
	t.Helper()
	s = newScene(t)
	random := rand.New(rand.NewPCG(seed, 0))
	service := s.add("web", api.ClassLatency, corev1.PodQOSBurstable)
	innocent := s.batch("innocent", 0, 0)
	culprit = s.batch("culprit", 0, 0)
	var drift api.Percent
	s.each = func() {
		innocent.CPU.Value = workload.LowerLimit(2000, s.quota(innocent.Cgroup))
		culprit.CPU.Value = workload.LowerLimit(1000, s.quota(culprit.Cgroup))
		drift += 0.03
		noise := drift + api.Percent(random.ExpFloat64())
		service.CPUPressure = metrics.Some(noise + harm*api.Percent(culprit.CPU.Value/1000))
	}
	s.run(2)
	s.engine.AskTrial(&plan.Trial{
		UID: types.UID(fmt.Sprint(seed)), Duration: 3 * time.Minute, Turn: 3 * time.Second,
		Pod: types.NamespacedName{Namespace: service.Owner.Namespace, Name: "web"},
	})
	return s, culprit
}

func TestTrialsFindHarmOnlyWhereThereIsSome(t *testing.T) {
	const runs = 40
	var named, covered, falseAlarms int
	for seed := range uint64(runs) {
		s, culprit := newTrialScene(t, seed, 2)
		s.run(182)
		s.expectNone(culprit.Cgroup, plan.KnobQuota)
		status := s.decision.Trial.Status
		if status.Culprit == culprit.Owner.PodName() {
			named++
		}
		if truth := 19600 * time.Microsecond; status.Harm.Low.Duration < truth && status.Harm.High.Duration > truth {
			covered++
		}

		s, _ = newTrialScene(t, seed, 0)
		s.run(182)
		if s.decision.Trial.Status.Verdict == api.VerdictHarm {
			falseAlarms++
		}
	}
	if named < runs*9/10 || covered < runs*85/100 || falseAlarms > runs/10 {
		t.Errorf("of %d runs, %d name the culprit, %d intervals hold the truth, and %d find harm where there is none",
			runs, named, covered, falseAlarms)
	}
}

func TestATrialThatEndsEarlyHoldsNothing(t *testing.T) {
	for why, end := range map[string]func(*scene){
		"":                       func(s *scene) { s.engine.AskTrial(nil) },
		"trial.enabled is false": func(s *scene) { s.settings.Trial.Enabled = false },
		"mode is observe":        func(s *scene) { s.settings.Mode = api.ModeObserve },
		"is not running":         func(s *scene) { s.Pods[0].Removed = true },
	} {
		s, culprit := newTrialScene(t, 1, 2)
		for s.quota(culprit.Cgroup) == 0 {
			s.run(1)
		}
		end(s)
		s.run(1)
		s.expectNone(culprit.Cgroup, plan.KnobQuota)
		status := s.decision.Trial.Status
		if status.Phase == api.TrialRunning || !strings.Contains(status.Message, why) {
			t.Errorf("got %+v, not %q", status, why)
		}
	}
}

// A pod that suffers is also slow to serve its histogram, so the turns that matter most have the latest readings.
func TestATrialCountsAReadingThatArrivesAfterItsTurn(t *testing.T) {
	s := newScene(t)
	service := s.add("web", api.ClassLatency, corev1.PodQOSBurstable)
	s.override(service, api.LatencyTargetKey, "{metric: seconds, port: 80, target: 10s}")
	batch := s.batch("culprit", 0, 0)
	var late metrics.Latency
	s.each = func() {
		batch.CPU.Value = workload.LowerLimit(1000, s.quota(batch.Cgroup))
		latency := time.Duration(batch.CPU.Value) * time.Millisecond
		s.Latencies = map[types.UID]metrics.Latency{service.Owner.UID: late}
		late = metrics.Latency{
			Target: service.Overrides.LatencyTarget, From: s.Time.Add(-1200 * time.Millisecond), Span: time.Second,
			Histogram: metrics.Histogram{{UpTo: latency, Count: 100}, {UpTo: metrics.NoBound, Count: 100}},
		}
	}
	s.run(3)
	s.engine.AskTrial(&plan.Trial{
		UID: "late", Duration: 40 * time.Second, Turn: 2 * time.Second,
		Pod: types.NamespacedName{Namespace: service.Owner.Namespace, Name: "web"},
	})
	s.run(42)
	if status := s.decision.Trial.Status; status.Culprit != batch.Owner.PodName() || status.Measure != "p99 latency" {
		t.Errorf("got %+v", status)
	}
}
