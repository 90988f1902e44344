package savings

import (
	"cmp"
	"slices"
	"sort"

	corev1 "k8s.io/api/core/v1"
	corehelpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"

	"github.com/headroom-dev/headroom/internal/workload"
)

// bin is a node that stays, with what is left on it.
type bin struct {
	node *node
	// free is ordinary capacity. offer is what it lends at its busiest, and borrowed the part that is taken.
	free, offer, borrowed workload.Amount
	pods                  []*pod
}

// arrangement is a pool's pods on the nodes that stay.
type arrangement struct {
	bins []*bin
	// borrowers have no bin yet. With lending, all batch work is among them.
	borrowers []*pod
	// next is where the search for an offer starts, so that borrowers are spread as a scheduler spreads them.
	next int
	lent map[*pod]bool
}

// drain is the removal of one node, with the place that each of its pods has found.
type drain struct {
	from  *node
	moves []move
}

type move struct {
	pod *pod
	to  *node
}

// removable returns the most nodes that can go while every pod still has a place.
func (nodes pool) removable(lending bool) int {
	drains := nodes.arrange(lending).drainAll()
	return sort.Search(len(drains), func(count int) bool {
		a := nodes.arrange(lending)
		a.replay(drains[:count+1])
		return !a.placeBorrowers(true)
	})
}

// arrange leaves each pod where it is, but for the borrowers.
func (nodes pool) arrange(lending bool) *arrangement {
	a := &arrangement{lent: map[*pod]bool{}}
	for _, n := range nodes {
		b := &bin{node: n, free: n.allocatable, offer: n.idleOffer}
		for _, p := range n.pods {
			if p.role == borrower || p.role == batch && lending {
				a.borrowers = append(a.borrowers, p)
			} else {
				b.takeOrdinary(p)
			}
		}
		a.bins = append(a.bins, b)
	}
	return a
}

// drainAll tries each node once, as an autoscaler does. The scheduler spreads what is drained, which leaves gaps that
// are too small for large pods, so this finds fewer nodes than a perfect packing would.
func (a *arrangement) drainAll() (drains []drain) {
	for _, b := range slices.Clone(a.bins) {
		if len(a.bins) == 1 || b.node.mustStay() {
			break
		}
		if d, done := a.drain(b); done {
			drains = append(drains, d)
		}
	}
	return drains
}

// drain moves a bin's pods, the largest first, and removes it. If one finds no place, it changes nothing.
func (a *arrangement) drain(from *bin) (d drain, done bool) {
	before := map[*bin]bin{}
	for _, p := range largestFirst(slices.Clone(from.pods)) {
		if p.role == perNode {
			continue
		}
		to := a.emptiestFor(p, from)
		if to == nil {
			for b, was := range before {
				*b = was
			}
			return d, false
		}
		if _, saved := before[to]; !saved {
			before[to] = *to
		}
		to.takeOrdinary(p)
		d.moves = append(d.moves, move{p, to.node})
	}
	d.from = from.node
	a.bins = slices.DeleteFunc(a.bins, func(b *bin) bool { return b == from })
	return d, true
}

func (a *arrangement) replay(drains []drain) {
	staying := map[*node]*bin{}
	for _, b := range a.bins {
		staying[b.node] = b
	}
	for _, d := range drains {
		for _, m := range d.moves {
			staying[m.to].takeOrdinary(m.pod)
		}
		delete(staying, d.from)
	}
	a.bins = slices.DeleteFunc(a.bins, func(b *bin) bool { return staying[b.node] == nil })
}

// placeBorrowers reports whether all have a place. Batch work takes ordinary capacity only where it fits no offer.
func (a *arrangement) placeBorrowers(stopEarly bool) (all bool) {
	all = true
	for _, p := range largestFirst(a.borrowers) {
		a.lent[p] = a.placeLent(p)
		all = all && (a.lent[p] || p.role == batch && a.placeOrdinary(p))
		if !all && stopEarly {
			break
		}
	}
	return all
}

func largestFirst(pods []*pod) []*pod {
	slices.SortStableFunc(pods, func(a, b *pod) int {
		x, y := a.request.Max(a.borrowed), b.request.Max(b.borrowed)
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

// emptiestFor scores as kube-scheduler does by default. It does not take from an offer what has been borrowed already.
func (a *arrangement) emptiestFor(p *pod, except *bin) (best *bin) {
	most := -1.0
	for _, b := range a.bins {
		left, whole := b.free.Less(p.request), b.node.allocatable
		score := float64(left.CPU/max(1, whole.CPU)) + float64(left.Memory)/float64(max(1, whole.Memory))
		hasRoom := within(p.request, b.free) && within(b.borrowed, b.offer.Less(p.need))
		if score > most && b != except && hasRoom && b.admits(p) {
			best = b
			most = score
		}
	}
	return best
}

func (a *arrangement) placeOrdinary(p *pod) bool {
	b := a.emptiestFor(p, nil)
	if b != nil {
		b.takeOrdinary(p)
	}
	return b != nil
}

func (a *arrangement) placeLent(p *pod) bool {
	amount := p.request.Max(p.borrowed)
	for range a.bins {
		b := a.bins[a.next]
		a.next = (a.next + 1) % len(a.bins)
		if within(b.borrowed.Plus(amount), b.offer) && b.admits(p) {
			b.borrowed = b.borrowed.Plus(amount)
			b.pods = append(b.pods, p)
			return true
		}
	}
	return false
}

// admits applies the scheduler's filters, other than those for CPU and memory, that can be told from pods and nodes.
func (b *bin) admits(p *pod) bool {
	n := b.node
	isSibling := func(other *pod) bool { return other.workload == p.workload && other.Namespace == p.Namespace }
	if int64(len(b.pods)) >= n.Status.Allocatable.Pods().Value() || p.alone && slices.ContainsFunc(b.pods, isSibling) {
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
	keepsOff := func(t *corev1.Taint) bool { return t.Effect != corev1.TaintEffectPreferNoSchedule }
	taints, tolerations := n.Spec.Taints, p.Spec.Tolerations
	_, tainted := corehelpers.FindMatchingUntoleratedTaint(klog.Logger{}, taints, tolerations, keepsOff, true)
	selected, _ := p.affinity.Match(n.Node.Node)
	return p.Spec.NodeName == n.Name || selected && !tainted && !n.Spec.Unschedulable
}
