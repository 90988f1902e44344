package gang

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/headroom-dev/headroom/central/scheduler/internal/simulation"
)

func hasAffinity(pod *corev1.Pod) bool {
	a := pod.Spec.Affinity
	return a != nil && a.PodAffinity != nil && len(a.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution) > 0
}

func hasAntiAffinity(pod *corev1.Pod) bool {
	a := pod.Spec.Affinity
	return a != nil && a.PodAntiAffinity != nil &&
		len(a.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution) > 0
}

// dependsOnOrder reports whether a filter may refuse a pod unless the members before it, and only those, are placed.
func dependsOnOrder(pod *corev1.Pod) bool {
	isHard := func(c corev1.TopologySpreadConstraint) bool { return c.WhenUnsatisfiable == corev1.DoNotSchedule }
	return hasAffinity(pod) || slices.ContainsFunc(pod.Spec.TopologySpreadConstraints, isHard)
}

// heedingSiblings has every member heed the others' anti-affinity. InterPodAffinity skips a pod that has no terms, if
// no bound pod is against it, so such a member gets a term that matches nothing.
func heedingSiblings(members []*corev1.Pod) []*corev1.Pod {
	if !slices.ContainsFunc(members, hasAntiAffinity) {
		return members
	}
	members = slices.Clone(members)
	for i, pod := range members {
		if !hasAffinity(pod) && !hasAntiAffinity(pod) {
			pod = pod.DeepCopy()
			pod.Spec.Affinity = cmp.Or(pod.Spec.Affinity, new(corev1.Affinity))
			anti := cmp.Or(pod.Spec.Affinity.PodAntiAffinity, new(corev1.PodAntiAffinity))
			anti.RequiredDuringSchedulingIgnoredDuringExecution = []corev1.PodAffinityTerm{
				{TopologyKey: corev1.LabelHostname},
			}
			pod.Spec.Affinity.PodAntiAffinity = anti
			members[i] = pod
		}
	}
	return members
}

// tiesOf lists the node labels in which the first member's node decides for others: by their affinity to a member, or
// by a claim that they share, whose devices may be on one node.
func tiesOf(members []*corev1.Pod) []string {
	keys := sets.New[string]()
	if shareAClaim(members) {
		keys.Insert(corev1.LabelHostname)
	}
	for _, pod := range members {
		if !hasAffinity(pod) {
			continue
		}
		for _, term := range simulation.Info(pod).GetRequiredAffinityTerms() {
			matches := func(other *corev1.Pod) bool { return term.Matches(other, nil) }
			if !keys.Has(term.TopologyKey) && slices.ContainsFunc(members, matches) {
				keys.Insert(term.TopologyKey)
			}
		}
	}
	return sets.List(keys)
}

// splitByTies follows each domain with its parts, so that every place for the first member gets a try.
func splitByTies(domains []Domain, ties []string) (all []Domain) {
	if len(ties) == 0 {
		return domains
	}
	for _, whole := range domains {
		var parts []Domain
		index := map[string]int{}
		for _, node := range whole.Nodes {
			name := simulation.Domain(node.Node(), ties)
			if _, known := index[name]; !known {
				index[name] = len(parts)
				parts = append(parts, Domain{Level: whole.Level, label: whole.label})
			}
			parts[index[name]].Nodes = append(parts[index[name]].Nodes, node)
		}
		all = append(all, whole)
		if len(parts) > 1 {
			all = append(all, parts...)
		}
	}
	return all
}
