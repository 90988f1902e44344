package simulation

import (
	"context"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"
)

// Rank sorts nodes into tiers, from 0, the best, to Last. A score could not do its job:
// above 100 nodes the scheduler scores only a sample, which may miss the best tier.
type Rank func(*corev1.Node) int

// Last is the worst rank.
const Last = 999

const settledKey = "headroom/settled"

type settled struct{}

func (s *settled) Clone() fwk.StateData { return s }

// Settle says that the pod's nodes are chosen, so that Prefer leaves them alone.
func Settle(state fwk.CycleState) { state.Write(settledKey, new(settled)) }

// Prefer returns a PreFilter result that restricts the pod to the best tier in which it fits. If several plugins call
// it, the rank of the earlier one in the profile takes precedence.
func Prefer(
	ctx context.Context, h Framework, state fwk.CycleState, pod *corev1.Pod, nodes []fwk.NodeInfo, rank Rank,
) *fwk.PreFilterResult {
	if p := Read[*Pod](state, podKey); p != nil {
		p.ranks = append(p.ranks, rank)
		return nil
	}
	if Read[*settled](state, settledKey) != nil {
		return nil
	}
	// Narrow runs every PreFilter again in a simulation, which collects this plugin's rank through the first branch
	// above.
	return Narrow(ctx, h, state, pod, nodes, func(*corev1.Node) int { return 0 })
}

// Narrow returns the best tier in which the pod fits, or nil if it fits in none. Tiers are ordered by first, and then
// by the ranks that plugins pass to Prefer.
func Narrow(
	ctx context.Context, h Framework, state fwk.CycleState, pod *corev1.Pod, nodes []fwk.NodeInfo, first Rank,
) *fwk.PreFilterResult {
	Settle(state)
	p := Prepare(ctx, h, pod)
	p.ranks = slices.Insert(p.ranks, 0, first)
	tiers := p.tiers(nodes)
	p.ranks = nil
	for _, tier := range tiers {
		if _, _, err := New(h, tier).find(ctx, p, 1); err == nil {
			return only(tier)
		}
	}
	return nil
}

func only(nodes []fwk.NodeInfo) *fwk.PreFilterResult {
	names := make(sets.Set[string], len(nodes))
	for _, node := range nodes {
		names.Insert(node.Node().Name)
	}
	return &fwk.PreFilterResult{NodeNames: names}
}

// Rank joins the ranks of all plugins. Lower is better.
func (p *Pod) Rank(node *corev1.Node) (joined int) {
	for _, rank := range p.ranks {
		joined = joined*(Last+1) + rank(node)
	}
	return joined
}

func (p *Pod) tiers(nodes []fwk.NodeInfo) (tiers [][]fwk.NodeInfo) {
	if len(p.ranks) == 0 {
		return [][]fwk.NodeInfo{nodes}
	}
	byRank := map[int][]fwk.NodeInfo{}
	for _, node := range nodes {
		rank := p.Rank(node.Node())
		byRank[rank] = append(byRank[rank], node)
	}
	for _, rank := range slices.Sorted(maps.Keys(byRank)) {
		tiers = append(tiers, byRank[rank])
	}
	return tiers
}

// Distance ranks a node by the narrowest topology key under which it shares a domain with one of the anchors.
func Distance(keys []string, anchors []*corev1.Node) Rank {
	near := make([]sets.Set[string], len(keys))
	for level := range keys {
		near[level] = sets.New[string]()
		for _, anchor := range anchors {
			near[level].Insert(Domain(anchor, keys[level:]))
		}
		near[level].Delete("")
	}
	return func(node *corev1.Node) int {
		for level := range keys {
			if near[level].Has(Domain(node, keys[level:])) {
				return level
			}
		}
		return len(keys)
	}
}

// Domain names a node's topology domain for the first key, and is empty if the node lacks that label. The values of the
// wider keys are part of the name, since two zones can each have a rack 1.
func Domain(node *corev1.Node, keys []string) string {
	name := node.Labels[keys[0]]
	if name != "" {
		for _, wider := range keys[1:] {
			name += "/" + node.Labels[wider]
		}
	}
	return name
}
