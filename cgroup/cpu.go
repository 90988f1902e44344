package cgroup

import (
	"cmp"
	"strconv"
	"strings"

	"k8s.io/utils/cpuset"

	"github.com/headroom-dev/headroom/api"
)

// Weight is the weight that the kubelet gives a CPU request; zero gets the lowest.
func Weight(request api.Millicores) Value { return Value{Knob: KnobWeight, amount: request} }

// Idle makes a cgroup give way at once to any sibling that wakes, and lets the
// kernel treat a CPU that runs only it as free. It is for pods at the lowest weight.
// The kernel refuses weight writes to an idle cgroup, so it must be lifted for a resize,
// and on a QoS parent it would stop the kubelet from starting.
func Idle(on bool) Value { return Value{Knob: KnobIdle, idle: on} }

// Quota is a CPU limit; zero is none.
func Quota(limit api.Millicores) Value { return Value{Knob: KnobQuota, amount: limit} }

// PodBurstQuota raises a pod's quota to one microsecond over an amount. In a
// resize the kubelet skips the pod's cgroup if that already holds the new limit,
// and systemd would then keep the old one. No limit comes to this quota.
func PodBurstQuota(amount api.Millicores) Value {
	return Value{Knob: KnobQuota, amount: amount, number: 1, raise: true}
}

// KernelBurst lets the kernel save up that much unused quota. It must not exceed the quota.
func KernelBurst(amount api.Millicores) Value {
	return Value{Knob: KnobBurst, amount: amount, raise: true}
}

// CPUs confines a cgroup and all below it to a set, which must not be empty.
func CPUs(set cpuset.CPUSet) Value { return Value{Knob: KnobCPUs, cpus: set.String()} }

// MinQuota is the kernel's least quota, 1 ms, in the default period.
const MinQuota api.Millicores = 10

// encodeWeight is the kubelet's linear formula, which it uses for pods and their
// parents. Runtimes use a curved one for containers, where we set no weight.
func (l Layout) encodeWeight(_ Path, v Value, _ string) string {
	const least, most = 2, 262144
	weight := min(max(int64(v.amount)*1024/1000, least), most)
	if l.Version == V2 {
		weight = 1 + (weight-least)*9999/(most-least)
	}
	return strconv.FormatInt(weight, 10)
}

func encodeIdle(_ Path, v Value, _ string) string {
	if v.idle {
		return "1"
	}
	return "0"
}

// weightWhileIdle reads the weight that the kernel shows for an idle cgroup as the lowest, which writeIdle leaves.
func (l Layout) weightWhileIdle(cgroup Path, text string) string {
	if text != l.either("3", "0") {
		return text
	}
	if idle, _ := readText(l.file("cpu", cgroup, "cpu.idle")); idle != "1" {
		return text
	}
	return l.encodeWeight(cgroup, Weight(0), "")
}

// writeIdle puts the lowest weight back, since leaving idle resets it to the default.
func (l Layout) writeIdle(cgroup Path, text string) error {
	if err := writeText(l.file("cpu", cgroup, "cpu.idle"), text); err != nil || text != "0" {
		return err
	}
	return writeText(l.file("cpu", cgroup, l.either("cpu.shares", "cpu.weight")), l.encodeWeight(cgroup, Weight(0), ""))
}

// encodeQuota keeps the period, which is the kubelet's to choose.
func (l Layout) encodeQuota(cgroup Path, v Value, found string) string {
	period := l.period(cgroup, found)
	quota := l.either("-1", "max")
	if v.amount > 0 {
		const leastMicroseconds = 1000
		quota = strconv.FormatInt(max(int64(v.amount)*leadingNumber(period)/1000, leastMicroseconds)+v.number, 10)
	}
	return l.either(quota, quota+" "+period)
}

func (l Layout) encodeBurst(cgroup Path, v Value, _ string) string {
	quota, _ := readText(l.file("cpu", cgroup, "cpu.max"))
	return strconv.FormatInt(int64(v.amount)*leadingNumber(l.period(cgroup, quota))/1000, 10)
}

// period is in microseconds. On v2 it is the second word of the quota's text.
func (l Layout) period(cgroup Path, quota string) string {
	_, period, _ := strings.Cut(quota, " ")
	if l.Version == V1 {
		period, _ = readText(l.file("cpu", cgroup, "cpu.cfs_period_us"))
	}
	return cmp.Or(period, "100000")
}

func (l Layout) burstFile() string { return l.either("cpu.cfs_burst_us", "cpu.max.burst") }
