// Package poolcosts sets each pod's pod-deletion-cost, so that a ReplicaSet scales down the last of a ResourcePolicy's
// pools first. It also writes each policy's status.
package poolcosts

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/headroom-dev/headroom/central/controller/work"
	"github.com/headroom-dev/headroom/central/jobs"
	"github.com/headroom-dev/headroom/central/jobs/apis/alibaba"
	"github.com/headroom-dev/headroom/central/jobs/kinds"
	"github.com/headroom-dev/headroom/central/jobs/resourcepolicy"
	"github.com/headroom-dev/headroom/internal/marks"
)

const byNode = "node"

type controller struct {
	work.Cluster
	// queue holds namespaces, since a pod follows the oldest of its namespace's policies that selects it.
	queue    work.Queue[string]
	policies *kinds.Kind[alibaba.ResourcePolicySpec, alibaba.ResourcePolicyStatus]
	pods     cache.Indexer
	nodes    corelisters.NodeLister
}

// New returns once it has every policy.
func New(ctx context.Context, cluster work.Cluster) (work.Controller, error) {
	pods := cluster.Informers.Core().V1().Pods().Informer()
	nodes := cluster.Informers.Core().V1().Nodes()
	c := &controller{
		Cluster: cluster, queue: work.NewQueue[string](ctx, "pools"), pods: pods.GetIndexer(), nodes: nodes.Lister(),
	}
	changed := func(name cache.ObjectName, _ bool) { c.queue.AddAfter(name.Namespace, work.Pause) }
	policies, err := kinds.Watch[alibaba.ResourcePolicySpec, alibaba.ResourcePolicyStatus](
		ctx, c.Config, alibaba.Resource("resourcepolicies"), changed)
	c.policies = policies
	_, podsErr := pods.AddEventHandler(work.Touched(c.podChanged))
	_, nodesErr := nodes.Informer().AddEventHandler(work.Handler(c.nodeChanged))
	indexErr := pods.AddIndexers(cache.Indexers{byNode: func(object any) ([]string, error) {
		return []string{object.(*corev1.Pod).Spec.NodeName}, nil
	}})
	return func(ctx context.Context) { c.queue.Run(ctx, c.sync) }, errors.Join(err, podsErr, nodesErr, indexErr)
}

func (c *controller) podChanged(pod *corev1.Pod) {
	if pod.Spec.NodeName == "" {
		return
	}
	if len(c.policies.ListIn(pod.Namespace)) > 0 || marks.CostPatch(pod, "") != nil {
		c.queue.AddAfter(pod.Namespace, work.Pause)
	}
}

func (c *controller) nodeChanged(before, after *corev1.Node) {
	if after != nil && (before == nil || !maps.Equal(before.Labels, after.Labels)) {
		for _, pod := range work.ByIndex[corev1.Pod](c.pods, byNode, after.Name) {
			c.podChanged(pod)
		}
	}
}

func (c *controller) sync(ctx context.Context, namespace string) (err error) {
	all := resourcepolicy.New(c.policies.ListIn(namespace))
	counts := map[*resourcepolicy.Policy][]int32{}
	for _, policy := range all[namespace] {
		counts[policy] = make([]int32, len(policy.Spec.Units))
	}
	for _, pod := range work.ByIndex[corev1.Pod](c.pods, cache.NamespaceIndex, namespace) {
		policy := all.Of(pod)
		node, noNode := c.nodes.Get(pod.Spec.NodeName)
		if noNode != nil || pod.DeletionTimestamp != nil || jobs.Ended(pod) || policy != nil && policy.Problem != nil {
			continue
		}
		cost := ""
		if policy != nil && policy.PoolOf(node) >= 0 {
			counts[policy][policy.PoolOf(node)]++
			cost = strconv.Itoa(len(policy.Spec.Units) - policy.PoolOf(node))
		}
		err = errors.Join(err, c.setCost(ctx, pod, cost))
	}
	for policy, pods := range counts {
		conditions := kinds.Validity(&policy.ObjectMeta, policy.Status.Conditions, policy.Problem, time.Now())
		status := alibaba.ResourcePolicyStatus{Pods: pods, Conditions: conditions}
		err = errors.Join(err, c.policies.SetStatus(ctx, policy.Object, status))
	}
	return err
}

func (c *controller) setCost(ctx context.Context, pod *corev1.Pod, cost string) error {
	// Only a ReplicaSet reads the cost.
	if owner := metav1.GetControllerOfNoCopy(pod); owner == nil || owner.Kind != "ReplicaSet" {
		cost = ""
	}
	patch := marks.CostPatch(pod, cost)
	if patch == nil || !slices.Contains(c.SchedulerNames, pod.Spec.SchedulerName) {
		return nil
	}
	pods := c.Client.CoreV1().Pods(pod.Namespace)
	_, err := pods.Patch(ctx, pod.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}
