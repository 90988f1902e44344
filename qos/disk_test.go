package qos

import (
	"math"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/cgroup"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics"
)

const (
	mibs                  = plan.MiBPerSecond
	sharedDisk  plan.Disk = "8:0"
	diskRate              = 50 * mibs
	sharedWrite plan.Knob = "wbps 8:0"
)

// volume closes the loop around DiskQoS. A database and a batch pod write to one disk.
type volume struct {
	*scene
	database, writer *metrics.PodSample
	// databaseDisk is the one that the database uses. ownStall and ownRate are its load.
	databaseDisk plan.Disk
	ownStall     api.Percent
	ownRate      plan.Rate
	// lockStall is the database's wait for something that the writer holds, with the disk's queue empty.
	lockStall api.Percent
	wants     plan.Rate
	above     []metrics.StackedDevice

	// These cover the seconds since the last call of expectOver.
	stalled int
	moved   plan.Rate
}

func newVolume(t *testing.T) *volume {
	t.Helper()
	v := &volume{scene: newScene(t), databaseDisk: sharedDisk, ownStall: 4, ownRate: mibs / 2}
	v.Kernel.CountsIO = true
	v.Kernel.CgroupFiles.Insert("io.max", "blkio.throttle.read_bps_device")
	v.database = v.add("database", api.ClassLatency, corev1.PodQOSBurstable)
	v.writer = v.add("writer", api.ClassBatch, corev1.PodQOSBestEffort, workload.ContainerSpec{Name: "main"})
	v.each = v.second
	v.run(5)
	return v
}

// limit is the tightest on the writer.
func (v *volume) limit() plan.Rate {
	limit := plan.Rate(math.Inf(1))
	if v.decision == nil {
		return limit
	}
	for _, s := range v.decision.Plan.Settings {
		if s.Owner.UID == v.writer.Owner.UID && s.Value.Knob == sharedWrite {
			limit = min(limit, plan.Rate(s.Value.Number))
		}
	}
	return limit
}

func (v *volume) second() {
	own := metrics.Flow{Bytes: v.ownRate, Operations: v.ownRate / (16 << 10)}
	room := diskRate - v.ownRate
	offered := min(v.wants, v.limit())
	batch := metrics.Flow{Bytes: min(offered, room), Operations: min(offered, room) / mibs}
	v.moved += batch.Bytes
	load := metrics.DiskLoad{Name: "sda", Wait: time.Millisecond}
	load.Write = metrics.Flow{Bytes: own.Bytes + batch.Bytes, Operations: own.Operations + batch.Operations}
	v.database.IOPressure = metrics.Some(v.ownStall + v.lockStall)
	if offered > room && v.databaseDisk == sharedDisk {
		load.Wait = 80 * time.Millisecond
		v.database.IOPressure.Value = 95
		v.stalled++
	}
	v.database.DiskTraffic = []metrics.DiskTraffic{{Disk: v.databaseDisk, Write: own}}
	v.writer.DiskTraffic = []metrics.DiskTraffic{{Disk: sharedDisk, Write: batch, Above: v.above}}
	v.DiskLoads = map[plan.Disk]metrics.DiskLoad{v.databaseDisk: {Name: "sdb", Write: own, Wait: time.Second}}
	v.DiskLoads[sharedDisk] = load
}

func (v *volume) expectOver(seconds, mostStalled int, leastRate plan.Rate) {
	v.Helper()
	v.stalled = 0
	v.moved = 0
	v.run(seconds)
	if rate := v.moved / plan.Rate(seconds); v.stalled > mostStalled || rate < leastRate {
		v.Errorf("the database stalled for %d of %d s, and batch work got %s", v.stalled, seconds, rate.MiB())
	}
}

func TestBatchWorkIsCutOnADiskWhereAServiceStalls(t *testing.T) {
	v := newVolume(t)
	v.above = []metrics.StackedDevice{{Device: "253:0", Disks: 1}}
	v.wants = 500 * mibs
	v.run(7)
	v.expectOver(3600, 12, 35*mibs)
	v.expectFeature(api.FeatureDiskQoS, api.StateActive, "of sda: a service stalled on a disk")
	for _, knob := range []plan.Knob{"rbps 8:0", "wbps 253:0"} {
		if len(v.claims(v.writer.Cgroup, knob)) != 1 {
			t.Errorf("the writer has no limit %s", knob)
		}
	}
	v.expectNone(v.database.Cgroup, sharedWrite)
	v.expectNone(v.writer.Cgroup, "wiops 8:0")

	small := v.batch("small", 0, 0)
	small.DiskTraffic = []metrics.DiskTraffic{{Disk: sharedDisk, Read: metrics.Flow{Bytes: 4 * mibs, Operations: 1024}}}
	v.run(1)
	if len(v.claims(small.Cgroup, "riops 8:0")) != 1 {
		t.Error("a reader of small blocks has no limit on its operations")
	}

	v.wants = 0
	v.run(60)
	v.expectNone(v.writer.Cgroup, sharedWrite)
}

func TestADiskThatNoServiceUsesIsNotTouched(t *testing.T) {
	v := newVolume(t)
	v.databaseDisk = "8:16"
	v.run(20)
	v.wants = 500 * mibs
	v.ownStall = 90
	v.expectOver(60, 0, 49.4*mibs)
}

func TestAServicesOwnLoadIsNoReasonForACut(t *testing.T) {
	v := newVolume(t)
	v.wants = 20 * mibs
	seconds := 0
	v.each = func() {
		seconds++
		v.ownStall = 4
		v.ownRate = mibs / 2
		if seconds%20 < 4 {
			v.ownStall = 80
			v.ownRate = 10 * mibs
		}
		v.second()
	}
	v.expectOver(3600, 0, 19.5*mibs)
	v.expectNone(v.writer.Cgroup, sharedWrite)
}

func TestAStallBehindAThrottledWriterCausesNoDeeperCut(t *testing.T) {
	v := newVolume(t)
	v.wants = 500 * mibs
	v.run(10)
	limit := v.limit()
	v.lockStall = 90
	v.expectOver(120, 1, 0.99*limit)
}

func TestTheFixedDiskLimitIsForAllBatchPods(t *testing.T) {
	v := newVolume(t)
	v.settings.Disk.QoS.BatchLimit.WriteBytesPerSecond = 10 * mi
	v.wants = 500 * mibs
	v.run(2)
	v.expect(v.writer.Cgroup, plan.Value{Knob: sharedWrite, Number: 10 << 20})
	v.expectNone(v.writer.Cgroup, "rbps 8:0")

	other := v.batch("other", 0, 0)
	other.DiskTraffic = []metrics.DiskTraffic{{Disk: sharedDisk, Write: metrics.Flow{Bytes: 30 * mibs}}}
	v.run(2)
	v.expect(v.writer.Cgroup, plan.Value{Knob: sharedWrite, Number: 5 << 20})
	v.expect(other.Cgroup, plan.Value{Knob: sharedWrite, Number: 5 << 20})
}

func TestOnCgroupV1WithoutPSIContainersAreLimited(t *testing.T) {
	v := newVolume(t)
	v.Layout.Version = cgroup.V1
	v.Kernel.PSI = false
	v.each = func() {
		v.second()
		v.database.IOPressure = metrics.Maybe[api.Percent]{}
	}
	v.wants = 500 * mibs
	v.run(7)
	v.expectOver(60, 1, 35*mibs)
	v.expectNone(v.writer.Cgroup, sharedWrite)
	v.expectFeature(api.FeatureDiskQoS, api.StateActive, "buffered writes are neither seen nor limited")
}

func TestADiskBudgetOutlivesARestart(t *testing.T) {
	v := newVolume(t)
	v.wants = 500 * mibs
	v.run(10)
	before := v.limit()
	v.engine = restarted(v.decision)
	v.each = func() {}
	v.run(3)
	if after := v.limit(); after != before {
		t.Errorf("the limit went from %s to %s", before.MiB(), after.MiB())
	}
}

// A buffered writer's syncs hold up the journal every few seconds, whatever its limit.
func TestAStallThatNoLimitCuresIsNotTriedAgainAndAgain(t *testing.T) {
	v := newVolume(t)
	v.wants = 500 * mibs
	seconds := 0
	v.each = func() {
		v.second()
		seconds++
		if seconds%7 < 2 {
			load := v.DiskLoads[sharedDisk]
			load.Wait = 100 * time.Millisecond
			v.DiskLoads[sharedDisk] = load
			v.database.IOPressure.Value = 100
		}
	}
	v.run(60)
	v.expectOver(600, 6, 23*mibs)
}

func TestAWaitForTheJournalCountsThoughPSIMissesIt(t *testing.T) {
	v := newVolume(t)
	v.wants = 500 * mibs
	v.each = func() {
		v.second()
		v.database.IOPressure.Value = v.ownStall
	}
	v.run(7)
	v.expectOver(60, 1, 35*mibs)
}

func TestAPodThatNeverWaitsForItsWritesCausesNoCut(t *testing.T) {
	v := newVolume(t)
	v.wants = 500 * mibs
	v.each = func() {
		v.second()
		v.database.IOPressure.Value = 0
	}
	v.expectOver(60, 60, 49.4*mibs)
}
