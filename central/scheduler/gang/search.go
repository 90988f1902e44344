package gang

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	schedulinghelper "k8s.io/component-helpers/scheduling/corev1"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/headroom-dev/headroom/central/scheduler/internal/simulation"
)

// maxOrders limits how many orderings of the members are tried in one domain.
const maxOrders = 4

// Shortfall describes a gang that has enough members but does not fit. Preemption may make room for it.
type Shortfall struct {
	// At least Need of the Members must be placed, all in one of the Domains.
	Members []*corev1.Pod
	Need    int
	Domains []Domain
	// Verdict is the message that preemption fills in. For a member that is answered from the cached refusal, it is the
	// only field set.
	Verdict *string
}

// search looks for nodes for a gang without reserving anything.
type search struct {
	plugin   *Plugin
	prepared map[types.UID]*simulation.Pod
	// caps keeps the search from what has failed before.
	caps map[string]int
	// closest is the attempt that placed the most.
	closest struct {
		placed  int
		label   string
		failure error
	}
}

// findRoom returns copies of the members with NodeName set. If they do not fit, it returns the shortfall and the
// reason.
func (p *Plugin) findRoom(ctx context.Context, g *gang, nodes []fwk.NodeInfo) ([]*corev1.Pod, *Shortfall, error) {
	s := &search{plugin: p, prepared: map[types.UID]*simulation.Pod{}, caps: p.plans.caps(g.name)}
	members := heedingSiblings(hardestFirst(g.pending))
	domains := domainsOf(g.Spec, nodes, p.anchors(g), s.prepare(ctx, members[0]).Rank)
	short := &Shortfall{Members: members, Need: g.need(), Domains: splitByTies(domains, tiesOf(members))}
	placed := s.tryAll(ctx, g, short)
	if placed == nil && len(s.caps) > 0 {
		// There is no other way, and what went wrong may have passed.
		s.caps = nil
		placed = s.tryAll(ctx, g, short)
	}
	if placed != nil {
		return placed, nil, nil
	}

	demand := fmt.Sprintf("gang %s needs room for %d members at once", g.name.Name, short.Need)
	switch c := s.closest; {
	case len(short.Domains) == 0 && len(g.placed) > 0:
		return nil, short, fmt.Errorf("%s, and its placed members do not share a %s",
			demand, strings.Join(g.Keys, " or a "))
	case len(short.Domains) == 0:
		return nil, short, fmt.Errorf("%s, and no node has the label %s", demand, strings.Join(g.Keys, " or "))
	case g.Required:
		return nil, short, fmt.Errorf("%s in one %s, and the most that any holds is %d, in %s (%w)",
			demand, g.Keys[len(g.Keys)-1], c.placed, c.label, c.failure)
	default:
		return nil, short, fmt.Errorf("%s, and there is room for %d (%w)", demand, c.placed, c.failure)
	}
}

func (s *search) tryAll(ctx context.Context, g *gang, short *Shortfall) []*corev1.Pod {
	needs := []int{short.Need}
	if len(g.Keys) > 0 && len(short.Members) > short.Need {
		// A domain for all is better than a narrower one for the minimum.
		needs = []int{len(short.Members), short.Need}
	}
	for _, need := range needs {
		s.closest.failure = nil
		for _, d := range short.Domains {
			if placed := s.try(ctx, d, short.Members, need); placed != nil {
				return placed
			}
		}
	}
	return nil
}

// fill runs one simulation in a domain.
func (s *search) fill(
	ctx context.Context, d Domain, members []*corev1.Pod, need int,
	place func(*simulation.Simulation, *simulation.Pod) error,
) (placed []*corev1.Pod, err error) {
	sim := simulation.New(s.plugin.handle, d.Nodes)
	sim.Caps = s.caps
	defer sim.Close(ctx)
	err = sim.Fill(members, need, func(pod *corev1.Pod) error { return place(sim, s.prepare(ctx, pod)) })
	return sim.Placed, err
}

func (s *search) prepare(ctx context.Context, pod *corev1.Pod) *simulation.Pod {
	if s.prepared[pod.UID] == nil {
		s.prepared[pod.UID] = simulation.Prepare(ctx, s.plugin.profileOf(pod), pod)
	}
	return s.prepared[pod.UID]
}

// try places the members first-fit, which is quick and packs them tightly. If that works it places them again by score,
// and keeps the first result if scoring spreads them too thin to fit.
func (s *search) try(ctx context.Context, d Domain, members []*corev1.Pod, need int) []*corev1.Pod {
	for best, tries := -1, 0; tries < maxOrders; tries++ {
		stuck := -1
		packed, err := s.fill(ctx, d, members, need, func(sim *simulation.Simulation, pod *simulation.Pod) error {
			err := sim.PlaceFirst(ctx, pod)
			if err != nil && stuck < 0 {
				stuck = slices.Index(members, pod.Pod)
			}
			return err
		})
		if err == nil {
			placeBest := func(sim *simulation.Simulation, pod *simulation.Pod) error { return sim.PlaceBest(ctx, pod) }
			if scored, err := s.fill(ctx, d, members, need, placeBest); err == nil {
				return scored
			}
			return packed
		}
		if c := &s.closest; c.failure == nil || len(packed) >= c.placed {
			c.placed = len(packed)
			c.label = d.label
			c.failure = err
		}
		if stuck == 0 || len(packed) <= best {
			break
		}
		// The member that failed may need a node that the others filled, so retry with it first.
		best = len(packed)
		members = slices.Concat(members[stuck:stuck+1], members[:stuck], members[stuck+1:])
	}
	return nil
}

// hardestFirst sorts by priority, and then by size. Those with affinity come after the others, which it may be to.
func hardestFirst(members []*corev1.Pod) []*corev1.Pod {
	infos := make(map[types.UID]fwk.PodInfo, len(members))
	for _, pod := range members {
		infos[pod.UID] = simulation.Info(pod)
	}
	terms := func(pod *corev1.Pod) int { return min(1, len(infos[pod.UID].GetRequiredAffinityTerms())) }
	return slices.SortedStableFunc(slices.Values(members), func(a, b *corev1.Pod) int {
		return cmp.Or(
			cmp.Compare(terms(a), terms(b)),
			cmp.Compare(schedulinghelper.PodPriority(b), schedulinghelper.PodPriority(a)),
			simulation.LargestFirst(infos[a.UID], infos[b.UID]),
		)
	})
}
