package plan

import (
	"strings"

	"github.com/headroom-dev/headroom/internal/workload"
)

// Reason says why a policy wants a value. The owner of the pod that gets the value reads what For leaves of it.
type Reason struct {
	// Rule is shown to everyone, so it never holds another pod's name, or a figure of other pods.
	Rule string `json:"rule"`
	// Pod is the pod that the rule is about. Measured is then a figure of that pod, and continues from its name.
	Pod       workload.Owner `json:"pod,omitzero"`
	Measured  string         `json:"measured,omitempty"`
	Threshold string         `json:"threshold,omitempty"`
	// Public marks figures of the pod that gets the value, and totals of the node, which any pod reads in /proc.
	// It is not for a sum over other pods, since those may all be one tenant's.
	Public bool `json:"public,omitempty"`
}

// For returns what someone with rights in only one namespace may read.
func (r Reason) For(namespace string) Reason {
	visible := r.Public
	if r.Pod != (workload.Owner{}) {
		visible = r.Pod.Namespace == namespace
	}
	if !visible {
		return Reason{Rule: r.Rule}
	}
	return r
}

func (r Reason) String() string {
	evidence := strings.TrimSpace(r.Pod.PodName() + " " + r.Measured)
	switch {
	case evidence == "":
		return r.Rule
	case r.Threshold == "":
		return r.Rule + " (" + evidence + ")"
	}
	return r.Rule + " (" + evidence + "; threshold " + r.Threshold + ")"
}
