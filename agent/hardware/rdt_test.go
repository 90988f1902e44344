package hardware

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
	_ "unsafe" // For go:linkname.

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/resctrl"
	"github.com/headroom-dev/headroom/test/fakeresctrl"
	"github.com/headroom-dev/headroom/test/fixture"
)

//go:linkname mountTable github.com/intel/goresctrl/pkg/rdt.mountInfoPath
var mountTable string //nolint:gochecknoglobals // goresctrl has no other way to be shown a stand-in.

type rig struct {
	*testing.T
	kernel  *fakeresctrl.Kernel
	worker  *RDTWorker
	records []plan.Record
	pods    map[workload.CgroupPath][]int
	now     time.Time
}

func intel() fakeresctrl.Machine {
	return fakeresctrl.Machine{
		Domains:    []int{0, 1},
		Ways:       12,
		LeastWays:  1,
		CLOSIDs:    8,
		Bandwidth:  fakeresctrl.Intel,
		Monitoring: true,
	}
}

func newRig(t *testing.T, m fakeresctrl.Machine) *rig {
	t.Helper()
	tree := fixture.New(t)
	r := &rig{
		T:      t,
		kernel: fakeresctrl.Mount(t, tree.Root+"/resctrl", m),
		pods:   map[workload.CgroupPath][]int{},
		now:    time.Unix(1000, 0),
	}
	tree.Write("mounts", "resctrl "+r.kernel.Dir+" resctrl rw 0 0")
	mountTable = tree.Root + "/mounts"
	r.restart()
	t.Cleanup(func() {
		if refused := r.kernel.Refusals(); len(refused) > 0 {
			t.Errorf("the kernel refused: %q", refused)
		}
	})
	return r
}

func (r *rig) restart() {
	threads := func(pod workload.CgroupPath) []int { return r.pods[pod] }
	record := func(records ...plan.Record) { r.records = append(r.records, records...) }
	r.worker = NewRDTWorker(r.kernel.Dir, threads, record)
}

func group(class api.Class, bandwidth api.Percent, pods ...workload.CgroupPath) plan.Partition {
	settings := api.DefaultSettings().RDT
	g := plan.Partition{Class: class, Share: *settings.Of(class), Pods: pods}
	g.Share.BandwidthPercent = bandwidth
	return g
}

func planOf(groups ...plan.Partition) (p plan.Plan) {
	for _, g := range groups {
		p.Settings = append(p.Settings, plan.Setting{Value: g.Value(), Policy: api.FeatureRDT})
	}
	return p
}

// apply checks the records' actions.
func (r *rig) apply(want string, p plan.Plan) *resctrl.Reading {
	r.Helper()
	r.now = r.now.Add(time.Second)
	r.records = nil
	p.Time = r.now
	reading := r.worker.Apply(p)
	var got []string
	for _, record := range r.records {
		got = append(got, string(record.Action))
	}
	if strings.Join(got, " ") != want || reading.Err != nil {
		r.Errorf("the records are %+v, not %q; %v", r.records, want, reading.Err)
	}
	return reading
}

func (r *rig) words(file string) []string {
	data, _ := os.ReadFile(filepath.Join(r.kernel.Dir, file))
	return strings.Fields(string(data))
}

func (r *rig) write(file, text string) {
	r.Helper()
	path := filepath.Join(r.kernel.Dir, file)
	if err := os.MkdirAll(filepath.Dir(path), 0o750); err != nil {
		r.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(text+"\n"), 0o600); err != nil {
		r.Fatal(err)
	}
}

func (r *rig) expectGroups(want ...string) {
	r.Helper()
	got, _ := filepath.Glob(r.kernel.Dir + "/*/schemata")
	for i := range got {
		got[i] = filepath.Base(filepath.Dir(got[i]))
	}
	if !slices.Equal(got, want) {
		r.Errorf("the groups are %v, not %v", got, want)
	}
}

func TestSchemataOnEachKindOfMachine(t *testing.T) {
	for name, c := range map[string]struct {
		change     func(*fakeresctrl.Machine)
		peak       api.Bytes
		want, note string
	}{
		"Intel": {func(*fakeresctrl.Machine) {}, 0, "L3:0=0007;1=0007 MB:0= 30;1= 10", ""},
		"CDP": {func(m *fakeresctrl.Machine) {
			m.CDP = true
		}, 0, "L3CODE:0=0007;1=0007 L3DATA:0=0007;1=0007 MB:0= 30;1= 10", ""},
		"MBps": {func(m *fakeresctrl.Machine) {
			m.Bandwidth = fakeresctrl.MBps
		}, 40 << 30, "L3:0=0007;1=0007 MB:0=10240;1=2048", ""},
		"AMD, with gaps in its ids": {func(m *fakeresctrl.Machine) {
			m.Bandwidth = fakeresctrl.AMD
			m.Domains = []int{1, 16}
			m.Ways = 16
			m.LeastWays = 0
		}, 40e9, "L3:1=000f;16=000f MB:1= 16;16= 80", ""},
		"AMD, with no peak": {func(m *fakeresctrl.Machine) {
			m.Bandwidth = fakeresctrl.AMD
		}, 0, "L3:0=0007;1=0007 MB:0=2048;1=2048", "rdt.peakBandwidth"},
		"few ways, no MB": {func(m *fakeresctrl.Machine) {
			m.Ways = 4
			m.LeastWays = 2
			m.Bandwidth = fakeresctrl.NoBandwidth
		}, 0, "L3:0=0003;1=0003", "cannot limit memory bandwidth"},
		"no L3, no monitoring": {func(m *fakeresctrl.Machine) {
			m.Ways = 0
			m.Monitoring = false
		}, 0, "MB:0= 30;1= 10", "is not steered"},
	} {
		t.Run(name, func(t *testing.T) {
			m := intel()
			c.change(&m)
			r := newRig(t, m)
			batch := group(api.ClassBatch, 25)
			batch.BandwidthCuts = map[int]api.Percent{1: 5}
			batch.PeakBandwidth = c.peak
			p := planOf(batch, group(api.ClassLatency, 100))
			r.apply("set set", p)
			notes := strings.Join(r.apply("", p).Notes, "; ")
			got := strings.Join(r.words("headroom-batch/schemata"), " ")
			if got != c.want || !strings.Contains(notes, c.note) {
				t.Errorf("got %q and %q", got, notes)
			}
			if !slices.Equal(r.words("headroom-latency/schemata"), r.words("schemata")) {
				t.Errorf("an unlimited class has %v", r.words("headroom-latency/schemata"))
			}
		})
	}
}

func TestEveryRangeIsAMaskThatTheKernelTakes(t *testing.T) {
	m := intel()
	m.Ways = 11
	m.LeastWays = 2
	r := newRig(t, m)
	g := group(api.ClassBatch, 100)
	for from := api.Percent(0); from < 100; from += 11 {
		for to := from + 1; to <= 100; to += 11 {
			g.Share = api.RDTClassSettings{L3: api.Range{From: from, To: to}, BandwidthPercent: to}
			r.worker.Apply(planOf(g))
			r.apply("", planOf(g))
		}
	}
}

func TestTheStandInRefusesWhatTheKernelDoes(t *testing.T) {
	k := fakeresctrl.Mount(t, t.TempDir(), intel())
	for _, text := range []string{
		"L3:0=5\n", "L3:0=0\n", "L3:0=1fff\n", "L3:2=f\n", "L3:0=f;0=f\n", "L3CODE:0=f\n",
		"MB:0=5\n", "MB:0=2048\n", "L3:0=f",
	} {
		if os.WriteFile(k.Dir+"/schemata", []byte(text), 0o600) == nil {
			t.Errorf("it took %q", text)
		}
	}
}

func TestDriftReleaseAndOtherToolsGroups(t *testing.T) {
	r := newRig(t, intel())
	p := planOf(group(api.ClassBatch, 100))
	r.write("theirs/schemata", "L3:0=f00")
	theirs := r.words("theirs/schemata")
	root := r.words("schemata")
	r.apply("set", p)
	r.write("headroom-batch/schemata", "L3:1=fff")
	r.apply("repair", p)
	cut := group(api.ClassBatch, 100)
	cut.BandwidthCuts = map[int]api.Percent{0: 50}
	p = planOf(cut)
	r.apply("adjust", p)
	r.restart()
	r.apply("", p)
	p.Observe = true
	r.apply("release would-set", p)
	r.apply("", p)
	r.expectGroups("theirs")
	p.Observe = false
	r.apply("set", p)
	r.restart()
	r.apply("release", planOf())
	r.expectGroups("theirs")
	if !slices.Equal(theirs, r.words("theirs/schemata")) || !slices.Equal(root, r.words("schemata")) {
		t.Error("a group that is not ours has changed")
	}
}

func TestTooFewCLOSIDs(t *testing.T) {
	m := intel()
	m.CLOSIDs = 3
	r := newRig(t, m)
	batch := group(api.ClassBatch, 100)
	none := group(api.ClassNone, 100)
	latency := group(api.ClassLatency, 100)
	r.apply("set set", planOf(batch, latency))
	reading := r.apply("release set", planOf(batch, none, latency))
	r.expectGroups("headroom-batch", "headroom-none")
	if !slices.Contains(reading.Notes, "no group is left for the class latency") {
		t.Errorf("the notes are %q", reading.Notes)
	}
	r.apply("release release", planOf())
	r.write("a/schemata", "MB:0=50")
	r.write("b/schemata", "MB:0=50")
	if reading := r.worker.Apply(planOf(batch)); !strings.Contains(fmt.Sprint(reading.Err), "Out of CLOSIDs") {
		t.Errorf("with no group left, it gave %v", reading.Err)
	}
}

func TestEveryThreadMovesUnlessAnotherToolHasIt(t *testing.T) {
	r := newRig(t, intel())
	var ids []string
	for range 4 {
		cmd := exec.CommandContext(t.Context(), "sleep", "600")
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = cmd.Wait() })
		r.pods["/pod"] = append(r.pods["/pod"], cmd.Process.Pid)
		ids = append(ids, fmt.Sprint(cmd.Process.Pid))
	}
	// One more has ended.
	r.pods["/pod"] = append(r.pods["/pod"], 1<<30)
	r.write("theirs/tasks", ids[2])
	r.write("mon_groups/watched/tasks", ids[3])
	expect := func(group string, want ...string) {
		t.Helper()
		got := r.words(group + "/tasks")
		if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
			t.Errorf("%s has %v, not %v", group, got, want)
		}
	}
	r.apply("set", planOf(group(api.ClassBatch, 100, "/pod")))
	expect("headroom-batch", ids[:2]...)
	r.apply("set", planOf(group(api.ClassBatch, 100), group(api.ClassLatency, 100, "/pod")))
	expect("headroom-latency", ids[:2]...)
	r.apply("", planOf(group(api.ClassBatch, 100), group(api.ClassLatency, 100)))
	expect("headroom-latency")
	expect("theirs", ids[2])
	expect("mon_groups/watched", ids[3])
}

func TestMonitoring(t *testing.T) {
	r := newRig(t, intel())
	p := planOf(group(api.ClassBatch, 100))
	r.apply("set", p)
	r.kernel.SetCounter("headroom-batch", 0, "llc_occupancy", "4096")
	r.kernel.SetCounter("headroom-batch", 0, "mbm_total_bytes", "7000")
	r.kernel.SetCounter("headroom-batch", 1, "mbm_total_bytes", "Unavailable")
	r.kernel.SetCounter("", 1, "mbm_total_bytes", "50")
	reading := r.apply("", p)
	const want = "map[batch:{map[0:4096 1:0] map[0:7000]}] map[0:0 1:50]"
	if got := fmt.Sprint(reading.Groups, reading.Others); got != want {
		t.Errorf("got %s", got)
	}
}

func TestNoResctrl(t *testing.T) {
	for dir, want := range map[string]string{t.TempDir(): "not mounted", "/no/such/folder": "has no resctrl"} {
		reading := NewRDTWorker(dir, nil, nil).Apply(planOf(group(api.ClassBatch, 100)))
		if !strings.Contains(reading.Unsupported, want) {
			t.Errorf("%s gave %+v", dir, reading)
		}
	}
}
