package cleanup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/cli/remote"
	"github.com/headroom-dev/headroom/internal/borrow"
	"github.com/headroom-dev/headroom/internal/workload"
)

// lentResources lists the batch resources that our agent has put on a Node. It checks the field manager, because
// Koordinator and Volcano use the same resource names.
func lentResources(node *corev1.Node) (names []string) {
	for _, name := range []string{api.BatchCPU, api.BatchMemory} {
		if slices.ContainsFunc(node.ManagedFields, func(m metav1.ManagedFieldsEntry) bool {
			return m.Manager == remote.AgentName && manages(m, name)
		}) {
			names = append(names, name)
		}
	}
	return names
}

// withdraw sets the lent capacity to zero so that no more pods are admitted, evicts its pods, and then removes it.
func (c *Cleanup) withdraw(ctx context.Context, unreachable []string) error {
	nodes, err := c.Cluster.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	lending := sets.New[string]()
	for i := range nodes.Items {
		if node := &nodes.Items[i]; len(lentResources(node)) > 0 {
			lending.Insert(node.Name)
			if err := c.advertise(ctx, node.Name, lentResources(node), `"0"`); err != nil {
				return err
			}
		}
	}
	if err := c.drain(ctx, lending, unreachable); err != nil {
		return err
	}
	for i := range nodes.Items {
		node := &nodes.Items[i]
		names := lentResources(node)
		if _, has := node.Status.Capacity[api.GPUResource]; has && node.Labels[corev1.LabelOSStable] == "linux" {
			names = append(names, api.GPUResource)
		}
		if len(names) > 0 {
			c.tell(node.Name, "remove %s from the Node", strings.Join(names, ", "))
			if err := c.advertise(ctx, node.Name, names, "null"); err != nil {
				return err
			}
		}
	}
	return nil
}

// advertise sets some of a Node's resources to a JSON value; null removes them. It uses the agent's field manager,
// so that after an interrupted run the next one still recognises the resources as ours.
func (c *Cleanup) advertise(ctx context.Context, node string, names []string, value string) error {
	if c.DryRun {
		return nil
	}
	list := `{"` + strings.Join(names, `":`+value+`,"`) + `":` + value + `}`
	patch := fmt.Appendf(nil, `{"status":{"capacity":%s,"allocatable":%[1]s}}`, list)
	options := metav1.PatchOptions{FieldManager: remote.AgentName}
	_, err := c.Cluster.CoreV1().Nodes().Patch(ctx, node, types.MergePatchType, patch, options, "status")
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("changing the lent resources of %s: %w", node, err)
	}
	return nil
}

// borrowers lists the pods that run on the lent capacity of some nodes.
func (c *Cleanup) borrowers(ctx context.Context, nodes sets.Set[string]) (borrowers []*corev1.Pod, err error) {
	if len(nodes) == 0 {
		return nil, nil
	}
	const scheduledAndUnfinished = "status.phase!=Succeeded,status.phase!=Failed,spec.nodeName!="
	options := metav1.ListOptions{FieldSelector: scheduledAndUnfinished}
	err = remote.Each(ctx, c.Cluster.CoreV1().Pods("").List, options, func(pod *corev1.Pod) {
		if nodes.Has(pod.Spec.NodeName) && borrow.Amount(pod) != (workload.Amount{}) {
			borrowers = append(borrowers, pod)
		}
	})
	return borrowers, err
}

// drain evicts the pods that run on lent capacity, honouring disruption budgets, and waits for them to end. It does
// not wait for those on unreachable nodes, whose kubelets cannot end them.
func (c *Cleanup) drain(ctx context.Context, lending sets.Set[string], unreachable []string) error {
	reported := sets.New[types.UID]()
	return await(ctx, func() error {
		pods, err := c.borrowers(ctx, lending)
		if err != nil {
			return err
		}
		// A pod may have started since the first check.
		losses, err := c.losses(ctx, pods)
		if err != nil {
			return err
		}
		var remaining []error
		stays := func(pod *corev1.Pod, why error) {
			problem := fmt.Errorf("%s/%s is still on lent capacity: %w", pod.Namespace, pod.Name, why)
			remaining = append(remaining, problem)
		}
		for _, pod := range pods {
			if why := losses[pod.UID]; why != "" && !c.DryRun {
				stays(pod, errors.New(why))
				continue
			}
			if !reported.Has(pod.UID) {
				reported.Insert(pod.UID)
				c.tell(pod.Spec.NodeName, "evict %s/%s, which runs on lent capacity", pod.Namespace, pod.Name)
			}
			err := c.evict(ctx, pod)
			if !c.DryRun && (err != nil || !slices.Contains(unreachable, pod.Spec.NodeName)) {
				stays(pod, cmp.Or(err, errors.New("it is ending")))
			}
		}
		return errors.Join(remaining...)
	})
}

func (c *Cleanup) evict(ctx context.Context, pod *corev1.Pod) error {
	if c.DryRun || pod.DeletionTimestamp != nil {
		return nil
	}
	eviction := &policyv1.Eviction{
		ObjectMeta:    metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name},
		DeleteOptions: metav1.NewPreconditionDeleteOptions(string(pod.UID)),
	}
	// Without MaxRetries(0), the client would wait out a disruption budget's Retry-After, one pod at a time.
	err := c.Cluster.PolicyV1().RESTClient().Post().
		AbsPath("/api/v1/namespaces", pod.Namespace, "pods", pod.Name, "eviction").
		MaxRetries(0).Body(eviction).Do(ctx).Error()
	// After a conflict, the name is another pod's.
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
		return nil
	}
	return err
}
