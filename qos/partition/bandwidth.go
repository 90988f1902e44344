package partition

import (
	"fmt"
	"maps"
	"slices"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/metrics/harm"
	"github.com/headroom-dev/headroom/qos/policy"
	"github.com/headroom-dev/headroom/qos/steer"
)

const (
	// Batch work is a suspect in an L3 domain from suspectTraffic, which is about what one streaming thread moves.
	suspectTraffic api.Bytes = 5e9
	// bandwidthGrain is the step of Intel's throttling, in percent.
	bandwidthGrain = 10
)

func leverOf(domain int) steer.LeverID { return steer.LeverID(fmt.Sprint("bandwidth ", domain)) }

// cutWouldSlowServices is true where a limit on one thread also slows the other on its core.
func (p *Policy) cutWouldSlowServices(in *policy.Input) bool {
	hasOwnCores := in.Settings.CPU.Suppress.WholeCores && p.inputs.BatchIsConfined()
	return in.RDT != nil && in.RDT.ThrottlesCore && in.Topology.SMT() && !hasOwnCores
}

// Levers offers each L3 domain's memory bandwidth, in percent. No wait shows a lack of it, so only requests count.
func (p *Policy) Levers(in *policy.Input) (levers []steer.Lever) {
	config := in.Settings.RDT
	full := steer.Amount(config.Batch.BandwidthPercent)
	floor := steer.Amount(config.MinBandwidthPercent)
	if in.RDT == nil || !in.RDT.CanThrottle || floor >= full || p.cutWouldSlowServices(in) {
		return nil
	}
	for _, domain := range domains(in) {
		use := full
		if limit := p.inputs.Steering.Limit(leverOf(domain)); limit.Amount > 0 {
			use = limit.Amount
		}
		levers = append(levers, steer.Lever{
			ID: leverOf(domain), Name: fmt.Sprint("a limit on the memory bandwidth of L3 domain ", domain),
			Suspect: in.RDT.Groups[api.ClassBatch].Traffic[domain] >= suspectTraffic, Tolerance: bandwidthTolerance,
			Use: use, Floor: floor, First: use / 2, Safe: use / 2, Grain: bandwidthGrain,
		})
	}
	return levers
}

func domains(in *policy.Input) []int {
	return slices.Sorted(maps.Keys(in.RDT.Groups[api.ClassBatch].Traffic))
}

func bandwidthTolerance(s *harm.Signal) harm.Level {
	if s.Symptom == harm.SlowRequests {
		return s.Usual / 2
	}
	return steer.ForTarget(s)
}

// cuts returns the limits by L3 domain, and the reason for one of them.
func (p *Policy) cuts(in *policy.Input) (cuts map[int]api.Percent, reason plan.Reason) {
	if len(p.Levers(in)) == 0 {
		return nil, reason
	}
	cuts = map[int]api.Percent{}
	for _, domain := range domains(in) {
		if limit := p.inputs.Steering.Limit(leverOf(domain)); limit.Amount > 0 {
			cuts[domain] = api.Percent(limit.Amount)
			reason = limit.Reason
		}
	}
	return cuts, reason
}
