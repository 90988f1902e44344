package share

import (
	"math"

	"k8s.io/apimachinery/pkg/types"

	"github.com/headroom-dev/headroom/internal/plan"
)

const (
	// A user that takes greedyUse of its share may want any amount.
	greedyUse = 0.9
	// RoomToGrow multiplies the use of any other, which would otherwise run into its share at once.
	RoomToGrow = 1.25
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

// Rates is a budget's latest division. The zero value is ready for use.
type Rates map[User]plan.Rate

// Divide shares a budget by demand: those that want little get it, and the rest get equal parts. No share is
// under least.
func (last Rates) Divide(budget, least plan.Rate, uses []Use) Rates {
	claims := make([]Claim[plan.Rate], len(uses))
	var used, given plan.Rate
	for i, use := range uses {
		claims[i] = Claim[plan.Rate]{Weight: 1, Most: last.demand(use, least)}
		used += use.Rate
		given += last[use.User]
	}
	left := Fill(budget, claims)
	shares := make(Rates, len(uses))
	everyone := plan.Rate(len(uses))
	for i, use := range uses {
		spare := left / everyone
		if used > least {
			spare = left * use.Rate / used
		} else if given > 0 {
			// Whoever has paused is the most likely to go on.
			spare = left * last[use.User] / given
		}
		share := max(claims[i].Share+spare, idleShare*budget/everyone, least)
		if before := last[use.User]; math.Abs(float64(share-before)) < smallestChange*float64(before) {
			share = before
		}
		shares[use.User] = share
	}
	return shares
}

func (last Rates) demand(use Use, least plan.Rate) plan.Rate {
	if use.Rate >= greedyUse*max(last[use.User], least) {
		return plan.Rate(math.Inf(1))
	}
	return RoomToGrow * use.Rate
}
