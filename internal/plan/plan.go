// Package plan holds what the policies ask for: settings on any backend, one-off actions, the
// reasons for both, and the records of what was done. It does no I/O.
package plan

import (
	"time"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/workload"
)

// Limit says that a policy has settings in a plan. For is the NAMESPACE/NAME of the pod that they are for, if any.
type Limit struct {
	Policy api.FeatureName
	For    string
}

// Plan is every setting that the policies want. The reconciler releases whatever it leaves out.
type Plan struct {
	Time     time.Time
	Settings []Setting
	// KeepPrevious names the policies that lack the data to decide. Their earlier settings stay in force.
	KeepPrevious []api.FeatureName
	// NotRunThisTick names the policies that skipped this tick, wholly or for some pods.
	// Their earlier settings stay in force too, and those on pods are not checked for drift.
	NotRunThisTick []api.FeatureName
	// Shutdown is set on the final plan. Values written at container start lose their grace period.
	Shutdown bool
	// PodsUnknown is set while the agent cannot list the node's pods.
	PodsUnknown bool
	// Observe releases everything, and records the settings without writing them.
	Observe bool
	// KubeletValue is nil if no such value is known.
	KubeletValue KubeletValues
}

// KubeletValues gives the value that a knob would have if Headroom had never touched it, where that is known.
type KubeletValues func(workload.CgroupPath, Knob) (Value, bool)

// Setting is the value that one policy wants for one knob.
type Setting struct {
	// Cgroup is empty for a knob of the whole node.
	Cgroup workload.CgroupPath
	Value  Value
	Owner  workload.Owner
	Policy api.FeatureName
	Reason Reason
	// Override lets a setting made at container start replace the one in force.
	Override bool
	// SkipDriftCheck leaves the knob unread this time, if it was last seen to hold Value.
	SkipDriftCheck bool
	EventLevel     EventLevel
}

// EventLevel says which of a setting's writes become Events on the pod.
type EventLevel int

// The default is the first write and the release.
const (
	EventsOnSetAndRelease EventLevel = iota
	EventsOnEveryChange
	NoEvents
)

// Failures holds a current error for each feature that has one.
type Failures map[api.FeatureName]error
