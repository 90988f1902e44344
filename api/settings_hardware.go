package api

import (
	"fmt"
	"strconv"
	"strings"

	"k8s.io/utils/cpuset"
)

// Threads says how a pinned container uses its cores' hardware threads.
type Threads string

// ThreadsPack counts each thread as a CPU. ThreadsSpread takes a core for each
// CPU, and keeps its other threads idle.
const (
	ThreadsPack   Threads = "pack"
	ThreadsSpread Threads = "spread"
)

// CPUPinningSettings is the cpu.pinning block.
type CPUPinningSettings struct {
	Enabled bool
	// ReservedCPUs is a list such as "0-1,32-33".
	ReservedCPUs            string
	Threads                 Threads
	WholeL3, SingleNUMANode bool
	// BindMemory is off by default, since only a running agent lifts a binding before its NUMA node fills.
	BindMemory bool
}

// TopologySettings is the topology block.
type TopologySettings struct {
	// NodeResourceTopology also publishes the resource of that name, in topology.node.k8s.io.
	NodeResourceTopology bool
}

// GPUSettings is the gpu block.
type GPUSettings struct {
	Enabled, DevicePlugin bool
}

// RDTSettings is the rdt block.
type RDTSettings struct {
	Enabled                                 bool
	Exclusive, Pinned, Latency, None, Batch RDTClassSettings
	// PeakBandwidth is one L3 domain's peak memory bandwidth, in bytes a second. Zero means unknown.
	PeakBandwidth Bytes
	// MinBandwidthPercent is the least bandwidth that steering leaves batch work; 100 turns it off.
	MinBandwidthPercent Percent
}

// RDTClassSettings is one class's share of the L3 cache and of memory bandwidth.
type RDTClassSettings struct {
	L3               Range
	BandwidthPercent Percent
}

// Range is a part of a whole, such as the cache's ways from 0% to 25%.
type Range struct{ From, To Percent }

// Of returns a class's settings.
func (s *RDTSettings) Of(class Class) *RDTClassSettings {
	switch class {
	case ClassExclusive:
		return &s.Exclusive
	case ClassPinned:
		return &s.Pinned
	case ClassRealtime, ClassLatency:
		return &s.Latency
	case ClassBatch:
		return &s.Batch
	case ClassNone:
	}
	return &s.None
}

func defaultRDT() RDTSettings {
	upTo := func(to Percent) RDTClassSettings { return RDTClassSettings{Range{0, to}, 100} }
	return RDTSettings{
		Exclusive:           upTo(100),
		Pinned:              upTo(100),
		Latency:             upTo(100),
		None:                upTo(75),
		Batch:               upTo(25),
		MinBandwidthPercent: 10,
	}
}

func (s *CPUPinningSettings) podKeys() []key {
	return []key{
		{"enabled", boolean(&s.Enabled)},
		{"threads", word(&s.Threads, ThreadsPack, ThreadsSpread)},
		{"wholeL3", boolean(&s.WholeL3)},
		{"singleNUMANode", boolean(&s.SingleNUMANode)},
		{"bindMemory", boolean(&s.BindMemory)},
	}
}

func (s *RDTSettings) keys() []key {
	var classes []key
	for _, class := range Classes() {
		if class.Base() != class {
			continue
		}
		own := s.Of(class)
		classes = append(classes, key{string(class), block(
			key{"l3", percentRange(&own.L3)},
			key{"bandwidthPercent", percent(&own.BandwidthPercent)},
		)})
	}
	return []key{
		{"enabled", boolean(&s.Enabled)},
		{"classes", block(classes...)},
		{"peakBandwidth", quantity(&s.PeakBandwidth, 1, "1G", "100T", "40G")},
		{"minBandwidthPercent", percent(&s.MinBandwidthPercent)},
	}
}

func percentRange(into *Range) reader {
	const takes = "a range of percentages, such as 0-25"
	return scalar(into, takes, func(typed string) (Range, error) {
		first, second, _ := strings.Cut(strings.NewReplacer("%", "", " ", "").Replace(typed), "-")
		from, fromErr := strconv.ParseUint(first, 10, 8)
		to, toErr := strconv.ParseUint(second, 10, 8)
		if fromErr != nil || toErr != nil || from >= to || to > 100 {
			return Range{}, fmt.Errorf("%.64q is not %s", typed, takes)
		}
		return Range{Percent(from), Percent(to)}, nil
	}, func(r Range) (string, bool) { return fmt.Sprintf("%g-%g", float64(r.From), float64(r.To)), true })
}

func cpuList(into *string) reader {
	const takes = "a list of CPUs, such as 0-1,32-33"
	return scalar(into, takes, func(s string) (string, error) {
		list := strings.ReplaceAll(s, " ", "")
		// cpuset.Parse expands ranges, so bound their ends first. No kernel supports more than 8192 CPUs.
		valid := len(list) < 4096
		for number := range strings.FieldsFuncSeq(list, func(r rune) bool { return r == ',' || r == '-' }) {
			n, err := strconv.Atoi(number)
			valid = valid && err == nil && n < 8192
		}
		if valid {
			if set, err := cpuset.Parse(list); err == nil {
				return set.String(), nil
			}
		}
		return "", fmt.Errorf("%.64q is not %s", s, takes)
	}, formatQuoted)
}
