// Package harm decides, once a second, whether each protected pod suffers, and from what. It does no I/O.
// See docs/operate/incidents.md.
package harm

import (
	"fmt"
	"time"

	"github.com/headroom-dev/headroom/metrics"
)

// Signal is one symptom of one pod in the last second. A pod has a DiskStall for each of its disks.
type Signal struct {
	Pod      *metrics.PodSample
	Symptom  Symptom
	Resource Resource
	// Usual is zero for a symptom that has none.
	Level, Usual Level
	// Ratio is the level against what is tolerated. It is zero while the pod is not judged.
	Ratio float64
	// Cause and Suspects are set if the level is raised, which it is somewhat before the second is bad.
	Cause    Cause
	Suspects []Suspect
	// Confirmed is set on a bad second if the same cause has made another just before.
	Confirmed bool

	// Excess is the part of the level that is above the usual one, and that steal time does not explain.
	// Allowed is what a target allows of it.
	Excess, Allowed Level
	// MissedWindow is set if about the last Window has missed the target.
	MissedWindow bool
	// Work is the pod's throughput on the resource, which tells relief from a pod that has stopped.
	Work float64
	// From is when the reading began. Weight is how many seconds of evidence it is worth, and zero if none.
	From   time.Time
	Weight float64
}

// Bad reports whether the pod suffered.
func (s *Signal) Bad() bool { return s.Ratio >= 1 && s.Cause != "" }

// Suspect is a neighbour of the kind that a signal's cause names.
type Suspect struct {
	Pod *metrics.PodSample
	// Score is about 1 for a neighbour that alone makes a second just bad. Scores add up over seconds.
	Score float64
}

// Symptom is a way in which a pod can suffer.
type Symptom string

// The symptoms. Their names are stored.
const (
	CPUWait      Symptom = "cpu"
	Throttling   Symptom = "throttling"
	MemoryStall  Symptom = "memory"
	DiskStall    Symptom = "disk"
	NetworkDelay Symptom = "network"
	// A pod whose requests are timed has TargetMissed if it has a target, and otherwise SlowRequests.
	SlowRequests Symptom = "latency"
	TargetMissed Symptom = "target"
)

// SymptomCount is the length of Symptoms.
const SymptomCount = 7

// Symptoms lists them all.
func Symptoms() [SymptomCount]Symptom {
	return [...]Symptom{CPUWait, Throttling, MemoryStall, DiskStall, NetworkDelay, SlowRequests, TargetMissed}
}

// HasUsual is false for the symptoms that are bad however usual they have become.
func (s Symptom) HasUsual() bool { return s != Throttling && s != TargetMissed }

// Level is how much a pod suffers: milliseconds for NetworkDelay and SlowRequests, and otherwise a percentage.
type Level float32

// Describe completes "The pod".
func (s Symptom) Describe(level Level) string {
	switch s {
	case CPUWait:
		return "waited for a CPU " + s.Format(level) + " of the time"
	case Throttling:
		return "was throttled in " + s.Format(level) + " of its quota periods"
	case MemoryStall:
		return "waited for memory " + s.Format(level) + " of the time"
	case DiskStall:
		return "waited for a disk " + s.Format(level) + " of the time"
	case NetworkDelay:
		return "had its packets delayed by " + s.Format(level)
	case SlowRequests:
		return "had a p99 latency of " + s.Format(level)
	default:
		return "served " + s.Format(level) + " of its requests over its latency target"
	}
}

// Format writes a level with its unit.
func (s Symptom) Format(level Level) string {
	unit := "%"
	if s == NetworkDelay || s == SlowRequests {
		unit = " ms"
	}
	switch {
	case level >= 10 || level == 0:
		return fmt.Sprintf("%.0f%s", level, unit)
	case level < 1 && s == SlowRequests:
		return fmt.Sprintf("%.2f%s", level, unit)
	}
	return fmt.Sprintf("%.1f%s", level, unit)
}

// Cause is what a symptom is blamed on.
type Cause string

// The causes. Their names are stored.
const (
	Batch         Cause = "batch"
	OwnLimit      Cause = "own-limit"
	Hypervisor    Cause = "hypervisor"
	OtherServices Cause = "other-services"
	Daemons       Cause = "daemons"
	// Itself means that nothing else on the node is found to be the cause.
	Itself Cause = "itself"
)

// Causes lists them all.
func Causes() [6]Cause {
	return [...]Cause{Batch, OwnLimit, Hypervisor, OtherServices, Daemons, Itself}
}

// Describe completes "The likely cause is".
func (c Cause) Describe() string {
	switch c {
	case Batch:
		return "batch work"
	case OwnLimit:
		return "its own limit"
	case Hypervisor:
		return "the hypervisor, which withheld CPU"
	case OtherServices:
		return "other services"
	case Daemons:
		return "the node's daemons or kernel threads"
	default:
		return "its own load, or something off the node"
	}
}
