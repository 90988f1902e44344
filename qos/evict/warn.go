package evict

import (
	"time"

	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/qos/policy"
)

// warningLasts is how long a pod is not warned again.
const warningLasts = 30 * time.Minute

// warnNextInLine tells the pods that the least shortage would cost, once memory is within reliefPercent of one.
func (p *Policy) warnNextInLine(in *policy.Input) (warnings []plan.Record) {
	config := in.Settings.Eviction
	room, relief := in.MemoryRoom()
	if !config.Memory.Enabled || room < 0 || room >= relief || p.inputs.Parking(in).Spare >= relief {
		return nil
	}
	candidates, _ := p.candidates(in, p.memoryShortage(in))
	for _, c := range chooseVictims(candidates, float64(relief), config.MaxPerMinute) {
		if _, warned := p.warned[c.pod.Owner.UID]; warned {
			continue
		}
		p.warned[c.pod.Owner.UID] = in.Time.Add(warningLasts)
		warnings = append(warnings, plan.Record{
			Time: in.Time, Action: plan.ActionWarn, Owner: c.pod.Owner, Cgroup: c.pod.Cgroup, Policy: p.Info().Name,
			Reason: plan.Reason{Rule: "memory is nearly short", Measured: room.Mi() + " are left", Public: true},
		})
	}
	return warnings
}
