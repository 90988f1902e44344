package savings

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/headroom-dev/headroom/cli/remote"
)

// docs/rollout/autoscalers.md says where in each autoscaler's source these rules come from.

// Autoscaler is what removes a node.
type Autoscaler string

// The autoscalers. With ByHand, an operator drains the nodes.
const (
	Karpenter         Autoscaler = "karpenter"
	ClusterAutoscaler Autoscaler = "cluster-autoscaler"
	ByHand            Autoscaler = "none"
)

// obstacle names a setting that keeps nodes.
type obstacle string

const (
	doNotDisrupt    obstacle = "the annotation karpenter.sh/do-not-disrupt"
	onlyWhenEmpty   obstacle = "a NodePool's consolidationPolicy: WhenEmpty"
	noConsolidation obstacle = "a NodePool's consolidateAfter: Never, or its disruption budget of 0"
	notInNodePool   obstacle = "nodes that are in no NodePool"
	noScaleDown     obstacle = "cluster-autoscaler's --scale-down-enabled=false, or a node's scale-down-disabled"
	notSafeToEvict  obstacle = "the annotation cluster-autoscaler.kubernetes.io/safe-to-evict: false"
	localStorage    obstacle = "cluster-autoscaler's --skip-nodes-with-local-storage"
	systemPods      obstacle = "cluster-autoscaler's --skip-nodes-with-system-pods"
	noController    obstacle = "pods that have no controller"
	spentBudget     obstacle = "PodDisruptionBudgets that allow no disruption"

	doNotDisruptKey  = "karpenter.sh/do-not-disrupt"
	autoscalerPrefix = "cluster-autoscaler.kubernetes.io/"
)

// NodePool is the part of Karpenter's that says whether its nodes go.
type NodePool struct {
	Metadata metav1.ObjectMeta `json:"metadata"`
	Spec     struct {
		Disruption struct {
			ConsolidationPolicy string       `json:"consolidationPolicy"`
			ConsolidateAfter    string       `json:"consolidateAfter"`
			Budgets             []poolBudget `json:"budgets"`
		} `json:"disruption"`
	} `json:"spec"`
}

type poolBudget struct {
	Nodes    string   `json:"nodes"`
	Schedule string   `json:"schedule"`
	Reasons  []string `json:"reasons"`
}

func (b poolBudget) stopsConsolidation() bool {
	return (b.Nodes == "0" || b.Nodes == "0%") && b.Schedule == "" &&
		(len(b.Reasons) == 0 || slices.Contains(b.Reasons, "Underutilized"))
}

func (f *Fleet) obstaclesOf(p *corev1.Pod) (all []obstacle) {
	var hasBudget, isSpent bool
	for _, budget := range f.Budgets[p.Namespace] {
		if budget.Selector.Matches(labels.Set(p.Labels)) {
			hasBudget = true
			isSpent = isSpent || budget.IsSpent
		}
	}
	safe := p.Annotations[autoscalerPrefix+"safe-to-evict"]
	safeVolumes := strings.Split(p.Annotations[autoscalerPrefix+"safe-to-evict-local-volumes"], ",")
	isLocal := func(v corev1.Volume) bool {
		isListed := slices.Contains(safeVolumes, v.Name)
		return !isListed && (v.HostPath != nil || v.EmptyDir != nil && v.EmptyDir.Medium != corev1.StorageMediumMemory)
	}
	add := func(o obstacle, applies bool) {
		if applies {
			all = append(all, o)
		}
	}
	add(spentBudget, isSpent)
	add(doNotDisrupt, p.Annotations[doNotDisruptKey] == "true")
	add(notSafeToEvict, safe == "false")
	add(noController, safe != "true" && metav1.GetControllerOfNoCopy(p) == nil)
	add(localStorage, safe != "true" && slices.ContainsFunc(p.Spec.Volumes, isLocal))
	add(systemPods, safe != "true" && p.Namespace == metav1.NamespaceSystem && !hasBudget)
	return all
}

// Budget is the part of a PodDisruptionBudget that matters here.
type Budget struct {
	Selector labels.Selector
	// IsSpent is set if it allows no disruption although all its pods are healthy.
	IsSpent bool
}

// AddBudget must come before the pods.
func (f *Fleet) AddBudget(b *policyv1.PodDisruptionBudget) {
	if f.Budgets == nil {
		f.Budgets = map[string][]Budget{}
	}
	if selector, err := metav1.LabelSelectorAsSelector(b.Spec.Selector); err == nil {
		isSpent := b.Status.DisruptionsAllowed == 0 && b.Status.DesiredHealthy >= b.Status.ExpectedPods
		f.Budgets[b.Namespace] = append(f.Budgets[b.Namespace], Budget{selector, isSpent})
	}
}

// scaler is how one node would be removed.
type scaler struct {
	Autoscaler
	// heeds has the pods' obstacles that it respects, and always those of the node itself.
	heeds, always []obstacle
	// threshold is the share of a node from which its requests keep it. It is zero if there is none.
	threshold float64
	onlyEmpty bool
}

func (s scaler) overThreshold() obstacle {
	return obstacle(fmt.Sprintf("cluster-autoscaler's --scale-down-utilization-threshold=%g", s.threshold))
}

// scalerOf takes the operator's choice, which is empty for what the cluster shows.
func (f *Fleet) scalerOf(n *corev1.Node, chosen Autoscaler, hasKarpenter bool) scaler {
	pool := n.Labels[remote.KarpenterPoolLabel]
	switch {
	case chosen == Karpenter || chosen == "" && pool != "":
		return karpenterFor(n, f.NodePools[pool])
	case chosen == ClusterAutoscaler || chosen == "" && f.HasClusterAutoscaler:
		return clusterAutoscalerFor(n, f.AutoscalerFlags)
	case chosen == "" && hasKarpenter:
		return scaler{Autoscaler: Karpenter, always: []obstacle{notInNodePool}}
	}
	return scaler{Autoscaler: ByHand, heeds: []obstacle{spentBudget, noController}}
}

func karpenterFor(n *corev1.Node, pool NodePool) scaler {
	disruption := pool.Spec.Disruption
	s := scaler{
		Autoscaler: Karpenter, heeds: []obstacle{spentBudget, doNotDisrupt},
		onlyEmpty: disruption.ConsolidationPolicy == "WhenEmpty",
	}
	if n.Annotations[doNotDisruptKey] == "true" {
		s.always = append(s.always, doNotDisrupt)
	}
	hasNoBudget := slices.ContainsFunc(disruption.Budgets, poolBudget.stopsConsolidation)
	if disruption.ConsolidateAfter == "Never" || hasNoBudget {
		s.always = append(s.always, noConsolidation)
	}
	return s
}

func clusterAutoscalerFor(n *corev1.Node, flags remote.Flags) scaler {
	isOn := func(name string) bool {
		text, _ := flags.Value(name)
		on, err := strconv.ParseBool(text)
		return on || err != nil
	}
	text, _ := flags.Value("scale-down-utilization-threshold")
	threshold, _ := strconv.ParseFloat(text, 64)
	s := scaler{
		Autoscaler: ClusterAutoscaler, heeds: []obstacle{spentBudget, notSafeToEvict, noController},
		threshold: cmp.Or(threshold, 0.5),
	}
	if isOn("skip-nodes-with-local-storage") {
		s.heeds = append(s.heeds, localStorage)
	}
	if isOn("skip-nodes-with-system-pods") {
		s.heeds = append(s.heeds, systemPods)
	}
	if !isOn("scale-down-enabled") || n.Annotations[autoscalerPrefix+"scale-down-disabled"] == "true" {
		s.always = append(s.always, noScaleDown)
	}
	return s
}

// obstacles lists what keeps a node with the pods that it has now. Batch work ends by itself, so it keeps none.
func (b *bin) obstacles() []obstacle {
	s := b.node.scaler
	all := slices.Clone(s.always)
	if s.threshold > 0 && shareOf(b.node.allocatable.Less(b.free), b.node.allocatable) >= s.threshold {
		all = append(all, s.overThreshold())
	}
	for _, p := range b.pods {
		if s.onlyEmpty && p.role != perNode {
			all = append(all, onlyWhenEmpty)
		}
		for _, o := range p.keeps {
			if p.role == service && slices.Contains(s.heeds, o) {
				all = append(all, o)
			}
		}
	}
	return all
}
