package report

import (
	"cmp"
	"context"
	"log/slog"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	corev1 "k8s.io/api/core/v1"

	"github.com/headroom-dev/headroom/agent/kube"
)

// CountEvery is how often an agent asks for the size of its cluster.
const CountEvery = time.Hour

// MetricPublisher keeps the node's NodeMetric current.
type MetricPublisher struct {
	Client *kube.Client
	// Namespace is that of the agents' DaemonSet.
	Namespace string
	// Node returns nil if the Node does not exist.
	Node    func() *corev1.Node
	History History
	// Published is called after each success.
	Published func()
	Log       *slog.Logger
}

// Run publishes each report that is due, until ctx ends.
func (p MetricPublisher) Run(ctx context.Context, reports <-chan *Report) {
	object := &kube.NodeObject{Client: p.Client, Kind: "NodeMetric", Resource: "nodemetrics"}
	var timing schedule
	var countAt time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case r := <-reports:
			// Without its Node, a NodeMetric would have no owner to be deleted with.
			node := p.Node()
			if node == nil || !timing.due(r, !object.BelongsTo(node)) {
				continue
			}
			status := r.status(p.History, node.Status.Allocatable)
			if interval := timing.interval(r); interval > usualInterval {
				status.IntervalSeconds = int32(interval.Seconds())
			}
			err := kube.PutStatus(ctx, object, node, status)
			if err == nil {
				p.Published()
			} else if ctx.Err() == nil {
				p.Log.Warn("cannot publish the NodeMetric", "error", err)
			}
			timing.tried(r, err == nil)
			if now := r.Snapshot().Time; err == nil && now.After(countAt) {
				countAt = now.Add(wait.Jitter(CountEvery, 0.2))
				timing.nodes = cmp.Or(p.countNodes(ctx), timing.nodes)
			}
		}
	}
}

// countNodes reads how many nodes should have an agent, since it may not list them. It returns zero if that fails.
func (p MetricPublisher) countNodes(ctx context.Context) int {
	agents, err := p.Client.DaemonSet(ctx, p.Namespace)
	if err != nil {
		p.Log.Debug("cannot count the nodes", "error", err)
		return 0
	}
	return int(agents.Status.DesiredNumberScheduled)
}
