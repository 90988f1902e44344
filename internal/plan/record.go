package plan

import (
	"math"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/workload"
)

// Action is the kind of a Record.
type Action string

// The actions.
const (
	// ActionSet is the first write of a setting, and ActionAdjust each later value.
	ActionSet    Action = "set"
	ActionAdjust Action = "adjust"
	// ActionRepair undoes another writer's change.
	ActionRepair  Action = "repair"
	ActionRelease Action = "release"
	// ActionObserve and ActionObserveAdjust are the writes that observe mode left out.
	ActionObserve       Action = "would-set"
	ActionObserveAdjust Action = "would-adjust"
	ActionFail          Action = "fail"

	// The rest do not come from the reconciler. ActionRefuse is a pod's request that cannot be met.
	ActionRefuse         Action = "refuse"
	ActionReclaim        Action = "reclaim"
	ActionObserveReclaim Action = "would-reclaim"
	ActionEvict          Action = "evict"
	ActionObserveEvict   Action = "would-evict"
	// ActionWarn is for a pod that is next in line for an eviction.
	ActionWarn Action = "warn"
	// ActionBlocked is an eviction that the API server refused.
	ActionBlocked Action = "blocked"
	// ActionAllocate is a set of GPUs that the kubelet was given for a container.
	ActionAllocate Action = "allocate"
	// ActionAdvertise is a change to a resource of the Node.
	ActionAdvertise Action = "advertise"
)

// Record describes one change to one knob, or one other action.
type Record struct {
	Time   time.Time           `json:"time"`
	Action Action              `json:"action"`
	Owner  workload.Owner      `json:"pod,omitzero"`
	Cgroup workload.CgroupPath `json:"cgroup"`
	File   string              `json:"file"`
	Old    string              `json:"old"`
	New    string              `json:"new"`
	// Raised marks a value that is a floor.
	Raised bool            `json:"raised,omitempty"`
	Policy api.FeatureName `json:"policy"`
	Reason Reason          `json:"reason"`
	Error  string          `json:"error,omitempty"`
	Loss   Loss            `json:"loss,omitzero"`
	// Change may be missing from a stored record of version 1.
	Change     Change     `json:"change,omitzero"`
	EventLevel EventLevel `json:"-"`
}

// Change gives a record's values as an operator would write them.
type Change struct {
	// What is a name such as "CPU limit".
	What string `json:"what"`
	// From and To are empty where there is no limit.
	From string `json:"from,omitempty"`
	To   string `json:"to,omitempty"`
	// Verb is "raised", "lowered", or "changed" if the values have no order.
	Verb string `json:"verb"`
}

// FormatCPU writes an amount as a manifest would: 250m, or 2.
func FormatCPU(amount api.Millicores) string {
	return resource.NewMilliQuantity(int64(math.Round(float64(amount))), resource.DecimalSI).String()
}

// FormatBytes writes an amount as a manifest would: 700Mi, or 2Gi. It rounds large ones to whole mebibytes.
func FormatBytes(amount api.Bytes) string {
	const mebibyte = 1 << 20
	if amount >= 10*mebibyte {
		amount = (amount + mebibyte/2) / mebibyte * mebibyte
	}
	return resource.NewQuantity(int64(amount), resource.BinarySI).String()
}
