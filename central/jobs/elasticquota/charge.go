package elasticquota

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/central/jobs"
)

// BoundKey is the annotation that the scheduler sets as it binds a pod, to the NAMESPACE/NAME of its quota. So neither
// a new label nor a new quota takes a running pod off the quota that admitted it.
const BoundKey = "scheduler." + api.Group + "/quota"

// Marks is all of a pod that decides its quota.
type Marks struct{ namespace, named, boundUnder string }

// MarksOf ignores BoundKey on a pod that is not bound yet, since its owner has set it then.
func MarksOf(pod *corev1.Pod) Marks {
	m := Marks{namespace: pod.Namespace, named: pod.Labels[nameLabel]}
	if jobs.Has(pod, corev1.PodScheduled) {
		m.boundUnder = pod.Annotations[BoundKey]
	}
	return m
}

// Admit returns the quota of a pod that has no node yet, or nil if it has none. After an error the pod must wait.
func (t *Tree) Admit(m Marks) (q *Quota, err error) {
	switch defaults := t.byNamespace[m.namespace]; {
	case m.named != "":
		q, err = t.find(m.namespace, m.named)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", nameLabel, err)
		}
	case len(defaults) > 1:
		return nil, fmt.Errorf("the namespace has the quotas %v: name one with the label %s", defaults, nameLabel)
	case len(defaults) == 0:
		return nil, nil
	default:
		q = defaults[0]
	}
	if q.isParent() {
		return q, fmt.Errorf("quota %v is a parent, and takes no pods of its own", q)
	}
	return q, q.fault(m.namespace)
}

// Charged returns the quota that a pod with a node counts against. Where Admit would refuse the pod, that is the oldest
// that could be meant. It is nil only if neither the pod nor its namespace has any.
func (t *Tree) Charged(m Marks) *Quota {
	// A pod's owner can write both marks. Another namespace's parent is open only for the sake of its children.
	takesPod := func(q *Quota) bool {
		return q.Namespace == m.namespace || q.OpenTo(m.namespace) && !q.isLabelledParent()
	}
	where, name, _ := strings.Cut(m.boundUnder, "/")
	for _, q := range t.byName[name] {
		if q.Namespace == where && takesPod(q) {
			return q
		}
	}
	for _, q := range t.candidates(m.namespace, m.named) {
		if takesPod(q) {
			return q
		}
	}
	if defaults := t.byNamespace[m.namespace]; len(defaults) > 0 {
		return defaults[0]
	}
	return nil
}

// Charge is a pod's requests, and the quota that they count against.
type Charge struct {
	Pod     *corev1.Pod
	Quota   *Quota
	Request jobs.Amounts
	// Shielded is set if the pod asks never to be reclaimed.
	Shielded bool
}

// ChargeOf has a nil Quota for a pod that counts against none. DaemonSet and static pods never count, since they have
// no choice of node.
func (t *Tree) ChargeOf(pod *corev1.Pod) Charge {
	if q := t.Charged(MarksOf(pod)); q != nil && !jobs.Resident(pod) {
		return Charge{pod, q, jobs.RequestOf(pod), pod.Labels[PreemptibleLabel] == "false"}
	}
	return Charge{Pod: pod}
}

// Usage holds an amount for each resource that each quota names. A parent's includes its children's.
type Usage map[Key]int64

// Key is one sum of a Usage.
type Key struct {
	quota    *Quota
	resource corev1.ResourceName
	shielded bool
}

// Key is that of all of a quota's pods.
func (q *Quota) Key(resource corev1.ResourceName) Key { return Key{q, resource, false} }

// ShieldedKey is that of its shielded pods alone.
func (q *Quota) ShieldedKey(resource corev1.ResourceName) Key { return Key{q, resource, true} }

// Add counts a charge, or with a sign of -1 stops counting it.
func (u Usage) Add(c Charge, sign int64) {
	for q := c.Quota; q != nil; q = q.Parent {
		for name := range q.Min {
			n := c.Request[name]
			if n != 0 {
				u[q.Key(name)] += sign * n
			}
			if n != 0 && c.Shielded {
				u[q.ShieldedKey(name)] += sign * n
			}
		}
	}
}
