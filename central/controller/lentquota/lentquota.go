// Package lentquota keeps the quota of Kueue's lent flavors at what the nodes offer. See docs/jobs/kueue.md.
package lentquota

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/central/controller/work"
	"github.com/headroom-dev/headroom/internal/kueue"
	"github.com/headroom-dev/headroom/internal/workload"
)

// pause is long because each write has Kueue look at all its waiting workloads again.
const pause = 5 * time.Second

// allQueues is the work queue's one key.
type allQueues struct{}

type controller struct {
	client          dynamic.ResourceInterface
	nodes           corelisters.NodeLister
	queues, flavors cache.Store
}

// New does not wait for Kueue to be installed.
func New(ctx context.Context, cluster work.Cluster) (work.Controller, error) {
	client, err := dynamic.NewForConfig(cluster.Config)
	if err != nil {
		return nil, err
	}
	informers := dynamicinformer.NewDynamicSharedInformerFactory(client, 0)
	queues := informers.ForResource(kueue.Resource("clusterqueues")).Informer()
	flavors := informers.ForResource(kueue.Resource("resourceflavors")).Informer()
	nodes := cluster.Informers.Core().V1().Nodes()
	c := &controller{
		client.Resource(kueue.Resource("clusterqueues")), nodes.Lister(), queues.GetStore(), flavors.GetStore(),
	}

	queue := work.NewQueue[allQueues](ctx, "kueue")
	resync := func() { queue.AddAfter(allQueues{}, pause) }
	changed := work.Touched(func(*unstructured.Unstructured) { resync() })
	_, queuesErr := queues.AddEventHandler(changed)
	_, flavorsErr := flavors.AddEventHandler(changed)
	_, nodesErr := nodes.Informer().AddEventHandler(work.Touched(func(*corev1.Node) { resync() }))
	return func(ctx context.Context) {
		informers.Start(ctx.Done())
		informers.WaitForCacheSync(ctx.Done())
		queue.Run(ctx, c.sync)
	}, errors.Join(queuesErr, flavorsErr, nodesErr)
}

func (c *controller) sync(ctx context.Context, _ allQueues) error {
	queues, queuesErr := decode[kueue.ClusterQueue](c.queues)
	flavors, flavorsErr := decode[kueue.Flavor](c.flavors)
	nodes, nodesErr := c.nodes.List(labels.Everything())
	if err := errors.Join(queuesErr, flavorsErr, nodesErr); err != nil {
		return err
	}
	shares := map[string]workload.Amount{}
	for _, flavor := range flavors {
		if flavor.IsLent() {
			shares[flavor.Name] = shareOf(flavor, nodes, queues)
		}
	}
	var problems []error
	for _, queue := range queues {
		if patch := quotaPatch(queue, shares); patch != nil {
			_, err := c.client.Patch(ctx, queue.Name, types.JSONPatchType, patch, metav1.PatchOptions{})
			problems = append(problems, err)
		}
	}
	return errors.Join(problems...)
}

// shareOf divides the offers of a flavor's nodes equally between the queues that list it.
func shareOf(flavor kueue.Flavor, nodes []*corev1.Node, queues []kueue.ClusterQueue) (share workload.Amount) {
	isReady := func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	}
	selector := labels.SelectorFromValidatedSet(flavor.Spec.NodeLabels)
	for _, node := range nodes {
		isOpen := !node.Spec.Unschedulable && slices.ContainsFunc(node.Status.Conditions, isReady)
		if isOpen && selector.Matches(labels.Set(node.Labels)) {
			share = share.Plus(workload.Lent(node.Status.Allocatable))
		}
	}
	users := 0
	for _, queue := range queues {
		for _, group := range queue.Spec.ResourceGroups {
			if slices.ContainsFunc(group.Flavors, func(f kueue.FlavorQuotas) bool { return f.Name == flavor.Name }) {
				users++
			}
		}
	}
	users = max(1, users)
	return workload.Amount{CPU: share.CPU / api.Millicores(users), Memory: share.Memory / api.Bytes(users) >> 20 << 20}
}

// quotaPatch is nil if the queue's quotas are right.
func quotaPatch(queue kueue.ClusterQueue, shares map[string]workload.Amount) []byte {
	const replace = `{"op":"replace","path":"/spec/resourceGroups/%d/flavors/%d/resources/%d/nominalQuota","value":%q}`
	var changes []string
	for i, group := range queue.Spec.ResourceGroups {
		for j, flavor := range group.Flavors {
			share, isLent := shares[flavor.Name]
			for k, quota := range flavor.Resources {
				if want, found := share.Native()[quota.Name]; isLent && found && !want.Equal(quota.NominalQuota) {
					changes = append(changes, fmt.Sprintf(replace, i, j, k, want.String()))
				}
			}
		}
	}
	if len(changes) == 0 {
		return nil
	}
	// The paths hold only for the spec that was read. Its status changes all the time.
	const format = `[{"op":"test","path":"/metadata/generation","value":%d},%s]`
	return fmt.Appendf(nil, format, queue.Generation, strings.Join(changes, ","))
}

func decode[T kueue.ClusterQueue | kueue.Flavor](store cache.Store) ([]T, error) {
	objects := store.List()
	all := make([]T, len(objects))
	for i, object := range objects {
		content := object.(*unstructured.Unstructured).Object
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(content, &all[i]); err != nil {
			return nil, err
		}
	}
	return all, nil
}
