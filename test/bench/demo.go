package main

import (
	"context"

	"github.com/headroom-dev/headroom/test/cluster"
)

const demoRounds = 20

// demo shows the product's main job: Redis keeps its tail latency beside a compile job.
func (b *bench) demo(ctx context.Context) error {
	c := serverPairs()[0]
	progress("Installing the chart, and starting Redis and a batch pod that compiles C++, on %d CPUs", b.node.CPUs)
	p, err := b.prepare(ctx, c.placement)
	if err != nil {
		return err
	}
	progress("Measuring Redis alone, beside the compilers, and with Headroom, in %d rounds of short turns", demoRounds)
	found, err := b.compare(ctx, p, demoRounds)
	if err != nil {
		return err
	}
	if err := printOutcomes(c.job, found.alone, found.aloneAgain, found.stock, found.headroom); err != nil {
		return err
	}
	progress("\nBrackets hold 95%% confidence intervals. \"alone again\" shows this machine's noise.")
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
