package iobudget

import (
	"cmp"
	"math"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/headroom-dev/headroom/internal/plan"
)

const (
	// A user that takes greedyUse of its share may want any amount. Another wants its use and some room to grow.
	greedyUse, roomToGrow = 0.9, 1.25
	// idleShare of the budget is promised twice, as a start for those that use nothing now.
	idleShare = 0.25
	// A share is not changed by less than smallestChange, since each change is a write and a record.
	smallestChange = 0.05
)

// User is a pod, or on a disk a pod's reads or its writes.
type User struct {
	UID    types.UID
	Writes bool
}

// Use is what a user has moved in the last second.
type Use struct {
	User User
	Rate plan.Rate
}

// Shares is a budget's latest division. The zero value is ready for use.
type Shares map[User]plan.Rate

// Divide shares a budget by demand: those that want little get it, and the rest get equal parts. No share is
// under least.
func (last Shares) Divide(budget, least plan.Rate, uses []Use) Shares {
	uses = slices.Clone(uses)
	slices.SortStableFunc(uses, func(a, b Use) int { return cmp.Compare(last.demand(a, least), last.demand(b, least)) })
	shares := make(Shares, len(uses))
	left := budget
	var used, given plan.Rate
	for i, use := range uses {
		shares[use.User] = min(last.demand(use, least), left/plan.Rate(len(uses)-i))
		left -= shares[use.User]
		used += use.Rate
		given += last[use.User]
	}
	everyone := plan.Rate(len(uses))
	for _, use := range uses {
		spare := left / everyone
		if used > least {
			spare = left * use.Rate / used
		} else if given > 0 {
			// Whoever has paused is the most likely to go on.
			spare = left * last[use.User] / given
		}
		share := max(shares[use.User]+spare, idleShare*budget/everyone, least)
		if before := last[use.User]; math.Abs(float64(share-before)) < smallestChange*float64(before) {
			share = before
		}
		shares[use.User] = share
	}
	return shares
}

func (last Shares) demand(use Use, least plan.Rate) plan.Rate {
	if use.Rate >= greedyUse*max(last[use.User], least) {
		return plan.Rate(math.Inf(1))
	}
	return roomToGrow * use.Rate
}
