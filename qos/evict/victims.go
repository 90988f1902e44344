package evict

import (
	"cmp"
	"math"
	"slices"

	"github.com/headroom-dev/headroom/metrics"
)

// candidate is a pod with what its eviction frees, in bytes or millicores.
type candidate struct {
	pod   *metrics.PodSample
	frees float64
	// excess is its use beyond its request.
	excess float64
	// isCause is set if it has outgrown its request and still grows, so that other victims would only feed it.
	isCause bool
	// hasRoom is set if a placeholder holds ordinary room for it.
	hasRoom bool
}

// rank goes by the pod's priority. A pod that is already terminating has less to lose than any other, and one whose
// team pays for its room comes after all that only borrow.
func (c candidate) rank() int64 {
	if !c.pod.EndsBy.IsZero() {
		return math.MinInt64
	}
	rank := 2 * int64(c.pod.Priority)
	if c.isCause {
		rank--
	}
	if c.hasRoom {
		rank += 4 * math.MaxUint32
	}
	return rank
}

// loses is the CPU time that would have to be spent again.
func (c candidate) loses() float64 { return c.pod.CPUTotal.Used.Seconds() }

// minUsefulShare is the share of a need below which no eviction is worth the lost work.
const minUsefulShare = 0.1

// chooseVictims picks pods until the need is met, the lowest rank first, and tries to do with at most so many.
// Then it drops every pod that the rest make unnecessary. If all together are not enough, it returns those that free a
// useful amount.
func chooseVictims(candidates []candidate, need float64, most int) (victims []candidate) {
	left := slices.Clone(candidates)
	slices.SortFunc(left, func(a, b candidate) int {
		return cmp.Or(
			cmp.Compare(a.rank(), b.rank()),
			cmp.Compare(b.frees, a.frees),
			cmp.Compare(a.pod.Owner.UID, b.pod.Owner.UID),
		)
	})
	var freed float64
	for freed < need && len(left) > 0 {
		pick := cheapest(left, need-freed, max(1, most-len(victims)))
		victims = append(victims, left[pick])
		freed += left[pick].frees
		left = slices.Delete(left, pick, pick+1)
	}
	if freed < minUsefulShare*need {
		return nil
	}
	if freed < need {
		negligible := minUsefulShare * freed / float64(len(victims))
		return slices.DeleteFunc(victims, func(c candidate) bool { return c.frees < negligible })
	}
	for i, c := range slices.Backward(slices.Clone(victims)) {
		if freed-c.frees >= need {
			victims = slices.Delete(victims, i, i+1)
			freed -= c.frees
		}
	}
	return victims
}

// cheapest finds the pod of the first rank that loses the least for its part of a need. It passes over those of which
// so many would not be enough, since the shortage would then outlast the round. Between equals that are enough alone,
// the one furthest over its request is the likely cause.
func cheapest(sorted []candidate, need float64, most int) (pick int) {
	cost := func(c candidate) float64 { return c.loses() / min(c.frees, need) }
	for i, c := range sorted {
		if c.rank() != sorted[0].rank() || c.frees*float64(most) < need {
			break
		}
		best := sorted[pick]
		if cost(c) < cost(best) || cost(c) == cost(best) && c.frees >= need && c.excess > best.excess {
			pick = i
		}
	}
	return pick
}
