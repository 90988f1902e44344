package main

import (
	"context"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/test/cluster"
)

const demoRounds = 7

// demo shows the product's main job: Redis keeps its tail latency beside a compile job.
func (b *bench) demo(ctx context.Context) error {
	place := realServer("redis", "compile")
	place.lent = false
	progress("Installing the chart, and starting Redis and a batch pod that compiles C++, on %d CPUs", b.node.CPUs)
	p, err := b.prepare(ctx, place)
	if err != nil {
		return err
	}
	defer p.stopClient()
	progress("Measuring Redis alone, and beside the compilers under each class, in %d rounds", demoRounds)
	outcomes, _, err := b.compare(ctx, p, demoRounds)
	if err != nil {
		return err
	}
	if err := printOutcomes(outcomes...); err != nil {
		return err
	}
	progress("\nBrackets hold 95%% confidence intervals. \"alone again\" shows this machine's noise.")
	if err := b.mark(ctx, p, api.ClassRealtime); err != nil {
		return err
	}
	return cluster.Await(ctx, func() error {
		out, err := cluster.Run(ctx, "kubectl", "get", "nodemetrics")
		if err != nil {
			return err
		}
		if err := b.node.AgentRestarts(ctx, 0); err != nil {
			return err
		}
		progress("\n$ kubectl get nodemetrics\n%s", out)
		return nil
	})
}
