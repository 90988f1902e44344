package suppress

import (
	"cmp"
	"math"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/qos/share"
)

// leastWeight stands in for a request that is tiny or missing.
const leastWeight api.Millicores = 100

// consumer is a pod or a container that wants part of a budget.
type consumer struct {
	weight, demand api.Millicores
	// limit is the most that it could use; zero is no limit.
	limit api.Millicores
}

// newConsumer takes a cgroup that ran out of quota, or has no reading yet, to
// want all that it can get, and any other to want a little more than it used.
func newConsumer(
	weight, limit api.Millicores, used metrics.Maybe[api.Millicores], throttled metrics.Maybe[api.Percent],
) consumer {
	c := consumer{weight: max(weight, leastWeight), demand: api.Millicores(math.Inf(1)), limit: limit}
	if used.OK && throttled.Value == 0 {
		c.demand = used.Value*share.RoomToGrow + workload.MinQuota
	}
	if limit > 0 {
		c.demand = min(c.demand, limit)
	}
	return c
}

// divideAmong gives each its demand if it can, by weight. What nobody wants is handed out too, as room to grow.
// Everyone gets the kernel's least quota, even where that exceeds the budget.
func divideAmong(budget api.Millicores, consumers []consumer) []api.Millicores {
	claims := make([]share.Claim[api.Millicores], len(consumers))
	for i, c := range consumers {
		claims[i] = share.Claim[api.Millicores]{Weight: c.weight, Most: c.demand, Share: workload.MinQuota}
		budget -= workload.MinQuota
	}
	budget = share.Fill(budget, claims)
	for i, c := range consumers {
		claims[i].Most = cmp.Or(c.limit, api.Millicores(math.Inf(1)))
	}
	share.Fill(budget, claims)
	shares := make([]api.Millicores, len(claims))
	for i, c := range claims {
		shares[i] = c.Share
	}
	return shares
}
