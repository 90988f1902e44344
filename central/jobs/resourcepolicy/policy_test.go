package resourcepolicy

import (
	"fmt"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/headroom-dev/headroom/central/jobs/apis/alibaba"
	"github.com/headroom-dev/headroom/test/schedtest"
)

func TestWhatCountsAgainstACap(t *testing.T) {
	spec := alibaba.ResourcePolicySpec{
		Selector:       labels.Set{"app": "web"},
		MatchLabelKeys: []string{"version"},
		Units:          []alibaba.Unit{{NodeSelector: labels.Set{"pool": "first"}}, {}},
	}
	all := New([]*Object{{ObjectMeta: metav1.ObjectMeta{Namespace: "default"}, Spec: spec}})
	counts := Counts{}
	policy := all["default"][0]
	for _, c := range []struct {
		app, version, pool string
		ending             bool
	}{
		{"web", "1", "first", false},
		{"web", "1", "first", false},
		{"web", "2", "first", false},
		{"web", "1", "other", false},
		{"web", "1", "first", true},
		{"db", "1", "first", false},
	} {
		pod := schedtest.Pod("pod", c.app, 1, 1)
		node := schedtest.Node("node")
		pod.Labels["version"] = c.version
		node.Labels = map[string]string{"pool": c.pool}
		if c.ending {
			pod.DeletionTimestamp = new(metav1.Time)
		}
		counts.Add(all, pod, node, 1)
	}
	count := func(version string, pool int) int32 { return counts[CapKey{policy, version, pool}] }
	if len(counts) != 3 || count("1", 0) != 2 || count("2", 0) != 1 || count("1", 1) != 1 {
		t.Error(counts)
	}
}

func TestMistakesAreNamed(t *testing.T) {
	for want, spec := range map[string]alibaba.ResourcePolicySpec{
		"it lists 0 pools":           {},
		"spec.selector":              {Selector: labels.Set{"a b": "c"}, Units: []alibaba.Unit{{}}},
		"spec.units[0].nodeSelector": {Units: []alibaba.Unit{{NodeSelector: labels.Set{"pool": "a b"}}}},
		"spec.units[1] can get no pod": {Units: []alibaba.Unit{
			{NodeSelector: labels.Set{"pool": "a"}},
			{NodeSelector: labels.Set{"pool": "a", "zone": "b"}},
		}},
		"spec.matchLabelKeys": {Units: []alibaba.Unit{{}}, MatchLabelKeys: []string{""}},
	} {
		if got := fmt.Sprint(checkSpec(&spec)); !strings.Contains(got, want) {
			t.Errorf("%s, not %s", got, want)
		}
	}
}

func TestOlderPodsCanBeLeftOut(t *testing.T) {
	for ignore, want := range map[bool]int{false: 1, true: 0} {
		all := New([]*Object{{
			ObjectMeta: metav1.ObjectMeta{Namespace: "default", CreationTimestamp: metav1.Now()},
			Spec:       alibaba.ResourcePolicySpec{IgnorePreviousPod: ignore, Units: []alibaba.Unit{{}}},
		}})
		counts := Counts{}
		counts.Add(all, schedtest.Pod("old", "web", 1, 1), schedtest.Node("node"), 1)
		if len(counts) != want {
			t.Errorf("with ignorePreviousPod %t, the counts are %v", ignore, counts)
		}
	}
}
