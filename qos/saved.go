package qos

import (
	"encoding/json"
	"path"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics/harm"
	"github.com/headroom-dev/headroom/qos/diskqos"
	"github.com/headroom-dev/headroom/qos/networkqos"
	"github.com/headroom-dev/headroom/qos/steer"
	"github.com/headroom-dev/headroom/qos/suppress"
)

// Saved is stored as JSON, so that a restart does not lift limits which took evidence to arrive at.
type Saved struct {
	Levers map[steer.LeverID]steer.Saved `json:"levers,omitempty"`
	// CPUs is where batch work is confined, and empty while it is not.
	CPUs string `json:"cpus,omitempty"`
}

// storedBudget is a disk's or a direction's limit under the keys "disks" and "link".
type storedBudget struct {
	Limit, Capacity steer.Amount
	Cause           struct{ ID, Name string }
}

// UnmarshalJSON also reads a file that has a key for each resource.
func (s *Saved) UnmarshalJSON(data []byte) error {
	var stored struct {
		Levers           map[steer.LeverID]steer.Saved
		CPUs, TailSteps  string
		BudgetMillicores steer.Amount
		Cause            plan.Reason
		Disks            map[plan.Disk]storedBudget
		Link             map[string]storedBudget
	}
	err := json.Unmarshal(data, &stored)
	*s = Saved{Levers: stored.Levers, CPUs: stored.CPUs}
	waiter := harm.Victim{Pod: stored.Cause.Pod.UID, Symptom: harm.CPUWait}
	earlier := plan.Reason{Rule: "a protected pod waited for a CPU before the agent restarted"}
	for step := range strings.SplitSeq(stored.TailSteps, ",") {
		if step == "separateCPUs" {
			s.add(suppress.Lever, steer.Saved{Amount: suppress.AmountOf(stored.CPUs), Reason: earlier})
		} else if step != "" {
			s.add(steer.LeverID(step), steer.Saved{Amount: 1, Reason: earlier})
		}
	}
	s.add(suppress.Lever, steer.Saved{Amount: stored.BudgetMillicores, Victim: waiter, Reason: stored.Cause})
	for disk, budget := range stored.Disks {
		s.add(diskqos.LeverOf(disk), budget.migrate(harm.DiskStall, disk, "a service stalled on a disk"))
	}
	for _, direction := range plan.Directions() {
		budget := stored.Link[direction.String()]
		s.add(networkqos.LeverOf(direction), budget.migrate(harm.NetworkDelay, "", "a service's packets were delayed"))
	}
	return err
}

func (s *Saved) add(id steer.LeverID, limit steer.Saved) {
	if limit.Amount <= 0 {
		return
	}
	if s.Levers == nil {
		s.Levers = map[steer.LeverID]steer.Saved{}
	}
	s.Levers[id] = limit
}

func (b storedBudget) migrate(symptom harm.Symptom, disk plan.Disk, rule string) steer.Saved {
	uid := types.UID(strings.TrimSuffix(b.Cause.ID, " pings"))
	pod := workload.Owner{UID: uid, Namespace: path.Dir(b.Cause.Name), Name: path.Base(b.Cause.Name)}
	return steer.Saved{
		Amount: b.Limit, Full: b.Capacity, Victim: harm.Victim{Pod: uid, Symptom: symptom, Disk: disk},
		Reason: plan.Reason{Rule: rule + " before the agent restarted", Pod: pod},
	}
}
