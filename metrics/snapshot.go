// Package metrics senses the node: it turns kernel counters into snapshots, and
// keeps their history.
package metrics

import (
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/cpuset"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/cgroup"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/resctrl"
	"github.com/headroom-dev/headroom/topology"
)

type number interface{ ~int64 | ~float64 }

// Maybe is a reading that can be absent. Absent never means idle.
type Maybe[T number] struct {
	Value T
	OK    bool
}

// Some is a reading that is present.
func Some[T number](value T) Maybe[T] { return Maybe[T]{value, true} }

func maybe[T number](value T, err error) Maybe[T] {
	if err != nil {
		return Maybe[T]{}
	}
	return Some(value)
}

// Reading covers the second before the last full tick.
type Reading struct {
	CPU    Maybe[api.Millicores]
	Memory Maybe[api.Bytes]
	// Throttled is the share of quota periods that ran out.
	Throttled                               Maybe[api.Percent]
	CPUPressure, MemoryPressure, IOPressure Maybe[api.Percent]
	DiskUse                                 DiskUse
	NetworkUse                              NetworkUse
}

// DiskUse is the traffic on all disks together.
type DiskUse struct {
	Read, Written, Operations Maybe[plan.Rate]
}

// NetworkUse is a pod's traffic, including what stays on the node.
type NetworkUse = plan.EachWay[Maybe[plan.Rate]]

// Recent covers the time since the cgroup was last read, by a tick of either
// kind. Span is zero if this tick did not read it.
type Recent struct {
	Span time.Duration
	CPU  api.Millicores
	// Waited is the time spent waiting for a CPU, the pod's own throttling included.
	Waited    Maybe[time.Duration]
	Throttled bool
}

// PodSample is a pod with its readings.
type PodSample struct {
	*workload.Pod
	Cgroup workload.CgroupPath
	Reading
	Recent   Recent
	CPUTotal CPUTotal
	// RunQueue is read for protected pods.
	RunQueue RunQueue
	// ReadSkipped is set if the pod is idle and this tick did not read its memory or its containers.
	// Those readings are then a few seconds old.
	ReadSkipped bool
	// MemoryStat breaks Memory down, and is valid when Memory is.
	MemoryStat cgroup.Memory
	Swapped    api.Bytes
	// Running lists the containers of a pod that has a class or a limit.
	Running []ContainerSample
	// Disks has an entry for each of the pod's disk limits that has been looked up.
	Disks []PodDisk
	// DiskTraffic has an entry for each disk that the pod has used lately.
	DiskTraffic []DiskTraffic
	Network     PodNetwork
	// CgroupIncomplete is set until the kubelet has finished setting up the pod's cgroup. Until then its files may
	// hold the kernel's defaults.
	CgroupIncomplete bool
	// BeingProbed is set while an exec probe runs in a batch pod, if the sampler watches for those.
	BeingProbed bool

	containersEmpty bool
}

// Busyness takes a CPU, 20 MiB/s on disks and 100 Mbit/s on the network as 1 each, so that pods can be ranked.
func Busyness(cpu api.Millicores, disk, network plan.Rate) float64 {
	return float64(cpu/1000) + float64(disk/(20*plan.MiBPerSecond)+network/(100*plan.MbitPerSecond))
}

// Busy is the pod's Busyness.
func (p *PodSample) Busy() float64 {
	network := p.NetworkUse[plan.Inbound].Value + p.NetworkUse[plan.Outbound].Value
	return Busyness(p.CPU.Value, p.DiskUse.Read.Value+p.DiskUse.Written.Value, network)
}

// IsBusy is false for a pod that does too little to slow another.
func (p *PodSample) IsBusy() bool { return p.Busy() >= 0.02 }

// CPUTotal is all the CPU time that a cgroup had used at a moment. At is zero if it was not read.
type CPUTotal struct {
	Used time.Duration
	At   time.Time
}

// ContainerSample is a container's cgroup with its readings. The spec is empty
// for the sandbox, and for a container that the API does not show yet.
type ContainerSample struct {
	workload.ContainerSpec
	Cgroup workload.CgroupPath
	// Nested is empty unless the runtime keeps the processes one level down.
	Nested workload.CgroupPath
	// CPU and CPUTotal are read for batch and latency pods only.
	CPU       Maybe[api.Millicores]
	CPUTotal  CPUTotal
	Throttled Maybe[api.Percent]
	// CPUs is the container's effective cpuset. It is read for pinnable pods only.
	CPUs cpuset.CPUSet
	// MemoryMax is the hard limit in force, and MemoryFloor the lowest that it
	// could be. They are read for pods whose limits are Headroom's to set.
	MemoryMax, MemoryFloor Maybe[api.Bytes]
}

// CPULoad is protected pods' use of one CPU.
type CPULoad struct {
	CPU  int
	Used api.Millicores
}

// Snapshot is the node at one moment. It is immutable.
type Snapshot struct {
	Time time.Time
	// Full is set once a second, when everything is read. Fast ticks update
	// only Recent, and only for the node and the busiest pods.
	Full bool
	// Changed is set if the API server has reported a change to the pods since the last tick,
	// or if a pod's CgroupIncomplete or BeingProbed has changed.
	Changed  bool
	Layout   cgroup.Layout
	Topology topology.Topology
	CPUSets  CPUSets
	Kernel   Kernel
	// RDT is the last reading of the resctrl groups. The agent adds it, since a worker takes it.
	RDT *resctrl.Reading
	// RunQueueDelay and RequestLatency are the states of the BPF programs.
	RunQueueDelay, RequestLatency api.Feature
	// Latencies has the pods whose requests are timed. It is new on full ticks.
	Latencies map[types.UID]Latency
	// Priorities has the pods that the guard schedules, by cgroup. The agent adds it, on full ticks.
	Priorities map[workload.CgroupPath]plan.PriorityUse
	// Disks and NICs are the node's own. Their rates cover about a minute.
	Disks []api.DiskUse
	NICs  []api.NICUse
	// DiskLoads has the disks that pods use, and Link is the traffic of all NICs. They are read while there are
	// batch pods, and cover the last second, or for Link a few seconds while those are quiet.
	DiskLoads map[plan.Disk]DiskLoad
	Link      NetworkUse

	MemoryCapacity Maybe[api.Bytes]
	Allocatable    workload.Amount
	// MemoryScopes holds the node's memory, and then the pods' part of it, which the kubelet
	// limits. It is empty if the node's is unknown.
	MemoryScopes []MemoryScope
	Swap         Swap
	// SpareMemory is by NUMA node. It is read only if there are several NUMA nodes and a pinnable pod.
	SpareMemory map[int]api.Bytes
	Node        Reading
	NodeRecent  Recent
	Pods        []PodSample
	// Stolen is the share of the node's CPU that a hypervisor withheld. It is read while there are batch pods,
	// or a pod waits for a CPU.
	Stolen Maybe[api.Percent]
	// ProtectedLoad says where protected pods have run. It is read on full ticks, on SMT machines.
	ProtectedLoad []CPULoad
	// CgroupDriverMismatch is set while no running pod has its containers in its cgroup, which
	// happens when the runtime and the kubelet use different cgroup drivers.
	CgroupDriverMismatch bool
	// Err is the first read error that was not caused by a pod ending.
	Err error
}

// IsGuarded reports whether the guard schedules a pod, with or without priority at the moment.
func (s *Snapshot) IsGuarded(pod *PodSample) bool {
	_, found := s.Priorities[pod.Cgroup]
	return found
}

// BatchBusy reports whether batch work is doing enough to be worth watching closely.
func (s *Snapshot) BatchBusy() bool {
	batch, _ := s.Class(api.ClassBatch)
	return batch.CPU.Value >= 20 || batch.Throttled.Value > 0
}

// Class sums the use of a class's pods, and takes the worst pod's
// throttling and pressure. It reports whether the class has pods.
func (s *Snapshot) Class(class api.Class) (total Reading, found bool) {
	for i := range s.Pods {
		if s.Pods[i].Class == class {
			total = total.plus(s.Pods[i].Reading)
			found = true
		}
	}
	return total, found
}

// System is the node's use outside every pod.
func (s *Snapshot) System() Reading {
	var pods Reading
	for i := range s.Pods {
		pods = pods.plus(s.Pods[i].Reading)
	}
	return Reading{CPU: minus(s.Node.CPU, pods.CPU), Memory: minus(s.Node.Memory, pods.Memory)}
}

// Protected is the node's use less that of batch work.
func (s *Snapshot) Protected() Reading {
	batch, _ := s.Class(api.ClassBatch)
	return Reading{CPU: minus(s.Node.CPU, batch.CPU), Memory: minus(s.Node.Memory, batch.Memory)}
}

func (r Reading) plus(other Reading) Reading {
	return Reading{
		CPU:            sum(r.CPU, other.CPU),
		Memory:         sum(r.Memory, other.Memory),
		Throttled:      worst(r.Throttled, other.Throttled),
		CPUPressure:    worst(r.CPUPressure, other.CPUPressure),
		MemoryPressure: worst(r.MemoryPressure, other.MemoryPressure),
		IOPressure:     worst(r.IOPressure, other.IOPressure),
		DiskUse: DiskUse{
			Read:       sum(r.DiskUse.Read, other.DiskUse.Read),
			Written:    sum(r.DiskUse.Written, other.DiskUse.Written),
			Operations: sum(r.DiskUse.Operations, other.DiskUse.Operations),
		},
		NetworkUse: NetworkUse{
			sum(r.NetworkUse[plan.Inbound], other.NetworkUse[plan.Inbound]),
			sum(r.NetworkUse[plan.Outbound], other.NetworkUse[plan.Outbound]),
		},
	}
}

// Mean averages each figure over the readings that have it. Memory, which is a
// level and not a rate, is the latest.
func Mean(readings []Reading) (m Reading) {
	m.CPU = mean(readings, func(r Reading) Maybe[api.Millicores] { return r.CPU })
	m.Throttled = mean(readings, func(r Reading) Maybe[api.Percent] { return r.Throttled })
	m.CPUPressure = mean(readings, func(r Reading) Maybe[api.Percent] { return r.CPUPressure })
	m.MemoryPressure = mean(readings, func(r Reading) Maybe[api.Percent] { return r.MemoryPressure })
	m.IOPressure = mean(readings, func(r Reading) Maybe[api.Percent] { return r.IOPressure })
	m.DiskUse.Read = mean(readings, func(r Reading) Maybe[plan.Rate] { return r.DiskUse.Read })
	m.DiskUse.Written = mean(readings, func(r Reading) Maybe[plan.Rate] { return r.DiskUse.Written })
	m.DiskUse.Operations = mean(readings, func(r Reading) Maybe[plan.Rate] { return r.DiskUse.Operations })
	for _, way := range plan.Directions() {
		m.NetworkUse[way] = mean(readings, func(r Reading) Maybe[plan.Rate] { return r.NetworkUse[way] })
	}
	if len(readings) > 0 {
		m.Memory = readings[len(readings)-1].Memory
	}
	return m
}

func mean[T number](readings []Reading, pick func(Reading) Maybe[T]) Maybe[T] {
	var total, n T
	for _, r := range readings {
		if reading := pick(r); reading.OK {
			total += reading.Value
			n++
		}
	}
	if n == 0 {
		return Maybe[T]{}
	}
	return Some(total / n)
}

func sum[T number](a, b Maybe[T]) Maybe[T]   { return Maybe[T]{a.Value + b.Value, a.OK || b.OK} }
func worst[T number](a, b Maybe[T]) Maybe[T] { return Maybe[T]{max(a.Value, b.Value), a.OK || b.OK} }
func minus[T number](a, b Maybe[T]) Maybe[T] { return Maybe[T]{max(0, a.Value-b.Value), a.OK} }

// BatchPods returns pointers to the snapshot's batch pods.
func (s *Snapshot) BatchPods() (batch []*PodSample) {
	for i := range s.Pods {
		if s.Pods[i].Batch() {
			batch = append(batch, &s.Pods[i])
		}
	}
	return batch
}

// OnHeldRoom has the borrowers for which a placeholder holds ordinary room.
func (s *Snapshot) OnHeldRoom() sets.Set[types.UID] {
	held := sets.New[types.UID]()
	for i := range s.Pods {
		held.Insert(s.Pods[i].Held.For)
	}
	return held
}
