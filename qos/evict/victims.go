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
	// hasRoom is set if a placeholder holds ordinary room for it.
	hasRoom bool
}

// rank is the pod's priority. A pod that is already terminating has less to lose than any other, and one whose team
// pays for its room comes after all that only borrow.
func (c candidate) rank() int64 {
	if !c.pod.EndsBy.IsZero() {
		return math.MinInt64
	}
	if c.hasRoom {
		return int64(c.pod.Priority) + math.MaxUint32
	}
	return int64(c.pod.Priority)
}

// minUsefulShare is the share of a need below which no eviction is worth the lost work.
const minUsefulShare = 0.1

// chooseVictims picks pods until the need is met: the lowest rank first, and the largest within
// a rank. Then it drops every pod that the rest make unnecessary. If all together are not
// enough, it returns those that free a useful amount.
func chooseVictims(candidates []candidate, need float64) (victims []candidate) {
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
		// If any of several pods would be enough, the one furthest over its request is the likely cause.
		pick := 0
		for i, c := range left {
			if c.rank() == left[0].rank() && freed+c.frees >= need && c.excess > left[pick].excess {
				pick = i
			}
		}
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
