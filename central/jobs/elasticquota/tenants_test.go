package elasticquota

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corelisters "k8s.io/client-go/listers/core/v1"

	"github.com/headroom-dev/headroom/central/jobs"
	"github.com/headroom-dev/headroom/test/schedtest"
)

// newTree has the namespaces a and b accept the quotas of admin.
func newTree(objects []*Object) *Tree {
	accepting := func(name string) *corev1.Namespace {
		annotations := map[string]string{FromKey: "admin"}
		return &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: annotations}}
	}
	namespaces := schedtest.Lister(corelisters.NewNamespaceLister, accepting("a"), accepting("b"))
	return NewTree(objects, jobs.Grants{Namespaces: namespaces, Key: FromKey})
}

func opened(o *Object) *Object {
	o.Annotations = map[string]string{closedKey: "false"}
	return o
}

func listing(o *Object, namespaces string) *Object {
	o.Annotations = map[string]string{namespacesAnnotation: namespaces}
	return o
}

func parent(o *Object) *Object {
	o.Labels[isParentLabel] = "true"
	return o
}

func TestAQuotaIsClosedUnlessItIsOpened(t *testing.T) {
	tree := newTree([]*Object{
		object("bank/ledger", "", 1, 1), object("vault/ledger", "", 1, 1), object("bank/secret", "", 1, 1),
		listing(object("bank/shared", "", 1, 1), `["friend"]`), object("thief/shared", "", 1, 1),
		object("ci/own", "", 1, 1), opened(object("bank/public", "", 1, 1)),
	})
	_, missing := tree.Admit(Marks{namespace: "ci", named: "NAME"})
	for _, name := range []string{"ledger", "secret", "shared"} {
		m := Marks{namespace: "ci", named: name, boundUnder: "bank/" + name}
		if q, err := tree.Admit(m); fmt.Sprint(err) != strings.ReplaceAll(missing.Error(), "NAME", name) {
			t.Errorf("naming %s gave %v, %v, which is not what a missing quota gives", name, q, err)
		}
		if q := tree.Charged(m); fmt.Sprint(q) != "ci/own" {
			t.Errorf("a running pod that names %s counts against %v", name, q)
		}
	}
	for _, m := range []Marks{{namespace: "ci", named: "public"}, {namespace: "friend", named: "shared"}} {
		if q, err := tree.Admit(m); err != nil || q.Namespace != "bank" {
			t.Errorf("%+v gave %v, %v", m, q, err)
		}
	}
}

func TestAParentChoosesItsChildren(t *testing.T) {
	tree := newTree([]*Object{
		object("bank/ledger", "", 1, 1), object("ci/under-closed", "ledger", 1, 1),
		listing(object("bank/shared", "", 1, 1), `["ci"]`), object("ci/under-leaf", "shared", 1, 1),
		parent(listing(object("admin/teams", "hidden", 1, 1), `["ci"]`)), object("ci/team", "teams", 1, 1),
		object("admin/hidden", "nobody", 1, 1),
	})
	for _, name := range []string{"ledger", "shared"} {
		if _, err := tree.Admit(Marks{namespace: "bank", named: name}); err != nil {
			t.Errorf("another namespace's child has stopped the pods of %s: %v", name, err)
		}
	}
	for name, want := range map[string]string{
		"under-closed": "no ElasticQuota is named ledger",
		"under-leaf":   isParentLabel,
		"team":         "a quota above ci/team is invalid",
	} {
		q, err := tree.Admit(Marks{namespace: "ci", named: name})
		if said := fmt.Sprint(err, q.Mistake()); strings.Count(said, want) != 2 || strings.Contains(said, "hidden") {
			t.Errorf("%s gave %s", name, said)
		}
	}
	if q := tree.Charged(Marks{namespace: "ci", named: "team", boundUnder: "admin/teams"}); fmt.Sprint(q) != "ci/team" {
		t.Errorf("a pod has moved itself to %v", q)
	}
}

func TestANamespaceChoosesWhoseQuotasCoverIt(t *testing.T) {
	tree := newTree([]*Object{
		listing(object("thief/trap", "", 0, 0), `["ci", "bank"]`), object("ci/own", "", 1, 1),
		listing(object("thief/shared", "", 0, 0), `["a"]`), listing(object("admin/shared", "", 1, 1), `["a"]`),
	})
	for m, want := range map[Marks]string{
		{namespace: "ci"}: "ci/own", {namespace: "bank"}: "<nil>",
		{namespace: "a"}: "admin/shared", {namespace: "a", named: "shared"}: "admin/shared",
	} {
		if q, err := tree.Admit(m); fmt.Sprint(q) != want || err != nil {
			t.Errorf("%+v gave %v, %v", m, q, err)
		}
	}
	if mistake := tree.All[0].Mistake(); !strings.Contains(fmt.Sprint(mistake), "quotas-from") {
		t.Errorf("the quota that covers nothing says %v", mistake)
	}
}
