package qos

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/cgroup"
	"github.com/headroom-dev/headroom/metrics"
)

func TestSharesAreFair(t *testing.T) {
	const slack = 1e-6
	random := rand.New(rand.NewPCG(3, 4))
	amount := func(most int) api.Millicores { return api.Millicores(random.IntN(most)) }
	for range 2000 {
		claimants := make([]claimant, 1+random.IntN(8))
		for i := range claimants {
			used := metrics.Maybe[api.Millicores]{Value: amount(2000), OK: random.IntN(3) > 0}
			claimants[i] = newClaimant(amount(4000), (10+amount(3000))*amount(2), used, metrics.Maybe[api.Percent]{})
		}
		budget := amount(8000)
		shares := share(budget, claimants)

		var total, limits api.Millicores
		for i, c := range claimants {
			total, limits = total+shares[i], limits+c.limit
			if c.limit == 0 {
				limits = api.Millicores(math.Inf(1))
			}
			if shares[i] < cgroup.MinQuota || c.limit > 0 && shares[i] > c.limit+slack {
				t.Fatalf("%v got %v", c, shares[i])
			}
			// While one claimant goes short, nobody has more than it wants, or more for its weight.
			for j, other := range claimants {
				richer := (shares[j]-cgroup.MinQuota)/other.weight > (shares[i]-cgroup.MinQuota)/c.weight+slack
				if shares[i] < c.demand-slack && (richer || shares[j] > other.demand+slack) {
					t.Fatalf("of %v, %v got %v while %v got %v", budget, c, shares[i], other, shares[j])
				}
			}
		}
		if want := max(min(budget, limits), cgroup.MinQuota*api.Millicores(len(claimants))); math.Abs(float64(total-want)) > slack {
			t.Fatalf("of %v, %v got %v", budget, claimants, shares)
		}
	}
}
