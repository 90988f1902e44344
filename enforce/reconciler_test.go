package enforce

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"k8s.io/utils/cpuset"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/cgroup"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/test/fixture"
)

// rig is a reconciler over one v2 cgroup, /pod, which the kubelet limits to 2 CPUs. These
// tests cover its bookkeeping; test/e2e covers what kernels accept.
type rig struct {
	*testing.T
	fixture.Tree
	reconciler *Reconciler
	journal    Journal
	base       plan.Plan
	limit      api.Millicores
}

const quotaFile = "pod/cpu.max"

func newRig(t *testing.T) *rig {
	t.Helper()
	r := &rig{T: t, Tree: fixture.New(t), limit: 2000, base: plan.Plan{Time: time.Unix(1000, 0)}}
	r.Write(quotaFile, "200000 100000")
	r.base.KubeletValue = func(_ workload.CgroupPath, knob plan.Knob) (plan.Value, bool) {
		return plan.Quota(r.limit), knob == plan.KnobQuota
	}
	r.journal.Save = func(claims []JournalEntry) error {
		r.journal.Entries = claims
		return nil
	}
	r.restart()
	return r
}

func (r *rig) restart() {
	r.reconciler = New(r.journal, cgroup.NewBackend(cgroup.Layout{Mount: r.Root, Version: cgroup.V2}))
}

func (r *rig) claim(values ...plan.Value) plan.Plan {
	p := r.base
	for _, v := range values {
		p.Settings = append(p.Settings, plan.Setting{Cgroup: "/pod", Value: v, Policy: api.FeatureCPUSuppress})
	}
	return p
}

// apply checks the records, each written "action:old>new".
func (r *rig) apply(want string, values ...plan.Value) {
	r.Helper()
	records, _ := r.reconciler.Apply(r.claim(values...))
	got := ""
	for _, record := range records {
		got += fmt.Sprintf("%s:%s>%s", record.Action, record.Old, record.New)
	}
	if got != want {
		r.Errorf("the records are %q, not %q", got, want)
	}
}

func TestSetAdjustRepairRelease(t *testing.T) {
	r := newRig(t)
	r.apply("set:200000 100000>50000 100000", plan.Quota(700), plan.Quota(500))
	r.apply("", plan.Quota(500))
	r.apply("adjust:50000 100000>1000 100000", plan.Quota(3))
	r.Write(quotaFile, "200000 100000")
	r.apply("repair:200000 100000>1000 100000", plan.Quota(3))
	r.apply("release:1000 100000>200000 100000")
	r.Expect(quotaFile, "200000 100000")
	if len(r.journal.Entries) != 0 {
		t.Errorf("the journal still holds %v", r.journal.Entries)
	}
}

func TestJournalComesBeforeTheFirstWrite(t *testing.T) {
	r := newRig(t)
	saves := 0
	r.journal.Save = func([]JournalEntry) error {
		saves++
		r.Expect(quotaFile, "200000 100000")
		return nil
	}
	r.restart()
	r.apply("set:200000 100000>50000 100000", plan.Quota(500))
	r.apply("adjust:50000 100000>40000 100000", plan.Quota(400))
	if saves != 1 {
		t.Errorf("the journal was saved %d times", saves)
	}
}

func TestUnsavedJournalIsTriedAgain(t *testing.T) {
	r := newRig(t)
	save, full := r.journal.Save, true
	r.journal.Save = func(claims []JournalEntry) error {
		if full {
			return errors.New("no space")
		}
		return save(claims)
	}
	r.restart()
	r.apply("set:200000 100000>50000 100000", plan.Quota(500))
	full = false
	r.apply("", plan.Quota(500))
	if len(r.journal.Entries) != 1 {
		t.Errorf("the journal holds %v", r.journal.Entries)
	}
}

func TestWhatIsRestored(t *testing.T) {
	for _, c := range []struct {
		name      string
		meanwhile func(*rig)
		want      string
	}{
		{"after a restart", (*rig).restart, "200000 100000"},
		{"a resize that the writer repaired", func(r *rig) {
			r.Write(quotaFile, "300000 100000")
			r.apply("repair:300000 100000>50000 100000", plan.Quota(500))
		}, "300000 100000"},
		{"a resize while the agent was down", func(r *rig) {
			r.Write(quotaFile, "300000 100000")
			r.limit = 3000
			r.restart()
			r.apply("adjust:300000 100000>50000 100000", plan.Quota(500))
		}, "300000 100000"},
		{"a resize below the claim", func(r *rig) {
			r.Write(quotaFile, "20000 100000")
			r.apply("", plan.Quota(500))
		}, "20000 100000"},
		{"another writer's value", func(r *rig) { r.Write(quotaFile, "77000 100000") }, "77000 100000"},
		{"with the journal lost", func(r *rig) {
			r.journal.Entries = nil
			r.journal.Lost = true
			r.restart()
			r.apply("set:50000 100000>40000 100000", plan.Quota(400))
		}, "200000 100000"},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := newRig(t)
			r.apply("set:200000 100000>50000 100000", plan.Quota(500))
			c.meanwhile(r)
			r.reconciler.Apply(r.base)
			r.Expect(quotaFile, c.want)
		})
	}
}

func TestFoundValueBeatsAnUnchangedKubeletValue(t *testing.T) {
	r := newRig(t)
	// A kubelet with CPU quotas off, and another period.
	r.Write(quotaFile, "max 50000")
	r.apply("set:max 50000>25000 50000", plan.Quota(500))
	r.apply("release:25000 50000>max 50000")
}

func TestKeepPreviousKeepsAndRepairs(t *testing.T) {
	r := newRig(t)
	r.apply("set:200000 100000>50000 100000", plan.Quota(500))
	r.base.KeepPrevious = []api.FeatureName{api.FeatureCPUSuppress}
	r.Write(quotaFile, "200000 100000")
	r.apply("repair:200000 100000>50000 100000")
	r.restart()
	r.apply("")
	r.Expect(quotaFile, "50000 100000")
}

func TestObserveReleasesAndWritesNothing(t *testing.T) {
	r := newRig(t)
	r.apply("set:200000 100000>50000 100000", plan.Quota(500))
	r.base.Observe = true
	r.apply("release:50000 100000>200000 100000would-set:200000 100000>50000 100000", plan.Quota(500))
	r.apply("", plan.Quota(500))
	r.apply("would-adjust:200000 100000>40000 100000", plan.Quota(400))
	r.Expect(quotaFile, "200000 100000")
}

func TestContainerStartOutlivesPlansBriefly(t *testing.T) {
	r := newRig(t)
	if _, err := r.reconciler.OnContainerStart(t.Context(), r.claim(plan.Quota(500))); err != nil {
		t.Fatal(err)
	}
	r.apply("")
	r.Expect(quotaFile, "50000 100000")
	r.base.Time = r.base.Time.Add(startGrace)
	r.apply("release:50000 100000>200000 100000")

	r.reconciler.lock <- struct{}{}
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := r.reconciler.OnContainerStart(ended, r.claim(plan.Quota(500))); err == nil {
		t.Error("a baseline went ahead while the writer was busy")
	}
}

func TestOneBadFileLeavesTheRestWorking(t *testing.T) {
	r := newRig(t)
	// There is no cpuset.cpus, as in a cgroup that has ended, and cpu.weight cannot be read.
	if err := os.Mkdir(filepath.Join(r.Root, "pod/cpu.weight"), 0o750); err != nil {
		t.Fatal(err)
	}
	values := []plan.Value{plan.CPUs(cpuset.New(1)), plan.Weight(0), plan.Quota(500)}
	r.apply("fail:>set:200000 100000>50000 100000", values...)
	records, failures := r.reconciler.Apply(r.claim(values...))
	if len(records) != 0 || failures[api.FeatureCPUSuppress] == nil {
		t.Errorf("the second pass gave %v and %v", records, failures)
	}
}

func TestASkipDriftCheckFileIsLeftUnreadAndThenClosed(t *testing.T) {
	r := newRig(t)
	r.apply("set:200000 100000>50000 100000", plan.Quota(500))
	r.apply("", plan.Quota(500))
	// An open descriptor would go on reading the old file.
	if err := os.Remove(filepath.Join(r.Root, quotaFile)); err != nil {
		t.Fatal(err)
	}
	r.Write(quotaFile, "200000 100000")
	p := r.claim(plan.Quota(500))
	p.Settings[0].SkipDriftCheck = true
	for range 20 {
		if records, _ := r.reconciler.Apply(p); len(records) > 0 {
			t.Fatalf("the file was checked: %+v", records)
		}
	}
	r.apply("repair:200000 100000>50000 100000", plan.Quota(500))
}

func TestAWriteMadeWhileTheJournalIsSavedIsNotLost(t *testing.T) {
	r := newRig(t)
	r.Write(quotaFile, "max 100000")
	save, kubeletDone := r.journal.Save, false
	r.journal.Save = func(claims []JournalEntry) error {
		if !kubeletDone {
			kubeletDone = true
			r.Write(quotaFile, "200000 100000")
		}
		return save(claims)
	}
	r.restart()
	r.apply("", plan.Quota(500))
	r.apply("set:200000 100000>50000 100000", plan.Quota(500))
	r.apply("release:50000 100000>200000 100000")
}

func TestShutdownUndoesASlowWrite(t *testing.T) {
	r := newRig(t)
	r.Write("pod/memory.high", "max")
	r.Write("pod/memory.current", fmt.Sprint(2<<30))
	r.Write("pod/memory.stat", "inactive_file 0")
	r.apply("", plan.MemoryHigh(1<<30))
	r.base.Shutdown = true
	if records := r.reconciler.ApplyFinal(r.base, time.Minute); len(records) != 2 {
		t.Errorf("the records are %+v", records)
	}
	r.Expect("pod/memory.high", "max")
}

func TestAResizeThatNoAgentSawOutlastsThePodsKubeletValues(t *testing.T) {
	r := newRig(t)
	r.apply("set:200000 100000>50000 100000", plan.Quota(500))
	r.restart()
	r.limit = 3000
	r.Write(quotaFile, "300000 100000")
	r.apply("adjust:300000 100000>50000 100000", plan.Quota(500))
	r.base.KubeletValue = nil
	r.apply("release:50000 100000>300000 100000")
}
