package work

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"sigs.k8s.io/yaml"
)

// Placement says which nodes a DaemonSet's pods go to. The zero value is every node.
type Placement struct {
	// A node must match one of terms.
	terms    []corev1.NodeSelectorTerm
	selector *nodeaffinity.NodeSelector
}

// ParsePlacement reads the nodeSelector and the affinity of a pod's spec.
func ParsePlacement(text string) (Placement, error) {
	var spec corev1.PodSpec
	if err := yaml.Unmarshal([]byte(text), &spec); err != nil {
		return Placement{}, err
	}
	var selected corev1.NodeSelectorTerm
	for _, key := range slices.Sorted(maps.Keys(spec.NodeSelector)) {
		selected.MatchExpressions = append(selected.MatchExpressions, corev1.NodeSelectorRequirement{
			Key: key, Operator: corev1.NodeSelectorOpIn, Values: []string{spec.NodeSelector[key]},
		})
	}
	if len(selected.MatchExpressions) > 0 {
		Placement{terms: []corev1.NodeSelectorTerm{selected}}.Confine(&spec)
	}
	required := NodeAffinityOf(&spec).RequiredDuringSchedulingIgnoredDuringExecution
	if required == nil {
		return Placement{}, nil
	}
	selector, err := nodeaffinity.NewNodeSelector(required)
	return Placement{required.NodeSelectorTerms, selector}, err
}

// Has reports whether a node is one of them.
func (p Placement) Has(node *corev1.Node) bool { return p.selector == nil || p.selector.Match(node) }

// Confine keeps a pod to those of its own nodes that are also the placement's.
func (p Placement) Confine(spec *corev1.PodSpec) {
	if len(p.terms) == 0 {
		return
	}
	affinity := NodeAffinityOf(spec)
	own := []corev1.NodeSelectorTerm{{}}
	if required := affinity.RequiredDuringSchedulingIgnoredDuringExecution; required != nil {
		own = required.NodeSelectorTerms
	}
	var both []corev1.NodeSelectorTerm
	for _, a := range own {
		for _, b := range p.terms {
			both = append(both, corev1.NodeSelectorTerm{
				MatchExpressions: slices.Concat(a.MatchExpressions, b.MatchExpressions),
				MatchFields:      slices.Concat(a.MatchFields, b.MatchFields),
			})
		}
	}
	affinity.RequiredDuringSchedulingIgnoredDuringExecution = &corev1.NodeSelector{NodeSelectorTerms: both}
}

// NodeAffinityOf adds an empty one to a spec that has none.
func NodeAffinityOf(spec *corev1.PodSpec) *corev1.NodeAffinity {
	spec.Affinity = cmp.Or(spec.Affinity, new(corev1.Affinity))
	spec.Affinity.NodeAffinity = cmp.Or(spec.Affinity.NodeAffinity, new(corev1.NodeAffinity))
	return spec.Affinity.NodeAffinity
}
