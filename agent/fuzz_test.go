package agent

import (
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/cpuset"

	"github.com/headroom-dev/headroom/agent/config"
	"github.com/headroom-dev/headroom/agent/state"
	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/cgroup"
	"github.com/headroom-dev/headroom/internal/cpualloc"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/metrics/health"
	"github.com/headroom-dev/headroom/qos"
	"github.com/headroom-dev/headroom/test/fixture"
	"github.com/headroom-dev/headroom/topology"
)

// Whatever is in the state folder, an agent starts, writes no file outside the cgroups, and leaves
// batch work its floor.
func FuzzState(f *testing.F) {
	samples, _ := filepath.Glob("state/testdata/format1/*.json")
	for _, sample := range samples {
		data, err := os.ReadFile(sample)
		if err != nil {
			f.Fatal(err)
		}
		f.Add(data)
		f.Add(data[:len(data)/2])
	}
	for _, rest := range []string{
		`"pins":[{"cpus":"0-99999999999","held":"0-99999999999"}],` +
			`"limits":{"budgetMillicores":1e-9,"cpus":"0-99999999999"}`,
		`"claims":[{"cgroup":"/../outside","knob":"weight","original":"7"}]`,
		`"peaks":[{"millicores":-1e300,"bytes":-5}],"limits":{"budgetMillicores":-4}`,
		`"peaks":[{"start":"2027-01-16T00:05:00Z","millicores":-1e6,"bytes":-50000000000}]`,
		`"pins":[{"pod":{"uid":"2","container":"main"},"count":1,"cpus":"0-3","held":"0-3"}]`,
	} {
		f.Add([]byte(`{"version":1,"boot":"first-boot",` + rest + `}`))
	}
	f.Add([]byte("hdrmhst1\x62\x51\x97\x05\x28\x0b\x5d\x85"))
	f.Fuzz(func(t *testing.T, data []byte) {
		tree := fixture.New(t)
		for _, name := range strings.Fields("journal.json limits.json pins.json peaks.json config.json history-node") {
			tree.Write("state/"+name, string(data))
		}
		tree.Write("cgroup/cgroup.controllers", "cpu")
		tree.Write("outside/cpu.weight", "100")
		tree.Write("proc/sys/kernel/random/boot_id", "first-boot")
		s, err := state.Open(tree.Root+"/state", tree.Root+"/proc", slog.New(slog.DiscardHandler))
		if err != nil {
			t.Fatal(err)
		}
		defer s.Close()
		if _, err := config.NewSource(config.Options{Store: s}); err != nil {
			t.Error(err)
		}
		layout := cgroup.Layout{Mount: tree.Root + "/cgroup", Version: cgroup.V2, Pods: "/kubepods"}
		reconciler, _ := Options{}.newReconciler(layout, s.Journal())
		reconciler.Apply(plan.Plan{})
		tree.Expect("outside/cpu.weight", "100")

		machine := machineOf(4)
		pinned := exclusivePod("2")
		pins := cpualloc.Assign(s.Pins(), machine, []*workload.Pod{pinned}, api.DefaultSettings())
		pin := pins.Of("2", "main")
		if pin == nil || !pin.Held.IsSubsetOf(machine.Topology.CPUs) || pins.Shared.IsEmpty() {
			t.Errorf("the pins are %+v", pins)
		}

		snapshot := &metrics.Snapshot{
			Time:     time.Date(2027, 1, 16, 0, 6, 0, 0, time.UTC),
			Full:     true,
			Layout:   layout,
			Kernel:   metrics.Kernel{PSI: true},
			Topology: machine.Topology,
			CPUSets:  metrics.CPUSets{Usable: machine.Usable},
			Node: metrics.Reading{
				CPU:    metrics.Some[api.Millicores](100),
				Memory: metrics.Some[api.Bytes](1 << 20),
			},
			MemoryScopes:   []metrics.MemoryScope{{Size: 1 << 30, Used: 1 << 20}},
			MemoryCapacity: metrics.Some[api.Bytes](1 << 30),
			Pods:           []metrics.PodSample{{Pod: &workload.Pod{Class: api.ClassBatch}, Cgroup: "/kubepods/pod"}},
		}
		state.NewArchive(s, func([]health.Alarm, []health.Suffering) {}).Windows(state.NodeSubject, snapshot)
		decision := qos.New(qos.Start{Saved: s.Limits(), Peaks: s.Peaks()}).Decide(snapshot, api.DefaultSettings())
		for _, setting := range decision.Plan.Settings {
			if setting.Value == plan.Quota(workload.MinQuota) {
				t.Errorf("batch work gets %+v", setting)
			}
		}
		if o := decision.Offer.Amount; o.CPU > 4000 || o.Memory > 1<<30 || o.CPU < 0 || o.Memory < 0 {
			t.Errorf("the node lends %+v", o)
		}
	})
}

// machineOf has a core for each CPU.
func machineOf(cpus int) cpualloc.Machine {
	var t topology.Topology
	for cpu := range cpus {
		t.Cores = append(t.Cores, cpuset.New(cpu))
		t.Places = append(t.Places, topology.Place{L3: topology.Unknown})
	}
	t.CPUs = cpuset.New().Union(t.Cores...)
	t.Nodes = []topology.Node{{CPUs: t.CPUs}}
	return cpualloc.Machine{
		Topology: t,
		Usable:   t.CPUs,
		GPUNodes: func(*workload.Pod) ([]int, bool) { return nil, true },
	}
}

func exclusivePod(uid types.UID) *workload.Pod {
	return &workload.Pod{
		Owner: workload.Owner{UID: uid}, Class: api.ClassExclusive, Request: 1000,
		Containers: []workload.ContainerSpec{{Name: "main", Request: 1000}},
	}
}
