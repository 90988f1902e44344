package elasticquota

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/headroom-dev/headroom/central/jobs/apis/sigs"
	"github.com/headroom-dev/headroom/test/schedtest"
)

// object guarantees so many millicores and mebibytes.
func object(fullName, parent string, cpu, memory int64) *Object {
	namespace, name, _ := strings.Cut(fullName, "/")
	return &Object{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: map[string]string{parentLabel: parent}},
		Spec:       sigs.ElasticQuotaSpec{Min: sigs.Resources(schedtest.Resources(cpu, memory))},
	}
}

func TestPodsFindTheirQuota(t *testing.T) {
	tree := newTree([]*Object{
		object("a/a", "", 1, 1), object("a/extra", "", 1, 1), listing(object("admin/shared", "", 1, 1), `["a", "b"]`),
		object("b/inside", "", 1, 1), object("c/top", rootName, 1, 1), object("c/only", "top", 1, 1),
		opened(object("d/one", "", 1, 1)), opened(object("d/two", "", 1, 1)),
		opened(object("e/one", "", 1, 1)),
		object("f/lost", "nobody", 1, 1), object("f/below", "lost", 1, 1),
	})
	for _, c := range []struct{ namespace, label, want string }{
		{"a", "", "a/a"}, {"a", "extra", "a/extra"}, {"b", "", "admin/shared"}, {"c", "", "c/only"},
		{"admin", "", "<nil>"}, {"z", "two", "d/two"}, {"e", "one", "e/one"},
		{"d", "", "the namespace has the quotas [d/one d/two]"},
		{"z", "one", "could mean any of [d/one e/one]"},
		{"z", "none", "no ElasticQuota is named none"},
		{"c", "top", "c/top is a parent"}, {"f", "", "f/lost is invalid: its parent"},
	} {
		pod := schedtest.Pod("pod", "", 1, 1)
		pod.Namespace = c.namespace
		pod.Labels[nameLabel] = c.label
		q, err := tree.Admit(MarksOf(pod))
		if got := fmt.Sprint(q); err == nil && got != c.want || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%+v gave %s, %v", c, got, err)
		}
	}
}

func TestOvercommittedChildrenAreAWarning(t *testing.T) {
	tree := newTree([]*Object{
		object("x/top", "", 3000, 9), object("x/a", "top", 2000, 1), object("x/b", "top", 2000, 1),
	})
	top := tree.All[0]
	if tree.All[1].fault("x") != nil || !strings.Contains(fmt.Sprint(top.warning), "cpu add up to 4, above its own 3") {
		t.Error(top.problem, top.warning)
	}
}

func TestARunningPodAlwaysCounts(t *testing.T) {
	closed := object("e/closed", "", 1, 1)
	closed.Annotations = map[string]string{closedKey: "true", namespacesAnnotation: `["friend"]`}
	tree := newTree([]*Object{
		object("a/old", "", 1, 1), object("a/new", "", 1, 1),
		opened(object("b/twin", "", 1, 1)), opened(object("c/twin", "", 1, 1)),
		closed,
	})
	for _, c := range []struct{ namespace, label, boundUnder, want string }{
		{"a", "", "", "a/old"},
		{"a", "nobody", "", "a/old"},
		{"z", "twin", "", "b/twin"},
		{"a", "old", "a/new", "a/new"},
		{"z", "", "c/twin", "c/twin"},
		{"a", "new", "a/deleted", "a/new"},
		{"a", "closed", "e/closed", "a/old"},
		{"friend", "closed", "", "e/closed"},
		{"z", "", "", "<nil>"},
	} {
		pod := schedtest.Pod("pod", "", 1, 1)
		pod.Namespace = c.namespace
		pod.Labels[nameLabel] = c.label
		pod.Annotations[BoundKey] = c.boundUnder
		pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionTrue}}
		if got := fmt.Sprint(tree.ChargeOf(pod).Quota); got != c.want {
			t.Errorf("%+v counts against %s", c, got)
		}
	}
}

func TestAQuotaOnClaimsSaysThatItLimitsNothing(t *testing.T) {
	q := object("a/a", "", 1, 1)
	q.Spec.Max = sigs.Resources{"gpu.example.com.deviceclass.resource.k8s.io/devices": resource.MustParse("4")}
	got := newTree([]*Object{q}).All[0]
	if got.fault("a") != nil || !strings.Contains(fmt.Sprint(got.Mistake()), "use a ResourceQuota") {
		t.Error(got.fault("a"), got.Mistake())
	}
}

func TestTheAgentKnowsTheAnnotation(t *testing.T) { schedtest.AgentKnows(t, BoundKey, FromKey) }
