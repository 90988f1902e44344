package suppress

import (
	"fmt"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/qos/policy"
)

const (
	// ceilingBand is the change, as a share of the node, that is not worth a write:
	// each write of a quota hands the cgroup a fresh period's worth of CPU.
	ceilingBand api.Percent = 2
	// ceilingStep is the most that the budget grows in a second.
	ceilingStep api.Percent = 10
	// A fast tick reacts to an overshoot of more than both of these. Less is the
	// noise of a 100 ms reading, and is left to the next full tick.
	spikeShare api.Percent    = 5
	spikeCPU   api.Millicores = 350
)

// ceiling gives batch work what is left under thresholdPercent of the CPUs that it can reach.
type ceiling struct {
	// budget is zero while there is no ceiling.
	budget api.Millicores
	cause  plan.Reason
}

func (c ceiling) step(s *metrics.Snapshot, threshold api.Percent, use policy.CPUUsage) ceiling {
	if threshold >= 100 {
		return ceiling{}
	}
	capacity := use.Capacity
	leftBy := func(others api.Millicores) ceiling {
		return ceiling{max(threshold.Of(capacity)-others, use.Floor), plan.Reason{
			Rule:      "the node's CPU use has a ceiling",
			Measured:  fmt.Sprintf("other work uses %v", others),
			Threshold: fmt.Sprintf("%g%% of %v", float64(threshold), capacity),
		}}
	}
	others := max(0, use.Shared-use.Batch)
	othersRecent := use.SharedRecent - use.BatchRecent
	spike := max(spikeCPU, spikeShare.Of(capacity))
	if s.Full || c.budget == 0 {
		// The last second may be mostly from before a step up.
		if othersRecent > others+spike {
			others = othersRecent
		}
		switch left := leftBy(others); {
		case c.budget == 0 || left.budget < c.budget-ceilingBand.Of(capacity) || left.budget == use.Floor:
			c = left
		case left.budget > c.budget+ceilingBand.Of(capacity):
			c = ceiling{min(left.budget, c.budget+ceilingStep.Of(capacity)), left.cause}
		}
	}
	if othersRecent+c.budget > threshold.Of(capacity)+spike {
		c = leftBy(othersRecent)
	}
	return c
}
