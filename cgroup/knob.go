package cgroup

import (
	"cmp"
	"math"
	"os"
	"strconv"
	"strings"

	"k8s.io/utils/cpuset"

	"github.com/headroom-dev/headroom/api"
)

// Knob is something that can be set on a cgroup, under either version.
type Knob string

// The knobs. Their names are stored in the journal.
const (
	KnobWeight Knob = "weight"
	KnobIdle   Knob = "idle"
	KnobQuota  Knob = "quota"
	KnobCPUs   Knob = "cpus"
)

// Value is a setting for one knob.
type Value struct {
	Knob   Knob
	idle   bool
	amount api.Millicores
	cpus   string
}

// Weight is the weight that the kubelet gives a CPU request; zero gets the lowest.
func Weight(request api.Millicores) Value { return Value{Knob: KnobWeight, amount: request} }

// Idle makes a cgroup give way at once to any sibling that wakes, and lets the
// kernel treat a CPU that runs only it as free. It is for BestEffort pods alone.
// The kernel refuses weight writes to an idle cgroup, so anywhere else it would
// fail a pod's resize or the kubelet's start.
func Idle(on bool) Value { return Value{Knob: KnobIdle, idle: on} }

// Quota is a CPU limit; zero is none.
func Quota(limit api.Millicores) Value { return Value{Knob: KnobQuota, amount: limit} }

// CPUs confines a cgroup and all below it to a set, which must not be empty.
func CPUs(set cpuset.CPUSet) Value { return Value{Knob: KnobCPUs, cpus: set.String()} }

// MinQuota is the kernel's least quota, 1 ms, in the default period.
const MinQuota api.Millicores = 10

// knob is all that the writer knows of a Knob. It handles values as the text
// that the file shows, so that what it found is what it restores.
type knob struct {
	controller, file string
	// encode gives a value's text. found is the file's text now.
	encode func(cgroup Path, v Value, found string) string
	// size orders texts. The smallest claim wins, and none exceeds the release value.
	size func(text string) int64
	// shared knobs have other rightful writers, whose latest value is the one to
	// restore. The rest change only under CPU hot-plug.
	shared bool
	write  func(cgroup Path, text string) error
}

// knobs is the table.
func (l Layout) knobs() map[Knob]knob {
	plain := func(k knob) knob {
		k.controller, k.shared = "cpu", true
		k.write = func(cgroup Path, text string) error { return writeText(l.file("cpu", cgroup, k.file), text) }
		return k
	}
	return map[Knob]knob{
		KnobWeight: plain(knob{file: l.either("cpu.shares", "cpu.weight"), encode: l.encodeWeight, size: leadingNumber}),
		KnobQuota:  plain(knob{file: l.either("cpu.cfs_quota_us", "cpu.max"), encode: l.encodeQuota, size: leadingNumber}),
		KnobIdle: {
			controller: "cpu", file: "cpu.idle", shared: true, write: l.writeIdle,
			size: func(text string) int64 { return -leadingNumber(text) }, encode: encodeIdle,
		},
		KnobCPUs: {
			controller: "cpuset", file: "cpuset.cpus", size: setSize, write: l.writeCPUs,
			encode: func(_ Path, v Value, _ string) string { return v.cpus },
		},
	}
}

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

// writeIdle puts a BestEffort pod's weight back, since leaving idle resets it to the default.
func (l Layout) writeIdle(cgroup Path, text string) error {
	if err := writeText(l.file("cpu", cgroup, "cpu.idle"), text); err != nil || text != "0" {
		return err
	}
	return writeText(l.file("cpu", cgroup, l.either("cpu.shares", "cpu.weight")), l.encodeWeight(cgroup, Weight(0), ""))
}

// encodeQuota keeps the period, which is the kubelet's to choose.
func (l Layout) encodeQuota(cgroup Path, v Value, found string) string {
	_, period, _ := strings.Cut(found, " ")
	if l.Version == V1 {
		period, _ = readText(l.file("cpu", cgroup, "cpu.cfs_period_us"))
	}
	period = cmp.Or(period, "100000")
	quota := l.either("-1", "max")
	if v.amount > 0 {
		const leastMicroseconds = 1000
		quota = strconv.FormatInt(max(int64(v.amount)*leadingNumber(period)/1000, leastMicroseconds), 10)
	}
	return l.either(quota, quota+" "+period)
}

// leadingNumber reads "max" and -1 as the largest.
func leadingNumber(text string) int64 {
	word, _, _ := strings.Cut(text, " ")
	n, err := strconv.ParseInt(word, 10, 64)
	if err != nil || n < 0 {
		return math.MaxInt64
	}
	return n
}

// writeText makes one write and never creates the file.
func writeText(path, text string) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_TRUNC, 0)
	if err != nil {
		return err
	}
	defer func() { _ = f.Close() }()
	_, err = f.WriteString(text + "\n")
	return err
}
