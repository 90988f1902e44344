package burst

import (
	"fmt"
	"math"
	"time"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/metrics"
)

// account is one cgroup's CPU credit. It earns its limit, and pays for all that it uses.
type account struct {
	cpuTotal metrics.CPUTotal
	// credit is CPU time. It is negative after a burst that went on while no agent ran.
	credit time.Duration
	quota  api.Millicores
	reason plan.Reason
}

// openAccount works out the credit from the cgroup's whole life, so that an agent that
// restarts hands out none that was already spent.
func openAccount(
	cpuTotal metrics.CPUTotal, started time.Time, limit api.Millicores, config api.CPUBurstSettings,
) account {
	if started.IsZero() || started.After(cpuTotal.At) {
		started = cpuTotal.At
	}
	first := account{cpuTotal: metrics.CPUTotal{At: started}, credit: limit.Over(config.StartCredit)}
	return first.charge(cpuTotal, limit, config)
}

// charge updates the credit up to a reading. The start credit may exceed the most that can be saved up.
func (a account) charge(cpuTotal metrics.CPUTotal, limit api.Millicores, config api.CPUBurstSettings) account {
	full := limit.Over(config.Credit)
	most := max(full, min(a.credit, limit.Over(config.StartCredit)))
	// The counter restarts when its cgroup is recreated.
	used := max(0, cpuTotal.Used-a.cpuTotal.Used)
	a.credit = min(max(a.credit+limit.Over(cpuTotal.At.Sub(a.cpuTotal.At))-used, -full), most)
	a.cpuTotal = cpuTotal
	return a
}

// grant sets the quota to what the credit pays for until the next full tick, in steps of half the limit.
// A step up needs twice that credit. Without this hysteresis, a pod that spends all it earns would
// cost a write each second.
func (a account) grant(limit api.Millicores, config api.CPUBurstSettings, stopReason plan.Reason) account {
	ceiling := api.Millicores(math.Floor(float64(config.CeilingPercent.Of(limit))))
	paidFor := func(span time.Duration) api.Millicores {
		steps := math.Floor(max(0, float64(a.credit)/float64((limit/2).Over(span))))
		return min(api.Millicores(math.Floor(float64(limit)*(1+steps/2))), ceiling)
	}
	quota := min(max(a.quota, paidFor(2*time.Second)), paidFor(time.Second))
	switch {
	case stopReason.Rule != "":
		a.quota = limit
		a.reason = stopReason
	case quota != a.quota:
		a.quota = quota
		a.reason = plan.Reason{
			Rule:      "saved CPU credit pays for use above the limit",
			Measured:  fmt.Sprintf("%v of CPU time saved", a.credit.Round(time.Millisecond)),
			Threshold: fmt.Sprintf("0s; limit %v, ceiling %v", limit, ceiling),
			Public:    true,
		}
		if quota == limit {
			a.reason.Rule = "the CPU credit is spent"
		}
	}
	return a
}
