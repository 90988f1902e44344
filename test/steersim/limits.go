package steersim

import (
	"slices"
	"strings"

	"k8s.io/utils/cpuset"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/qos"
)

// limits are the batch pod's settings. Zero is none.
type limits struct {
	quota api.Millicores
	cpus  cpuset.CPUSet
	// steersCPU is set if either is for a pod that suffered.
	steersCPU, idle bool
	writes          map[plan.Disk]plan.Rate
	sends           plan.Rate
}

func (n *node) limitsIn(d *qos.Decision, last limits) limits {
	l := limits{writes: map[plan.Disk]plan.Rate{}}
	if slices.Contains(d.Plan.KeepPrevious, api.FeatureDiskQoS) {
		return last
	}
	for _, s := range d.Plan.Settings {
		if s.Owner.UID != n.batch.Owner.UID {
			continue
		}
		l.steersCPU = l.steersCPU || s.Policy == api.FeatureCPUSuppress && s.Reason.Pod.UID != ""
		switch knob := s.Value.Knob; knob {
		case plan.KnobQuota:
			l.quota = s.Value.CPU
		case plan.KnobCPUs:
			l.cpus, _ = cpuset.Parse(s.Value.Text)
		case plan.KnobIdle:
			l.idle = true
		case plan.Outbound.Knob():
			l.sends = plan.Rate(s.Value.Number)
		default:
			if disk, isWrite := strings.CutPrefix(string(knob), "wbps "); isWrite {
				l.writes[plan.Disk(disk)] = plan.Rate(s.Value.Number)
			}
		}
	}
	return l
}
