package actions

import (
	"slices"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/headroom-dev/headroom/internal/workload"
)

// promises follows the room that placeholders hold. It is lent in every mode, since it is ordinary capacity.
type promises struct {
	// kept has the borrowers that have come. A placeholder outlasts its borrower for a moment, and must not let
	// another in.
	kept sets.Set[types.UID]
}

// open sums the room of the borrowers that have yet to come.
func (p *promises) open(pods []*workload.Pod) (sum workload.Amount) {
	var kept []types.UID
	for _, placeholder := range pods {
		held := placeholder.Held
		isBorrower := func(pod *workload.Pod) bool { return pod.Owner.UID == held.For }
		switch {
		case held.For == "":
		case p.kept.Has(held.For) || slices.ContainsFunc(pods, isBorrower):
			kept = append(kept, held.For)
		default:
			sum = sum.Plus(held.Lent)
		}
	}
	p.kept = sets.New(kept...)
	return sum
}
