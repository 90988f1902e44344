// Package elasticquota joins the ElasticQuotas into a tree, and says which one a pod counts against.
// docs/jobs/quotas.md has the rules.
package elasticquota

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/central/jobs"

	corev1 "k8s.io/api/core/v1"

	"github.com/headroom-dev/headroom/central/jobs/apis/sigs"
	"github.com/headroom-dev/headroom/central/jobs/kinds"
)

// These names are Koordinator's.
const (
	nameLabel            = "quota.scheduling.koordinator.sh/name"
	parentLabel          = "quota.scheduling.koordinator.sh/parent"
	isParentLabel        = "quota.scheduling.koordinator.sh/is-parent"
	namespacesAnnotation = "quota.scheduling.koordinator.sh/namespaces"
	rootName             = "koordinator-root-quota"

	// PreemptibleLabel is "false" on a pod that asks never to be reclaimed.
	PreemptibleLabel = "quota.scheduling.koordinator.sh/preemptible"
)

const (
	// closedKey is "false" on a quota that every namespace may name.
	closedKey = api.Group + "/closed"
	// FromKey is a Namespace's list of the other namespaces whose quotas may be the default for its pods.
	FromKey = "scheduler." + api.Group + "/quotas-from"
)

// Object is an ElasticQuota.
type Object = kinds.Object[sigs.ElasticQuotaSpec, sigs.ElasticQuotaStatus]

// Quota is an ElasticQuota in its tree. It is never changed once the tree is made.
type Quota struct {
	*Object
	// Min has every resource that the quota names, and Max those that it limits.
	Min, Max jobs.Amounts
	Parent   *Quota
	children []*Quota
	// namespaces are those that its annotation lists.
	namespaces []string
	// A problem keeps the quota's pods Pending. A warning only shows in its status.
	problem, warning error
}

func (q *Quota) String() string { return q.Namespace + "/" + q.Name }

func (q *Quota) isParent() bool { return len(q.children) > 0 || q.isLabelledParent() }

func (q *Quota) isLabelledParent() bool { return q.Labels[isParentLabel] == "true" }

// OpenTo reports whether a namespace may name the quota, and be told its name and its figures.
func (q *Quota) OpenTo(namespace string) bool {
	return q.Namespace == namespace || slices.Contains(q.namespaces, namespace) || q.Annotations[closedKey] == "false"
}

// OnlyCapsPods reports whether the resource is the pod count, with no minimum. Treating that as a minimum of 0 would
// make every pod a borrower.
func (q *Quota) OnlyCapsPods(name corev1.ResourceName) bool {
	return name == corev1.ResourcePods && q.Min[name] == 0
}

// Under reports whether the quota is the other, or below it.
func (q *Quota) Under(other *Quota) bool {
	for q != nil && q != other {
		q = q.Parent
	}
	return q != nil
}

// Tree is all the quotas.
type Tree struct {
	All    []*Quota
	byName map[string][]*Quota
	// byNamespace lists the quotas that a namespace's pods are charged to by default. More than one is an error.
	byNamespace map[string][]*Quota
	accepted    jobs.Grants
}

// NewTree takes the objects with the oldest first, and the Namespaces' FromKey.
func NewTree(objects []*Object, accepted jobs.Grants) *Tree {
	t := &Tree{byName: map[string][]*Quota{}, byNamespace: map[string][]*Quota{}, accepted: accepted}
	for _, object := range objects {
		q := &Quota{
			Object: object,
			Min:    jobs.AmountsOf(corev1.ResourceList(object.Spec.Min)),
			Max:    jobs.AmountsOf(corev1.ResourceList(object.Spec.Max)),
		}
		q.problem = cmp.Or(object.Err, check(q.Min, "spec.min"), check(q.Max, "spec.max"), q.readNamespaces())
		for _, name := range q.Max.Names() {
			if _, given := q.Min[name]; !given {
				q.Min[name] = 0
			}
			if q.Min[name] > q.Max[name] && q.problem == nil {
				q.problem = fmt.Errorf("spec.min: %v of %s is above spec.max, which is %v",
					jobs.Quantity(name, q.Min[name]), name, jobs.Quantity(name, q.Max[name]))
			}
		}
		t.All = append(t.All, q)
		t.byName[q.Name] = append(t.byName[q.Name], q)
	}
	for _, q := range t.All {
		q.problem = cmp.Or(q.problem, t.link(q))
	}
	for _, q := range t.All {
		q.warning = cmp.Or(q.overcommitted(), q.namesClaims())
	}
	t.assignNamespaces()
	return t
}

func (q *Quota) readNamespaces() error {
	if text := q.Annotations[namespacesAnnotation]; text != "" && json.Unmarshal([]byte(text), &q.namespaces) != nil {
		return errors.New(namespacesAnnotation + ` is not a JSON list, such as ["a", "b"]`)
	}
	return nil
}

// link attaches a quota to its parent. It fails if the parent is not found, or if that would form a cycle.
func (t *Tree) link(q *Quota) error {
	name := q.Labels[parentLabel]
	if name == "" || name == rootName {
		return nil
	}
	parent, err := t.find(q.Namespace, name)
	if err != nil {
		return fmt.Errorf("its parent: %w", err)
	}
	// Otherwise a child could turn another team's quota into a parent, which takes no pods.
	if parent.Namespace != q.Namespace && !parent.isLabelledParent() {
		return fmt.Errorf("its parent %v is in another namespace, so it needs the label %s=true", parent, isParentLabel)
	}
	if parent.Under(q) {
		cycle := []string{q.Name}
		for above := parent; above != nil; above = above.Parent {
			if above.OpenTo(q.Namespace) {
				cycle = append(cycle, above.Name)
			} else {
				cycle = append(cycle, "...")
			}
		}
		return fmt.Errorf("its parents form a cycle: %s", strings.Join(cycle, " -> "))
	}
	q.Parent = parent
	parent.children = append(parent.children, q)
	return nil
}

// candidates lists the quotas that a namespace could mean by a name: its own, or else those of the namespaces that it
// accepts, or else any that are open to it. So a stranger's namesake cannot get in its way.
func (t *Tree) candidates(namespace, name string) []*Quota {
	var accepted, open []*Quota
	for _, q := range t.byName[name] {
		switch {
		case q.Namespace == namespace:
			return []*Quota{q}
		case !q.OpenTo(namespace):
		case t.accepted.Allows(namespace, q.Namespace):
			accepted = append(accepted, q)
		default:
			open = append(open, q)
		}
	}
	if len(accepted) > 0 {
		return accepted
	}
	return open
}

// find does not tell a closed quota from a missing one.
func (t *Tree) find(namespace, name string) (*Quota, error) {
	switch named := t.candidates(namespace, name); len(named) {
	case 0:
		return nil, fmt.Errorf("no ElasticQuota is named %s and open to the namespace %s", name, namespace)
	case 1:
		return named[0], nil
	default:
		return nil, fmt.Errorf("the name %s could mean any of %v", name, named)
	}
}

func (q *Quota) overcommitted() error {
	for _, name := range q.Min.Names() {
		var sum int64
		for _, child := range q.children {
			sum = min(sum+child.Min[name], jobs.MaxAmount)
		}
		if sum > q.Min[name] {
			return fmt.Errorf("its children's minimums of %s add up to %v, above its own %v, so not all can be kept",
				name, jobs.Quantity(name, sum), jobs.Quantity(name, q.Min[name]))
		}
	}
	return nil
}

// assignNamespaces gives each namespace its default quota: the one in it that has the namespace's name, or else one
// whose annotation lists it and whose namespace it accepts, or else one that is in it and lists no namespaces.
func (t *Tree) assignNamespaces() {
	named := map[string][]*Quota{}
	listing := map[string][]*Quota{}
	inside := map[string][]*Quota{}
	for _, q := range t.All {
		if q.isParent() {
			continue
		}
		for _, namespace := range slices.Compact(slices.Sorted(slices.Values(q.namespaces))) {
			if t.accepted.Allows(namespace, q.Namespace) {
				listing[namespace] = append(listing[namespace], q)
			} else if q.warning == nil {
				q.warning = fmt.Errorf("it is not the default for the namespace %.63q, whose annotation %s lacks %s",
					namespace, FromKey, q.Namespace)
			}
		}
		if q.Name == q.Namespace {
			named[q.Namespace] = []*Quota{q}
		} else if len(q.namespaces) == 0 {
			inside[q.Namespace] = append(inside[q.Namespace], q)
		}
	}
	for _, rule := range []map[string][]*Quota{inside, listing, named} {
		for namespace, quotas := range rule {
			t.byNamespace[namespace] = quotas
		}
	}
}

// fault returns the problem of the quota, or of its nearest ancestor that has one, as a namespace may be told it.
func (q *Quota) fault(namespace string) error {
	for above := q; above != nil; above = above.Parent {
		switch {
		case above.problem == nil:
		case above.OpenTo(namespace):
			return fmt.Errorf("quota %v is invalid: %w", above, above.problem)
		default:
			return fmt.Errorf("a quota above %v is invalid", q)
		}
	}
	return nil
}

// Mistake is what the quota's Valid condition says, or nil.
func (q *Quota) Mistake() error { return cmp.Or(q.problem, q.fault(q.Namespace), q.warning) }

// namesClaims catches ResourceQuota's name for the devices of ResourceClaims.
func (q *Quota) namesClaims() error {
	for _, name := range q.Min.Names() {
		if strings.HasSuffix(string(name), corev1.ResourceClaimsPerClass) {
			return fmt.Errorf("%s limits nothing, as claims are not counted: use a ResourceQuota for it", name)
		}
	}
	return nil
}

// check catches a name that no pod can request, which would limit nothing.
func check(a jobs.Amounts, field string) error {
	for _, name := range a.Names() {
		builtIn := slices.Contains([]corev1.ResourceName{
			corev1.ResourceCPU, corev1.ResourceMemory, corev1.ResourceEphemeralStorage, corev1.ResourcePods,
		}, name)
		switch text := string(name); {
		case strings.HasPrefix(text, "requests.") || strings.HasPrefix(text, "limits."):
			return fmt.Errorf("%s: %s is a ResourceQuota's name; "+
				"give the resource alone, and its requests are counted", field, name)
		case !builtIn && !strings.Contains(text, "/") && !strings.HasPrefix(text, corev1.ResourceHugePagesPrefix):
			return fmt.Errorf("%s: %s is not a resource that a pod can request", field, name)
		case a[name] < 0:
			return fmt.Errorf("%s: %s is below zero", field, name)
		}
	}
	return nil
}
