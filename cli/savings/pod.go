package savings

import (
	"cmp"
	"encoding/json"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	resourcehelper "k8s.io/component-helpers/resource"
	corehelpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/borrow"
	"github.com/headroom-dev/headroom/internal/workload"
)

// listedPod is what is kept of a Pod, of which there may be hundreds of thousands.
type listedPod struct {
	uid             types.UID
	namespace, node string
	workload        workload.Name
	// request is of ordinary capacity. devices holds its other resources, such as GPUs.
	request, borrowed workload.Amount
	devices           corev1.ResourceList
	rules             *rules
	// keeps has each way in which it can keep its node from being removed.
	keeps []obstacle
	// isPerNode is set for a DaemonSet's pod or a static one, and isBatch without regard to the options.
	isPerNode, isBatch bool
	// whyNot says why it could not borrow.
	whyNot string
}

// rules say where a pod may run. Pods with the same ones share them.
type rules struct {
	Selector    map[string]string
	Affinity    *corev1.NodeSelector
	Volumes     []*corev1.NodeSelector
	Tolerations []corev1.Toleration
	// StaysIn has the topology keys by which it is spread, or kept beside or from other pods.
	StaysIn []string
	// IsAlone is set if two pods of its workload cannot share a node.
	IsAlone bool
}

// Add takes a pod that has a node. The namespaces, the volumes and the budgets must be known by then.
func (f *Fleet) Add(p *corev1.Pod) {
	namespace := cmp.Or(f.Namespaces[p.Namespace], new(corev1.Namespace))
	requests := resourcehelper.PodRequests(p, resourcehelper.PodResourcesOptions{})
	owner := metav1.GetControllerOfNoCopy(p)
	listed := &listedPod{
		uid: p.UID, namespace: p.Namespace, node: p.Spec.NodeName, workload: workload.NameOf(p),
		request: workload.Native(requests), borrowed: workload.Lent(requests),
		isPerNode: owner != nil && (owner.Kind == "DaemonSet" || owner.Kind == "Node"),
	}
	f.pods = append(f.pods, listed)
	for _, name := range []corev1.ResourceName{
		corev1.ResourceCPU, corev1.ResourceMemory, api.BatchCPU, api.BatchMemory,
	} {
		delete(requests, name)
	}
	if len(requests) > 0 {
		listed.devices = requests
	}
	if listed.isPerNode {
		return
	}
	listed.rules = f.shared(f.rulesOf(p))
	listed.keeps = f.obstaclesOf(p)
	var classed workload.Pod
	_ = classed.Classify(p, namespace)
	// Its replacement would not have a node yet.
	unbound := *p
	unbound.Spec.NodeName = ""
	listed.whyNot = borrow.WhyNot(&unbound, namespace)
	isPlaceholder := p.Labels[workload.PlaceholderLabel] != ""
	listed.isBatch = !isPlaceholder && (listed.workload.IsJob() || classed.Batch() ||
		workload.RunsToCompletion(p) && borrow.WhyNotByNamespace(p) == "")
}

func (f *Fleet) shared(r rules) *rules {
	key, _ := json.Marshal(r)
	if f.rules == nil {
		f.rules = map[string]*rules{}
	}
	if f.rules[string(key)] == nil {
		f.rules[string(key)] = &r
	}
	return f.rules[string(key)]
}

func (f *Fleet) rulesOf(p *corev1.Pod) rules {
	r := rules{Selector: p.Spec.NodeSelector, Tolerations: p.Spec.Tolerations}
	affinity := cmp.Or(p.Spec.Affinity, new(corev1.Affinity))
	if affinity.NodeAffinity != nil {
		r.Affinity = affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	}
	antiAffinity := cmp.Or(affinity.PodAntiAffinity, new(corev1.PodAntiAffinity))
	apart := antiAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	r.IsAlone = len(apart) > 0 || slices.ContainsFunc(p.Spec.Containers, hasHostPort)
	for _, term := range apart {
		r.StaysIn = append(r.StaysIn, term.TopologyKey)
	}
	for _, spread := range p.Spec.TopologySpreadConstraints {
		if spread.WhenUnsatisfiable == corev1.DoNotSchedule {
			r.StaysIn = append(r.StaysIn, spread.TopologyKey)
		}
	}
	r.StaysIn = slices.DeleteFunc(r.StaysIn, func(key string) bool { return key == corev1.LabelHostname })
	together := cmp.Or(affinity.PodAffinity, new(corev1.PodAffinity))
	for _, term := range together.RequiredDuringSchedulingIgnoredDuringExecution {
		r.StaysIn = append(r.StaysIn, term.TopologyKey)
	}
	for _, volume := range p.Spec.Volumes {
		if claim := volume.PersistentVolumeClaim; claim != nil && f.Volumes[p.Namespace+"/"+claim.ClaimName] != nil {
			r.Volumes = append(r.Volumes, f.Volumes[p.Namespace+"/"+claim.ClaimName])
		}
	}
	return r
}

func hasHostPort(c corev1.Container) bool {
	return slices.ContainsFunc(c.Ports, func(port corev1.ContainerPort) bool { return port.HostPort != 0 })
}

// verdict is what rules say of a node.
type verdict int8

const (
	unknown verdict = iota
	admitted
	notSelected
	notTolerated
)

func keepsOff(t *corev1.Taint) bool { return t.Effect != corev1.TaintEffectPreferNoSchedule }

func (r *rules) judge(n *corev1.Node) verdict {
	selected, _ := nodeaffinity.NewRequiredNodeAffinity(r.Selector, &corev1.Affinity{
		NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: r.Affinity},
	}).Match(n)
	isElsewhere := func(volume *corev1.NodeSelector) bool {
		isHere, _ := corehelpers.MatchNodeSelectorTerms(n, volume)
		return !isHere
	}
	if !selected || n.Spec.Unschedulable || slices.ContainsFunc(r.Volumes, isElsewhere) {
		return notSelected
	}
	_, tainted := corehelpers.FindMatchingUntoleratedTaint(klog.Logger{}, n.Spec.Taints, r.Tolerations, keepsOff, true)
	if tainted {
		return notTolerated
	}
	return admitted
}
