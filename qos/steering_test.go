package qos

import (
	"fmt"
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

const otherDisk plan.Disk = "8:16"

// alsoWrites has the batch pod write to a second disk, and returns what it has moved there in the last second.
func (v *volume) alsoWrites(wants plan.Rate) plan.Rate {
	for _, limit := range v.claims(v.writer.Cgroup, "wbps 8:16") {
		wants = min(wants, plan.Rate(limit.Number))
	}
	flow := metrics.Flow{Bytes: wants}
	v.writer.DiskTraffic = append(v.writer.DiskTraffic, metrics.DiskTraffic{Disk: otherDisk, Write: flow})
	v.DiskLoads[otherDisk] = metrics.DiskLoad{Name: "sdb", Write: flow, Wait: time.Millisecond}
	return wants
}

func TestATargetHasALimitForEachDisk(t *testing.T) {
	s := newShop(t)
	s.wants = 40 * mibs
	s.slowShare = func() float64 { return 0.001 + 0.03*float64(s.writer.DiskTraffic[0].Write.Bytes/s.wants) }
	var elsewhere plan.Rate
	second := s.each
	s.each = func() {
		second()
		elsewhere += s.alsoWrites(2048 * mibs)
	}
	s.run(120)
	elsewhere = 0
	if met, _ := s.measure(60); met < 95 || elsewhere/600 < 1900*mibs {
		t.Errorf("the target was met in %v of the windows, with %s on the other disk", met, (elsewhere / 600).MiB())
	}
}

func TestBatchWorkIsCutOnAnotherVolumeIfThatHelps(t *testing.T) {
	for shareALimit, mostStalled := range map[bool]int{true: 10, false: 600} {
		v := newVolume(t)
		var stalled int
		var moved plan.Rate
		v.each = func() {
			v.second()
			elsewhere := v.alsoWrites(diskRate)
			moved += elsewhere
			if !shareALimit || elsewhere+v.ownRate > diskRate {
				stalled++
				v.database.IOPressure.Value = 95
				v.DiskLoads[sharedDisk] = metrics.DiskLoad{Name: "sda", Wait: 80 * time.Millisecond}
			}
		}
		v.run(600)
		least := map[bool]plan.Rate{true: 0.7, false: 0.9}[shareALimit] * diskRate
		if stalled > mostStalled || moved/600 < least {
			t.Errorf("with one limit %t, it stalled for %d s, and batch work got %s",
				shareALimit, stalled, (moved / 600).MiB())
		}
	}
}

func TestATrialTakesOverFromItsPodsTarget(t *testing.T) {
	for _, startsAfter := range []int{4, 100} {
		s := newShop(t)
		s.run(startsAfter)
		if s.quota(s.writer.Cgroup) == 0 {
			t.Fatal("the target has set no limit")
		}
		s.slowShare = func() float64 { return 0.002 + 0.03*float64(s.writer.CPU.Value)/3000 }
		second := s.each
		s.each = func() {
			second()
			// The p99 is over the target only while batch work runs free.
			latency := s.Latencies[s.database.Owner.UID]
			latency.From = s.Time.Add(-time.Second)
			latency.Histogram = metrics.Histogram{
				latency.Histogram[0], {UpTo: time.Second, Count: 1000}, {UpTo: metrics.NoBound, Count: 1000},
			}
			s.Latencies[s.database.Owner.UID] = latency
		}
		s.engine.AskTrial(&plan.Trial{
			UID: "trial", Pod: types.NamespacedName{Name: "database"}, Duration: 2 * time.Minute, Turn: 3 * time.Second,
		})
		s.run(125)
		if status := s.decision.Trial.Status; status.Verdict != api.VerdictHarm {
			t.Errorf("a trial from %d s gave %+v", startsAfter, status)
		}
	}
}

func TestATrialWaitsWhileAnotherPodIsProtected(t *testing.T) {
	v := newVolume(t)
	v.add("web", api.ClassLatency, corev1.PodQOSBurstable)
	v.writer.CPU.Value = 1000
	v.engine.AskTrial(&plan.Trial{
		UID: "trial", Pod: types.NamespacedName{Name: "web"}, Duration: 10 * time.Minute, Turn: 20 * time.Second,
	})
	v.wants = 500 * mibs
	tries := 0
	for range 120 {
		v.run(1)
		var isTrying, isHeld bool
		for _, setting := range v.decision.Plan.Settings {
			isDisk := setting.Policy == api.FeatureDiskQoS
			isTrying = isTrying || isDisk && strings.Contains(setting.Reason.Rule, "trying")
			isHeld = isHeld || setting.Policy == api.FeatureTrial
		}
		if isTrying {
			tries++
		}
		if isTrying && isHeld {
			t.Fatal("two experiments run at once")
		}
	}
	if tries == 0 {
		t.Error("the database was not protected during the trial")
	}
}

func TestAFloorThatMissesATargetIsBlamed(t *testing.T) {
	s := newShop(t)
	s.slowShare = func() float64 { return 0.001 + 0.3*float64(s.writer.CPU.Value)/3000 }
	s.run(50)
	s.expectNone(s.writer.Cgroup, plan.KnobQuota)
	if state := s.decision.Targets[s.database.Owner.UID]; state != plan.TargetMissed {
		t.Errorf("the target is %s", state)
	}
	if len(s.refusals) != 1 || !strings.Contains(s.refusals[0].Reason.Rule, "batch work slows it, but it misses") {
		t.Errorf("the pod was told %+v", s.refusals)
	}
}

func TestOneTenantsImpossibleTargetsCostAnothersBatchWorkLittle(t *testing.T) {
	s := newScene(t)
	job := s.batch("job", 0, 0)
	job.Owner.Namespace = "ci"
	var got api.Millicores
	seconds := 0
	s.each = func() {
		// A new pod has no back-off.
		if seconds%20 == 0 {
			s.Pods = s.Pods[:1]
			pod := s.add(fmt.Sprint("web-", seconds), api.ClassLatency, corev1.PodQOSBurstable)
			s.override(pod, api.LatencyTargetKey, tenMilliseconds)
		}
		seconds++
		job.CPU.Value = workload.LowerLimit(3000, s.quota(job.Cgroup))
		got += job.CPU.Value
		s.Latencies = map[types.UID]metrics.Latency{s.Pods[1].Owner.UID: {
			Target: s.Pods[1].Overrides.LatencyTarget, From: s.Time.Add(-time.Second), Span: time.Second,
			Histogram: metrics.Histogram{{UpTo: 10 * time.Millisecond}, {UpTo: metrics.NoBound, Count: 1000}},
		}}
	}
	s.run(3600)
	if got/3600 < 2900 {
		t.Errorf("batch work got %v", got/3600)
	}
}
