package qos

import (
	"time"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/metrics/harm"
	"github.com/headroom-dev/headroom/qos/evict"
	"github.com/headroom-dev/headroom/qos/lend"
	"github.com/headroom-dev/headroom/qos/park"
	"github.com/headroom-dev/headroom/qos/pinning"
	"github.com/headroom-dev/headroom/qos/policy"
	"github.com/headroom-dev/headroom/qos/realtime"
	"github.com/headroom-dev/headroom/qos/steer"
	"github.com/headroom-dev/headroom/qos/suppress"
	"github.com/headroom-dev/headroom/qos/target"
	"github.com/headroom-dev/headroom/qos/trial"
)

// Engine runs the policies. It belongs to the agent's loop.
type Engine struct {
	policies  []running
	allocator *pinning.Allocator
	detector  harm.Detector
	steering  *steer.Controller
	// steeredBy is the configuration of the last full tick.
	steeredBy *api.Settings
	// resumed is used up by the first tick.
	resumed Saved
	// last is nil until the first tick.
	last *policy.Input
	// wouldReclaimAt is when observe mode last recorded a reclaim.
	wouldReclaimAt time.Time

	// These policies have state to save, or are told the outcome of their actions.
	realtime *realtime.Policy
	suppress *suppress.Policy
	park     *park.Policy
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

// New pins nothing if it is given no allocator.
func New(from Start) *Engine {
	e := &Engine{allocator: from.Allocator, steering: steer.New(), resumed: from.Saved}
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
	if in.FirstTick {
		e.steering.Resume(s.Time, e.resumed.Levers)
	}
	e.last = in
	if s.Full {
		e.steer(in)
	}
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
	d.Saved = Saved{Levers: e.steering.Saved(), CPUs: e.suppress.CPUs()}
	d.Peaks = e.lend.Peaks()
	d.Trial = e.trial.Progress()
	// A target that is not read would pass for met.
	if s.Full && !observing(settings.Mode) {
		d.Targets = e.target.States()
	}
	if s.Full {
		d.Realtime = e.realtime.Uses()
		d.PausedAt = e.parking(in).PausedAt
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
	in.PodsChanged = s.Changed || e.last != nil && in.Pins != e.last.Pins
	in.SettingsChanged = e.last == nil || settings != e.last.Settings
	return in
}

func (r *running) decide(in *policy.Input) policy.Result {
	if result, isOff := r.off(in); isOff {
		r.reset()
		return result
	}
	return r.Decide(in)
}

// off gives the result of a policy that is turned off or unsupported.
func (r *running) off(in *policy.Input) (policy.Result, bool) {
	if r.info.Enabled != nil && !r.info.Enabled(in.Settings) {
		return policy.Off(r.info.EnabledKey), true
	}
	if requires := r.info.Requires; requires.Check != nil && !requires.Partial {
		if found, ok := requires.Check(in.Snapshot); !ok {
			return policy.Result{State: api.StateUnsupported, Reason: found + "; it needs " + requires.Needs}, true
		}
	}
	return policy.Result{}, false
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
	result.Warnings = nil
	r.last = result
}
