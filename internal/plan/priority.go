package plan

import (
	"encoding/json"
	"time"

	"github.com/headroom-dev/headroom/api"
)

// RealtimePercent is the share of the shared CPUs that real-time threads may have, by request and by sustained use.
const RealtimePercent api.Percent = 75

// Priority lets a container's threads run under SCHED_RR for as long as its pod keeps within a request.
type Priority struct {
	// Request is the pod's, and Pool the capacity of the CPUs that it shares.
	Request, Pool api.Millicores
	// Budget is the container's RealtimeBudget, and zero where the kernel has none.
	Budget time.Duration
	// ShortSlices is for the time that it goes without priority.
	ShortSlices bool
}

// Value is for a container's cgroup. Its text is the priority as JSON.
func (p Priority) Value() Value {
	text, _ := json.Marshal(p)
	return Value{Knob: KnobRealtimePriority, Floor: true, Text: string(text)}
}

// RealtimeBudget is how long in each second a cgroup's real-time threads may run on each CPU, on cgroup v1 with
// CONFIG_RT_GROUP_SCHED. Every ancestor needs the sum of its children's.
func RealtimeBudget(perSecond time.Duration) Value {
	return Value{Knob: KnobRealtimeBudget, Floor: true, Number: perSecond.Microseconds()}
}

// PriorityUse is what the guard has seen of a pod over a span of time.
type PriorityUse struct {
	Span, WithPriority time.Duration
	// Needed is the least request within which the pod would have kept.
	Needed api.Millicores
	// FilledNode is set if it lost priority because real-time threads left too little for the rest of the node,
	// and ReachedBudget if a container lost it because the kernel was about to stop its threads.
	FilledNode, ReachedBudget bool
}

// Plus covers both spans.
func (u PriorityUse) Plus(other PriorityUse) PriorityUse {
	return PriorityUse{
		Span:          u.Span + other.Span,
		WithPriority:  u.WithPriority + other.WithPriority,
		Needed:        max(u.Needed, other.Needed),
		FilledNode:    u.FilledNode || other.FilledNode,
		ReachedBudget: u.ReachedBudget || other.ReachedBudget,
	}
}
