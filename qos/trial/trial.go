// Package trial measures by experiment what batch work costs one pod. See docs/operate/trial.md.
package trial

import (
	"fmt"
	"slices"
	"time"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/qos/policy"
	"github.com/headroom-dev/headroom/qos/steer"
)

// What a held pod keeps. One that stood still could hold a lock that the service needs, or lose its connections.
const (
	heldCPU     api.Millicores = 20
	heldBytes   api.Bytes      = 512 << 10
	heldIOPS    api.IOPS       = 32
	heldNetwork                = plan.MbitPerSecond
)

// timeShare is the most of a node's time that one namespace's trials get, since they hold others' pods down.
const timeShare = 0.25

// Inputs is what the policy needs from others.
type Inputs struct {
	// MustWait reports whether steering has an experiment of its own under way.
	MustWait func() bool
	// LimitCPU divides a budget between batch pods, and leaves each what it needs for its probes.
	LimitCPU func(*policy.Input, api.Millicores, []*metrics.PodSample) []plan.Setting
}

// Policy runs one trial at a time.
type Policy struct {
	inputs Inputs
	asked  *plan.Trial
	// experiment is nil unless a trial is running.
	experiment *experiment
	progress   plan.TrialProgress
	// ration is charged while a trial runs beside batch pods of other namespaces.
	ration steer.Ration
}

// New returns a policy with no trial.
func New(inputs Inputs) *Policy { return &Policy{inputs: inputs, ration: steer.NewRation(timeShare)} }

// Ask sets the trial to run. Nil ends one that is running.
func (p *Policy) Ask(trial *plan.Trial) { p.asked = trial }

// Progress is zero while no trial is asked for.
func (p *Policy) Progress() plan.TrialProgress { return p.progress }

// Running reports whether a trial is under way.
func (p *Policy) Running() bool { return p.experiment != nil }

// Reset is called while trials are off, so it refuses the one that is asked for.
func (p *Policy) Reset() { p.Refuse("trial.enabled is false in the node's configuration") }

// Refuse fails the trial that is asked for, unless it has ended.
func (p *Policy) Refuse(why string) {
	if p.asked != nil && (p.asked.UID != p.progress.UID || p.Running()) {
		p.end(api.TrialStatus{Phase: api.TrialFailed, Message: why})
	}
	p.experiment = nil
}

func (p *Policy) end(status api.TrialStatus) {
	p.progress = plan.TrialProgress{UID: p.asked.UID, Status: status}
	p.experiment = nil
}

// Info declares the policy. It runs on every tick, or CPU Suppress's looser quota would replace a hold on fast ones.
func (*Policy) Info() policy.Info {
	return policy.Info{
		Name:        api.FeatureTrial,
		EnabledKey:  "trial.enabled",
		Enabled:     func(s api.Settings) bool { return s.Trial.Enabled },
		Pace:        policy.EveryTick,
		OnAgentExit: policy.Release,
	}
}

// Decide moves the trial on once a second, and holds the pods of the current turn.
func (p *Policy) Decide(in *policy.Input) policy.Result {
	if p.asked == nil || p.asked.UID != p.progress.UID {
		p.experiment = nil
		p.progress = plan.TrialProgress{}
	}
	if p.asked != nil && in.Full && (p.Running() || p.progress.UID == "") {
		p.step(in)
	}
	if !p.Running() {
		return policy.Result{State: api.StateActive, Reason: "no trial is running"}
	}
	if p.inputs.MustWait() {
		p.experiment.restartTurn(in.Time)
		return policy.Result{State: api.StateActive, Reason: "the trial waits for an experiment that protects a pod"}
	}
	held := slices.DeleteFunc(in.BatchPods(), p.experiment.isFree)
	return policy.Result{
		State:       api.StateActive,
		Reason:      "measuring what batch work costs " + p.asked.Pod.String(),
		Settings:    p.hold(in, held),
		WatchProbes: in.HasExecProbes(),
	}
}

func (p *Policy) step(in *policy.Input) {
	i := slices.IndexFunc(in.Pods, func(pod metrics.PodSample) bool {
		return pod.Owner.Namespace == p.asked.Pod.Namespace && pod.Owner.Name == p.asked.Pod.Name && !pod.Removed
	})
	if i < 0 || p.Running() && in.Pods[i].Owner.UID != p.experiment.subject {
		p.Refuse(fmt.Sprintf("the pod %s is not running on this node", p.asked.Pod))
		return
	}
	if !p.Running() {
		p.begin(in, &in.Pods[i])
		return
	}
	if p.holdsOthers(in) {
		p.ration.Charge(p.asked.Pod.Namespace, in.Time, time.Second)
	}
	if done := p.experiment.step(in, &in.Pods[i]); done {
		p.end(p.experiment.result())
	}
}

func (p *Policy) begin(in *policy.Input, pod *metrics.PodSample) {
	started, err := start(in, pod, *p.asked)
	if wait := p.ration.Wait(p.asked.Pod.Namespace, in.Time); err == nil && wait > 0 && p.holdsOthers(in) {
		err = fmt.Errorf("this namespace's trials have held others' batch work down for their share of the time; "+
			"try again in %v", wait.Round(time.Second))
	}
	if err != nil {
		p.Refuse(err.Error())
		return
	}
	p.experiment = started
	p.progress = plan.TrialProgress{UID: p.asked.UID, Subject: started.subject, Status: started.running()}
}

func (p *Policy) holdsOthers(in *policy.Input) bool {
	return slices.ContainsFunc(in.BatchPods(), func(pod *metrics.PodSample) bool {
		return pod.Owner.Namespace != p.asked.Pod.Namespace
	})
}

// hold limits each pod on the CPU, and on the disks and the link if the trial has seen it use them.
func (p *Policy) hold(in *policy.Input, pods []*metrics.PodSample) (settings []plan.Setting) {
	if len(pods) == 0 {
		return nil
	}
	settings = p.inputs.LimitCPU(in, heldCPU*api.Millicores(len(pods)), pods)
	_, canLimitDisks := policy.DiskThrottling().Check(in.Snapshot)
	for _, pod := range pods {
		for _, traffic := range pod.DiskTraffic {
			if canLimitDisks {
				settings = append(settings, in.DiskSettings(pod, traffic.Disk, heldDisk(traffic))...)
			}
		}
		for _, direction := range plan.Directions() {
			if p.experiment.onLink.Has(pod.Owner.UID) {
				limit := plan.NetworkLimit(direction, heldNetwork)
				settings = append(settings, plan.Setting{Cgroup: pod.Cgroup, Owner: pod.Owner, Value: limit})
			}
		}
	}
	reason := plan.Reason{
		Rule:     "a trial holds it down for a turn",
		Pod:      workload.Owner{UID: p.experiment.subject, Namespace: p.asked.Pod.Namespace, Name: p.asked.Pod.Name},
		Measured: "is being measured",
	}
	for i := range settings {
		settings[i].Reason = reason
		settings[i].EventLevel = plan.NoEvents
	}
	return settings
}

// heldDisk limits operations only for small requests, since some kernels mishandle large ones under both limits.
func heldDisk(traffic metrics.DiskTraffic) api.DiskLimits {
	limits := api.DiskLimits{ReadBytesPerSecond: heldBytes, WriteBytesPerSecond: heldBytes}
	if traffic.Read.Cost() > traffic.Read.Bytes {
		limits.ReadIOPS = heldIOPS
	}
	if traffic.Write.Cost() > traffic.Write.Bytes {
		limits.WriteIOPS = heldIOPS
	}
	return limits
}
