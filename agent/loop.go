package agent

import (
	"context"
	"slices"

	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/qos"
)

// loop is the agent: sense, decide, act, report. It waits for neither the API
// server nor the runtime. It returns its last decision, or nil if it made none.
func (a *agent) loop(ctx context.Context, sampler *metrics.Sampler, engine *qos.Engine) (decision *qos.Decision) {
	pace := pacer{wake: a.wakeUps}
	var priorities map[workload.CgroupPath]plan.PriorityUse
	for busy := false; ; {
		now, full, ok := pace.next(ctx, busy)
		if !ok {
			return decision
		}
		settings, configStatus := a.config.Current(a.cluster.Node())
		a.cluster.Configure(settings)
		settings.Mode = a.modeInForce(settings.Mode)
		configStatus.Mode = settings.Mode
		if full {
			a.cluster.RecheckRemoved()
			sampler.Configure(settings)
		}

		snapshot := sampler.Sample(now, a.cluster.Pods(), a.cluster.Allocatable(), full)
		snapshot.RDT = a.rdt.Reading()
		if full {
			snapshot.AddOwnHistograms(a.latencies.Take())
			priorities = a.cgroups.priorities.Take()
		}
		snapshot.Priorities = priorities

		for _, outcome := range a.evictor.Outcomes() {
			engine.Learn(outcome)
			if outcome.Answer == plan.Accepted {
				a.meter.AddEviction(outcome.Eviction)
			}
		}
		engine.AskTrial(a.trials.Asked())
		decision = engine.Decide(snapshot, settings)

		a.nri.Follow(decision)
		records, failures := a.cgroups.reconciler.ApplyWithBounds(decision.Plan, decision.Bounds)
		a.rdt.Submit(decision.Plan)
		a.network.Submit(decision.Plan, snapshot)
		// Submit the offer first, so that it is lowered before a victim is evicted.
		a.advertiser.Submit(decision.Offer)
		a.evictor.Submit(decision.Evictions)

		a.recorder.Add(slices.Concat(records, decision.Refusals, decision.Warnings, decision.WouldDo)...)
		if full {
			a.reclaimer.Submit(decision.Reclaims)
			a.latencies.Submit(ctx, decision.Scrape, len(snapshot.BatchPods()) > 0, decision.Trial.Subject)
			a.trials.Submit(decision.Trial)
			a.meter.Add(snapshot, decision.PausedAt)
			a.report(snapshot, decision, configStatus, failures)
		}
		a.telemetry.TickEnded(now, full)
		sampler.WatchProbes(decision.WatchProbes)
		sampler.AllowPings(decision.Ping)
		busy = snapshot.BatchBusy() || decision.WatchProbes
	}
}
