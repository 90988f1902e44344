package evict

import (
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/metrics"
)

// relieve chooses this tick's evictions. If there are none, status says why.
func (p *Policy) relieve(s *metrics.Snapshot, settings api.Settings, short shortage) (evictions []plan.Eviction) {
	config := settings.Eviction
	freed, ending := p.ending(s, short)
	need := short.need - freed
	returned := 0
	held := sets.New[types.UID]()
	for i := range s.Pods {
		held.Insert(s.Pods[i].Held.For)
	}
	var candidates []candidate
	for i := range s.Pods {
		pod := &s.Pods[i]
		c := short.asCandidate(pod)
		c.hasRoom = held.Has(pod.Owner.UID)
		switch {
		case p.isEnding(pod, s.Time, short):
			// A victim's replacement is not evicted, and neither is another pod in its place.
		case c.frees > 0 && pod.Batch() && pod.EndsBy.IsZero() && !short.critical && p.replacements.include(pod.Pod):
			need -= c.frees
			returned++
		case c.frees > 0 && evictable(pod, s.Time, settings, short) && !s.Time.Before(p.blocked[pod.Owner.UID]):
			candidates = append(candidates, c)
		}
	}
	victims := chooseVictims(candidates, need)

	status := "evicting"
	switch allowed := config.MaxPerMinute - len(p.recent); {
	case need <= 0 || len(victims) == 0:
		status = p.whyNoEviction(ending, returned)
		victims = nil
		// A pod that ends between the node's reading and its own makes a false shortage.
	case s.Time.Sub(p.coveredAt) < minShortage*3/4:
		status = "measuring again"
		victims = nil
	case s.Time.Sub(p.lastEvictedAt) < config.Cooldown || s.Time.Sub(p.failure.Time) < errorPause:
		status = "cooling down"
		victims = nil
	case allowed <= 0:
		status = "at eviction.maxPerMinute"
		victims = nil
	default:
		victims = slices.Clip(victims[:min(len(victims), allowed)])
	}
	p.status = fmt.Sprintf("%v: %s", short.reason, status)

	for i, v := range victims {
		reason := short.reason
		reason.Measured += fmt.Sprintf("; %s must go, and this pod frees %s, as victim %d of %d with priority %d",
			short.format(need), short.format(v.frees), i+1, len(victims), v.pod.Priority)
		evictions = append(evictions, plan.Eviction{
			Time:       s.Time,
			Owner:      v.pod.Owner,
			Cgroup:     v.pod.Cgroup,
			Version:    v.pod.Version,
			Controller: v.pod.Controller,
			Grace:      min(v.pod.Grace, short.longestGrace),
			Reason:     reason,
		})
		p.evicting[v.pod.Owner.UID] = s.Time.Add(endingGrace)
		p.recent[v.pod.Owner.UID] = s.Time.Add(time.Minute)
	}
	return evictions
}

func (p *Policy) isEnding(pod *metrics.PodSample, now time.Time, short shortage) bool {
	_, evicting := p.evicting[pod.Owner.UID]
	terminating := !pod.EndsBy.IsZero() && now.Before(pod.EndsBy.Add(endingGrace))
	return evicting || terminating && !short.cannotWaitFor(pod, now)
}

// ending returns what the terminating pods will free, and how many of them will free anything.
func (p *Policy) ending(s *metrics.Snapshot, short shortage) (freed float64, pods int) {
	for i := range s.Pods {
		if pod := &s.Pods[i]; p.isEnding(pod, s.Time, short) && short.asCandidate(pod).frees > 0 {
			freed += short.asCandidate(pod).frees
			pods++
		}
	}
	return freed, pods
}

func (p *Policy) whyNoEviction(ending, returned int) string {
	switch {
	case ending > 0 && p.onlyRecorded:
		return fmt.Sprintf("pods that would be evicted, or are ending: %d", ending)
	case ending > 0:
		return "waiting for pods that are ending"
	case returned > 0:
		return "an evicted pod's replacement has come to this node too, so evicting it would not help"
	}
	return "no pod that may be evicted would help"
}

func evictable(pod *metrics.PodSample, now time.Time, settings api.Settings, short shortage) bool {
	// Evicting a terminating pod shortens its grace period.
	endsSooner := pod.EndsBy.IsZero() || short.cannotWaitFor(pod, now) && !pod.Removed
	return pod.Batch() && !pod.Static && endsSooner && pod.Priority < criticalPriority && short.mayGo(pod) &&
		pod.Overrides.Apply(settings).Eviction.Enabled
}
