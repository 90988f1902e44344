package plan

import (
	"math"
	"time"

	"k8s.io/utils/cpuset"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/workload"
)

// Knob is something that a backend can set.
type Knob string

// The knobs. The journal stores these names, and they order the writes within a cgroup:
// the kernel refuses a burst above the quota, so the burst sorts after it.
const (
	KnobWeight     Knob = "weight"
	KnobIdle       Knob = "idle"
	KnobQuota      Knob = "quota"
	KnobBurst      Knob = "quota-burst"
	KnobPeriod     Knob = "quota-period"
	KnobCPUs       Knob = "cpus"
	KnobMems       Knob = "mems"
	KnobMemoryMin  Knob = "memory-min"
	KnobMemoryLow  Knob = "memory-low"
	KnobMemoryHigh Knob = "memory-high"
	KnobMemoryMax  Knob = "memory-max"
	KnobSwapMax    Knob = "swap-max"
	KnobPaused     Knob = "paused"

	// The kernel refuses real-time threads where there is no budget, so the priority sorts after that.
	KnobRealtimeBudget   Knob = "realtime-budget"
	KnobRealtimePriority Knob = "realtime-priority"

	KnobOOMScore     Knob = "oom-score"
	KnobTimeSlice    Knob = "time-slice"
	KnobThreadPolicy Knob = "thread-policy"
)

// Value is what a policy wants a knob to be. It is a cap: the reconciler writes the lower of
// it and the kubelet's value. If Floor is set, it writes the higher of the two.
type Value struct {
	Knob  Knob
	Floor bool

	// The knob decides which of these it uses.
	CPU       api.Millicores
	Number    int64
	Text      string
	Partition *Partition
}

// AsFloor turns a cap into a floor.
func (v Value) AsFloor() Value {
	v.Floor = true
	return v
}

// Weight is the CPU weight that the kubelet gives a request. Zero gets the lowest.
func Weight(request api.Millicores) Value {
	return Value{Knob: KnobWeight, Number: int64(workload.CPUShares(request))}
}

// Idle is cpu.idle: the cgroup gives way at once to any sibling that wakes, and the kernel treats a CPU that
// runs only it as free. The kernel refuses to set an idle cgroup's weight, so this must be lifted for a resize.
// On a QoS class's parent it would stop the kubelet from starting.
func Idle(on bool) Value {
	if on {
		return Value{Knob: KnobIdle, Number: 1}
	}
	return Value{Knob: KnobIdle}
}

// Quota is a CPU limit. Zero is none.
func Quota(limit api.Millicores) Value { return Value{Knob: KnobQuota, CPU: limit} }

// PodBurstQuota raises a pod's quota to one microsecond over an amount, which no real limit converts to.
// In a resize the kubelet skips the pod's cgroup if it already holds the new limit, and systemd
// would then keep the old one.
func PodBurstQuota(amount api.Millicores) Value {
	return Value{Knob: KnobQuota, CPU: amount, Number: 1, Floor: true}
}

// The periods that Period takes. They are multiples of the default, so a quota converts exactly, and odd ones, which
// tells them from an operator's choice.
const (
	LongPeriod    = 300 * time.Millisecond
	LongestPeriod = 900 * time.Millisecond
)

// Period has the kernel enforce a cgroup's CPU limit over a longer period. The limit stays the same.
func Period(period time.Duration) Value {
	return Value{Knob: KnobPeriod, Number: period.Microseconds(), Floor: true}
}

// KernelBurst lets the kernel save up that much unused quota. It must not exceed the quota.
func KernelBurst(amount api.Millicores) Value {
	return Value{Knob: KnobBurst, CPU: amount, Floor: true}
}

// CPUs confines a cgroup, and all below it, to a set.
func CPUs(set cpuset.CPUSet) Value { return Value{Knob: KnobCPUs, Text: set.String()} }

// Mems binds a cgroup's memory to some NUMA nodes.
func Mems(nodes cpuset.CPUSet) Value { return Value{Knob: KnobMems, Text: nodes.String()} }

// Unlimited is the absence of a memory limit.
const Unlimited api.Bytes = math.MaxInt64

// MemoryMin is memory that reclaim never takes. Every ancestor needs it too.
func MemoryMin(b api.Bytes) Value { return Value{Knob: KnobMemoryMin, Number: int64(b), Floor: true} }

// MemoryLow is memory that reclaim takes last. Every ancestor needs it too.
func MemoryLow(b api.Bytes) Value { return Value{Knob: KnobMemoryLow, Number: int64(b), Floor: true} }

// MemoryHigh is the use above which a cgroup must reclaim, and sleeps if it cannot.
func MemoryHigh(b api.Bytes) Value { return Value{Knob: KnobMemoryHigh, Number: int64(b)} }

// MemoryMax is the hard limit.
func MemoryMax(b api.Bytes) Value { return Value{Knob: KnobMemoryMax, Number: int64(b)} }

// SwapMax is the most that a cgroup may have in swap. Lowering it moves nothing.
func SwapMax(b api.Bytes) Value { return Value{Knob: KnobSwapMax, Number: int64(b)} }

// Paused stops all of a cgroup's threads. Only SIGKILL still reaches them.
func Paused() Value { return Value{Knob: KnobPaused, Number: 1, Floor: true} }

// KilledFirst gives a container's processes the highest OOM score. New ones
// inherit it, except those that the runtime starts, as for kubectl exec.
func KilledFirst() Value { return Value{Knob: KnobOOMScore, Number: 1000, Floor: true} }

// ShortSlices lets a container's threads preempt, as they wake, any thread with a longer time slice.
// They get no more CPU for it. Threads that have chosen a slice or a policy keep theirs.
func ShortSlices() Value { return Value{Knob: KnobTimeSlice} }

// IdleThreads puts a container's threads under SCHED_IDLE. Threads that have chosen a policy keep theirs.
func IdleThreads() Value { return Value{Knob: KnobThreadPolicy} }

// Disk is a whole block device, as MAJOR:MINOR. The kernel cannot limit a partition.
type Disk string

// DiskValues gives a value for each of the limits that is set. Their knobs are named as in "rbps 8:0".
func DiskValues(disk Disk, limits api.DiskLimits) (values []Value) {
	add := func(name string, number int64) {
		if number > 0 {
			values = append(values, Value{Knob: Knob(name + " " + string(disk)), Number: number})
		}
	}
	add("rbps", int64(limits.ReadBytesPerSecond))
	add("wbps", int64(limits.WriteBytesPerSecond))
	add("riops", int64(limits.ReadIOPS))
	add("wiops", int64(limits.WriteIOPS))
	return values
}

// Partition is one class's part of the L3 cache and of memory bandwidth.
type Partition struct {
	Class api.Class
	Share api.RDTClassSettings
	// BandwidthCuts lowers the bandwidth further in some L3 domains.
	BandwidthCuts map[int]api.Percent
	// PeakBandwidth is the bytes a second that one domain can move, or zero if that is unknown.
	PeakBandwidth api.Bytes
	// Pods are those whose threads belong in it. PodsChanged means that containers may have started.
	Pods        []workload.CgroupPath
	PodsChanged bool
}

// PartitionKnob is the knob of a class's resctrl group.
func PartitionKnob(class api.Class) Knob { return Knob("schemata " + string(class)) }

// Value is for a setting that names no cgroup, since a group spans the node.
func (p Partition) Value() Value { return Value{Knob: PartitionKnob(p.Class), Partition: &p} }
