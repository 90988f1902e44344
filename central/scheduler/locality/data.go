package locality

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	fwk "k8s.io/kube-scheduler/framework"
	"sigs.k8s.io/yaml"

	"github.com/headroom-dev/headroom/central/jobs"
)

// dataKey is the annotation that says where a pod's data is.
const dataKey = "headroom.dev/data"

// data is the parsed dataKey annotation: the pods and volumes that hold a pod's data.
type data struct {
	// Namespace is that of the pods and the claims.
	Namespace string   `json:"namespace"`
	Pods      []string `json:"pods"`
	Selector  string   `json:"selector"`
	Claims    []string `json:"claims"`
	Volumes   []string `json:"volumes"`

	selector labels.Selector
}

func parseData(pod *corev1.Pod) (d data, err error) {
	text := pod.Annotations[dataKey]
	// No name or selector has a star, and YAML's aliases could expand to gigabytes.
	if strings.Contains(text, "*") {
		return d, errors.New(dataKey + " takes no wildcards and no YAML aliases")
	}
	err = yaml.UnmarshalStrict([]byte(text), &d)
	if err != nil {
		return d, fmt.Errorf("%s takes the lists pods, claims and volumes, a selector and a namespace: %w",
			dataKey, err)
	}
	d.selector, err = labels.Parse(d.Selector)
	if err != nil {
		return d, fmt.Errorf("%s: selector: %w", dataKey, err)
	}
	if d.selector.Empty() {
		// An empty selector counts as absent, although in Kubernetes it would match every pod.
		d.Selector = ""
		d.selector = labels.Nothing()
	}
	if len(d.Pods)+len(d.Claims)+len(d.Volumes)+len(d.Selector) == 0 {
		return d, errors.New(dataKey + " needs pods, a selector, claims or volumes")
	}
	d.Namespace = cmp.Or(d.Namespace, pod.Namespace)
	return d, nil
}

// locator finds the nodes of the pods and volumes that hold data.
type locator struct {
	pods       corelisters.PodLister
	claims     corelisters.PersistentVolumeClaimLister
	volumes    corelisters.PersistentVolumeLister
	visibility jobs.Grants
}

func (l locator) isVisible(object metav1.Object, to string) bool {
	return l.visibility.Allows(object.GetNamespace(), to) ||
		jobs.Includes(object.GetAnnotations()[jobs.VisibleToKey], to)
}

// volumeIsVisible goes by the claim that a volume is bound to. One with no claim is no tenant's.
func (l locator) volumeIsVisible(v *corev1.PersistentVolume, to string) bool {
	if v.Spec.ClaimRef == nil || l.visibility.Allows(v.Spec.ClaimRef.Namespace, to) {
		return true
	}
	claim, err := l.claims.PersistentVolumeClaims(v.Spec.ClaimRef.Namespace).Get(v.Spec.ClaimRef.Name)
	return err == nil && l.isVisible(claim, to)
}

// locate returns the nodes that have some of the data, and describes the pods and volumes that have no known node.
// What is hidden from the viewer, a namespace, counts as missing.
func (l locator) locate(d data, viewer string, nodes []fwk.NodeInfo) (found []*corev1.Node, missing []string) {
	names := sets.New[string]()
	placed := func(pod *corev1.Pod) bool {
		return pod != nil && pod.Spec.NodeName != "" && pod.DeletionTimestamp == nil && l.isVisible(pod, viewer)
	}
	if d.Selector != "" {
		selected, _ := l.pods.Pods(d.Namespace).List(d.selector)
		for _, pod := range selected {
			if placed(pod) {
				names.Insert(pod.Spec.NodeName)
			}
		}
		if len(names) == 0 {
			missing = append(missing, "the pods with "+d.Selector)
		}
	}
	for _, name := range d.Pods {
		if pod, _ := l.pods.Pods(d.Namespace).Get(name); placed(pod) {
			names.Insert(pod.Spec.NodeName)
		} else {
			missing = append(missing, "the pod "+name)
		}
	}

	var affinities []*nodeaffinity.LazyErrorNodeSelector
	follow := func(volume, description string) {
		v, err := l.volumes.Get(volume)
		if err == nil && l.volumeIsVisible(v, viewer) &&
			v.Spec.NodeAffinity != nil && v.Spec.NodeAffinity.Required != nil {
			affinities = append(affinities, nodeaffinity.NewLazyErrorNodeSelector(v.Spec.NodeAffinity.Required))
		} else {
			missing = append(missing, description)
		}
	}
	for _, name := range d.Volumes {
		follow(name, "the volume "+name)
	}
	for _, name := range d.Claims {
		var volume string
		claim, err := l.claims.PersistentVolumeClaims(d.Namespace).Get(name)
		if err == nil && l.isVisible(claim, viewer) {
			volume = claim.Spec.VolumeName
		}
		follow(volume, "the claim "+name)
	}

	for _, info := range nodes {
		has := names.Has(info.Node().Name)
		for i := 0; !has && i < len(affinities); i++ {
			has, _ = affinities[i].Match(info.Node())
		}
		if has {
			found = append(found, info.Node())
		}
	}
	return found, missing
}
