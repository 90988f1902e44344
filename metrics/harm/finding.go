package harm

import (
	"k8s.io/apimachinery/pkg/types"

	"github.com/headroom-dev/headroom/internal/plan"
)

// Victim is one symptom of one pod. It is stored as JSON.
type Victim struct {
	Pod     types.UID `json:"pod"`
	Symptom Symptom   `json:"symptom"`
	// Disk is set for a DiskStall.
	Disk plan.Disk `json:"disk,omitempty"`
}

// Victim is the same in each second's signal.
func (s *Signal) Victim() Victim {
	if s.Symptom == DiskStall {
		return Victim{s.Pod.Owner.UID, s.Symptom, s.Resource.Disk}
	}
	return Victim{Pod: s.Pod.Owner.UID, Symptom: s.Symptom}
}

// Finding is what holding batch work back has done for a victim.
type Finding int

// The findings. A later one says more against batch work.
const (
	Untried Finding = iota
	NoHelp
	// NotEnough is relief that still left a target missed, with batch work at its floor.
	NotEnough
	Helped
	Trying
)

// Findings is nil in observe mode, where no cut has an effect.
type Findings map[Victim]Finding
