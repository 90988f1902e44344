// Package health keeps each pod's use, requests and harm by the minute for a day, and joins the harm into incidents.
// See docs/operate/incidents.md.
package health

import (
	"cmp"
	"time"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics/harm"
)

// EventReason is that of the Event at an incident's start.
const EventReason = "Slowed"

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
	Class            api.Class       `json:"class"`
	Workload         workload.Name   `json:"workload"`
	Request          workload.Amount `json:"request,omitzero"`
	RunsToCompletion bool            `json:"runsToCompletion,omitempty"`
	// Untimed says why its requests are not timed, if they should be.
	Untimed string `json:"untimed,omitempty"`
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
	Levels map[harm.Symptom]harm.Level `json:"l,omitempty"`
	// WaitP99 is of a marked pod's waits on a run queue.
	WaitP99  Microseconds `json:"w,omitempty"`
	Requests *Requests    `json:"r,omitempty"`
	Harms    []Harm       `json:"harms,omitempty"`
}

// Harm is the part of an incident that falls into one minute.
type Harm struct {
	Symptom harm.Symptom `json:"symptom"`
	// Bad covers the seconds in which the pod suffered, and Causes counts those by their cause.
	Bad    Tally              `json:"bad,omitzero"`
	Causes map[harm.Cause]int `json:"causes,omitempty"`
	Usual  harm.Level         `json:"usual,omitempty"`
	// Blame scores the neighbours by their part in those seconds, and by how bad those were.
	Blame map[Number]float32 `json:"blame,omitempty"`
	// Unlimited is the part of Bad in which batch work had no limit.
	Unlimited Tally `json:"unlimited,omitzero"`
	// Limited covers the seconds in which busy batch work was limited, by the policies in By.
	Limited Tally             `json:"limited,omitzero"`
	By      []api.FeatureName `json:"by,omitempty"`
	// Observed is set if those limits were only decided, in observe mode.
	Observed bool `json:"observed,omitempty"`
}

// cause is the one with the most bad seconds. An agent of today writes only one in each harm.
func (h *Harm) cause() (most harm.Cause) {
	for _, cause := range harm.Causes() {
		if h.Causes[cause] > h.Causes[most] {
			most = cause
		}
	}
	// Only a limit on batch work makes a harm with no bad seconds.
	return cmp.Or(most, harm.Batch)
}

// Tally sums a level over some seconds.
type Tally struct {
	Seconds int        `json:"seconds"`
	Sum     harm.Level `json:"sum"`
}

func (t Tally) plus(other Tally) Tally { return Tally{t.Seconds + other.Seconds, t.Sum + other.Sum} }

func (t Tally) mean() harm.Level { return t.Sum / harm.Level(max(1, t.Seconds)) }
