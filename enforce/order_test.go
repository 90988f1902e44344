package enforce

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
)

func TestARaisedValueNeverLowers(t *testing.T) {
	r := newRig(t)
	r.apply("set:200000 100000>600001 100000", plan.PodBurstQuota(6000))
	r.Write(quotaFile, "700000 100000")
	r.apply("", plan.PodBurstQuota(6000))
	r.apply("")
	r.Expect(quotaFile, "700000 100000")
}

func TestALostJournalDoesNotMakeABurstTheLimit(t *testing.T) {
	r := newRig(t)
	r.apply("set:200000 100000>600000 100000", plan.Quota(6000).AsFloor())
	r.journal.Entries = nil
	r.journal.Lost = true
	r.restart()
	r.apply("set:600000 100000>300000 100000", plan.Quota(3000).AsFloor())
	r.apply("release:300000 100000>200000 100000")
}

func TestWritesGrowDownwardsAndShrinkUpwards(t *testing.T) {
	r := newRig(t)
	var claims []plan.Setting
	for _, group := range []workload.CgroupPath{"/pod/c", "/pod"} {
		r.Write(string(group)+"/cpu.max", "200000 100000")
		r.Write(string(group)+"/cpu.max.burst", "0")
		claims = append(claims,
			plan.Setting{Cgroup: group, Value: plan.KernelBurst(2000)},
			plan.Setting{Cgroup: group, Value: plan.Quota(6000).AsFloor()},
		)
	}
	want := []string{"/pod/cpu.max", "/pod/cpu.max.burst", "/pod/c/cpu.max", "/pod/c/cpu.max.burst"}
	for _, r.base.Settings = range [][]plan.Setting{claims, nil} {
		records, _ := r.reconciler.Apply(r.base)
		var got []string
		for _, record := range records {
			got = append(got, string(record.Cgroup)+"/"+record.File)
		}
		if !slices.Equal(got, want) {
			t.Errorf("the order is %v, not %v", got, want)
		}
		slices.Reverse(want)
	}
}

func TestAHeldClaimIsNotLoosenedByAnotherPolicy(t *testing.T) {
	r := newRig(t)
	own := plan.Setting{Cgroup: "/pod", Value: plan.Quota(1000), Policy: api.FeatureLimits}
	r.base.Settings = []plan.Setting{own}
	r.apply("set:200000 100000>100000 100000")
	r.apply("adjust:100000 100000>50000 100000", plan.Quota(500))
	r.restart()
	r.base.KeepPrevious = []api.FeatureName{api.FeatureCPUSuppress}
	r.apply("")
}

func TestAMemoryLimitThatMustReclaimIsWrittenBesideTheLoop(t *testing.T) {
	for _, c := range []struct {
		fitsAfter time.Duration
		want      []plan.Action
		file      string
	}{
		{0, []plan.Action{plan.ActionSet}, fmt.Sprint(64 << 20)},
		// After a write that did not fit, the next is recorded as an adjustment.
		{2 * time.Second, []plan.Action{plan.ActionSet, plan.ActionAdjust}, fmt.Sprint(64 << 20)},
		{time.Hour, []plan.Action{plan.ActionFail}, "max"},
	} {
		r := newRig(t)
		r.Write("pod/memory.max", "max")
		r.Write("pod/memory.current", fmt.Sprint(100<<20))
		r.Write("pod/memory.stat", fmt.Sprint("inactive_file ", 10<<20))
		var records []plan.Record
		for passed := time.Duration(0); len(records) == 0; passed += 100 * time.Millisecond {
			if passed == c.fitsAfter {
				r.Write("pod/memory.stat", fmt.Sprint("inactive_file ", 90<<20))
			}
			p := r.claim(plan.MemoryMax(64 << 20))
			p.Time = p.Time.Add(passed)
			records, _ = r.reconciler.Apply(p)
			if passed == 0 && len(records) > 0 {
				t.Errorf("the loop waited for %+v", records)
			}
			time.Sleep(time.Millisecond)
		}
		if !slices.Contains(c.want, records[0].Action) {
			t.Errorf("when it fits after %v: %+v", c.fitsAfter, records)
		}
		r.Expect("pod/memory.max", c.file)
	}
}

func TestEachDiskLimitIsAClaimOfItsOwn(t *testing.T) {
	r := newRig(t)
	r.Write("pod/io.max", "8:16 rbps=1 wbps=2 riops=3 wiops=4\n8:1 rbps=max wbps=5000 riops=max wiops=max")
	r.apply("", plan.DiskValues("8:1", api.DiskLimits{WriteBytesPerSecond: 9000})...)
	r.apply("set:8:1 riops=max>8:1 riops=70", plan.DiskValues("8:1", api.DiskLimits{ReadIOPS: 70})...)
	r.restart()
	r.apply("release:8:1 riops=70>8:1 riops=max")
}

func TestAnOverridingContainerStartBeatsAStandingClaimAndAnOlderPlan(t *testing.T) {
	r := newRig(t)
	r.apply("set:200000 100000>50000 100000", plan.Quota(500))
	urgent := r.claim(plan.Quota(800))
	urgent.Time = urgent.Time.Add(time.Millisecond)
	urgent.Settings[0].Override = true
	if _, err := r.reconciler.OnContainerStart(t.Context(), urgent); err != nil {
		t.Fatal(err)
	}
	r.apply("", plan.Quota(500))
	r.base.Time = r.base.Time.Add(time.Second)
	r.apply("adjust:80000 100000>50000 100000", plan.Quota(500))
}

func TestAContainerStartNeitherWaitsForTheJournalNorLosesToThePlanUnderWay(t *testing.T) {
	r := newRig(t)
	urgent := r.claim(plan.Quota(800))
	saves := 0
	urgent.Settings[0].Override = true
	r.journal.Save = func([]JournalEntry) error {
		_, err := r.reconciler.OnContainerStart(t.Context(), urgent)
		saves++
		return err
	}
	r.restart()
	r.apply("", plan.Quota(500))
	r.Expect(quotaFile, "80000 100000")
	if saves != 1 {
		t.Errorf("the journal was saved %d times", saves)
	}
}
