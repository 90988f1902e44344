// Package nodelabels sets node labels from the values in the agents' reports, by the rules in the ConfigMap.
package nodelabels

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	corelisters "k8s.io/client-go/listers/core/v1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/central/controller/work"
	"github.com/headroom-dev/headroom/central/reports"
	"github.com/headroom-dev/headroom/internal/marks"
)

// forgetAfter is how long a label stays once its value is no longer reported, so that an outage of the agents moves no
// pods.
const forgetAfter = 15 * time.Minute

// recheck is how soon a labelled node is looked at again, since a report goes stale with no event.
const recheck = time.Minute

type controller struct {
	work.Cluster
	queue      work.Queue[string]
	nodes      corelisters.NodeLister
	metrics    *reports.Store[reports.Metric]
	topologies *reports.Store[reports.Topology]
	// rules is nil until a valid configuration has been read. Until then no label changes.
	rules atomic.Pointer[[]api.LabelRule]
	// pendingSince holds, by node, when each label began to disagree with its rule. The only other state is the label
	// on the Node, which survives a restart.
	pendingSince map[string]map[labelState]time.Time
}

// labelState is one rule's state on one node. Any change to it restarts the rule's delay.
type labelState struct {
	rule api.LabelRule
	// known is whether the rule's field is reported, and has is whether the node has the label.
	known bool
	has   bool
}

// New starts watching the reports and the ConfigMap.
func New(ctx context.Context, cluster work.Cluster) (work.Controller, error) {
	nodes := cluster.Informers.Core().V1().Nodes()
	c := &controller{
		Cluster: cluster, queue: work.NewQueue[string](ctx, "labels"), nodes: nodes.Lister(),
		pendingSince: map[string]map[labelState]time.Time{},
	}
	metrics, metricsErr := reports.Metrics(c.Config)
	topologies, topologiesErr := reports.Topologies(c.Config)
	_, nodesErr := nodes.Informer().AddEventHandler(work.Touched(func(node *corev1.Node) { c.queue.Add(node.Name) }))
	configs, configErr := cluster.WatchConfig(c.loadRules)
	return func(ctx context.Context) {
		metrics.Changed = func(node string, _ *reports.Metric) { c.queue.Add(node) }
		topologies.Changed = func(node string, _ *reports.Topology) { c.queue.Add(node) }
		c.metrics = metrics.Watch(ctx)
		c.topologies = topologies.Watch(ctx)
		go configs.RunWithContext(ctx)
		c.queue.Run(ctx, c.sync)
	}, errors.Join(metricsErr, topologiesErr, nodesErr, configErr)
}

func (c *controller) loadRules(config api.Config) {
	c.rules.Store(new(config.LabelRules()))
	nodes, _ := c.nodes.List(labels.Everything())
	for _, node := range nodes {
		c.queue.Add(node.Name)
	}
}

// sync sets the desired labels, and removes all others under api.NodeLabelPrefix.
func (c *controller) sync(ctx context.Context, name string) error {
	rules := c.rules.Load()
	node, _ := c.nodes.Get(name)
	if node == nil || rules == nil {
		delete(c.pendingSince, name)
		return nil
	}
	want, reasons := c.desiredLabels(node, *rules, time.Now())
	for s, since := range c.pendingSince[name] {
		if wait := time.Until(since.Add(s.delay())); wait > 0 {
			c.queue.AddAfter(name, wait)
		}
	}
	if len(want) > 0 {
		c.queue.AddAfter(name, recheck)
	}
	patch := marks.LabelPatch(node, want)
	if patch == nil {
		return nil
	}
	_, err := c.Client.CoreV1().Nodes().Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{})
	if err != nil {
		return err
	}
	for _, reason := range reasons {
		c.Events.Event(node, corev1.EventTypeNormal, "LabelChanged", reason)
	}
	return nil
}

// delay is how long the label must disagree with its rule before it changes.
func (s labelState) delay() time.Duration {
	if !s.known {
		return forgetAfter
	}
	return s.rule.For
}

// desiredLabels returns the labels that a node should have, and the reason for each change.
func (c *controller) desiredLabels(
	node *corev1.Node, rules []api.LabelRule, now time.Time,
) (want map[string]string, reasons []string) {
	want = map[string]string{}
	pendingSince := map[labelState]time.Time{}
	for _, rule := range rules {
		key := api.NodeLabelPrefix + rule.Name
		value, known := fieldValue(rule.Field, c.metrics.Get(node.Name), c.topologies.Get(node.Name), now)
		s := labelState{rule, known, node.Labels[key] == "true"}
		has := s.has
		if has != (known && matches(rule, value, has)) {
			pendingSince[s] = cmp.Or(c.pendingSince[node.Name][s], now)
			if now.Sub(pendingSince[s]) >= s.delay() {
				has = !has
				reasons = append(reasons, reason(key, rule, value, s))
			}
		}
		if has {
			want[key] = "true"
		}
	}
	c.pendingSince[node.Name] = pendingSince
	return want, reasons
}

// matches applies the rule with hysteresis: a node that has the label keeps it until the value reaches rule.Until.
func matches(rule api.LabelRule, value float64, has bool) bool {
	bound := float64(rule.Threshold)
	if has {
		bound = float64(rule.Until)
	}
	if rule.Below {
		return value < bound
	}
	return value > bound
}

func reason(key string, rule api.LabelRule, value float64, s labelState) string {
	switch {
	case !s.known:
		return fmt.Sprintf("removed %s: %s has not been reported for %v", key, rule.Field, forgetAfter)
	case s.has:
		return fmt.Sprintf("removed %s: %s is %.0f, and has been back at or past %d for %v",
			key, rule.Field, value, rule.Until, rule.For)
	default:
		return fmt.Sprintf("set %s: %s is %.0f, and has been beyond %d for %v",
			key, rule.Field, value, rule.Threshold, rule.For)
	}
}
