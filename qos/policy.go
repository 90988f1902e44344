// Package qos decides. Each policy is a pure function of a snapshot, the
// settings and its own state, and nothing here does I/O.
package qos

import (
	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/cgroup"
	"github.com/headroom-dev/headroom/metrics"
)

type policy struct {
	name   api.FeatureName
	decide func(*metrics.Snapshot, api.Settings, State) (plan, State)
}

func policies() []policy {
	return []policy{
		{api.FeatureCPUQoS, weigh},
		{api.FeatureCPUSuppress, suppress},
	}
}

// State is what the policies carry from pass to pass. The zero value is a fresh start.
type State struct {
	observing bool
	suppressState
}

// Resume is the state that a restarted agent begins with.
func Resume(kept Kept) State { return State{suppressState: suppressState{kept: kept}} }

// Kept returns what to resume from. Limits that were only observed are not kept.
func (s State) Kept() Kept {
	if s.observing {
		return Kept{}
	}
	return s.kept
}

// Kept is the part of State that outlives a restart, so that limits which took
// evidence to arrive at are not lifted by one. It is stored as JSON.
type Kept struct {
	// Budget is the feedback controller's, and zero while it sets none.
	Budget api.Millicores `json:"budgetMillicores,omitempty"`
	// Cause is why Budget was last cut.
	Cause cgroup.Reason `json:"cause,omitzero"`
	// CPUs is where batch work is confined, and empty while it is not.
	CPUs string `json:"cpus,omitempty"`
}

// plan is one policy's answer.
type plan struct {
	state  api.FeatureState
	reason string
	// hold keeps the policy's earlier settings, for want of data.
	hold     bool
	settings []cgroup.Setting
	// newcomer gives the settings for a batch pod whose container is about to start.
	newcomer func(*metrics.PodSample) []cgroup.Setting
}

// Decision is all the policies' answer to one snapshot. It is never changed once made.
type Decision struct {
	Plan     cgroup.Plan
	Features []api.Feature

	snapshot  *metrics.Snapshot
	newcomers []func(*metrics.PodSample) []cgroup.Setting
}

// Decide runs every policy.
func Decide(s *metrics.Snapshot, settings api.Settings, state State) (*Decision, State) {
	d := &Decision{
		Plan:     cgroup.Plan{Time: s.Time, Observe: settings.Mode == api.ModeObserve, Stock: stock(s, s.Pods)},
		snapshot: s,
	}
	// Observed cuts have no effect and so run on to the floor. Enforcing starts afresh.
	if state.observing && !d.Plan.Observe {
		state = State{}
	}
	for _, policy := range policies() {
		var p plan
		p, state = policy.decide(s, settings, state)
		d.Plan.Settings = append(d.Plan.Settings, signed(policy.name, p.settings)...)
		if p.hold {
			d.Plan.Hold = append(d.Plan.Hold, policy.name)
		}
		if p.newcomer != nil {
			d.newcomers = append(d.newcomers, func(pod *metrics.PodSample) []cgroup.Setting {
				return signed(policy.name, p.newcomer(pod))
			})
		}
		if p.state == api.StateActive && d.Plan.Observe {
			p.state = api.StateObserving
		}
		d.Features = append(d.Features, api.Feature{Name: policy.name, State: p.state, Reason: p.reason})
	}
	state.observing = d.Plan.Observe
	return d, state
}

// Baseline is what a pod gets before its container's first instruction, until a
// pass takes it in.
func (d *Decision) Baseline(pod metrics.PodSample) cgroup.Plan {
	var p cgroup.Plan
	if d.Plan.Observe || !pod.Batch() {
		return p
	}
	pods := []metrics.PodSample{pod}
	for _, other := range d.snapshot.Pods {
		if other.Key != pod.Key {
			pods = append(pods, other)
		}
	}
	p.Stock = stock(d.snapshot, pods)
	for _, newcomer := range d.newcomers {
		p.Settings = append(p.Settings, newcomer(&pod)...)
	}
	for i := range p.Settings {
		p.Settings[i].Reason.Rule += ", at container start"
	}
	return p
}

func signed(policy api.FeatureName, settings []cgroup.Setting) []cgroup.Setting {
	for i := range settings {
		settings[i].Policy = policy
	}
	return settings
}

func batchPods(s *metrics.Snapshot) (batch []*metrics.PodSample) {
	for i := range s.Pods {
		if s.Pods[i].Batch() {
			batch = append(batch, &s.Pods[i])
		}
	}
	return batch
}
