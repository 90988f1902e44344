package qos

import (
	"time"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/qos/policy"
	"github.com/headroom-dev/headroom/qos/steer"
)

// This file and borrowers.go are all that observe mode changes in what is decided. No policy looks for it.
// The reconciler does the rest, for a plan that has Observe set.

const (
	whyObserved = "the mode is observe"
	// wouldReclaimPause limits the records of a reclaim that is never made, and so is due every second.
	wouldReclaimPause = time.Minute
)

func observing(mode api.Mode) bool { return mode == api.ModeObserve }

// InMode turns a feature that would be Active into one that is Observing, if the mode says so.
// What acts outside the plan, such as the GPU device plugin, acts only while it is Active.
func InMode(mode api.Mode, feature api.Feature) api.Feature {
	if observing(mode) && feature.State == api.StateActive {
		feature.State = api.StateObserving
		feature.Reason = "if enforced: " + feature.Reason
	}
	return feature
}

// NodeStatus is a node's status in one word.
func NodeStatus(mode api.Mode) string {
	switch mode {
	case api.ModeObserve:
		return "Observing"
	case api.ModeDrain:
		return "Draining"
	default:
		return "Enforcing"
	}
}

// withholdActions takes the actions out of a result, and returns the records of what they would have been.
func (e *Engine) withholdActions(result *policy.Result, now time.Time) (records []plan.Record) {
	for _, eviction := range result.Evictions {
		records = append(records, eviction.Record(now, plan.ActionObserveEvict))
		e.Learn(plan.Outcome{Eviction: eviction, Time: now, Answer: plan.NotSent})
	}
	if len(result.Reclaims) > 0 && now.Sub(e.wouldReclaimAt) >= wouldReclaimPause {
		e.wouldReclaimAt = now
		for _, reclaim := range result.Reclaims {
			records = append(records, reclaim.Record(now, plan.ActionObserveReclaim))
		}
	}
	result.Evictions = nil
	result.Warnings = nil
	result.Reclaims = nil
	result.Offer = withdrawn(result.Offer)
	result.OnContainerStart = nil
	result.WatchProbes = false
	return records
}

// parking frees nothing in observe mode, so borrowers are evicted there.
func (e *Engine) parking(in *policy.Input) policy.Parking {
	if observing(in.Settings.Mode) {
		return policy.Parking{}
	}
	return e.park.Status()
}

func (e *Engine) refuseTrialIfObserving(mode api.Mode) {
	if observing(mode) {
		e.trial.Refuse("its node's mode is observe, in which the agent holds nothing down")
	}
}

// withdrawn returns the offer as withdrawn. It keeps the sums, which show what the node would lend.
func withdrawn(offer *plan.Offer) *plan.Offer {
	if offer == nil || offer.Withdrawn {
		return offer
	}
	o := *offer
	o.Withdrawn = true
	if o.CPU != nil {
		cpu := *o.CPU
		cpu.Offered = cpu.Requested
		memory := *o.Memory
		memory.Offered = memory.Requested
		o = plan.Offer{
			Withdrawn: true, KeepAdvertised: o.KeepAdvertised,
			Reason: plan.Reason{Rule: whyObserved}, CPU: &cpu, Memory: &memory,
		}
	}
	return &o
}

func (d *Decision) markObserveOnly() {
	d.Plan.Observe = true
	d.PinsWithheld = whyObserved
	// Other schedulers would act on it.
	d.Settings.Topology.NodeResourceTopology = false
	// A restarted agent must not enforce limits that were only observed.
	d.Saved = Saved{}
}

// startEnforcing resets the policies. In observe mode their decisions had no effect, so their
// feedback loops have run to extremes.
func (e *Engine) startEnforcing() {
	*e.steering = *steer.New()
	for i := range e.policies {
		e.policies[i].reset()
		e.policies[i].last = policy.Result{}
	}
}
