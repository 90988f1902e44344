package savings

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"sort"

	"k8s.io/apimachinery/pkg/util/sets"
)

// drain is the removal of one node, with the place that each of its pods has found.
type drain struct {
	from  *node
	moves []move
}

type move struct {
	pod *pod
	to  *node
}

// removal is how many nodes can go, in all and by pool, and how many nodes each obstacle has kept.
type removal struct {
	total  int
	byPool map[string]int
	kept   map[obstacle]int
}

// removable finds the most nodes that can go while every pod that has a place today keeps one.
func (m *model) removable(lending bool, lifted sets.Set[obstacle]) removal {
	r := removal{byPool: map[string]int{}, kept: map[obstacle]int{}}
	a := m.arrange(lending, lifted)
	placeless := a.clone().placeRest(math.MaxInt, func(*pod) {})
	for _, p := range m.pools {
		drains := a.clone().drainAll(p.nodes, len(m.nodes)-r.total-1, r.kept)
		isTooMany := func(last int) bool {
			trial := a.clone()
			trial.replay(drains[:last+1])
			return trial.placeRest(placeless, func(*pod) {}) > placeless
		}
		count := len(drains)
		if count > 0 && isTooMany(count-1) {
			count = sort.Search(count-1, isTooMany)
		}
		a.replay(drains[:count])
		r.byPool[p.name] = count
		r.total += count
	}
	return r
}

// drainAll tries each node once, as an autoscaler does. The scheduler spreads what is drained, which leaves gaps that
// are too small for large pods, so this finds fewer nodes than a perfect packing would.
func (a *arrangement) drainAll(nodes []*node, most int, kept map[obstacle]int) (drains []drain) {
	for _, n := range nodes {
		if len(drains) == most || n.isControlPlane() {
			break
		}
		obstacles := sets.New(a.bins[n.index].obstacles()...).Difference(a.lifted)
		for o := range obstacles {
			kept[o]++
		}
		if len(obstacles) > 0 {
			continue
		}
		if d, done := a.drain(&a.bins[n.index]); done {
			drains = append(drains, d)
		}
	}
	return drains
}

// drain moves a bin's pods, the largest first, and removes it. If one finds no place, it changes nothing.
func (a *arrangement) drain(from *bin) (d drain, done bool) {
	before := map[*bin]bin{from: *from}
	save := func(b *bin) {
		if _, saved := before[b]; !saved {
			before[b] = *b
		}
	}
	from.isGone = true
	for _, p := range largestFirst(slices.Clone(from.pods)) {
		if p.role == perNode {
			continue
		}
		to := a.placeOrdinary(p, save)
		if to == nil {
			for b, was := range before {
				*b = was
			}
			return d, false
		}
		d.moves = append(d.moves, move{p, to.node})
	}
	d.from = from.node
	return d, true
}

func (a *arrangement) replay(drains []drain) {
	for _, d := range drains {
		for _, m := range d.moves {
			a.bins[m.to.index].takeOrdinary(m.pod)
		}
		a.bins[d.from.index].isGone = true
	}
}

// HeldBack is some nodes that could go, but for some settings.
type HeldBack struct {
	Nodes int      `json:"nodes"`
	By    []string `json:"by"`
}

// heldBack lifts one obstacle after another, the one that keeps the most nodes first, and then batch work's lack of
// tolerations. So each figure is beyond those before it.
func (m *model) heldBack(r removal) (all []HeldBack) {
	// mostLifts bounds the time, since each is a whole estimate.
	const mostLifts = 8
	lifted := sets.New[obstacle]()
	taints := m.untoleratedTaints()
	var tried []obstacle
	for range mostLifts {
		obstacles := append(mostFirst(r.kept), taints...)
		i := slices.IndexFunc(obstacles, func(o obstacle) bool { return !lifted.Has(o) })
		if i < 0 {
			break
		}
		lifted.Insert(obstacles[i])
		tried = append(tried, obstacles[i])
		next := m.removable(true, lifted)
		if next.total > r.total {
			all = append(all, HeldBack{next.total - r.total, m.needed(tried, lifted, next.total)})
			tried = nil
		}
		r = removal{total: max(r.total, next.total), kept: next.kept}
	}
	return all
}

// needed leaves out, of the obstacles that were lifted since the last gain, those that made no difference.
func (m *model) needed(tried []obstacle, lifted sets.Set[obstacle], total int) (names []string) {
	for i, o := range tried {
		if i == len(tried)-1 || m.removable(true, lifted.Clone().Delete(o)).total < total {
			names = append(names, string(o))
		}
	}
	return names
}

func mostFirst(counts map[obstacle]int) []obstacle {
	return slices.SortedFunc(maps.Keys(counts), func(a, b obstacle) int {
		return cmp.Or(cmp.Compare(counts[b], counts[a]), cmp.Compare(a, b))
	})
}

// untoleratedTaints are those that keep some batch work off nodes that it would otherwise select.
func (m *model) untoleratedTaints() []obstacle {
	ofBatch := sets.New[*rules]()
	for _, p := range m.arrange(true, nil).unplaced {
		ofBatch.Insert(p.rules)
	}
	counts := map[obstacle]int{}
	for _, n := range m.nodes {
		for r := range ofBatch {
			if len(n.taints) > 0 && !n.isControlPlane() && m.judge(r, n) == notTolerated {
				for _, taint := range n.taints {
					counts[taint]++
				}
				break
			}
		}
	}
	return mostFirst(counts)
}
