package fallback

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/headroom-dev/headroom/internal/workload"
)

// A placeholder and its borrower take a pod slot each, and the scheduler gives any free one to a placeholder first.
// So placeholders could fill a node, and keep all their borrowers out.

// crowdedLabel is on a placeholder whose node is short of slots, until its borrower has come. It keeps its namespace's
// other placeholders away.
const crowdedLabel = "placeholder.headroom.dev/crowded"

func avoidCrowdedNodes(spec *corev1.PodSpec) {
	spec.Affinity = cmp.Or(spec.Affinity, new(corev1.Affinity))
	apart := cmp.Or(spec.Affinity.PodAntiAffinity, new(corev1.PodAntiAffinity))
	spec.Affinity.PodAntiAffinity = apart
	apart.RequiredDuringSchedulingIgnoredDuringExecution = []corev1.PodAffinityTerm{{
		TopologyKey:   corev1.LabelHostname,
		LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{crowdedLabel: "true"}},
	}}
}

func isCrowded(placeholder *corev1.Pod) bool { return placeholder.Labels[crowdedLabel] != "" }

// claimSlot reports whether a placeholder that has just found a node stays there. If the node lacks a slot for each
// borrower that is to come, the placeholder is deleted, unless it is its namespace's only one that waits.
func (c *controller) claimSlot(ctx context.Context, placeholder *corev1.Pod) (stays bool, err error) {
	if isCrowded(placeholder) {
		return true, nil
	}
	waiting, free, err := c.slotsOn(ctx, placeholder.Spec.NodeName)
	if err != nil || len(waiting) <= free {
		return err == nil, err
	}
	others := slices.DeleteFunc(waiting, func(other *corev1.Pod) bool {
		return other.Namespace != placeholder.Namespace || other.UID == placeholder.UID
	})
	if len(others) == 0 {
		return true, c.setCrowded(ctx, placeholder, true)
	}
	if !slices.ContainsFunc(others, isCrowded) {
		if err := c.setCrowded(ctx, others[0], true); err != nil {
			return false, err
		}
	}
	return false, c.remove(ctx, placeholder)
}

// slotsOn asks the API server, since the caches have only some of a node's pods.
func (c *controller) slotsOn(ctx context.Context, name string) (waiting []*corev1.Pod, free int, err error) {
	node, err := c.nodes.Get(name)
	if err != nil {
		return nil, 0, err
	}
	list, err := c.Client.CoreV1().Pods(metav1.NamespaceAll).
		List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=" + name, ResourceVersion: "0"})
	if err != nil {
		return nil, 0, err
	}
	present := sets.New[types.UID]()
	free = int(node.Status.Allocatable.Pods().Value())
	for i := range list.Items {
		pod := &list.Items[i]
		present.Insert(pod.UID)
		if pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed {
			continue
		}
		free--
		if pod.Labels[workload.PlaceholderLabel] != "" {
			waiting = append(waiting, pod)
		}
	}
	hasCome := func(pod *corev1.Pod) bool { return present.Has(types.UID(pod.Labels[workload.PlaceholderLabel])) }
	return slices.DeleteFunc(waiting, hasCome), free, nil
}

func (c *controller) setCrowded(ctx context.Context, placeholder *corev1.Pod, crowded bool) error {
	value := "null"
	if crowded {
		value = `"true"`
	}
	const format = `{"metadata":{"uid":%q,"labels":{%q:%s}}}`
	return c.patch(ctx, placeholder, fmt.Appendf(nil, format, placeholder.UID, crowdedLabel, value))
}
