package enforce

import (
	"testing"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
)

// Every later release must open this.
const xattrOfFormat1 = `{"version":1,"cgroup":"/kubepods/pod1","knob":"quota",` +
	`"pod":{"uid":"1","namespace":"default","name":"web"},` +
	`"policy":"CPUBurst","original":"50000","basis":"50000","text":"150001","raised":true}`

func TestXattrOfFormat1(t *testing.T) {
	owner := workload.Owner{UID: "1", Namespace: "default", Name: "web"}
	journaled := JournalEntry{"/kubepods/pod1", plan.KnobQuota, owner, api.FeatureCPUBurst, "50000", "50000"}
	want := xattrEntry{1, journaled, "150001", true}
	if got, ok := parseXattr("/kubepods/pod1", plan.KnobQuota, []byte(xattrOfFormat1)); !ok || got != want {
		t.Errorf("got %+v", got)
	}
}

// An xattr applies only to the cgroup and the knob that it was found on.
func FuzzXattr(f *testing.F) {
	for _, seed := range []string{
		xattrOfFormat1,
		xattrOfFormat1[:40],
		`{"version":1,"cgroup":"/other","knob":"quota","original":"1"}`,
		`{"version":2}`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		r := newRig(t)
		r.Write("other/cpu.max", "max 100000")
		if n, ok := parseXattr("/pod", plan.KnobQuota, data); ok {
			r.reconciler.inherit(n)
			r.reconciler.Apply(plan.Plan{PodsUnknown: true, KeepPrevious: []api.FeatureName{n.Policy}})
			r.reconciler.Apply(r.base)
		}
		r.Expect("other/cpu.max", "max 100000")
		if r.reconciler.Claimed() > 0 {
			t.Error("the file is still claimed")
		}
	})
}
