package agent

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/headroom-dev/headroom/agent/report"
	"github.com/headroom-dev/headroom/agent/state"
	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/mailbox"
	"github.com/headroom-dev/headroom/internal/plaintext"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/metrics/health"
	"github.com/headroom-dev/headroom/qos"
)

// report passes the result of a full tick to the metrics endpoint, the archive and the publishers.
func (a *agent) report(s *metrics.Snapshot, decision *qos.Decision, config api.ConfigStatus, failures plan.Failures) {
	last := a.latest.Load()
	r := &report.Report{
		Snapshots: last.SnapshotsWith(s),
		Decision:  decision,
		Features:  a.features(s, decision, failures),
		Config:    config,
		GPUs:      a.gpus.View(),
		Meter:     a.meter.Clone(),
	}
	a.latest.Store(r)
	// The first tick has no rates yet, so publishing it would show a false failure.
	if last == nil {
		return
	}
	a.archive.Submit(state.Checkpoint{
		Second: health.Second{
			Snapshot: s, Signals: decision.Harm, Limits: decision.Limits(), Observed: decision.Plan.Observe,
			Offer: decision.Offer,
		},
		Limits: decision.Saved,
		Peaks:  decision.Peaks,
		Meter:  r.Meter,
		Pods:   a.cluster.ToStore(),
	})
	// A publisher that is behind wants only the latest.
	mailbox.Replace(a.toNodeMetric, r)
	mailbox.Replace(a.toNodeTopology, r)
}

func (a *agent) podUses(namespace string) map[types.UID]api.PodUse {
	if r := a.latest.Load(); r != nil {
		return r.PodUses(namespace)
	}
	return nil
}

// suffered passes on what the archive has found of the pods' health.
func (a *agent) suffered(alarms []health.Alarm, suffering []health.Suffering) {
	a.telemetry.Suffered(alarms, suffering)
	for _, alarm := range alarms {
		a.recorder.Incident(alarm)
	}
}

// features lists the status of every feature: metrics first, then the policies, then the workers.
func (a *agent) features(s *metrics.Snapshot, decision *qos.Decision, writeFailures plan.Failures) []api.Feature {
	features := slices.Concat(
		[]api.Feature{metricsFeature(s), s.RunQueueDelay, s.RequestLatency},
		decision.Features,
		a.gpus.Features(),
		[]api.Feature{a.topology.Feature(), qos.InMode(decision.Settings.Mode, a.nri.Feature()), a.store.Feature()},
	)
	actionFailures := plan.Failures{
		api.FeatureMemoryReclaim: a.reclaimer.Err(),
		api.FeatureRealtime:      a.cgroups.priorities.Err(),
		api.FeatureNetworkQoS:    a.network.Err(),
		api.FeatureLending:       a.advertiser.Err(),
	}
	for i := range features {
		f := &features[i]
		if err := cmp.Or(actionFailures[f.Name], writeFailures[f.Name]); err != nil {
			f.State = api.StateFailing
			f.Reason = err.Error()
		}
		f.Reason = plaintext.Line(f.Reason)
	}
	return features
}

func metricsFeature(s *metrics.Snapshot) api.Feature {
	state := api.StateActive
	var reason string
	switch waitSource := s.Kernel.WaitSource(); {
	case s.Err != nil:
		state = api.StateFailing
		reason = s.Err.Error()
	case s.CgroupDriverMismatch:
		state = api.StateFailing
		reason = "no pod's cgroup holds its containers, so limits have no effect; " +
			"give the runtime the kubelet's cgroup driver (" + s.Layout.String() + ")"
	case waitSource == "":
		reason = s.Layout.String() + "; with neither PSI nor RunQueueDelay, CPU waits are unknown"
	default:
		reason = s.Layout.String() + "; CPU waits from " + waitSource
	}
	return api.Feature{Name: api.FeatureMetrics, State: state, Reason: reason}
}
