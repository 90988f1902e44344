package qos

import (
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"k8s.io/utils/cpuset"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics"
)

const tenMilliseconds = "{metric: latency_seconds, port: 80, target: 10ms}"

// shop is a service whose slow requests no kernel signal shows, beside a batch pod that wants 3 CPUs.
type shop struct {
	*volume
	random *rand.Rand
	// rate is the requests a second, and slowShare gives the part of them that misses the target.
	rate      int
	slowShare func() float64
	problem   string

	// These cover the seconds since the last call of measure.
	slow     []int
	batchCPU api.Millicores
}

func newShop(t *testing.T) *shop {
	t.Helper()
	s := &shop{volume: newVolume(t), random: rand.New(rand.NewPCG(1, 2)), rate: 1000}
	s.override(s.database, api.LatencyTargetKey, tenMilliseconds)
	s.slowShare = func() float64 { return 0.002 + 0.03*float64(s.writer.CPU.Value)/3000*float64(s.rate)/1000 }
	s.each = func() {
		s.second()
		s.writer.CPU.Value = workload.LowerLimit(3000, s.quota(s.writer.Cgroup))
		s.batchCPU += s.writer.CPU.Value
		slow := 0
		for range s.rate {
			if s.random.Float64() < s.slowShare() {
				slow++
			}
		}
		s.slow = append(s.slow, slow)
		s.Latencies = map[types.UID]metrics.Latency{s.database.Owner.UID: {
			Target: s.database.Overrides.LatencyTarget, Problem: s.problem,
			From: s.Time.Add(-time.Second), Span: time.Second,
			Histogram: metrics.Histogram{
				{UpTo: 10 * time.Millisecond, Count: float64(s.rate - slow)},
				{UpTo: metrics.NoBound, Count: float64(s.rate)},
			},
		}}
	}
	return s
}

// runWithSlow makes a fixed share of the requests slow from now on, and runs for some seconds.
func (s *shop) runWithSlow(share float64, seconds int) {
	s.slowShare = func() float64 { return share }
	s.run(seconds)
}

// measure returns the percentage of windows that met the target, and batch work's mean CPU.
func (s *shop) measure(windows int) (met api.Percent, batch api.Millicores) {
	s.slow = nil
	s.batchCPU = 0
	s.run(10 * windows)
	for window := range windows {
		slow := 0
		for _, count := range s.slow[10*window : 10*window+10] {
			slow += count
		}
		if slow <= s.rate/10 {
			met += 100 / api.Percent(windows)
		}
	}
	return met, s.batchCPU / api.Millicores(10*windows)
}

func TestATargetIsMetAndBatchWorkGetsItsCPUBack(t *testing.T) {
	s := newShop(t)
	// The most that meets the target is 800m.
	if met, batch := s.measure(180); met < 95 || batch < 325 {
		t.Errorf("the target was met in %v of the windows, and batch work got %v", met, batch)
	}
	s.expectFeature(api.FeatureLatencyTarget, api.StateActive, "batch work is limited for ")
	s.rate = 100
	s.run(30)
	s.expectNone(s.writer.Cgroup, plan.KnobQuota)
}

func TestAStallAfterTheLoadFallsDoesNotKeepBatchWorkDown(t *testing.T) {
	s := newShop(t)
	s.run(900)
	s.rate = 100
	s.run(5)
	s.runWithSlow(0.2, 1)
	s.runWithSlow(0.002, 50)
	s.expectNone(s.writer.Cgroup, plan.KnobQuota)
}

func TestATargetConfinesBatchWorkEvenOnASmallNode(t *testing.T) {
	s := newShop(t)
	s.Topology.Cores = []cpuset.CPUSet{cpuset.New(0, 1), cpuset.New(2, 3)}
	s.CPUSets.Usable = s.Topology.CPUs
	s.settings.CPU.Suppress.WholeCores = false
	s.runWithSlow(0.05, 5)
	if cpus := s.claims(s.writer.Cgroup, plan.KnobCPUs); len(cpus) != 1 {
		t.Errorf("at its floor, batch work has the CPUs %v", cpus)
	}
}

func TestOnlyTheResourceThatHurtsStaysLimited(t *testing.T) {
	s := newShop(t)
	s.wants = 40 * mibs
	s.slowShare = func() float64 { return 0.001 + 0.03*float64(s.writer.DiskTraffic[0].Write.Bytes/s.wants) }
	s.run(120)
	if met, batch := s.measure(60); met < 95 || batch < 2800 || s.limit() > 15*mibs {
		t.Errorf("the target was met in %v of the windows, with %v and %s", met, batch, s.limit().MiB())
	}
}

// A link or a disk does no harm until it is full, and then delays every request.
func TestATargetIsMetWhereHarmComesAllAtOnce(t *testing.T) {
	for _, edge := range []plan.Rate{20 * mibs, 39.9 * mibs} {
		s := newShop(t)
		s.wants = 40 * mibs
		s.slowShare = func() float64 {
			if s.writer.DiskTraffic[0].Write.Bytes > edge {
				return 1
			}
			return 0
		}
		s.run(10)
		if met, batch := s.measure(90); met < 95 || batch < 2800 || s.limit() < edge/2 {
			t.Errorf("with harm from %s, the target was met in %v of the windows, with %v and %s",
				edge.MiB(), met, batch, s.limit().MiB())
		}
	}
}

// newCrowdedShop meets its target only while batch work is at its floor.
func newCrowdedShop(t *testing.T) *shop {
	t.Helper()
	s := newShop(t)
	s.rate = 10_000
	s.slowShare = func() float64 { return 0.1 * float64(s.writer.CPU.Value) / 3000 }
	return s
}

func TestAFloorThatHasHelpedOutlastsOneStall(t *testing.T) {
	s := newCrowdedShop(t)
	usual := s.slowShare
	s.run(60)
	s.runWithSlow(0.2, 1)
	s.slowShare = usual
	s.run(15)
	s.expectFeature(api.FeatureLatencyTarget, api.StateActive, "batch work is limited for ")

	s.runWithSlow(0.2, 70)
	s.expectFeature(api.FeatureLatencyTarget, api.StateActive, "not because of batch work")
	s.expectNone(s.writer.Cgroup, plan.KnobQuota)
}

func TestATargetIsMetAgainSoonAfterALongStall(t *testing.T) {
	s := newCrowdedShop(t)
	usual := s.slowShare
	s.run(60)
	s.slowShare = func() float64 { return 0.2 }
	s.run(20)
	s.expectNone(s.writer.Cgroup, plan.KnobQuota)
	s.run(15)
	s.slowShare = usual
	s.run(15)
	soon, _ := s.measure(1)
	// The new limit's first lift costs a window.
	for s.quota(s.writer.Cgroup) > 0 {
		s.run(1)
	}
	s.run(1)
	if met, _ := s.measure(4); soon < 100 || met < 100 {
		t.Errorf("the target was met in %v of the windows before the lift, and in %v after it", soon, met)
	}
}

func TestAStallDoesNotKeepBatchWorkAtItsFloorForMinutes(t *testing.T) {
	s := newShop(t)
	s.runWithSlow(0.2, 1)
	s.runWithSlow(0, 7)
	s.runWithSlow(0.2, 1)
	s.runWithSlow(0, 70)
	s.expectNone(s.writer.Cgroup, plan.KnobQuota)
}

func TestATryWaitsForTheBacklogOfADisk(t *testing.T) {
	s := newShop(t)
	s.wants = 40 * mibs
	s.runWithSlow(1, 15)
	s.runWithSlow(0, 6)
	s.expectFeature(api.FeatureLatencyTarget, api.StateActive, "batch work is limited for ")
}

func TestStealTimeDoesNotSpoilATry(t *testing.T) {
	s := newCrowdedShop(t)
	usual := s.slowShare
	s.run(3)
	s.Stolen = metrics.Some[api.Percent](10)
	s.slowShare = func() float64 { return 0.15 }
	s.run(2)
	s.Stolen = metrics.Some[api.Percent](0)
	s.slowShare = usual
	s.run(20)
	s.expectFeature(api.FeatureLatencyTarget, api.StateActive, "batch work is limited for ")
}

func TestATrickleOfStealTimeExcusesNothing(t *testing.T) {
	s := newShop(t)
	s.Stolen = metrics.Some[api.Percent](0.5)
	s.run(20)
	if met, _ := s.measure(60); met < 95 {
		t.Errorf("the target was met in %v of the windows", met)
	}
}

func TestSteadyStealTimeDoesNotStarveBatchWork(t *testing.T) {
	// Steal time explains all of the slow requests, or just enough of them.
	for _, slowShare := range []float64{0.05, 0.108} {
		s := newCrowdedShop(t)
		s.run(10)
		s.Stolen = metrics.Some[api.Percent](5)
		s.slowShare = func() float64 { return slowShare }
		if _, batch := s.measure(360); batch < 2600 {
			t.Errorf("with %g of the requests slow, batch work got %v", slowShare, batch)
		}
	}
}

func TestATargetThatNothingCanMeetDoesNotStarveBatchWork(t *testing.T) {
	s := newShop(t)
	s.slowShare = func() float64 { return 0.2 }
	if _, batch := s.measure(360); batch < 2900 {
		t.Errorf("batch work got %v", batch)
	}
	s.expectFeature(api.FeatureLatencyTarget, api.StateActive, "not because of batch work")
	if len(s.refusals) == 0 || !strings.Contains(s.refusals[0].Reason.Rule, "misses p99 under 10ms even while") {
		t.Errorf("the pod was told %+v", s.refusals)
	}
}

func TestATargetThatComesAndGoesDoesNotStarveBatchWork(t *testing.T) {
	s := newShop(t)
	s.slowShare = func() float64 { return 0.2 }
	var total api.Millicores
	for range 100 {
		s.problem = ""
		_, batch := s.measure(1)
		total += batch
		s.problem = "connection refused"
		s.run(2)
		s.expectNone(s.writer.Cgroup, plan.KnobQuota)
	}
	if total/100 < 2700 {
		t.Errorf("batch work got %v", total/100)
	}
	s.expectFeature(api.FeatureLatencyTarget, api.StateActive, "not read for ")
}

func TestOnlyServicesOfAllowedNamespacesAreRead(t *testing.T) {
	s := newScene(t)
	config, err := api.ParseConfig([]byte("classes: {latency: {namespaces: [other]}}"))
	if err != nil {
		t.Fatal(err)
	}
	s.settings, _ = config.ForNode(nil)
	s.override(s.add("web", api.ClassNone, corev1.PodQOSBurstable), api.LatencyTargetKey, tenMilliseconds)
	s.override(s.batch("job", 0, 0), api.LatencyTargetKey, tenMilliseconds)
	s.run(2)
	if len(s.decision.Scrape) > 0 || len(s.refusals) != 2 {
		t.Errorf("%d pods are read, and the refusals are %+v", len(s.decision.Scrape), s.refusals)
	}
}

// secondsUntilFree runs until batch work has had no limit for 20 s, and leaves those out.
func (s *shop) secondsUntilFree() (seconds int) {
	for free := 0; free < 20; seconds++ {
		s.run(1)
		free++
		if s.quota(s.writer.Cgroup) > 0 {
			free = 0
		}
	}
	return seconds - 20
}

func TestAStallJustAsALimitIsLiftedDoesNotDoubleItsLife(t *testing.T) {
	for _, stall := range []float64{0.04, 0.3} {
		s := newShop(t)
		s.run(900)
		// The cause ends just after a lift has failed, and the next meets a stall.
		for s.quota(s.writer.Cgroup) > 0 {
			s.run(1)
		}
		s.run(1)
		seconds := 0
		for ; s.quota(s.writer.Cgroup) > 0; seconds++ {
			s.runWithSlow(0.001, 1)
		}
		s.runWithSlow(stall, 1)
		s.runWithSlow(0.001, 1)
		seconds += 2 + s.secondsUntilFree()
		if seconds >= 120 {
			t.Errorf("with a stall of %g, batch work was limited for %d s", stall, seconds)
		}
	}
}

func TestALiftHarmsForOneSecondThoughItsReadingIsLate(t *testing.T) {
	s := newShop(t)
	second := s.each
	var late map[types.UID]metrics.Latency
	s.each = func() {
		second()
		s.Latencies, late = late, s.Latencies
	}
	s.run(300)
	lifts, free := 0, 0
	for range 900 {
		s.run(1)
		free++
		if s.quota(s.writer.Cgroup) > 0 {
			free = 0
		}
		if free > 1 {
			t.Fatal("batch work ran free for two seconds")
		}
		lifts += free
	}
	if lifts < 8 {
		t.Errorf("the limit was lifted only %d times", lifts)
	}
}

// The shares and their noise are about those of Redis on the lab, with a target midway between alone and no limit.
func TestATargetNearTheNoiseIsMostlyMetWithBatchWorkAboveItsFloor(t *testing.T) {
	for _, alone := range []float64{0.005, 0.0065} {
		s := newShop(t)
		s.rate = 4000
		var noise float64
		second := s.each
		s.each = func() {
			noise = math.Exp(0.45*s.random.NormFloat64() - 0.1)
			second()
		}
		s.slowShare = func() float64 { return noise * (alone + 0.007*float64(s.writer.CPU.Value)/3000) }
		if met, batch := s.measure(120); met < 90 || batch < 400 {
			t.Errorf("with %g slow alone, the target was met in %v of the windows, with %v", alone, met, batch)
		}
	}
}

func TestTwoStallsDoNotHoldTheCPUForTenMinutes(t *testing.T) {
	s := newShop(t)
	for s.quota(s.writer.Cgroup) == 0 {
		s.runWithSlow(0.2, 1)
	}
	for s.quota(s.writer.Cgroup) > 0 {
		s.runWithSlow(0.001, 1)
	}
	s.runWithSlow(0.2, 1)
	if s.quota(s.writer.Cgroup) == 0 {
		t.Fatal("the second stall did not bring the limit back")
	}
	s.runWithSlow(0.001, 1)
	if seconds := s.secondsUntilFree(); seconds > 100 {
		t.Errorf("batch work was limited for %d s more", seconds)
	}
}

func TestAFreeStepThatHelpsATargetStaysThoughItIsNotEnough(t *testing.T) {
	s := newShop(t)
	s.rate = 10_000
	s.Kernel.CgroupFiles.Insert("cpu.idle")
	isIdle := func() bool { return len(s.claims(s.writer.Cgroup, plan.KnobIdle)) > 0 }
	second := s.each
	s.each = func() {
		share := map[bool]float64{false: 0.1, true: 0.02}[isIdle()]
		s.slowShare = func() float64 { return share }
		second()
	}
	s.run(10)
	for second := range 120 {
		s.run(1)
		if !isIdle() {
			t.Fatalf("cpu.idle is off after %d s", second)
		}
	}
}
