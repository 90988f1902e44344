// Package resourcepolicy says which ResourcePolicy a pod follows, and which of its pools a node is in.
package resourcepolicy

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/headroom-dev/headroom/central/jobs"
	"github.com/headroom-dev/headroom/central/jobs/apis/alibaba"
	"github.com/headroom-dev/headroom/central/jobs/kinds"
)

// mostPools leaves the scheduler a rank for the nodes that are in none.
const mostPools = 998

// Object is a ResourcePolicy.
type Object = kinds.Object[alibaba.ResourcePolicySpec, alibaba.ResourcePolicyStatus]

// Policy is a ResourcePolicy with the result of validating it.
type Policy struct {
	*Object
	Problem error
}

// Policies holds each namespace's policies, the oldest first.
type Policies map[string][]*Policy

// New checks the objects, which it takes with the oldest first.
func New(objects []*Object) Policies {
	all := Policies{}
	for _, object := range objects {
		problem := cmp.Or(object.Err, checkSpec(&object.Spec))
		all[object.Namespace] = append(all[object.Namespace], &Policy{object, problem})
	}
	return all
}

func checkSpec(s *alibaba.ResourcePolicySpec) error {
	if len(s.Units) == 0 || len(s.Units) > mostPools {
		return fmt.Errorf("spec.units: it lists %d pools, and takes 1 to %d", len(s.Units), mostPools)
	}
	if _, err := labels.ValidatedSelectorFromSet(s.Selector); err != nil {
		return fmt.Errorf("spec.selector: %w", err)
	}
	for i, u := range s.Units {
		if _, err := labels.ValidatedSelectorFromSet(u.NodeSelector); err != nil {
			return fmt.Errorf("spec.units[%d].nodeSelector: %w", i, err)
		}
		shadows := func(earlier alibaba.Unit) bool { return matches(earlier.NodeSelector, u.NodeSelector) }
		if j := slices.IndexFunc(s.Units[:i], shadows); j >= 0 {
			return fmt.Errorf("spec.units[%d] can get no pod, since all its nodes are in spec.units[%d]", i, j)
		}
	}
	for _, key := range s.MatchLabelKeys {
		if mistakes := validation.IsQualifiedName(key); len(mistakes) > 0 {
			return fmt.Errorf("spec.matchLabelKeys: %.64q: %w", key, errors.New(mistakes[0]))
		}
	}
	return nil
}

func matches(selector labels.Set, have map[string]string) bool {
	for key, want := range selector {
		if got, found := have[key]; !found || got != want {
			return false
		}
	}
	return true
}

// Of returns the oldest policy that selects the pod, or nil.
func (all Policies) Of(pod *corev1.Pod) *Policy {
	for _, p := range all[pod.Namespace] {
		if matches(p.Spec.Selector, pod.Labels) && !jobs.Resident(pod) {
			return p
		}
	}
	return nil
}

// PoolOf returns the index of the first pool that selects the node, or -1.
func (p *Policy) PoolOf(node *corev1.Node) int {
	return slices.IndexFunc(p.Spec.Units, func(u alibaba.Unit) bool { return matches(u.NodeSelector, node.Labels) })
}

// PoolName returns a pool's name, or its selector if it has none.
func (p *Policy) PoolName(i int) string {
	u := p.Spec.Units[i]
	return cmp.Or(u.Name, u.NodeSelector.String(), "of all other nodes")
}

// CapKey identifies the pods that count together against one pool's max.
type CapKey struct {
	Policy *Policy
	// values joins the pods' values of the labels in matchLabelKeys.
	values string
	Pool   int
}

// CapKeyOf is the key under which a pod counts in a pool.
func (p *Policy) CapKeyOf(pod *corev1.Pod, pool int) CapKey {
	values := make([]string, len(p.Spec.MatchLabelKeys))
	for i, key := range p.Spec.MatchLabelKeys {
		values[i] = pod.Labels[key]
	}
	return CapKey{p, strings.Join(values, ","), pool}
}

// Counts counts pods by their CapKey.
type Counts map[CapKey]int32

// Add counts a pod on a node, or with -1 stops counting it.
func (counts Counts) Add(all Policies, pod *corev1.Pod, node *corev1.Node, n int32) {
	p := all.Of(pod)
	if p == nil || p.Spec.IgnorePreviousPod && pod.CreationTimestamp.Before(&p.CreationTimestamp) {
		return
	}
	ignoreTerminating := p.Spec.IgnoreTerminatingPod == nil || *p.Spec.IgnoreTerminatingPod
	if pod.DeletionTimestamp != nil && ignoreTerminating {
		return
	}
	key := p.CapKeyOf(pod, p.PoolOf(node))
	counts[key] += n
	if counts[key] == 0 {
		delete(counts, key)
	}
}
