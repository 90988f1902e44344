// Package podgroup reads a gang's settings and counts its members. docs/jobs/gangs.md has the rules.
package podgroup

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"

	"github.com/headroom-dev/headroom/central/jobs"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/tools/cache"

	"github.com/headroom-dev/headroom/central/jobs/apis/sigs"
	"github.com/headroom-dev/headroom/central/jobs/kinds"
)

const (
	minimumLabel      = "pod-group.scheduling.sigs.k8s.io/min-available"
	minimumAnnotation = "gang.scheduling.koordinator.sh/min-available"
	timeoutAnnotation = "gang.scheduling.koordinator.sh/waiting-time"
	groupsAnnotation  = "gang.scheduling.koordinator.sh/groups"
	preferredKey      = "headroom.dev/topology-preferred"
	requiredKey       = "headroom.dev/topology-required"
	// EvictAfterKey asks that a started gang be evicted once it has been below its minimum for a time.
	EvictAfterKey = "headroom.dev/evict-gang-after"

	// defaultTimeout leaves time to provision volumes.
	defaultTimeout = 10 * time.Minute
	maxKeys        = 8
)

// Object is a PodGroup.
type Object = kinds.Object[sigs.PodGroupSpec, sigs.PodGroupStatus]

// rawSpec is a gang's settings as text, before they are parsed.
type rawSpec struct{ minimum, timeout, evictAfter, groups, preferred, required string }

func rawSpecOf(m *metav1.ObjectMeta) rawSpec {
	a := m.Annotations
	return rawSpec{
		minimum:    cmp.Or(m.Labels[minimumLabel], a[minimumAnnotation]),
		timeout:    a[timeoutAnnotation],
		evictAfter: a[EvictAfterKey],
		groups:     a[groupsAnnotation],
		preferred:  a[preferredKey],
		required:   a[requiredKey],
	}
}

// Spec is a gang's settings.
type Spec struct {
	Minimum int
	// Resources must be free before the gang starts.
	Resources jobs.Amounts
	// Timeout is how long members may hold room before they are bound.
	Timeout time.Duration
	// EvictAfter is how long a started gang may stay below its minimum. Zero is for ever.
	EvictAfter time.Duration
	// Keys are the topology labels of nodes, narrowest first. If Required is set, the whole gang must fit in one domain
	// of one of them.
	Keys     []string
	Required bool
}

// ReadSpec takes each setting from the PodGroup, if there is one, and otherwise from the members that give it.
func ReadSpec(name cache.ObjectName, group *Object, members []*corev1.Pod) (Spec, error) {
	var raw rawSpec
	if group != nil {
		if group.Err != nil {
			return Spec{}, fmt.Errorf("its PodGroup cannot be read: %w", group.Err)
		}
		raw = rawSpecOf(&group.ObjectMeta)
		raw.minimum = strconv.Itoa(int(group.Spec.MinMember))
		if group.Spec.ScheduleTimeoutSeconds != 0 {
			raw.timeout = fmt.Sprint(group.Spec.ScheduleTimeoutSeconds, "s")
		}
	}
	newestFirst := slices.SortedStableFunc(slices.Values(members), func(a, b *corev1.Pod) int {
		return b.CreationTimestamp.Compare(a.CreationTimestamp.Time)
	})
	for _, s := range []setting{
		{"min-available", func(raw *rawSpec) *string { return &raw.minimum }},
		{timeoutAnnotation, func(raw *rawSpec) *string { return &raw.timeout }},
		{EvictAfterKey, func(raw *rawSpec) *string { return &raw.evictAfter }},
		{groupsAnnotation, func(raw *rawSpec) *string { return &raw.groups }},
		{preferredKey, func(raw *rawSpec) *string { return &raw.preferred }},
		{requiredKey, func(raw *rawSpec) *string { return &raw.required }},
	} {
		if err := s.fill(&raw, newestFirst); err != nil {
			return Spec{}, err
		}
	}
	s, err := raw.parse(name)
	if group != nil {
		s.Resources = jobs.AmountsOf(corev1.ResourceList(group.Spec.MinResources))
	}
	return s, err
}

type setting struct {
	name  string
	field func(*rawSpec) *string
}

// fill takes a missing setting from the newest member that gives it. A rollout changes settings, so members that have
// a node or are of another revision may differ.
func (s setting) fill(raw *rawSpec, newestFirst []*corev1.Pod) error {
	value := s.field(raw)
	if *value != "" {
		return nil
	}
	var from *corev1.Pod
	for _, pod := range newestFirst {
		switch given := *s.field(new(rawSpecOf(&pod.ObjectMeta))); {
		case given == "" || given == *value:
		case from == nil:
			*value = given
			from = pod
		case pod.Spec.NodeName == "" && from.Spec.NodeName == "" && revisionOf(pod) == revisionOf(from):
			return fmt.Errorf("its members disagree on %s: %s has %.64q, and %s has %.64q",
				s.name, from.Name, *value, pod.Name, given)
		}
	}
	return nil
}

func revisionOf(pod *corev1.Pod) string {
	return cmp.Or(pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey], pod.Labels[appsv1.ControllerRevisionHashLabelKey])
}

func (raw rawSpec) parse(name cache.ObjectName) (s Spec, err error) {
	if raw.minimum == "" {
		return s, fmt.Errorf("it waits for a PodGroup of that name (scheduling.x-k8s.io), or the label %s",
			minimumLabel)
	}
	s.Minimum, err = strconv.Atoi(raw.minimum)
	if err != nil || s.Minimum < 1 {
		return s, fmt.Errorf("its minimum, %.64q, is not a whole number above 0", raw.minimum)
	}
	s.Timeout, err = time.ParseDuration(cmp.Or(raw.timeout, defaultTimeout.String()))
	if err != nil || s.Timeout < time.Second {
		return s, fmt.Errorf("its time-out, %.64q, is not a duration of 1s or more", raw.timeout)
	}
	if raw.evictAfter != "" {
		s.EvictAfter, err = time.ParseDuration(strings.TrimSpace(raw.evictAfter))
		if err != nil || s.EvictAfter < time.Second {
			return s, fmt.Errorf("%s: %.64q is not a duration of 1s or more, such as 10m",
				EvictAfterKey, raw.evictAfter)
		}
	}
	var groups []string
	malformed := raw.groups != "" && json.Unmarshal([]byte(raw.groups), &groups) != nil
	if malformed || slices.ContainsFunc(groups, func(g string) bool { return g != name.String() }) {
		return s, fmt.Errorf("%s is not supported: make the gangs one", groupsAnnotation)
	}
	for _, list := range []struct{ key, text string }{{preferredKey, raw.preferred}, {requiredKey, raw.required}} {
		if list.text == "" {
			continue
		}
		for key := range strings.SplitSeq(list.text, ",") {
			key = strings.TrimSpace(key)
			if len(validation.IsQualifiedName(key)) > 0 {
				return s, fmt.Errorf("%s: %.64q is not a label key; list keys with commas between", list.key, key)
			}
			s.Keys = append(slices.DeleteFunc(s.Keys, func(earlier string) bool { return earlier == key }), key)
			if len(s.Keys) > maxKeys {
				return s, fmt.Errorf("%s: the most is %d keys", list.key, maxKeys)
			}
		}
	}
	s.Required = raw.required != ""
	return s, nil
}
