package savings

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/headroom-dev/headroom/internal/workload"
)

// sampled is how many nodes with room are compared for a pod. kube-scheduler does not look at all of them either.
const sampled = 100

// bin is a node, with what is left on it.
type bin struct {
	node   *node
	isGone bool
	// free is ordinary capacity. offer is what it lends at its busiest, and borrowed the part that is taken.
	free, offer, borrowed workload.Amount
	pods                  []*pod
}

// arrangement is the pods on the nodes that stay.
type arrangement struct {
	*model
	// bins is in the order of the model's nodes.
	bins []bin
	// unplaced have no bin yet, and the largest comes first. With lending, all batch work is among them.
	unplaced []*pod
	lending  bool
	// lifted has the obstacles that are taken to be gone.
	lifted sets.Set[obstacle]
	// next is where a search starts, so that pods are spread as a scheduler spreads them.
	next int
}

// arrange leaves each pod where it is, but for the borrowers.
func (m *model) arrange(lending bool, lifted sets.Set[obstacle]) *arrangement {
	a := &arrangement{model: m, lending: lending, lifted: lifted, unplaced: slices.Clone(m.past)}
	for _, n := range m.nodes {
		b := bin{node: n, free: n.allocatable, offer: n.idleOffer}
		for _, p := range n.pods {
			if p.role == borrower || p.role == batch && lending {
				a.unplaced = append(a.unplaced, p)
			} else {
				b.takeOrdinary(p)
			}
		}
		a.bins = append(a.bins, b)
	}
	largestFirst(a.unplaced)
	return a
}

func (a *arrangement) clone() *arrangement {
	clone := *a
	clone.bins = slices.Clone(a.bins)
	for i := range clone.bins {
		clone.bins[i].pods = slices.Clip(clone.bins[i].pods)
	}
	return &clone
}

// placeRest counts the pods that find no place, and stops once they are more than so many. Batch work takes ordinary
// capacity only where it fits no offer.
func (a *arrangement) placeRest(most int, onLent func(*pod)) (failed int) {
	// Offers only shrink here, so what has fitted none will not later.
	tooLarge := map[*rules]workload.Amount{}
	for _, p := range a.unplaced {
		least, known := tooLarge[p.rules]
		mayBorrow := (a.lending || p.role == borrower) && (!known || !within(least, p.amount()))
		if mayBorrow && a.placeLent(p) {
			onLent(p)
			continue
		}
		if mayBorrow && p.devices == nil && !p.rules.IsAlone && len(p.rules.StaysIn) == 0 {
			tooLarge[p.rules] = p.amount()
		}
		if p.role == borrower || a.placeOrdinary(p, nil) == nil {
			failed++
		}
		if failed > most {
			break
		}
	}
	return failed
}

func largestFirst(pods []*pod) []*pod {
	slices.SortStableFunc(pods, func(a, b *pod) int {
		x, y := a.amount(), b.amount()
		return cmp.Or(cmp.Compare(y.CPU, x.CPU), cmp.Compare(y.Memory, x.Memory))
	})
	return pods
}

func within(amount, room workload.Amount) bool {
	return amount.CPU <= room.CPU && amount.Memory <= room.Memory
}

func (b *bin) takeOrdinary(p *pod) {
	b.free = b.free.Less(p.request)
	b.offer = b.offer.Less(p.need)
	b.pods = append(b.pods, p)
}

func (a *arrangement) nextBin() *bin {
	a.next = (a.next + 1) % len(a.bins)
	return &a.bins[a.next]
}

// placeOrdinary scores as kube-scheduler does by default. It does not take from an offer what has been borrowed
// already. It calls before, if that is set, with the bin that it is about to change.
func (a *arrangement) placeOrdinary(p *pod, before func(*bin)) (best *bin) {
	most := -1.0
	for tried, found := 0, 0; tried < len(a.bins) && found < sampled; tried++ {
		b := a.nextBin()
		if b.isGone || !within(p.request, b.free) || !within(b.borrowed, b.offer.Less(p.need)) || !a.admits(b, p) {
			continue
		}
		found++
		left, whole := b.free.Less(p.request), b.node.allocatable
		score := float64(left.CPU/max(1, whole.CPU)) + float64(left.Memory)/float64(max(1, whole.Memory))
		if score > most {
			best = b
			most = score
		}
	}
	if best != nil && before != nil {
		before(best)
	}
	if best != nil {
		best.takeOrdinary(p)
	}
	return best
}

func (a *arrangement) placeLent(p *pod) bool {
	for range a.bins {
		if b := a.nextBin(); !b.isGone && within(b.borrowed.Plus(p.amount()), b.offer) && a.admits(b, p) {
			b.borrowed = b.borrowed.Plus(p.amount())
			b.pods = append(b.pods, p)
			return true
		}
	}
	return false
}

// admits applies the scheduler's filters, other than those for CPU and memory.
func (a *arrangement) admits(b *bin, p *pod) bool {
	n := b.node
	verdict := a.judge(p.rules, n)
	tolerated := verdict == notTolerated && p.role != service && a.lifted.HasAll(n.taints...)
	if len(b.pods) >= n.slots || verdict != admitted && !tolerated && n != p.home {
		return false
	}
	isSibling := func(other *pod) bool { return other.workload == p.workload && other.namespace == p.namespace }
	isElsewhere := func(key string) bool { return n.Labels[key] != p.home.Labels[key] }
	if p.rules.IsAlone && slices.ContainsFunc(b.pods, isSibling) || slices.ContainsFunc(p.rules.StaysIn, isElsewhere) {
		return false
	}
	for name, wanted := range p.devices {
		left := n.Status.Allocatable[name].DeepCopy()
		for _, other := range b.pods {
			left.Sub(other.devices[name])
		}
		if left.Cmp(wanted) < 0 {
			return false
		}
	}
	return true
}

// judge remembers, since matching a selector takes far longer than all the other filters.
func (m *model) judge(r *rules, n *node) verdict {
	verdicts := m.verdicts[r]
	if verdicts == nil {
		verdicts = make([]verdict, len(m.nodes))
		m.verdicts[r] = verdicts
	}
	if verdicts[n.index] == unknown {
		verdicts[n.index] = r.judge(n.Node.Node)
	}
	return verdicts[n.index]
}
