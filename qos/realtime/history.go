package realtime

import (
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/qos/policy"
)

// reportedSeconds is what a report covers. A pod that keeps losing priority gets one Event in that time.
const reportedSeconds = 300

// history is how one pod has fared.
type history struct {
	// refusal says why it is not granted priority, and is empty if it is.
	refusal string
	seconds []second
	// most is the largest request that could be granted.
	most api.Millicores
}

type second struct {
	plan.PriorityUse
	// unguarded is set if the guard did not schedule the pod.
	unguarded bool
}

func (h *history) add(in *policy.Input, pod *metrics.PodSample) {
	h.most = plan.RealtimePercent.Of(pool(in))
	latest := second{PriorityUse: in.Priorities[pod.Cgroup], unguarded: !in.IsGuarded(pod)}
	if latest.unguarded {
		latest.Span = time.Second
	}
	// The wait for its first grant is not counted against a pod.
	if h.refusal != "" {
		h.seconds = nil
	} else if len(h.seconds) > 0 || !latest.unguarded {
		h.seconds = append(h.seconds[max(0, len(h.seconds)+1-reportedSeconds):], latest)
	}
}

func (h *history) sum() (sum second) {
	for _, s := range h.seconds {
		sum = second{sum.Plus(s.PriorityUse), sum.unguarded || s.unguarded}
	}
	return sum
}

// whyLost says why the guard has lately taken the pod's priority away, if it has.
func (h *history) whyLost() string {
	var guarded plan.PriorityUse
	for _, s := range h.seconds {
		if !s.unguarded {
			guarded = guarded.Plus(s.PriorityUse)
		}
	}
	switch {
	case guarded.WithPriority == guarded.Span:
		return ""
	case guarded.FilledNode:
		return "it has gone far beyond its CPU request, and left too little for the rest of the node"
	case guarded.ReachedBudget:
		return "it has reached its part of the kernel's real-time budget (cpu.rt_runtime_us)"
	}
	return "it has used more CPU than it requests"
}

func (h *history) use() *api.RealtimeUse {
	sum := h.sum()
	switch {
	case h.refusal != "":
		return &api.RealtimeUse{Reason: h.refusal}
	case sum.Span == 0:
		return &api.RealtimeUse{Reason: "the guard does not schedule it"}
	}
	use := &api.RealtimeUse{PriorityPercent: int32(100 * sum.WithPriority / sum.Span), Reason: h.whyLost()}
	if use.Reason == "" && sum.unguarded {
		use.Reason = "the guard did not schedule it for a while"
	}
	if sum.Needed > 0 && sum.Needed <= h.most && !sum.FilledNode && !sum.ReachedBudget {
		use.NeededCPU = resource.NewMilliQuantity(int64(sum.Needed), resource.DecimalSI)
	}
	return use
}

// Uses has an entry for each realtime pod.
func (p *Policy) Uses() map[types.UID]*api.RealtimeUse {
	uses := make(map[types.UID]*api.RealtimeUse, len(p.pods))
	for uid, h := range p.pods {
		uses[uid] = h.use()
	}
	return uses
}
