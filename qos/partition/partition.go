// Package partition is RDT: it gives each class a part of the L3 cache and of memory bandwidth.
// See docs/operate/rdt.md.
package partition

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/qos/policy"
	"github.com/headroom-dev/headroom/qos/steer"
)

// Inputs is what the policy needs from others.
type Inputs struct {
	Steering *steer.Controller
	// BatchIsConfined reports whether CPU Suppress keeps batch work to some cores.
	BatchIsConfined func() bool
}

// Policy has no state.
type Policy struct{ inputs Inputs }

// New returns the policy.
func New(inputs Inputs) *Policy { return &Policy{inputs} }

// Info declares the policy.
func (*Policy) Info() policy.Info {
	return policy.Info{
		Name:       api.FeatureRDT,
		EnabledKey: "rdt.enabled",
		Enabled:    func(s api.Settings) bool { return s.RDT.Enabled },
		Requires: policy.Requirement{
			Needs:   "resctrl, and only with rdt.enabled",
			Fix:     "where the processor has it, run mount -t resctrl resctrl /sys/fs/resctrl",
			Check:   checkResctrl,
			Partial: true,
		},
		Pace:        policy.EverySecond,
		OnAgentExit: policy.Keep,
	}
}

func checkResctrl(s *metrics.Snapshot) (string, bool) {
	why := s.Kernel.ResctrlUnavailable
	return cmp.Or(why, "resctrl is mounted"), why == ""
}

// Decide asks for a group for each class that has pods.
func (p *Policy) Decide(in *policy.Input) policy.Result {
	reading := in.RDT
	cuts, cutReason := p.cuts(in)
	result := policy.Result{State: api.StateActive, Settings: settings(in, cuts, cutReason)}
	switch {
	case reading == nil:
		result.Reason = "looking for resctrl"
	case reading.Unsupported != "":
		result.State = api.StateUnsupported
		result.Reason = reading.Unsupported
	case reading.Err != nil:
		result.State = api.StateFailing
		result.Reason = reading.Err.Error()
	default:
		parts := append([]string{fmt.Sprintf("classes with a group: %d", len(reading.Groups))}, reading.Notes...)
		if len(cuts) > 0 {
			parts = append(parts, fmt.Sprintf("batch bandwidth is cut in %d L3 domains", len(cuts)))
		}
		if p.cutWouldSlowServices(in) {
			parts = append(parts, "bandwidth is not cut while batch work shares cores, "+
				"since this processor would slow the whole core")
		}
		result.Reason = strings.Join(parts, "; ")
	}
	return result
}

// settings puts the batch group first, in case CLOSIDs are scarce. The other classes lose little in the root group.
func settings(in *policy.Input, cuts map[int]api.Percent, cutReason plan.Reason) (settings []plan.Setting) {
	config := in.Settings.RDT
	for _, class := range slices.Backward(api.Classes()) {
		partition := plan.Partition{
			Class: class, Share: *config.Of(class), PeakBandwidth: config.PeakBandwidth, PodsChanged: in.PodsChanged,
		}
		for i := range in.Pods {
			if in.Pods[i].Class.Base() == class {
				partition.Pods = append(partition.Pods, in.Pods[i].Cgroup)
			}
		}
		reason := plan.Reason{Rule: "the class has this share"}
		if class == api.ClassBatch && len(cuts) > 0 {
			partition.BandwidthCuts, reason = cuts, cutReason
		}
		if len(partition.Pods) > 0 || class == api.ClassBatch {
			settings = append(settings, plan.Setting{Value: partition.Value(), Reason: reason})
		}
	}
	return settings
}
