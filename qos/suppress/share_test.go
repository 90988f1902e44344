package suppress

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics"
)

func TestSharesAreFair(t *testing.T) {
	const slack = 1e-6
	random := rand.New(rand.NewPCG(3, 4))
	amount := func(most int) api.Millicores { return api.Millicores(random.IntN(most)) }
	for range 2000 {
		consumers := make([]consumer, 1+random.IntN(8))
		for i := range consumers {
			used := metrics.Maybe[api.Millicores]{Value: amount(2000), OK: random.IntN(3) > 0}
			consumers[i] = newConsumer(amount(4000), (10+amount(3000))*amount(2), used, metrics.Maybe[api.Percent]{})
		}
		budget := amount(8000)
		shares := divideAmong(budget, consumers)

		var total, limits api.Millicores
		for i, c := range consumers {
			total += shares[i]
			limits += c.limit
			if c.limit == 0 {
				limits = api.Millicores(math.Inf(1))
			}
			if shares[i] < workload.MinQuota || c.limit > 0 && shares[i] > c.limit+slack {
				t.Fatalf("%v got %v", c, shares[i])
			}
			// While one consumer goes short, nobody has more than it wants, or more for its weight.
			for j, other := range consumers {
				richer := (shares[j]-workload.MinQuota)/other.weight > (shares[i]-workload.MinQuota)/c.weight+slack
				if shares[i] < c.demand-slack && (richer || shares[j] > other.demand+slack) {
					t.Fatalf("of %v, %v got %v while %v got %v", budget, c, shares[i], other, shares[j])
				}
			}
		}
		want := max(min(budget, limits), workload.MinQuota*api.Millicores(len(consumers)))
		if math.Abs(float64(total-want)) > slack {
			t.Fatalf("of %v, %v got %v", budget, consumers, shares)
		}
	}
}
