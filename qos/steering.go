package qos

import (
	"cmp"
	"slices"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/metrics/harm"
	"github.com/headroom-dev/headroom/qos/policy"
	"github.com/headroom-dev/headroom/qos/steer"
)

// leverOwner is a policy that enforces some of the controller's limits. Levers is called on each full tick.
type leverOwner interface {
	Levers(*policy.Input) []steer.Lever
}

// steer finds who suffers, and steps the controller. It runs on full ticks, before the policies.
func (e *Engine) steer(in *policy.Input) {
	second := steer.Second{Time: in.Time, Observing: observing(in.Settings.Mode)}
	var findings harm.Findings
	if !second.Observing {
		findings = e.steering.Findings()
	}
	in.Harm = e.detector.Step(in.Snapshot, findings)
	for i := range e.policies {
		owner, hasLevers := e.policies[i].Policy.(leverOwner)
		if _, isOff := e.policies[i].off(in); hasLevers && !isOff {
			second.Levers = append(second.Levers, owner.Levers(in)...)
		}
	}
	// Limits for a trial's own pod would keep batch work from ever running free.
	isIgnored := func(v harm.Victim) bool {
		steers := in.Settings.LatencyTarget.Enabled && e.target.Steers(v.Pod) && v.Pod != e.trial.Progress().Subject
		return v.Symptom == harm.TargetMissed && !steers
	}
	before := cmp.Or(e.steeredBy, &in.Settings)
	e.steeredBy = new(in.Settings)
	e.steering.Release(func(v harm.Victim) bool { return isIgnored(v) || isReconfigured(v, before, &in.Settings) })
	second.Signals = slices.DeleteFunc(slices.Clone(in.Harm), func(s harm.Signal) bool { return isIgnored(s.Victim()) })
	e.steering.Step(second)
}

// isReconfigured reports a change of what a victim's limits were found by. They come back if they are still needed.
func isReconfigured(v harm.Victim, a, b *api.Settings) bool {
	switch v.Symptom {
	case harm.CPUWait:
		return a.CPU.Tail != b.CPU.Tail || a.CPU.Suppress.WaitPercent != b.CPU.Suppress.WaitPercent
	case harm.DiskStall:
		return a.Disk.QoS.StallPercent != b.Disk.QoS.StallPercent
	case harm.NetworkDelay:
		return a.Network.QoS.Delay != b.Network.QoS.Delay
	default:
		return false
	}
}
