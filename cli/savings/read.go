package savings

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/headroom-dev/headroom/cli/remote"
	"github.com/headroom-dev/headroom/metrics/health"
)

// Read adds the nodes' histories, their pods and the namespaces. With an error it still returns the histories.
func Read(ctx context.Context, c *remote.Cluster, nodes []remote.Node) (Fleet, error) {
	fleet := Fleet{Nodes: nodes, Histories: map[string]health.Summary{}}
	fleet.readHistories(ctx, c)
	namespaces, err := c.CoreV1().Namespaces().List(ctx, metav1.ListOptions{})
	if err != nil {
		return fleet, fmt.Errorf("listing the namespaces: %w", err)
	}
	fleet.Namespaces = namespaces.Items
	const placed = "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed"
	options := metav1.ListOptions{FieldSelector: placed, Limit: 2000}
	for {
		page, err := c.CoreV1().Pods(corev1.NamespaceAll).List(ctx, options)
		if err != nil {
			return fleet, fmt.Errorf("listing the pods: %w", err)
		}
		for _, pod := range page.Items {
			pod.ManagedFields = nil
			pod.Status = corev1.PodStatus{}
			fleet.Pods = append(fleet.Pods, pod)
		}
		options.Continue = page.Continue
		if page.Continue == "" {
			return fleet, nil
		}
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
