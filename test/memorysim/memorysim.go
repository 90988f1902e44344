// Package memorysim closes the loop around lending, parking and eviction: a simulated node runs the Jobs that fit its
// offer, beside a service whose memory has peaks. The node is a stand-in. See docs/reference/performance.md.
package memorysim

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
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

// Setup is what the agent has to work with.
type Setup int

const (
	// BySize hides the pods' CPU time from the agent, which then evicts the largest.
	BySize Setup = iota
	// ByWork is the agent on a node with no swap.
	ByWork
	// WithSwap has as much swap as half its memory, on a disk of 200 MiB/s.
	WithSwap
)

const (
	gi               api.Bytes = 1 << 30
	memory, swapRate           = 64 * gi, 200 << 20
	cpus                       = 32
)

// Outcome is in CPU time.
type Outcome struct {
	Used, Lost, Paused time.Duration
	Evictions          int
	// Fullest is the node's highest use of memory.
	Fullest api.Percent
}

// job uses one CPU. Its hot part is the memory without which it makes no progress.
type job struct {
	*workload.Pod
	needs, done         time.Duration
	size, hot, resident api.Bytes
	swapped             api.Bytes
	isPaused, isStalled bool
}

type node struct {
	metrics.Snapshot
	Outcome
	setup Setup
	// The service and the Jobs have a source each, so that all setups meet the same ones.
	peaks, arrivals *rand.Rand
	engine          *qos.Engine

	service      *workload.Pod
	uses, target api.Bytes
	peakEndsAt   time.Time
	jobs         []*job
	next         *job
	made         int
	offer        workload.Amount
}

// Run simulates one node.
func Run(setup Setup, seed uint64, span time.Duration) Outcome {
	n := &node{
		setup: setup, peaks: rand.New(rand.NewPCG(seed, 1)), arrivals: rand.New(rand.NewPCG(seed, 2)),
		engine: qos.New(qos.Start{}), service: newPod("web", api.ClassNone), uses: 12 * gi, target: 12 * gi,
	}
	n.Time = time.Unix(1_800_000_000, 0)
	n.Full = true
	n.Layout = cgroup.Layout{Version: cgroup.V2, Pods: "/kubepods"}
	n.Kernel = metrics.Kernel{PSI: true, CgroupFiles: sets.New(cgroup.ReclaimFile, cgroup.SwapMaxFile)}
	n.Topology.CPUs, _ = cpuset.Parse(fmt.Sprint("0-", cpus-1))
	n.MemoryCapacity = metrics.Some(memory)
	settings := api.DefaultSettings()
	// The node always has CPU to spare, and the policies for it would take most of the time.
	settings.CPU.Suppress.Enabled = false
	settings.CPU.QoS.Enabled = false
	for range int(span.Seconds()) {
		n.Time = n.Time.Add(time.Second)
		n.moveService()
		n.admit()
		n.runJobs()
		n.measure()
		n.obey(n.engine.Decide(&n.Snapshot, settings))
	}
	return n.Outcome
}

func newPod(name string, class api.Class) *workload.Pod {
	return &workload.Pod{
		Owner: workload.Owner{UID: types.UID(name), Name: name}, Class: class, Grace: 5 * time.Second,
		Key: workload.PodKey{UID: name, QoS: corev1.PodQOSBestEffort},
	}
}

// between is uniform in the logarithm.
func between(r *rand.Rand, low, high float64) float64 { return low * math.Pow(high/low, r.Float64()) }

// moveService has a peak about every twelve hours, of 8 to 40 GiB and 5 minutes to 2 hours. Lending knows a day's
// peak, so those that matter are higher than the day's before.
func (n *node) moveService() {
	const speed = 100 << 20
	if n.Time.After(n.peakEndsAt) {
		n.target = 12 * gi
	}
	if n.Time.After(n.peakEndsAt) && n.peaks.IntN(12*3600) == 0 {
		n.target += api.Bytes(between(n.peaks, 8, 40) * float64(gi))
		n.peakEndsAt = n.Time.Add(time.Duration(between(n.peaks, 5, 120) * float64(time.Minute)))
	}
	n.uses += min(max(n.target-n.uses, -speed), speed)
}

// newJob is one of nine that take 1 to 20 minutes, or the tenth that takes 1 to 6 hours. Each has 0.5 to 6 GiB.
func (n *node) newJob() *job {
	n.made++
	minutes := between(n.arrivals, 1, 20)
	if n.arrivals.IntN(10) == 0 {
		minutes = between(n.arrivals, 60, 360)
	}
	j := &job{
		Pod: newPod(fmt.Sprint("job-", n.made), api.ClassBatch), needs: time.Duration(minutes * float64(time.Minute)),
		size: api.Bytes(between(n.arrivals, 0.5, 6) * float64(gi)),
	}
	j.hot = api.Bytes(between(n.arrivals, 0.5, 1) * float64(j.size))
	j.Borrowed = workload.Amount{CPU: 1000, Memory: api.Bytes(between(n.arrivals, 1, 1.3) * float64(j.size))}
	return j
}

// admit takes Jobs from a queue that is never empty. One that is evicted runs again on another node.
func (n *node) admit() {
	if n.next == nil {
		n.next = n.newJob()
	}
	borrowed := n.next.Borrowed
	for _, j := range n.jobs {
		borrowed = borrowed.Plus(j.Borrowed)
	}
	if borrowed.Less(n.offer) == (workload.Amount{}) {
		n.next.Started = n.Time
		n.jobs = append(n.jobs, n.next)
		n.next = nil
	}
}

func (n *node) used() api.Bytes {
	used := n.uses
	for _, j := range n.jobs {
		used += j.resident
	}
	return used
}

// runJobs lets Jobs grow up to the threshold, as memory.high does.
func (n *node) runJobs() {
	room := max(0, api.Percent(90).OfBytes(memory)-n.used())
	for _, j := range n.jobs {
		if j.isPaused {
			n.Paused += time.Second
			continue
		}
		grown := min(j.size-j.resident-j.swapped, swapRate, room)
		returned := min(max(0, j.hot-j.resident), j.swapped, swapRate, room-grown)
		j.resident += grown + returned
		j.swapped -= returned
		room -= grown + returned
		j.isStalled = j.swapped > 0 && j.resident < j.hot
		if !j.isStalled {
			j.done += time.Second
			n.Used += time.Second
		}
	}
	n.jobs = slices.DeleteFunc(n.jobs, func(j *job) bool { return j.done >= j.needs || j.EndsBy.Equal(n.Time) })
}

func (n *node) measure() {
	sample := func(pod *workload.Pod, cpu api.Millicores, resident api.Bytes) metrics.PodSample {
		s := metrics.PodSample{Pod: pod, Cgroup: workload.CgroupPath(pod.Key.UID)}
		s.CPU = metrics.Some(cpu)
		s.Memory = metrics.Some(resident)
		s.MemoryStat.Used = resident
		return s
	}
	n.Pods = append(n.Pods[:0], sample(n.service, 2000, n.uses))
	n.Node.CPU = metrics.Some(api.Millicores(2000 + 1000*len(n.jobs)))
	n.Swap = metrics.Swap{}
	if n.setup == WithSwap {
		n.Swap = metrics.Swap{Size: memory / 2, Free: memory / 2}
	}
	for _, j := range n.jobs {
		s := sample(j.Pod, 1000, j.resident)
		s.Swapped = j.swapped
		n.Swap.Free -= j.swapped
		if j.isStalled && !j.isPaused {
			s.MemoryPressure = metrics.Some[api.Percent](90)
		}
		if n.setup != BySize {
			s.CPUTotal.Used = j.done
		}
		n.Pods = append(n.Pods, s)
	}
	used := n.used()
	n.MemoryScopes = []metrics.MemoryScope{{Size: memory, Used: used, Free: max(0, memory-used)}}
	n.Fullest = max(n.Fullest, api.Percent(100*float64(used)/float64(memory)))
}

func (n *node) obey(d *qos.Decision) {
	if d.Offer != nil {
		n.offer = d.Offer.Amount
	}
	find := func(pod workload.Owner) *job {
		return n.jobs[slices.IndexFunc(n.jobs, func(j *job) bool { return j.Owner == pod })]
	}
	for _, j := range n.jobs {
		_, j.isPaused = d.PausedAt[j.Owner.UID]
	}
	left := min(swapRate, n.Swap.Free)
	for _, r := range d.Reclaims {
		j := find(r.Owner)
		moved := min(r.Amount, j.resident, left)
		j.resident -= moved
		j.swapped += moved
		left -= moved
	}
	for _, e := range d.Evictions {
		j := find(e.Owner)
		j.EndsBy = n.Time.Add(e.Grace)
		n.Lost += j.done
		n.Evictions++
		n.engine.Learn(plan.Outcome{Eviction: e, Time: n.Time})
	}
}
