package main

import (
	"cmp"
	"context"
	"fmt"

	"github.com/headroom-dev/headroom/test/cluster"
)

const demoWindows = 3

// demo shows the product's main job in the order that an operator meets it.
func (b *bench) demo(ctx context.Context) error {
	progress("Starting a service and a batch pod (headroom.dev/qos: batch) on %d CPUs", b.node.CPUs)
	p, err := b.start(ctx, b.colocations()[0])
	if err != nil {
		return err
	}
	rows := [][]string{{"SERVICE", "P99", "P99 / ALONE", "BATCH CPU", "NODE BUSY"}}
	var alone window
	for i, condition := range []struct {
		name    string
		threads int
		install bool
	}{{"alone", 0, false}, {"beside batch work", p.threads, false}, {"beside batch work, with Headroom", p.threads, true}} {
		if condition.install {
			progress("Installing the chart with Helm")
			// The pods are away meanwhile. On a slow machine the service has a backlog by now, and beside it Helm times out.
			if err := inTurn(
				func() error { return p.batch.Spin(ctx, 0) },
				func() error { return p.stop(ctx) },
				func() error { return b.cluster.Install(ctx) },
				func() error { return b.node.Configure(ctx, "") },
				func() error { p, err = b.start(ctx, b.colocations()[0]); return err },
			); err != nil {
				return err
			}
		}
		progress("Measuring the service %s", condition.name)
		windows := make([]window, demoWindows)
		for j := range windows {
			if windows[j], err = b.measure(ctx, p, condition.threads); err != nil {
				return err
			}
			progress("  %d/%d  %v", j+1, demoWindows, windows[j])
		}
		w := median(windows)
		if i == 0 {
			alone = w
		}
		rows = append(rows, []string{
			condition.name, fmt.Sprintf("%.1f ms", w.p99.Seconds()*1000),
			fmt.Sprintf("%.2fx", float64(w.p99)/float64(alone.p99)), w.batch.String(), w.busy.String(),
		})
	}
	if err := cmp.Or(printTable(rows), p.batch.Spin(ctx, 0)); err != nil {
		return err
	}
	return cluster.Await(ctx, func() error {
		out, err := cluster.Run(ctx, "kubectl", "get", "nodemetrics")
		if err = cmp.Or(err, b.node.AgentRestarts(ctx, 0)); err == nil {
			progress("\n$ kubectl get nodemetrics\n%s", out)
		}
		return err
	})
}
