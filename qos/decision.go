package qos

import (
	"cmp"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/metrics/harm"
	"github.com/headroom-dev/headroom/qos/policy"
)

// Decision is all the policies' answer to one snapshot. It is immutable.
type Decision struct {
	Plan plan.Plan
	// Bounds are those of the plan's settings that are written in observe mode too.
	Bounds   []plan.Setting
	Features []api.Feature
	// Pins assigns CPUs to containers. If PinsWithheld gives a reason, no pin is in force.
	Pins         *plan.Pins
	PinsWithheld string
	// Settings is the configuration, less what the mode rules out.
	Settings api.Settings

	// Reclaims and Evictions are to be done once.
	Reclaims  []plan.Reclaim
	Evictions []plan.Eviction
	// Offer is nil while the Node is to stay as it is.
	Offer *plan.Offer
	// Refusals, Warnings and WouldDo are to be recorded.
	Refusals, Warnings, WouldDo []plan.Record
	// WatchProbes asks for fast ticks that look for exec probes.
	WatchProbes bool
	// Ping asks for pings to the peers of protected pods.
	Ping bool
	// Scrape lists the pods whose latency histograms are to be read. Targets is filled in on full ticks.
	Scrape  []*workload.Pod
	Targets map[types.UID]plan.TargetState
	Trial   plan.TrialProgress

	// Harm, Realtime, PausedAt and Gauges are filled in on full ticks.
	Harm     []harm.Signal
	Realtime map[types.UID]*api.RealtimeUse
	PausedAt map[types.UID]time.Time
	Gauges   []GaugeValue
	// Saved and Peaks are what a restarted agent is to resume from.
	Saved Saved
	Peaks []metrics.Peak

	input *policy.Input
	// settings and atStart have an element for each policy. finish moves the settings into Plan.
	settings [][]plan.Setting
	atStart  []startHook
}

// GaugeValue is a reading of one of the policies' gauges.
type GaugeValue struct {
	Name  string
	Value float64
}

type startHook struct {
	policy   api.FeatureName
	settings func(*metrics.PodSample, *plan.Pins) []plan.Setting
}

func newDecision(in *policy.Input) *Decision {
	return &Decision{
		Plan: plan.Plan{Time: in.Time, KubeletValue: KubeletValues(in.Snapshot)},
		Harm: in.Harm, Pins: in.Pins, Settings: in.Settings, input: in,
	}
}

func (d *Decision) add(info policy.Info, result, last policy.Result) {
	d.settings = append(d.settings, withPolicy(info.Name, result.Settings))
	if result.KeepPrevious {
		d.Plan.KeepPrevious = append(d.Plan.KeepPrevious, info.Name)
	}
	if result.SkippedPods {
		d.Plan.NotRunThisTick = append(d.Plan.NotRunThisTick, info.Name)
	}
	if result.OnContainerStart != nil {
		d.atStart = append(d.atStart, startHook{info.Name, result.OnContainerStart})
	}
	d.Reclaims = append(d.Reclaims, result.Reclaims...)
	d.Evictions = append(d.Evictions, result.Evictions...)
	d.Warnings = append(d.Warnings, result.Warnings...)
	d.Offer = cmp.Or(result.Offer, d.Offer)
	d.WatchProbes = d.WatchProbes || result.WatchProbes
	d.Ping = d.Ping || result.Ping
	d.Scrape = append(d.Scrape, result.Scrape...)
	d.addRefusals(info.Name, result.Refusals, last.Refusals)

	feature := api.Feature{Name: info.Name, State: result.State, Reason: result.Reason}
	if feature.State == api.StateActive && d.input.CgroupDriverMismatch {
		feature.State = api.StateFailing
		feature.Reason = "no pod's cgroup holds its containers, so it has no effect"
	}
	d.Features = append(d.Features, InMode(d.Settings.Mode, feature))
	if d.input.Full {
		for _, gauge := range info.Gauges {
			d.Gauges = append(d.Gauges, GaugeValue{gauge.Name, gauge.Value(result)})
		}
	}
}

// addRefusals adds those that are new. It does not compare the measured value, which moves all the time.
func (d *Decision) addRefusals(name api.FeatureName, refusals, before []plan.Record) {
	for _, r := range refusals {
		same := func(old plan.Record) bool {
			return old.Owner == r.Owner && old.New == r.New && old.Reason.Rule == r.Reason.Rule
		}
		if !slices.ContainsFunc(before, same) {
			r.Time = d.Plan.Time
			r.Action = plan.ActionRefuse
			r.Policy = name
			d.Refusals = append(d.Refusals, r)
		}
	}
}

func (d *Decision) finish() {
	pods := d.input.Pods
	d.Plan.Settings = withNestedCopies(withoutIncompleteCgroups(slices.Concat(d.settings...), pods), pods)
	d.settings = nil
	if observing(d.Settings.Mode) {
		d.markObserveOnly()
	}
}

func withPolicy(name api.FeatureName, settings []plan.Setting) []plan.Setting {
	for i := range settings {
		settings[i].Policy = name
	}
	return settings
}

// OnContainerStart is the plan for a pod whose container is about to start. It holds until a tick sees the container.
func (d *Decision) OnContainerStart(pod metrics.PodSample, pins *plan.Pins) plan.Plan {
	var settings []plan.Setting
	for _, hook := range d.atStart {
		settings = append(settings, withPolicy(hook.policy, hook.settings(&pod, pins))...)
	}
	settings = withNestedCopies(settings, []metrics.PodSample{pod})
	for i := range settings {
		settings[i].Reason.Rule += ", at container start"
	}
	return plan.Plan{Settings: settings, KubeletValue: kubeletValuesWith(d.input.Snapshot, pod)}
}

// Limits lists the policies that have settings in the plan.
func (d *Decision) Limits() (limits []plan.Limit) {
	for i := range d.Plan.Settings {
		setting := &d.Plan.Settings[i]
		limit := plan.Limit{Policy: setting.Policy, For: setting.Reason.Pod.PodName()}
		if !slices.Contains(limits, limit) {
			limits = append(limits, limit)
		}
	}
	return limits
}
