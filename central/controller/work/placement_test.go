package work

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"sigs.k8s.io/yaml"
)

func TestAConfinedPodFitsOnlyNodesThatBothAllow(t *testing.T) {
	const required = "affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: "
	specs := []string{
		"",
		"nodeSelector: {pool: a}",
		"nodeSelector: {pool: b}",
		required + "[{matchExpressions: [{key: type, operator: NotIn, values: [virtual]}]}]}}}",
		"nodeSelector: {pool: a}\n" + required + "[{matchExpressions: [{key: zone, operator: In, values: [east]}]}," +
			"{matchFields: [{key: metadata.name, operator: In, values: [named]}]}]}}}",
	}
	pod := func(spec string) *corev1.Pod {
		var pod corev1.Pod
		if err := yaml.UnmarshalStrict([]byte(spec), &pod.Spec); err != nil {
			t.Fatal(err)
		}
		return &pod
	}
	for _, name := range []string{"pool=a", "pool=b", "pool=a,type=virtual", "pool=a,zone=east", "zone=east"} {
		set, _ := labels.ConvertSelectorToLabelsMap(name)
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node", Labels: set}}
		if name == "pool=a" {
			node.Name = "named"
		}
		fits := func(pod *corev1.Pod) bool {
			fits, _ := nodeaffinity.GetRequiredNodeAffinity(pod).Match(node)
			return fits
		}
		for _, agents := range specs {
			placement, err := ParsePlacement(agents)
			if err != nil || placement.Has(node) != fits(pod(agents)) {
				t.Fatalf("%q has %s: %v, %v", agents, name, placement.Has(node), err)
			}
			for _, own := range specs {
				confined := pod(own)
				placement.Confine(&confined.Spec)
				if got := fits(confined); got != (fits(pod(own)) && placement.Has(node)) {
					t.Errorf("%q, confined to %q, fits %s: %v", own, agents, name, got)
				}
			}
		}
	}
}
