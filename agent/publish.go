package agent

import (
	"context"
	"log/slog"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/headroom-dev/headroom/metrics"
)

// publisher keeps the node's NodeMetric current.
type publisher struct {
	object    ownObject
	cluster   *cluster
	archive   *archive
	io        *metrics.IOSampler
	published prometheus.Gauge
	log       *slog.Logger
}

func (p *publisher) run(ctx context.Context, reports <-chan *report) {
	var when schedule
	for {
		select {
		case <-ctx.Done():
			return
		case r := <-reports:
			// Without its Node, a NodeMetric would have no owner to be collected with.
			if node := p.cluster.node(); node != nil && when.due(r, node.UID != p.object.owner) {
				status := r.status(p.archive, node.Status.Allocatable)
				status.Disks, status.Network = p.io.Sample(time.Now())
				err := putStatus(ctx, &p.object, node, status)
				if err == nil {
					p.published.SetToCurrentTime()
				} else if ctx.Err() == nil {
					p.log.Warn("cannot publish the NodeMetric", "error", err)
				}
				when.tried(r, err == nil)
			}
		}
	}
}
