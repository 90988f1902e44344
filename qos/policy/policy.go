// Package policy is the contract between the list of policies and each policy,
// with the few calculations that several of them share.
package policy

import (
	"cmp"
	"fmt"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/cgroup"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/metrics/harm"
)

// Policy owns its state, and does no I/O. Only the agent's loop calls it.
type Policy interface {
	Info() Info
	Decide(*Input) Result
}

// Resetter is a policy with state. Reset makes it start afresh. It is called while the policy
// is off or unsupported, and when enforcement begins after observe mode.
type Resetter interface {
	Reset()
}

// Info is what a policy declares about itself.
type Info struct {
	Name api.FeatureName
	// EnabledKey names the configuration key that Enabled reads. If Enabled is nil, the policy always runs.
	EnabledKey string
	Enabled    func(api.Settings) bool

	Requires    Requirement
	Pace        Pace
	OnAgentExit OnAgentExit
	// BoundsBorrowers is set if its settings on a borrower's own cgroups are written in observe mode too.
	BoundsBorrowers bool
	Gauges          []Gauge
}

// Requirement is what a policy needs of its node. It decides the feature's
// state, and is a check of headroom doctor.
type Requirement struct {
	// Needs completes "It needs", and Fix says what to do without it.
	Needs, Fix string
	// Check says what the node has, or what it lacks. It may be nil.
	Check func(*metrics.Snapshot) (found string, ok bool)
	// Partial is set if the policy can do some of its work when Check fails, and says so
	// itself. Any other policy is then Unsupported, and is not run.
	Partial bool
}

// CgroupFile is a Check for a file that pods' cgroups must have, under its cgroup v1 and v2 names.
func CgroupFile(v1, v2 string) func(*metrics.Snapshot) (string, bool) {
	return func(s *metrics.Snapshot) (string, bool) {
		name := v2
		if s.Layout.Version == cgroup.V1 {
			name = v1
		}
		if s.Kernel.CgroupFiles.Has(name) {
			return "the pods have " + name, true
		}
		return "the pods have no " + cmp.Or(name, v2), false
	}
}

// CPUWaits is the Requirement of a policy that watches services wait.
func CPUWaits() Requirement {
	return Requirement{
		Needs: "RunQueueDelay or PSI, to see services wait",
		Fix:   "use a kernel with BTF, or boot with cgroup v2 and psi=1",
		Check: func(s *metrics.Snapshot) (string, bool) {
			if source := s.Kernel.WaitSource(); source != "" {
				return "CPU waits from " + source, true
			}
			return "neither RunQueueDelay nor PSI", false
		},
	}
}

// BootWithCgroupV2 is the Fix for a policy that needs it.
const BootWithCgroupV2 = "boot the node with systemd.unified_cgroup_hierarchy=1"

// Pace says on which ticks a policy runs.
type Pace int

const (
	// EverySecond also runs when a pod or the configuration changes.
	EverySecond Pace = iota
	// EveryTick includes the fast ticks, ten a second while batch work is busy.
	EveryTick
)

// OnAgentExit says what becomes of a policy's settings while no agent runs.
type OnAgentExit int

const (
	// Keep is for limits, so that a restart does not leave batch work unlimited.
	Keep OnAgentExit = iota
	// Release is for settings that are safe only while an agent watches them.
	Release
	// ReleaseAtOnce is for those that can hang a pod or the node. A new agent releases them before it reads anything.
	ReleaseAtOnce
)

// Gauge is a Prometheus series without labels.
type Gauge struct {
	Name, Help string
	// Value is called each second, with the policy's result.
	Value func(Result) float64
}

// Input is what every policy sees on one tick. It is immutable.
// What a policy needs from another one is an argument of its constructor.
type Input struct {
	*metrics.Snapshot
	Settings api.Settings
	// Pins assigns CPUs to containers, as decided on this tick.
	Pins *plan.Pins
	CPU  CPUUsage
	// Harm says how each protected pod has fared. It is set on full ticks.
	Harm []harm.Signal

	// FirstTick is set once after the agent has started.
	FirstTick bool
	// PodsChanged includes a change of their pins.
	PodsChanged, SettingsChanged bool
}

// NothingNew reports a fast tick on which neither a pod nor the configuration has changed.
func (in *Input) NothingNew() bool { return !in.Full && !in.PodsChanged && !in.SettingsChanged }

// Result is one policy's answer.
type Result struct {
	State  api.FeatureState
	Reason string

	// Settings need not name the policy. What they leave out is released, unless one of the next two is set.
	Settings []plan.Setting
	// KeepPrevious is for a policy that lacks the data to decide.
	KeepPrevious bool
	// SkippedPods is for a fast tick on which it has looked at only some pods.
	SkippedPods bool
	// OnContainerStart gives the settings for a pod whose container is about to start.
	// It is called from another goroutine, so it must not read the policy's state.
	OnContainerStart func(*metrics.PodSample, *plan.Pins) []plan.Setting

	// Refusals are pods' requests that cannot be met. Each is recorded when it first appears.
	Refusals []plan.Record
	// Warnings are recorded as they are.
	Warnings  []plan.Record
	Reclaims  []plan.Reclaim
	Evictions []plan.Eviction
	// Offer is nil while the Node is to stay as it is.
	Offer *plan.Offer
	// WatchProbes asks for fast ticks that look for exec probes.
	WatchProbes bool
	// Ping asks for pings to the peers of protected pods.
	Ping bool
	// Scrape lists the pods whose latency histograms are to be read.
	Scrape []*workload.Pod
}

// Off is the result of a policy that a configuration key has turned off.
func Off(key string) Result { return Result{State: api.StateOff, Reason: key + " is false"} }

// Refusal is the record of a pod's request that cannot be met.
func Refusal(pod *metrics.PodSample, container, why string) plan.Record {
	return plan.Record{Owner: pod.Owner.WithContainer(container), Cgroup: pod.Cgroup, Reason: plan.Reason{Rule: why}}
}

// Summary builds a feature's reason from the number of things that it acts on, and the first of its refusals.
func Summary(what string, count int, refusals []plan.Record) string {
	summary := fmt.Sprintf("%s: %d", what, count)
	if len(refusals) > 0 {
		first := refusals[0]
		summary += fmt.Sprintf("; refused: %d, as for %s: %s", len(refusals), first.Owner.PodName(), first.Reason.Rule)
	}
	return summary
}
