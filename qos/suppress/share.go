package suppress

import (
	"cmp"
	"math"
	"slices"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics"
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
		c.demand = used.Value*1.25 + workload.MinQuota
	}
	if limit > 0 {
		c.demand = min(c.demand, limit)
	}
	return c
}

// share divides a budget by weighted max-min fairness: nobody gets more than its
// demand while another wants more, and the rest goes by weight. What nobody wants
// is handed out too, as room to grow. Everyone gets the kernel's least quota,
// even where that exceeds the budget.
func share(budget api.Millicores, consumers []consumer) []api.Millicores {
	shares := make([]api.Millicores, len(consumers))
	for i := range shares {
		shares[i] = workload.MinQuota
		budget -= workload.MinQuota
	}
	budget = fill(budget, consumers, shares, func(c consumer) api.Millicores { return c.demand })
	fill(budget, consumers, shares, func(c consumer) api.Millicores {
		return cmp.Or(c.limit, api.Millicores(math.Inf(1)))
	})
	return shares
}

// fill raises the shares by weight, each up to what top returns, and returns the rest of the budget.
func fill(
	budget api.Millicores, consumers []consumer, shares []api.Millicores, top func(consumer) api.Millicores,
) api.Millicores {
	room := func(i int) api.Millicores { return max(0, top(consumers[i])-shares[i]) }
	order := make([]int, len(consumers))
	var weights api.Millicores
	for i, c := range consumers {
		order[i] = i
		weights += c.weight
	}
	slices.SortFunc(order, func(a, b int) int {
		return cmp.Compare(room(a)/consumers[a].weight, room(b)/consumers[b].weight)
	})
	for _, i := range order {
		more := min(room(i), max(0, budget)*consumers[i].weight/weights)
		shares[i] += more
		budget -= more
		weights -= consumers[i].weight
	}
	return budget
}
