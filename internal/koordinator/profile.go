package koordinator

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/headroom-dev/headroom/api"
)

// The kind that mutates pods in Koordinator, and where the API server lists it.
const (
	ProfileKind  = "ClusterColocationProfile"
	ProfilesPath = "/apis/config.koordinator.sh/v1alpha1/clustercolocationprofiles"
)

// Profile is a ClusterColocationProfile.
type Profile struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              profileSpec `json:"spec"`
}

type profileSpec struct {
	NamespaceSelector *metav1.LabelSelector `json:"namespaceSelector"`
	Selector          *metav1.LabelSelector `json:"selector"`
	QoSClass          string                `json:"qosClass"`
	PriorityClassName string                `json:"priorityClassName"`
	SchedulerName     string                `json:"schedulerName"`
	Probability       *intstr.IntOrString   `json:"probability"`

	// others names the rest of its fields, such as labels and patch. They matter only by being there.
	others []string
}

// UnmarshalJSON reads the keys in any letter case, and keeps the names of those that it has no field for.
func (s *profileSpec) UnmarshalJSON(text []byte) error {
	all, err := members(text)
	if err != nil {
		return err
	}
	known := []string{"namespaceSelector", "selector", "qosClass", "priorityClassName", "schedulerName", "probability"}
	for _, m := range all {
		if !slices.ContainsFunc(known, m.is) && string(m.value) != "null" {
			s.others = append(s.others, m.key)
		}
	}
	type withoutThisMethod profileSpec
	return json.Unmarshal(text, (*withoutThisMethod)(s))
}

// Notes says which label replaces the profile and where it goes, and what has no equivalent.
func (p Profile) Notes() (notes []string) {
	note := func(format string, args ...any) {
		notes = append(notes, ProfileKind+" "+p.Name+": "+fmt.Sprintf(format, args...))
	}
	namespaces := selectorText(p.Spec.NamespaceSelector)
	pods := selectorText(p.Spec.Selector)
	switch label := p.label(); {
	case label == "":
		note("it sets no class, so no label replaces it")
	case pods != "" && namespaces != "":
		note("add the label %s to the pod templates that match %s, in the namespaces that match %s",
			label, pods, namespaces)
	case pods != "":
		note("add the label %s to the pod templates that match %s", label, pods)
	case namespaces != "":
		note("run: kubectl label namespaces --selector '%s' %s", namespaces, label)
	default:
		note("it matches every pod; add the label %s to each namespace that needs it", label)
	}
	if p.Spec.PriorityClassName == "koord-mid" {
		note("Headroom has no mid tier, so these pods use ordinary capacity")
	}
	if lost := p.withoutEquivalent(); len(lost) > 0 {
		note("no label does what these do, so put their effect in the manifests: %s", strings.Join(lost, ", "))
	}
	return notes
}

func selectorText(selector *metav1.LabelSelector) string {
	if selector == nil || len(selector.MatchLabels)+len(selector.MatchExpressions) == 0 {
		return ""
	}
	return metav1.FormatLabelSelector(selector)
}

// label follows Koordinator's webhook, which moves resources for the batch priority, or for BE with no other.
func (p Profile) label() string {
	priority := p.Spec.PriorityClassName
	otherTier := slices.Contains([]string{"koord-prod", "koord-mid", "koord-free"}, priority)
	_, keepsResources := p.Annotations["config.koordinator.sh/skip-update-resources"]
	if !keepsResources && (priority == "koord-batch" || p.Spec.QoSClass == "BE" && !otherTier) {
		return api.BorrowKey + "=true"
	}
	var pod corev1.Pod
	pod.Labels = map[string]string{qosClassLabel: p.Spec.QoSClass}
	pod.Spec.PriorityClassName = priority
	// An unknown qosClass gives the class none.
	translated, _ := Translate(&pod)
	if class := translated.Annotations[api.ClassKey]; class != "" {
		return api.ClassKey + "=" + class
	}
	return ""
}

func (p Profile) withoutEquivalent() (fields []string) {
	spec := p.Spec
	always := spec.Probability == nil || strings.TrimSuffix(spec.Probability.String(), "%") == "100"
	for _, field := range []struct {
		name string
		set  bool
	}{
		{"probability", !always},
		{"priorityClassName", spec.PriorityClassName != "" && !strings.HasPrefix(spec.PriorityClassName, "koord-")},
		{"schedulerName", spec.SchedulerName != "" && spec.SchedulerName != "koord-scheduler"},
	} {
		if field.set {
			fields = append(fields, field.name)
		}
	}
	return append(fields, spec.others...)
}
