// Package remote is the command-line tool's link to a cluster: its API server, and through that, its agents.
package remote

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/headroom-dev/headroom/central/reports"
	"github.com/headroom-dev/headroom/internal/borrow"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/configtext"
	"github.com/headroom-dev/headroom/internal/workload"
)

const (
	// AgentName is the name of the DaemonSet, and the agents' field manager.
	AgentName = "headroom-agent"
	// AgentSelector matches the DaemonSet and its pods.
	AgentSelector = "app.kubernetes.io/name=" + AgentName

	defaultNamespace = "headroom-system"
)

// ErrNotInstalled means that the cluster does not have Headroom's resources.
var ErrNotInstalled = errors.New("the cluster has no Headroom CRDs; install the chart, or check --context")

// Cluster is a client for one cluster, with the caller's credentials.
type Cluster struct {
	kubernetes.Interface
	config *rest.Config
	// home is Headroom's namespace, and empty until it is known.
	home string
}

// New returns a client. home is Headroom's namespace; if it is empty, it is looked up when first needed.
func New(config *rest.Config, home string) (*Cluster, error) {
	config = rest.CopyConfig(config)
	// Few requests run at once, and the API server has its own fairness. A limit here would only delay long lists.
	config.QPS = -1
	client, err := kubernetes.NewForConfig(config)
	return &Cluster{Interface: client, config: config, home: home}, err
}

// Home is the namespace that the agents run in.
func (c *Cluster) Home(ctx context.Context) string {
	if c.home == "" {
		c.home = defaultNamespace
		// A caller who may not list across namespaces may still have access to the default one.
		found, err := c.AppsV1().DaemonSets("").List(ctx, metav1.ListOptions{LabelSelector: AgentSelector})
		if err == nil && len(found.Items) > 0 {
			c.home = found.Items[0].Namespace
		}
	}
	return c.home
}

// DaemonSet returns the agents' DaemonSet, or nil if it is not installed.
func (c *Cluster) DaemonSet(ctx context.Context) (*appsv1.DaemonSet, error) {
	set, err := c.AppsV1().DaemonSets(c.Home(ctx)).Get(ctx, AgentName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return set, nil
}

// Agents lists the agents' pods on one node or, if node is empty, on all.
func (c *Cluster) Agents(ctx context.Context, node string) ([]corev1.Pod, error) {
	options := metav1.ListOptions{LabelSelector: AgentSelector}
	if node != "" {
		options.FieldSelector = "spec.nodeName=" + node
	}
	list, err := c.CoreV1().Pods(c.Home(ctx)).List(ctx, options)
	if err != nil {
		return nil, fmt.Errorf("finding the agents: %w", err)
	}
	return list.Items, nil
}

// Unscheduled lists the pods of all namespaces that wait for a node.
func (c *Cluster) Unscheduled(ctx context.Context) ([]corev1.Pod, error) {
	pending := metav1.ListOptions{FieldSelector: "spec.nodeName=,status.phase=Pending"}
	pods, err := c.Pods(ctx, "", pending, func(*corev1.Pod) bool { return true })
	if err != nil {
		return nil, fmt.Errorf("listing the pending pods: %w", err)
	}
	return pods, nil
}

// IsRunning reports whether one of the chart's Deployments has a ready replica.
func (c *Cluster) IsRunning(ctx context.Context, name string) bool {
	deployment, err := c.AppsV1().Deployments(c.Home(ctx)).Get(ctx, name, metav1.GetOptions{})
	return err == nil && deployment.Status.ReadyReplicas > 0
}

// RunsController reports whether headroom-controller is ready, with one of its controllers on.
func (c *Cluster) RunsController(ctx context.Context, name string) bool {
	deployment, err := c.AppsV1().Deployments(c.Home(ctx)).Get(ctx, borrow.ControllerName, metav1.GetOptions{})
	if err != nil || deployment.Status.ReadyReplicas == 0 {
		return false
	}
	leavesItOut := func(arg string) bool {
		return strings.HasPrefix(arg, "--controllers=") && !strings.Contains(arg, name)
	}
	return !slices.ContainsFunc(deployment.Spec.Template.Spec.Containers[0].Args, leavesItOut)
}

// Node is a Node with its NodeMetric, which is nil if it has none.
type Node struct {
	*corev1.Node
	Report *api.NodeMetricStatus
}

// Nodes lists the nodes that match a label selector, sorted by name. If names are given, it lists only those.
func (c *Cluster) Nodes(ctx context.Context, selector string, names ...string) (nodes []Node, err error) {
	err = Each(ctx, c.CoreV1().Nodes().List, metav1.ListOptions{LabelSelector: selector}, func(node *corev1.Node) {
		// These are most of its size.
		node.Status.Images = nil
		if len(names) == 0 || slices.Contains(names, node.Name) {
			nodes = append(nodes, Node{Node: node})
		}
	})
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		if !slices.ContainsFunc(nodes, func(n Node) bool { return n.Name == name }) {
			return nil, fmt.Errorf("there is no node named %q", name)
		}
	}
	only := ""
	if len(names) == 1 {
		only = names[0]
	}
	all, err := c.Metrics(ctx, only)
	byName := map[string]*api.NodeMetricStatus{}
	for i := range all {
		if !all[i].Status.UpdateTime.IsZero() {
			byName[all[i].Name] = &all[i].Status
		}
	}
	for i := range nodes {
		nodes[i].Report = byName[nodes[i].Name]
	}
	slices.SortFunc(nodes, func(a, b Node) int { return strings.Compare(a.Name, b.Name) })
	return nodes, err
}

// Metrics lists one node's NodeMetric or, if node is empty, every node's.
func (c *Cluster) Metrics(ctx context.Context, node string) ([]api.NodeMetric, error) {
	return listReports[api.NodeMetric](ctx, c, "nodemetrics", node)
}

// Topologies lists every NodeTopology.
func (c *Cluster) Topologies(ctx context.Context) ([]api.NodeTopology, error) {
	return listReports[api.NodeTopology](ctx, c, "nodetopologies", "")
}

// listReports lists one of Headroom's custom resources, for one node or, if node is empty, for all.
func listReports[T api.NodeMetric | api.NodeTopology](
	ctx context.Context, c *Cluster, resource, node string,
) ([]T, error) {
	reports := schema.GroupVersionResource{Group: api.Group, Version: api.Version, Resource: resource}
	all, err := List[T](ctx, c, reports, node)
	if apierrors.IsNotFound(err) {
		return nil, ErrNotInstalled
	}
	return all, err
}

// List reads a custom resource page by page: the object with a name or, if that is empty, all.
func List[T any](ctx context.Context, c *Cluster, r schema.GroupVersionResource, name string) (all []T, err error) {
	resource := r.Resource
	for next := ""; ; {
		request := c.CoreV1().RESTClient().Get().AbsPath("/apis", r.Group, r.Version, resource).
			SetHeader("Accept", "application/json").Param("limit", "200").Param("continue", next)
		if name != "" {
			request = request.Param("fieldSelector", "metadata.name="+name)
		}
		result := request.Do(ctx)
		data, _ := result.Raw()
		if err := result.Error(); err != nil {
			return nil, fmt.Errorf("listing %s: %w", resource, err)
		}
		var page struct {
			Metadata metav1.ListMeta `json:"metadata"`
			Items    []T             `json:"items"`
		}
		if err := json.Unmarshal(data, &page); err != nil {
			return nil, fmt.Errorf("reading %s: %w", resource, err)
		}
		all = append(all, page.Items...)
		next = page.Metadata.Continue
		if next == "" {
			return all, nil
		}
	}
}

// Ready reports whether the node's Ready condition is true.
func (n Node) Ready() bool {
	return slices.ContainsFunc(n.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}

// Stale reports whether the node's last report is more than 3 minutes old, or in a large cluster as overdue.
func (n Node) Stale() bool {
	return n.Report != nil && time.Since(n.Report.UpdateTime.Time) > 3*time.Minute+reports.Slack(n.Report)
}

// Offer is what the node advertises of the lent resources.
func (n Node) Offer() workload.Amount { return workload.Lent(n.Status.Allocatable) }

// Borrowed is what the node's pods request of them, as of its last report.
func (n Node) Borrowed() workload.Amount {
	if n.Report == nil {
		return workload.Amount{}
	}
	// A node that does not lend advertises exactly what its pods request.
	if n.Report.Lending == nil {
		return n.Offer()
	}
	return workload.Native(corev1.ResourceList{
		corev1.ResourceCPU:    n.Report.Lending.CPU.Requested,
		corev1.ResourceMemory: n.Report.Lending.Memory.Requested,
	})
}

// FreeToLend is the part of the offer that no pod has taken.
func (n Node) FreeToLend() workload.Amount { return n.Offer().Less(n.Borrowed()) }

// Config returns the text of the configuration.
func (c *Cluster) Config(ctx context.Context) (string, error) {
	m, err := c.CoreV1().ConfigMaps(c.Home(ctx)).Get(ctx, api.ConfigMapName, metav1.GetOptions{})
	if err != nil {
		return "", fmt.Errorf("reading the configuration in the namespace %s: %w", c.Home(ctx), err)
	}
	return configtext.Of(m)
}

// PreferHome sets Headroom's namespace, unless it is already known.
func (c *Cluster) PreferHome(namespace string) { c.home = cmp.Or(c.home, namespace) }
