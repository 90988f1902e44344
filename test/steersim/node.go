// Package steersim closes the loop around the policies: simulated nodes give them readings, and obey their settings.
// The nodes are stand-ins, with harm that follows the lab's in shape. See docs/reference/performance.md.
package steersim

import (
	"fmt"
	"math/rand/v2"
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
	"github.com/headroom-dev/headroom/qos"
)

// Kind is what happens on a node.
type Kind int

// The kinds.
const (
	// Harmless batch work keeps the CPUs, the disks and the link busy, and slows nobody.
	Harmless Kind = iota
	// Mixed has harmful jobs and harmless ones in turn, beside services with and without targets.
	Mixed
	// TwoTargets has one that needs idle cores and one that needs room on a disk, beside a job that takes both.
	TwoTargets
	// Impossible has targets that are missed whatever batch work does, and a job that makes that worse.
	Impossible
)

// Trace is one machine's load, five minutes apart.
type Trace = []api.Percent

const (
	dataDisk, scratchDisk plan.Disk = "8:0", "8:16"
	target                          = 10 * time.Millisecond
)

type node struct {
	metrics.Snapshot
	kind    Kind
	random  *rand.Rand
	engine  *qos.Engine
	seconds int

	services []*service
	batch    *metrics.PodSample
	job      job
	// pending has the decisions that have yet to take effect, the oldest first.
	pending []limits

	// unsteeredIdle is the CPU that was left idle before steering began.
	unsteeredIdle api.Millicores

	disk, link queue
	// sharedVolumes is set where both disks count against one limit.
	sharedVolumes bool
	// steal is the hypervisor's, and stealRate how often it begins in a second.
	steal     burst
	stealRate float64
}

// need is what a service is sensitive to.
type need int

const (
	needsCores need = iota
	needsCaches
	needsDisk
	needsLink
	needCount = iota
)

type service struct {
	*metrics.PodSample
	need  need
	trace Trace
	// size is its CPU at a load of 100%, and rate its requests a second.
	size api.Millicores
	rate float64
	// slowAlone is the share of its requests that are slow with no harm. Its own stalls come on top.
	slowAlone float64
	stall     burst
	stallRate float64

	window tally
}

func newNode(kind Kind, seed uint64, traces []Trace) *node {
	n := &node{kind: kind, random: rand.New(rand.NewPCG(seed, uint64(kind))), engine: qos.New(qos.Start{})}
	n.Time = time.Unix(1_800_000_000, 0)
	n.Full = true
	n.Layout = cgroup.Layout{Version: cgroup.V2, Pods: "/kubepods"}
	n.Kernel = metrics.Kernel{
		PSI: true, RunQueue: true, CountsIO: true, CgroupFiles: sets.New("cpu.weight", "cpu.max", "cpu.idle", "io.max"),
	}
	n.Kernel.Threads.Policies = true
	n.Kernel.Threads.TimeSlices = true
	n.makeCPUs(pick(n, 2, 4, 8, 16, 32, 64, 96, 192))
	n.disk = queue{rate: pick[plan.Rate](n, 50, 125, 1000) * plan.MiBPerSecond, longest: 0.3 + n.random.Float64()}
	n.link = queue{rate: pick[plan.Rate](n, 50, 200, 10_000) * plan.MbitPerSecond, longest: pick(n, 0.02, 0.05)}
	n.sharedVolumes = n.random.IntN(4) == 0
	n.stealRate = pick(n, 0, 0, 0.002, 0.02)
	n.pending = make([]limits, pick(n, 1, 1, 2))

	needs := []need{needsCores, needsDisk}
	if kind != TwoTargets {
		needs = nil
		for range 1 + n.random.IntN(4) {
			needs = append(needs, need(n.random.IntN(needCount)))
		}
	}
	n.Pods = make([]metrics.PodSample, 0, len(needs)+1)
	for i, need := range needs {
		n.addService(fmt.Sprint("service-", i), need, len(needs), pick(n, traces...))
	}
	n.batch = n.addPod("ci", "job", api.ClassBatch)
	n.batch.Running = []metrics.ContainerSample{
		{ContainerSpec: workload.ContainerSpec{Name: "main"}, Cgroup: n.batch.Cgroup + "/main"},
	}
	n.batch.Network.Found = true
	return n
}

func pick[T any](n *node, among ...T) T { return among[n.random.IntN(len(among))] }

func (n *node) between(low, high float64) float64 { return low + (high-low)*n.random.Float64() }

func (n *node) makeCPUs(count int) {
	threads := 1
	if count >= 8 {
		threads = pick(n, 1, 2)
	}
	for first := 0; first < count; first += threads {
		n.Topology.Cores = append(n.Topology.Cores, cpuset.New(first, first+threads-1))
	}
	n.Topology.CPUs = cpuset.New().Union(n.Topology.Cores...)
	n.CPUSets.Usable = n.Topology.CPUs
}

func (n *node) addPod(namespace, name string, class api.Class) *metrics.PodSample {
	pod := &workload.Pod{
		Owner: workload.Owner{UID: types.UID(name), Namespace: namespace, Name: name},
		Key:   workload.PodKey{UID: name, QoS: corev1.PodQOSBurstable}, Class: class, Request: 1000,
	}
	n.Pods = append(n.Pods, metrics.PodSample{Pod: pod, Cgroup: n.Layout.Pod(pod.Key)})
	return &n.Pods[len(n.Pods)-1]
}

func (n *node) addService(name string, need need, services int, trace Trace) {
	s := &service{
		PodSample: n.addPod("shop", name, api.ClassLatency), need: need, trace: trace,
		size: 0.3 * n.Topology.Capacity() / api.Millicores(services), rate: pick(n, 300., 1000, 4000, 20_000),
		slowAlone: n.between(0.0005, 0.003), stallRate: pick(n, 0, 1./3600, 1./600),
	}
	if n.kind == Impossible {
		s.slowAlone = n.between(0.02, 0.5)
	}
	// Only a target shows harm through the caches.
	if n.kind >= TwoTargets || need == needsCaches || n.random.IntN(2) == 0 {
		s.Overrides.LatencyTarget = &api.LatencyTarget{Target: target, Percentile: 99}
	}
	n.services = append(n.services, s)
}

// load is between 0.2 and 1.
func (s *service) load(seconds int) float64 {
	const step = 300
	before, after := s.trace[seconds/step%len(s.trace)], s.trace[(seconds/step+1)%len(s.trace)]
	percent := before + (after-before)*api.Percent(seconds%step)/step
	return 0.2 + 0.8*float64(percent)/100
}
