package qos

import (
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/metrics/harm"
	"github.com/headroom-dev/headroom/qos/diskqos"
	"github.com/headroom-dev/headroom/qos/evict"
	"github.com/headroom-dev/headroom/qos/lend"
	"github.com/headroom-dev/headroom/qos/networkqos"
	"github.com/headroom-dev/headroom/qos/pinning"
	"github.com/headroom-dev/headroom/qos/policy"
	"github.com/headroom-dev/headroom/qos/realtime"
	"github.com/headroom-dev/headroom/qos/suppress"
	"github.com/headroom-dev/headroom/qos/tail"
	"github.com/headroom-dev/headroom/qos/target"
	"github.com/headroom-dev/headroom/qos/trial"
)

// Engine runs the policies. It belongs to the agent's loop.
type Engine struct {
	policies  []running
	allocator *pinning.Allocator
	detector  harm.Detector
	// targets is as the last full tick left them. It is nil in observe mode, where no try has an effect.
	targets map[types.UID]plan.TargetState
	// last is nil until the first tick.
	last *policy.Input
	// wouldReclaimAt is when observe mode last recorded a reclaim.
	wouldReclaimAt time.Time

	// These policies have state to save, or are told the outcome of their actions.
	realtime *realtime.Policy
	suppress *suppress.Policy
	tail     *tail.Policy
	disk     *diskqos.Policy
	network  *networkqos.Policy
	evict    *evict.Policy
	lend     *lend.Policy
	target   *target.Policy
	trial    *trial.Policy
}

// running is a policy with its last result, less the settings and actions.
type running struct {
	policy.Policy
	info policy.Info
	last policy.Result
}

// Start is what an engine begins with. Saved and Peaks are an earlier agent's.
type Start struct {
	Saved     Saved
	Peaks     []metrics.Peak
	Allocator *pinning.Allocator
}

// Saved is the policies' state that outlives a restart. It is stored as JSON.
type Saved struct {
	suppress.Saved
	// TailSteps names the steps of TailLatency that are in force, with commas between.
	TailSteps string           `json:"tailSteps,omitempty"`
	Disks     diskqos.Saved    `json:"disks,omitempty"`
	Link      networkqos.Saved `json:"link,omitzero"`
}

// New pins nothing if it is given no allocator.
func New(from Start) *Engine {
	e := &Engine{allocator: from.Allocator}
	for _, p := range e.listPolicies(from) {
		e.policies = append(e.policies, running{Policy: p, info: p.Info()})
	}
	return e
}

// Learn passes the API server's answer to an eviction on to the eviction policy.
func (e *Engine) Learn(outcome plan.Outcome) { e.evict.Learn(outcome) }

// AskTrial sets the trial to run. Nil ends one that is running.
func (e *Engine) AskTrial(asked *plan.Trial) { e.trial.Ask(asked) }

// Decide runs every policy that is due.
func (e *Engine) Decide(s *metrics.Snapshot, settings api.Settings) *Decision {
	in := e.input(s, settings)
	if e.last != nil && observing(e.last.Settings.Mode) && !observing(settings.Mode) {
		e.startEnforcing()
	}
	e.last = in
	e.refuseTrialIfObserving(settings.Mode)

	d := newDecision(in)
	var borrowers bounded
	if observing(settings.Mode) {
		borrowers = boundedIn(in.Pods)
	}
	for i := range e.policies {
		p := &e.policies[i]
		result := p.last
		if p.info.Pace == policy.EveryTick || !in.NothingNew() {
			result = p.decide(in)
		} else {
			result.SkippedPods = true
		}
		if observing(settings.Mode) {
			d.WouldDo = append(d.WouldDo, e.observe(in, borrowers, p.info, &result)...)
		}
		d.add(p.info, result, p.last)
		p.remember(result)
	}
	d.Saved = Saved{
		Saved: e.suppress.Saved(), TailSteps: e.tail.Saved(), Disks: e.disk.Saved(), Link: e.network.Saved(),
	}
	d.Peaks = e.lend.Peaks()
	d.Trial = e.trial.Progress()
	// A target that is not read would pass for met.
	if s.Full && !observing(settings.Mode) {
		d.Targets = e.target.States()
	}
	if s.Full {
		e.targets = d.Targets
		d.Realtime = e.realtime.Uses()
	}
	d.finish()
	if observing(settings.Mode) {
		d.keepBounds(borrowers, e.policies)
	}
	return d
}

func (e *Engine) input(s *metrics.Snapshot, settings api.Settings) *policy.Input {
	in := &policy.Input{Snapshot: s, Settings: settings, FirstTick: e.last == nil}
	if e.allocator != nil {
		in.Pins = e.allocator.OnTick(s, settings)
	}
	in.CPU = in.MeasureCPU()
	if s.Full {
		in.Harm = e.detector.Step(s, e.targets)
	}
	in.PodsChanged = s.Changed || e.last != nil && in.Pins != e.last.Pins
	in.SettingsChanged = e.last == nil || settings != e.last.Settings
	return in
}

func (r *running) decide(in *policy.Input) policy.Result {
	if r.info.Enabled != nil && !r.info.Enabled(in.Settings) {
		r.reset()
		return policy.Off(r.info.EnabledKey)
	}
	if requires := r.info.Requires; requires.Check != nil && !requires.Partial {
		if found, ok := requires.Check(in.Snapshot); !ok {
			r.reset()
			return policy.Result{State: api.StateUnsupported, Reason: found + "; it needs " + requires.Needs}
		}
	}
	return r.Decide(in)
}

func (r *running) reset() {
	if stateful, ok := r.Policy.(policy.Resetter); ok {
		stateful.Reset()
	}
}

// remember keeps what still holds on a tick that the policy skips.
func (r *running) remember(result policy.Result) {
	result.Settings = nil
	result.Reclaims = nil
	result.Evictions = nil
	r.last = result
}
