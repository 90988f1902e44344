package savings

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/headroom-dev/headroom/cli/remote"
	"github.com/headroom-dev/headroom/metrics/health"
)

// Fleet is all that an estimate goes by.
type Fleet struct {
	Nodes      []remote.Node
	Namespaces map[string]*corev1.Namespace
	// Histories is by node. It lacks those that could not be read, and HistoryErr is the first reason.
	Histories  map[string]health.Summary
	HistoryErr error
	// Volumes has the nodes that each claim's volume can reach, by NAMESPACE/NAME. Budgets is by namespace.
	Volumes map[string]*corev1.NodeSelector
	Budgets map[string][]Budget

	HasClusterAutoscaler bool
	AutoscalerFlags      remote.Flags
	NodePools            map[string]NodePool

	// unread says what else could not be read.
	unread []string
	pods   []*listedPod
	rules  map[string]*rules
}

// Read adds all else to the nodes. With an error it still returns the histories.
func Read(ctx context.Context, c *remote.Cluster, nodes []remote.Node) (*Fleet, error) {
	f := &Fleet{Nodes: nodes, Histories: map[string]health.Summary{}, Namespaces: map[string]*corev1.Namespace{}}
	f.readHistories(ctx, c)
	f.readObstacles(ctx, c)
	addNamespace := func(namespace *corev1.Namespace) { f.Namespaces[namespace.Name] = namespace }
	if err := remote.Each(ctx, c.CoreV1().Namespaces().List, metav1.ListOptions{}, addNamespace); err != nil {
		return f, fmt.Errorf("listing the namespaces: %w", err)
	}
	placed := metav1.ListOptions{FieldSelector: "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed"}
	if err := remote.Each(ctx, c.CoreV1().Pods(corev1.NamespaceAll).List, placed, f.Add); err != nil {
		return f, fmt.Errorf("listing the pods: %w", err)
	}
	return f, nil
}

func (f *Fleet) readObstacles(ctx context.Context, c *remote.Cluster) {
	note := func(what string, err error) {
		if err != nil && !apierrors.IsNotFound(err) {
			f.unread = append(f.unread, fmt.Sprintf("%s are not heeded, since they cannot be read: %v", what, err))
		}
	}
	all := metav1.ListOptions{}
	f.Volumes = map[string]*corev1.NodeSelector{}
	note("Volumes", remote.Each(ctx, c.CoreV1().PersistentVolumes().List, all, func(v *corev1.PersistentVolume) {
		if claim := v.Spec.ClaimRef; claim != nil && v.Spec.NodeAffinity != nil {
			f.Volumes[claim.Namespace+"/"+claim.Name] = v.Spec.NodeAffinity.Required
		}
	}))
	note("Disruption budgets", remote.Each(ctx, c.PolicyV1().PodDisruptionBudgets("").List, all, f.AddBudget))

	var err error
	f.AutoscalerFlags, f.HasClusterAutoscaler, err = c.ClusterAutoscaler(ctx)
	note("cluster-autoscaler's rules", err)
	resource := schema.GroupVersionResource{Group: "karpenter.sh", Version: "v1", Resource: "nodepools"}
	pools, err := remote.List[NodePool](ctx, c, resource, "")
	if hasKarpenter(f.Nodes) {
		note("NodePools", err)
	}
	f.NodePools = map[string]NodePool{}
	for _, pool := range pools {
		f.NodePools[pool.Metadata.Name] = pool
	}
}

func (f *Fleet) readHistories(ctx context.Context, c *remote.Cluster) {
	if !c.MayAskAgents(ctx) {
		f.HistoryErr = errors.New("that takes the Role headroom-records")
		return
	}
	var names []string
	for _, n := range f.Nodes {
		names = append(names, n.Name)
	}
	var replies []remote.Reply[health.Summary]
	if len(names) > 0 {
		replies, f.HistoryErr = c.Summaries(ctx, names...)
	}
	for _, reply := range replies {
		if reply.Err == nil {
			f.Histories[reply.Node] = reply.Answer
		} else {
			f.HistoryErr = cmp.Or(f.HistoryErr, fmt.Errorf("%s: %w", reply.Node, reply.Err))
		}
	}
}
