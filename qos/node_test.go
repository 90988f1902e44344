package qos

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/cpuset"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/cgroup"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/qos/pinning"
	"github.com/headroom-dev/headroom/topology"
)

const tick = 100 * time.Millisecond

// node closes the loop around the policies: a service takes the CPU that it
// wants, and one greedy batch pod takes what is left, within its limits.
type node struct {
	t        *testing.T
	snapshot metrics.Snapshot
	settings api.Settings
	engine   *Engine
	// quotas and confinedTo are CPU Suppress's, as of its last decision.
	quotas     api.Millicores
	confinedTo cpuset.CPUSet
	decision   *Decision
	ticks      int

	service    api.Millicores
	serviceCPU int
	throttled  bool
	// exclusive is the CPU that neither of the two pods can reach.
	exclusive api.Millicores
	// waits gives the service's waiting beside an amount of batch work.
	waits func(batch api.Millicores) api.Percent
	// late gives the share of its time that the service spends in late wake-ups.
	late func() api.Percent
	// claims are those of the last tick on which every policy ran.
	claims []plan.Setting
	// batch is the batch pod's use in the last tick, and second the sums for this second.
	batch  api.Millicores
	second struct {
		service, batch api.Millicores
		waits, late    api.Percent
	}
}

func layout(version cgroup.Version) cgroup.Layout {
	return cgroup.Layout{Version: version, Pods: "/kubepods"}
}

func pod(name string, class api.Class, qos corev1.PodQOSClass, request api.Millicores) metrics.PodSample {
	p := &workload.Pod{
		Owner:   workload.Owner{UID: types.UID(name), Name: name},
		Key:     workload.PodKey{UID: name, QoS: qos},
		Class:   class,
		Request: request,
	}
	return metrics.PodSample{Pod: p, Cgroup: layout(cgroup.V2).Pod(p.Key)}
}

func newNode(t *testing.T, cores, threads int) *node {
	t.Helper()
	n := &node{
		t:        t,
		engine:   New(Start{}),
		settings: api.DefaultSettings(),
		waits:    func(api.Millicores) api.Percent { return 0 },
	}
	n.late = func() api.Percent { return 0 }
	var shape topology.Topology
	for core := range cores {
		// Siblings are numbered far apart, as on most servers.
		var cpus []int
		for thread := range threads {
			cpus = append(cpus, core+thread*cores)
		}
		shape.Cores = append(shape.Cores, cpuset.New(cpus...))
		shape.CPUs = shape.CPUs.Union(cpuset.New(cpus...))
	}
	n.snapshot = metrics.Snapshot{
		Kernel:   metrics.Kernel{PSI: true, CgroupFiles: sets.New("cpu.weight", "cpu.max", "cpu.idle")},
		Time:     time.Unix(1000, 0),
		Layout:   layout(cgroup.V2),
		Topology: shape,
		CPUSets:  metrics.CPUSets{Usable: shape.CPUs},
		Pods: []metrics.PodSample{
			pod("service", api.ClassLatency, corev1.PodQOSBurstable, 1000),
			pod("batch", api.ClassBatch, corev1.PodQOSBurstable, 900),
		},
	}
	return n
}

func (n *node) quota() api.Millicores { return n.quotas }
func (n *node) cpus() cpuset.CPUSet   { return n.confinedTo }

func (n *node) noteLimits() {
	if !slices.Contains(n.decision.Plan.KeepPrevious, api.FeatureCPUSuppress) {
		n.quotas, n.confinedTo = suppressLimits(n.decision)
	}
}

func suppressLimits(d *Decision) (quotas api.Millicores, cpus cpuset.CPUSet) {
	for _, setting := range d.Plan.Settings {
		switch {
		case setting.Policy != api.FeatureCPUSuppress:
		case setting.Value.Knob == plan.KnobQuota:
			quotas += setting.Value.CPU
		default:
			cpus = set(setting.Value.Text)
		}
	}
	return quotas, cpus
}

// restarted is the engine of an agent that follows the one that made a decision.
func restarted(last *Decision) *Engine { return New(Start{Saved: last.Saved, Peaks: last.Peaks}) }

// pinningEngine has an allocator for a snapshot's pods.
func pinningEngine(s *metrics.Snapshot, gpuNodes map[string][]int) *Engine {
	return New(Start{Allocator: pinning.NewAllocator(nil, pinning.Sources{
		Pods: func() (pods []*workload.Pod) {
			for _, p := range s.Pods {
				pods = append(pods, p.Pod)
			}
			return pods
		},
		GPUNodes: func(p *workload.Pod) ([]int, bool) {
			nodes, known := gpuNodes[p.Owner.Name]
			return nodes, known || !p.WantsGPU
		},
		Changed: func(*plan.Pins) {},
	})})
}

func (n *node) run(d time.Duration) {
	for range d / tick {
		s := &n.snapshot
		n.batch = s.Topology.Capacity() - n.exclusive - n.service
		if quota := n.quota(); quota > 0 && !n.decision.Plan.Observe {
			n.batch = min(n.batch, quota)
		}
		if cpus := n.cpus(); !cpus.IsEmpty() && !n.decision.Plan.Observe {
			n.batch = min(n.batch, topology.Capacity(cpus))
		}
		waits := n.waits(n.batch)
		n.second.service += n.service
		n.second.batch += n.batch
		n.second.waits += waits

		n.ticks++
		s.Time = s.Time.Add(tick)
		s.Full = n.ticks%10 == 0
		service, batch := &s.Pods[0], &s.Pods[1]
		service.Recent = metrics.Recent{
			Span:      tick,
			CPU:       n.service,
			Waited:    metrics.Some(tick * time.Duration(waits) / 100),
			Throttled: n.throttled,
		}
		n.second.late += n.late()
		batch.Recent = metrics.Recent{Span: tick, CPU: n.batch}
		s.NodeRecent = metrics.Recent{Span: tick, CPU: n.service + n.batch}
		if s.Full {
			service.CPU = metrics.Some(n.second.service / 10)
			batch.CPU = metrics.Some(n.second.batch / 10)
			service.CPUPressure = metrics.Some(n.second.waits / 10)
			service.Throttled = metrics.Some(map[bool]api.Percent{true: 5}[n.throttled])
			batch.Throttled = metrics.Some[api.Percent](100)
			s.Node.CPU = metrics.Some(service.CPU.Value + batch.CPU.Value)
			s.ProtectedLoad = []metrics.CPULoad{{CPU: n.serviceCPU, Used: n.service}}
			n.second.service = 0
			n.second.batch = 0
			n.second.waits = 0
			service.RunQueue = metrics.RunQueue{
				Known: true, Waits: metrics.Histogram{{UpTo: time.Millisecond, Count: 300}},
				Pods: map[workload.CgroupPath]api.Percent{batch.Cgroup: n.second.late / 10},
			}
			n.second.late = 0
		}
		n.decision = n.engine.Decide(s, n.settings)
		n.noteLimits()
		if len(n.decision.Plan.NotRunThisTick) == 0 {
			n.claims = n.decision.Plan.Settings
		}
	}
}

func (n *node) expectBatch(low, high api.Millicores, when string) {
	n.t.Helper()
	if n.batch < low || n.batch > high {
		n.t.Errorf("%s, batch work uses %v, not %v to %v (quota %v, CPUs %v)",
			when, n.batch, low, high, n.quota(), n.cpus())
	}
}
