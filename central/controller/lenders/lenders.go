// Package lenders tells the admission policy when the configuration lets no node lend, as in observe and drain mode,
// and which nodes have an agent. A new pod that could never borrow then stays on ordinary capacity, where it can run.
package lenders

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	schedulinginformers "k8s.io/client-go/informers/scheduling/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	schedulinglisters "k8s.io/client-go/listers/scheduling/v1"
	"k8s.io/klog/v2"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/central/controller/work"
	"github.com/headroom-dev/headroom/internal/borrow"
)

type controller struct {
	work.Cluster
	nodes   corelisters.NodeLister
	classes schedulinglisters.PriorityClassLister
	// config is nil until a valid one has been read. Until then nothing changes.
	config atomic.Pointer[api.Config]
}

// New starts watching the ConfigMap, the nodes' labels and the borrowers' PriorityClass.
func New(ctx context.Context, cluster work.Cluster) (work.Controller, error) {
	queue := work.NewQueue[string](ctx, "lenders")
	nodes := cluster.Informers.Core().V1().Nodes()
	byName := func(o *metav1.ListOptions) { o.FieldSelector = "metadata.name=" + borrow.PriorityClass }
	classes := schedulinginformers.NewFilteredPriorityClassInformer(cluster.Client, 0, nil, byName)
	c := &controller{
		Cluster: cluster,
		nodes:   nodes.Lister(),
		classes: schedulinglisters.NewPriorityClassLister(classes.GetIndexer()),
	}

	configs, configErr := cluster.WatchConfig(func(config api.Config) {
		c.config.Store(&config)
		queue.Add(borrow.PriorityClass)
	})
	_, nodesErr := nodes.Informer().AddEventHandler(work.Handler(func(before, after *corev1.Node) {
		if before == nil || after == nil || !maps.Equal(before.Labels, after.Labels) {
			queue.AddAfter(borrow.PriorityClass, work.Pause)
		}
	}))
	_, classErr := classes.AddEventHandler(work.Touched(func(class *schedulingv1.PriorityClass) {
		queue.Add(class.Name)
	}))
	return func(ctx context.Context) {
		go configs.RunWithContext(ctx)
		go classes.RunWithContext(ctx)
		queue.Run(ctx, c.sync)
	}, errors.Join(configErr, nodesErr, classErr)
}

func (c *controller) sync(ctx context.Context, name string) error {
	config := c.config.Load()
	class, _ := c.classes.Get(name)
	if config == nil || class == nil {
		return nil
	}
	nodes, err := c.nodes.List(labels.Everything())
	if err != nil {
		return err
	}
	all := len(nodes)
	nodes = slices.DeleteFunc(nodes, func(node *corev1.Node) bool { return !c.AgentNodes.Has(node) })
	var off, agentLabels string
	if !anyLends(*config, nodes) {
		off = "true"
	}
	if len(nodes) < all {
		agentLabels = listLabels(nodes)
	}
	return errors.Join(
		c.tell(ctx, class, borrow.NoLendersKey, off), c.tell(ctx, class, borrow.AgentLabelsKey, agentLabels))
}

func (c *controller) tell(ctx context.Context, class *schedulingv1.PriorityClass, key, value string) error {
	if class.Annotations[key] == value {
		return nil
	}
	klog.InfoS("Telling the admission policy of a change", "annotation", key, "isSet", value != "")
	return c.AnnotateClass(ctx, key, value)
}

// anyLends judges a cluster with no nodes by the settings for a node that is in no pool.
func anyLends(config api.Config, nodes []*corev1.Node) bool {
	lends := func(node *corev1.Node) bool {
		settings, _ := config.ForNode(node.Labels)
		return settings.Mode == api.ModeEnforce && settings.Lending.Enabled
	}
	if len(nodes) == 0 {
		return lends(new(corev1.Node))
	}
	return slices.ContainsFunc(nodes, lends)
}
