// Package health follows each pod's symptoms, blames a cause when one suffers, and keeps that by the minute for a day.
// See docs/operate/incidents.md.
package health

import (
	"fmt"
	"time"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
)

// Symptom is a way in which a pod can suffer.
type Symptom string

// The symptoms. Their names are stored.
const (
	CPUWait      Symptom = "cpu"
	Throttling   Symptom = "throttling"
	MemoryStall  Symptom = "memory"
	DiskStall    Symptom = "disk"
	NetworkDelay Symptom = "network"
	TargetMissed Symptom = "target"
)

const symptomCount = 6

// Symptoms lists them all.
func Symptoms() [symptomCount]Symptom {
	return [...]Symptom{CPUWait, Throttling, MemoryStall, DiskStall, NetworkDelay, TargetMissed}
}

// HasUsual is false for the symptoms that are bad however usual they have become.
func (s Symptom) HasUsual() bool { return s != Throttling && s != TargetMissed }

// EventReason is that of the Event at an incident's start.
const EventReason = "Slowed"

// Level is how much a pod suffers: milliseconds for NetworkDelay, and a percentage for the other symptoms.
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
	default:
		return "served " + s.Format(level) + " of its requests over its latency target"
	}
}

// Format writes a level with its unit.
func (s Symptom) Format(level Level) string {
	unit := "%"
	if s == NetworkDelay {
		unit = " ms"
	}
	if level >= 10 || level == 0 {
		return fmt.Sprintf("%.0f%s", level, unit)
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
	// Itself means that nothing else on the node was busy enough to be the cause.
	Itself Cause = "itself"
)

// Causes lists them all.
func Causes() [5]Cause { return [...]Cause{Batch, OwnLimit, Hypervisor, OtherServices, Itself} }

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
		return "other services or the node's daemons"
	default:
		return "its own load, or something off the node"
	}
}

// Minute is one line of the history. A restart within a minute makes two lines for it.
type Minute struct {
	Version int       `json:"version"`
	Start   time.Time `json:"start"`
	Seconds int       `json:"seconds"`
	Node    NodeUse   `json:"node"`
	// Introduced describes the pods whose numbers are new to the file. A later introduction replaces an earlier one.
	Introduced []Pod `json:"introduced,omitempty"`
	Pods       []Use `json:"pods,omitempty"`
}

// NodeUse is the node's part of a minute.
type NodeUse struct {
	CPU      api.Millicores `json:"cpu"`
	BatchCPU api.Millicores `json:"batchCPU,omitempty"`
	// Predicted is what lending expected all but batch work to need. Lendable and Borrowed are as at the minute's end.
	Predicted workload.Amount `json:"predicted,omitzero"`
	Lendable  workload.Amount `json:"lendable,omitzero"`
	Borrowed  workload.Amount `json:"borrowed,omitzero"`
}

// Number stands for a pod within one file.
type Number int

// Pod is what seldom changes of a pod.
type Pod struct {
	Number Number `json:"n"`
	workload.Owner
	Class    api.Class       `json:"class"`
	Workload workload.Name   `json:"workload"`
	Request  workload.Amount `json:"request,omitzero"`
}

// Use is one pod's part of a minute. Its keys are short, since a day of 100 pods has 144,000 of them.
type Use struct {
	Number Number `json:"n"`
	// CPU is the mean, and MemoryMiB the peak.
	CPU       api.Millicores `json:"c,omitempty"`
	MemoryMiB int64          `json:"m,omitempty"`
	// Disk and Network are means, of both directions together.
	Disk    plan.Rate `json:"d,omitempty"`
	Network plan.Rate `json:"t,omitempty"`
	// Levels holds the means that are not about zero.
	Levels map[Symptom]Level `json:"l,omitempty"`
	Harms  []Harm            `json:"harms,omitempty"`
}

// Harm is the part of an incident that falls into one minute.
type Harm struct {
	Symptom Symptom `json:"symptom"`
	// Bad covers the seconds in which the pod suffered, and Causes counts those by their cause.
	Bad    Tally         `json:"bad,omitzero"`
	Causes map[Cause]int `json:"causes,omitempty"`
	Usual  Level         `json:"usual,omitempty"`
	// Blame scores the neighbours by how much busier than before they were in those seconds, and by how bad those were.
	Blame map[Number]float32 `json:"blame,omitempty"`
	// Unlimited is the part of Bad in which batch work had no limit.
	Unlimited Tally `json:"unlimited,omitzero"`
	// Limited covers the seconds in which busy batch work was limited, by the policies in By.
	Limited Tally             `json:"limited,omitzero"`
	By      []api.FeatureName `json:"by,omitempty"`
	// Observed is set if those limits were only decided, in observe mode.
	Observed bool `json:"observed,omitempty"`
}

// Tally sums a level over some seconds.
type Tally struct {
	Seconds int   `json:"seconds"`
	Sum     Level `json:"sum"`
}

func (t Tally) plus(other Tally) Tally { return Tally{t.Seconds + other.Seconds, t.Sum + other.Sum} }

func (t Tally) mean() Level { return t.Sum / Level(max(1, t.Seconds)) }
