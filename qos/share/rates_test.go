package share

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"k8s.io/apimachinery/pkg/types"

	"github.com/headroom-dev/headroom/internal/plan"
)

func TestSharesSettleOnAFairUseOfTheBudget(t *testing.T) {
	const budget, least = 1000, 1
	random := rand.New(rand.NewPCG(1, 1))
	for range 500 {
		wants := make([]plan.Rate, 1+random.IntN(12))
		uses := make([]Use, len(wants))
		var wanted plan.Rate
		for i := range wants {
			wants[i] = plan.Rate(random.IntN(3) * random.IntN(600))
			wanted += wants[i]
			uses[i].User.UID = types.UID(fmt.Sprint(i))
		}
		var shares Rates
		for range 30 {
			shares = shares.Divide(budget, least, uses)
			for i := range uses {
				uses[i].Rate = min(wants[i], shares[uses[i].User])
			}
		}
		var used plan.Rate
		for i, use := range uses {
			used += use.Rate
			if fair := min(wants[i], budget/plan.Rate(len(wants))); use.Rate < 0.9*fair {
				t.Fatalf("of the demands %v, number %d gets %v", wants, i, use.Rate)
			}
		}
		if used > 1.06*budget || used < 0.75*min(wanted, budget) {
			t.Fatalf("the demands %v use %v", wants, used)
		}
	}
}
