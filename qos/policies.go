// Package qos decides. It holds the one list of policies, and runs them on each tick. Nothing here does I/O.
package qos

import (
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/qos/burst"
	"github.com/headroom-dev/headroom/qos/disklimits"
	"github.com/headroom-dev/headroom/qos/diskqos"
	"github.com/headroom-dev/headroom/qos/evict"
	"github.com/headroom-dev/headroom/qos/lend"
	"github.com/headroom-dev/headroom/qos/limits"
	"github.com/headroom-dev/headroom/qos/networkqos"
	"github.com/headroom-dev/headroom/qos/oom"
	"github.com/headroom-dev/headroom/qos/park"
	"github.com/headroom-dev/headroom/qos/partition"
	"github.com/headroom-dev/headroom/qos/pinning"
	"github.com/headroom-dev/headroom/qos/policy"
	"github.com/headroom-dev/headroom/qos/protect"
	"github.com/headroom-dev/headroom/qos/realtime"
	"github.com/headroom-dev/headroom/qos/reclaim"
	"github.com/headroom-dev/headroom/qos/suppress"
	"github.com/headroom-dev/headroom/qos/tail"
	"github.com/headroom-dev/headroom/qos/target"
	"github.com/headroom-dev/headroom/qos/throttle"
	"github.com/headroom-dev/headroom/qos/trial"
	"github.com/headroom-dev/headroom/qos/weight"
)

// listPolicies builds the list of policies. They run in its order, so an input from a policy
// further down is that policy's state as of the last tick.
func (e *Engine) listPolicies(from Start) []policy.Policy {
	e.target = &target.Policy{Steering: e.steering}
	e.suppress = suppress.New(from.Saved.CPUs, suppress.Inputs{Steering: e.steering, WithLimits: limits.Applied})
	e.trial = trial.New(trial.Inputs{MustWait: e.steering.IsExperimenting, LimitCPU: e.suppress.LimitCPU})
	memoryThrottle := throttle.New(throttle.Inputs{
		WithLimits:    limits.Applied,
		ReservedCache: protect.ReservedCache,
	})
	e.park = park.New(park.Inputs{
		Stuck:     memoryThrottle.Stuck,
		DiskLimit: func(disk plan.Disk) plan.Rate { return plan.Rate(e.steering.Limit(diskqos.LeverOf(disk)).Amount) },
	})
	e.evict = evict.New(evict.Inputs{
		WithLimits:     limits.Applied,
		BatchIsLimited: e.suppress.Limits,
		Stuck:          memoryThrottle.Stuck,
		Parking:        e.parking,
	})
	e.lend = lend.New(from.Peaks, lend.Inputs{
		ReservedCache:    protect.ReservedCache,
		EvictionsOngoing: e.evict.Ongoing,
		EvictedRecently:  e.evict.Recent,
	})
	e.realtime = new(realtime.Policy)
	return []policy.Policy{
		weight.Policy{},
		e.target,
		e.suppress,
		tail.New(tail.Inputs{
			Steering: e.steering, BatchHasQuotas: e.suppress.HasQuotas, HasIdleCores: e.suppress.HasIdleCores,
		}),
		pinning.Policy{},
		&burst.Policy{},
		e.realtime,
		protect.Policy{},
		memoryThrottle,
		reclaim.Policy{},
		oom.Policy{},
		limits.Policy{},
		disklimits.Policy{},
		diskqos.New(e.steering),
		networkqos.New(e.steering),
		e.trial,
		partition.New(partition.Inputs{Steering: e.steering, BatchIsConfined: e.suppress.Confines}),
		e.park,
		e.evict,
		e.lend,
	}
}

// Policies returns what each policy declares, in the list's order.
func Policies() (all []policy.Info) {
	for _, p := range new(Engine).listPolicies(Start{}) {
		all = append(all, p.Info())
	}
	return all
}
