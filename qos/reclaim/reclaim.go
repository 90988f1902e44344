// Package reclaim frees batch pods' idle page cache before free memory runs out. Left to the kernel, that
// happens in whichever thread allocates next, and takes anyone's cache. See docs/operate/memory.md.
package reclaim

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/cgroup"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/qos/policy"
)

const (
	// A second's reclaim is at most the larger of these.
	reclaimShare api.Percent = 2
	reclaimBytes api.Bytes   = 256 << 20
	// A reclaim of less than leastReclaim is not worth making.
	leastReclaim api.Bytes = 16 << 20
)

// Policy has no state.
type Policy struct{}

// Info declares the policy.
func (Policy) Info() policy.Info {
	return policy.Info{
		Name:       api.FeatureMemoryReclaim,
		EnabledKey: policy.MemoryQoSKey,
		Enabled:    policy.MemoryQoSEnabled,
		Requires: policy.Requirement{
			Needs: "cgroup v2, and Linux 5.19",
			Fix:   policy.BootWithCgroupV2 + ", on Linux 5.19 or later",
			// v1's soft limit is no substitute: recent kernels accept the write and ignore it.
			Check: policy.CgroupFile("", cgroup.ReclaimFile),
		},
		Pace:        policy.EverySecond,
		OnAgentExit: policy.Keep,
	}
}

// Decide takes from the pods with the most idle cache first.
func (Policy) Decide(in *policy.Input) policy.Result {
	freePercent := in.Settings.Memory.QoS.FreePercent
	if freePercent == 0 {
		return policy.Result{State: api.StateOff, Reason: "memory.qos.freePercent is 0"}
	}
	result := policy.Result{
		State:  api.StateActive,
		Reason: fmt.Sprintf("batch pods' page cache is reclaimed when under %v of memory is free", freePercent),
	}
	if !in.Full {
		return result
	}
	need, reason := shortfall(in.MemoryScopes, freePercent)
	batch := in.BatchPods()
	slices.SortStableFunc(batch, func(a, b *metrics.PodSample) int { return cmp.Compare(idleCache(b), idleCache(a)) })
	for _, pod := range batch {
		amount := min(need, idleCache(pod))
		if amount >= leastReclaim && pod.Overrides.Apply(in.Settings).Memory.QoS.Enabled {
			reclaim := plan.Reclaim{Cgroup: pod.Cgroup, Owner: pod.Owner, Amount: amount, Reason: reason}
			result.Reclaims = append(result.Reclaims, reclaim)
			need -= amount
		}
	}
	return result
}

// shortfall aims for twice the threshold, so that reclaim runs now and then, not every second.
func shortfall(scopes []metrics.MemoryScope, freePercent api.Percent) (need api.Bytes, reason plan.Reason) {
	for _, scope := range scopes {
		threshold := freePercent.OfBytes(scope.Size)
		perSecond := max(reclaimShare.OfBytes(scope.Size), reclaimBytes)
		short := min(2*threshold-scope.Free, perSecond)
		if scope.Free < threshold && short > need {
			need = short
			reason = plan.Reason{
				Rule:      "free memory is low",
				Measured:  fmt.Sprintf("%s free for %s", scope.Free.Mi(), scope.Name),
				Threshold: fmt.Sprintf("%v of %s", freePercent, scope.Size.Mi()),
				Public:    true,
			}
		}
	}
	return need, reason
}

// idleCache is what a pod can lose cheaply: clean, unmapped, read only once, and beyond its request.
func idleCache(pod *metrics.PodSample) api.Bytes {
	if !pod.Memory.OK {
		return 0
	}
	m := pod.MemoryStat
	return min(m.Inactive, m.Cache-m.Mapped-m.Dirty, m.Used-max(pod.AnyMemoryRequest(), policy.CodeCache))
}
