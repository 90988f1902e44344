package evict

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/qos/policy"
)

// relieve chooses this tick's evictions. If there are none, status says why.
func (p *Policy) relieve(in *policy.Input, short shortage) (evictions []plan.Eviction) {
	s, config := in.Snapshot, in.Settings.Eviction
	freed, ending := p.ending(s, short)
	need := short.need - freed
	candidates, returned := p.candidates(in, short)
	for _, c := range returned {
		need -= c.frees
	}
	allowed := config.MaxPerMinute - len(p.recent)
	victims := chooseVictims(candidates, need, allowed)

	status := "evicting"
	switch {
	case need <= 0 || len(victims) == 0:
		status = p.whyNoEviction(ending, len(returned))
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
			Time:    s.Time,
			Owner:   v.pod.Owner,
			Cgroup:  v.pod.Cgroup,
			Version: v.pod.Version,
			Loss:    lossOf(v.pod, s.Time),
			Grace:   min(v.pod.Grace, short.longestGrace),
			Reason:  reason,
		})
		p.evicting[v.pod.Owner.UID] = s.Time.Add(endingGrace)
		p.recent[v.pod.Owner.UID] = s.Time.Add(time.Minute)
	}
	return evictions
}

// candidates lists apart the replacements of victims. Those are not evicted, and neither is another pod in their place.
func (p *Policy) candidates(in *policy.Input, short shortage) (candidates, returned []candidate) {
	held := in.OnHeldRoom()
	for _, pod := range in.BatchPods() {
		c := short.asCandidate(pod)
		c.hasRoom = held.Has(pod.Owner.UID)
		switch {
		case c.frees <= 0 || p.isEnding(pod, in.Time, short):
		case pod.EndsBy.IsZero() && !short.critical && p.replacements.include(pod.Pod):
			returned = append(returned, c)
		case evictable(pod, in.Time, in.Settings, short) && !in.Time.Before(p.blocked[pod.Owner.UID]):
			candidates = append(candidates, c)
		}
	}
	return candidates, returned
}

func lossOf(pod *metrics.PodSample, now time.Time) plan.Loss {
	return plan.Loss{Controller: pod.Controller, RanFor: now.Sub(cmp.Or(pod.Started, now)), CPUTime: pod.CPUTotal.Used}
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
	return endsSooner && short.mayGo(pod) && policy.MayEvict(pod, pod.Overrides.Apply(settings))
}
