package main

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/test/cluster"
)

const (
	linkTarget         = 5 * time.Millisecond
	linkTargetMegabits = 200
	// blindToTheLink leaves the target as the only evidence of a queue.
	blindToTheLink = "network: {qos: {delay: 1s}}"
)

// targetOnLink gives a target to a service that calls the far host, beside a batch pod that fills the link.
func (b *bench) targetOnLink(ctx context.Context) (results []result, err error) {
	if err := cmp.Or(b.install(ctx), b.startAgent(ctx, blindToTheLink)); err != nil {
		return nil, err
	}
	_, stopFar, err := cluster.StartFar(ctx, "-spin=0")
	if err != nil {
		return nil, err
	}
	defer stopFar()
	caller := cluster.Workload{
		Name: "caller", Class: api.ClassLatency, Request: "500m",
		Args: []string{"-ask=" + cluster.FarAddress, "-rate=400"},
	}
	upload := cluster.Workload{Name: "upload", Class: api.ClassBatch, Args: []string{"-spin=0"}}
	pods, err := b.node.Start(ctx, caller.Manifest(b.node), upload.Manifest(b.node))
	if err != nil {
		return nil, err
	}
	service, batch := pods[0], pods[1]
	defer func() { err = cmp.Or(err, service.Delete(ctx), batch.Delete(ctx), b.stopAgent(ctx)) }()
	err = inTurn(
		func() error { return cluster.SetLinkRate(ctx, linkTargetMegabits) },
		func() error { return service.AwaitListening(ctx) },
		func() error { return batch.AwaitListening(ctx) },
		func() error { return batch.Flood(ctx, "send", cluster.FarAddress) },
	)
	if err != nil {
		return nil, err
	}
	flood := floodCase{
		name: "target-link", service: service, moved: batch.Moved, capacity: linkTargetMegabits * 1e6 / 8,
	}
	err = b.withIdleControlPlane(func() (err error) {
		results, err = b.steerLink(ctx, flood)
		return err
	})
	return results, err
}

func (b *bench) steerLink(ctx context.Context, c floodCase) ([]result, error) {
	without, fullShare, err := c.windows(ctx, "no target", b.rounds)
	if err != nil {
		return nil, err
	}
	if err := b.annotate(ctx, c.service, api.LatencyTargetKey, targetAnnotation(linkTarget)); err != nil {
		return nil, err
	}
	time.Sleep(span)
	steered, share, err := c.windows(ctx, "target", steeredWindows*b.rounds)
	if err != nil {
		return nil, err
	}
	return []result{
		{
			c.name, fmt.Sprint("windows under ", linkTarget), without.count(linkTarget), steered.count(linkTarget),
			">= 95%", steered.mostlyMeet(linkTarget),
		},
		{c.name, "batch share", fullShare.String(), share.String(), "", true},
	}, nil
}

// windows measures consecutive ones, and returns their p99s with batch work's mean share.
func (c floodCase) windows(ctx context.Context, name string, count int) (all windowP99s, share api.Percent, err error) {
	for i := range count {
		turn, err := c.measure(ctx, span)
		if err != nil {
			return nil, 0, err
		}
		progress("%s %s %d/%d  %v", c.name, name, i+1, count, turn)
		all = append(all, turn.p99)
		share += api.Percent(100 * turn.share / float64(count))
	}
	return all, share, nil
}
