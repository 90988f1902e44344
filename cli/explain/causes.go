package explain

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/headroom-dev/headroom/cli/remote"
	"github.com/headroom-dev/headroom/internal/decisions"
	"github.com/headroom-dev/headroom/internal/plan"
)

const (
	ourAgent       = "Headroom's agent"
	ourPod         = "A pod of Headroom's own"
	ourDescheduler = "Headroom's descheduler"
)

// causes lists what happened to the pod according to its status and its Events, oldest first.
func (e evidence) causes(until time.Time) []Cause {
	evictionRecorded := slices.ContainsFunc(e.histories, func(h remote.History) bool {
		isEviction := func(entry decisions.Entry) bool { return entry.Action == plan.ActionEvict }
		return slices.ContainsFunc(h.Answer.Records.Entries, isEviction)
	})
	hotspot := slices.ContainsFunc(e.events, func(event corev1.Event) bool { return event.Reason == "HotspotEvicted" })
	disruptions := []string{
		"Evicted", "Preempted", "Preempting", "TaintManagerEviction", "Unhealthy", "FailedScheduling",
	}
	var all []Cause
	for _, event := range e.events {
		actor := ""
		switch source := cmp.Or(event.Source.Component, event.ReportingController); {
		case event.Reason == "HotspotEvicted":
			actor = ourDescheduler
			// If the node is gone, so are its records, and only the Event shows the eviction.
		case event.Reason == "Evicted" && source == remote.AgentName && !evictionRecorded:
			actor = ourAgent
		case source == remote.AgentName:
		case event.Reason == "Preempted" && e.isOurs(event.Related):
			actor = ourPod
			event.Message = "it was preempted to make room for " + event.Related.Name
		case event.Action == "Descheduled" && event.Type == corev1.EventTypeNormal && !hotspot:
			actor = "A descheduler"
			event.Message = event.Reason + ": " + event.Message
		case slices.Contains(disruptions, event.Reason):
			actor = source
			event.Message = event.Reason + ": " + event.Message
		}
		if actor != "" {
			all = append(all, Cause{cmp.Or(event.LastTimestamp.Time, event.EventTime.Time), actor, event.Message})
		}
	}
	if e.pod != nil {
		all = append(all, e.fromStatus(evictionRecorded || hotspot)...)
	}
	all = slices.DeleteFunc(all, func(c Cause) bool { return !until.IsZero() && c.Time.After(until) })
	slices.SortStableFunc(all, func(a, b Cause) int { return a.Time.Compare(b.Time) })
	return all
}

func (e evidence) isOurs(pod *corev1.ObjectReference) bool {
	return pod != nil && pod.Namespace == e.home && strings.HasPrefix(pod.Name, "headroom-")
}

func (e evidence) fromStatus(evictedByUs bool) (all []Cause) {
	status := e.pod.Status
	for _, c := range slices.Concat(status.InitContainerStatuses, status.ContainerStatuses) {
		terminations := []*corev1.ContainerStateTerminated{c.LastTerminationState.Terminated, c.State.Terminated}
		for _, ended := range terminations {
			if ended != nil && ended.Reason == "OOMKilled" {
				what := "killed the container " + c.Name + " for lack of memory, at its limit or the node's"
				all = append(all, Cause{ended.FinishedAt.Time, "The kernel", what})
			}
		}
	}
	for _, c := range status.Conditions {
		if c.Type == corev1.DisruptionTarget && c.Status == corev1.ConditionTrue && !evictedByUs {
			all = append(all, Cause{c.LastTransitionTime.Time, "Kubernetes", c.Reason + ": " + c.Message})
		}
	}
	if e.use == nil || e.use.ThrottledPercent == nil || *e.use.ThrottledPercent == 0 {
		return all
	}
	var limits []string
	for _, c := range e.pod.Spec.Containers {
		if limit := c.Resources.Limits.Cpu(); !limit.IsZero() {
			limits = append(limits, fmt.Sprintf("%v on %s", limit, c.Name))
		}
	}
	lowered := slices.ContainsFunc(e.histories, func(h remote.History) bool {
		return slices.ContainsFunc(inForce(h.Answer.Records, e.pod), func(s decisions.Entry) bool {
			return !s.Raised && (s.File == "cpu.max" || s.File == "cpu.cfs_quota_us")
		})
	})
	if len(limits) > 0 && !lowered {
		what := fmt.Sprintf("%s throttles it in %d%% of periods", strings.Join(limits, ", "), *e.use.ThrottledPercent)
		all = append(all, Cause{time.Now(), "Its own CPU limit", what})
	}
	return all
}
