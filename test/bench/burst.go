package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/test/cluster"
)

// burst starts a new bursty service for each window, and takes its first ten seconds.
func (b *bench) burst(ctx context.Context) ([]result, error) {
	if err := b.install(ctx); err != nil {
		return nil, err
	}
	var free, stock, headroom []window
	for round := 1; round <= b.rounds; round++ {
		take := func(condition string, into *[]window, limit int) func() error {
			return func() error {
				w, err := retake(func() (window, error) { return b.firstWindow(ctx, limit) })
				*into = append(*into, w)
				progress("burst %d/%d %-8s  p99 %.2f ms, %.2f%% stolen",
					round, b.rounds, condition, w.p99.Seconds()*1000, float64(w.stolen))
				return err
			}
		}
		if err := inTurn(
			take("no limit", &free, 0),
			take("stock", &stock, 500),
			func() error { return b.startAgent(ctx, "") },
			take("headroom", &headroom, 500),
			func() error { return b.stopAgent(ctx) },
		); err != nil {
			return nil, err
		}
	}
	ratio := func(w []window) float64 { return float64(median(w).p99) / float64(median(free).p99) }
	return []result{{
		"burst", fmt.Sprintf("p99 / no limit (%.2f ms), median of %d", median(free).p99.Seconds()*1000, b.rounds),
		fmt.Sprintf("%.2fx", ratio(stock)), fmt.Sprintf("%.2fx", ratio(headroom)), "<= 1.25x", ratio(headroom) <= 1.25,
	}}, nil
}

func (b *bench) firstWindow(ctx context.Context, limit int) (w window, err error) {
	before, err := b.readMeters(pair{})
	if err != nil {
		return w, err
	}
	pods, err := b.node.Start(ctx, cluster.Workload{
		Name: "bursty", Class: api.ClassLatency, Request: b.cpu(250), Limit: b.cpu(limit),
		Args: []string{fmt.Sprintf("-serve=%d", 2*b.scale), "-rate=300", "-bursty"},
	}.Manifest(b.node))
	if err != nil {
		return w, err
	}
	// Asking earlier would be work for the service.
	time.Sleep(span)
	err = cluster.Await(ctx, func() (err error) {
		w.p99, err = pods[0].FirstP99(ctx)
		return err
	})
	if err != nil {
		return w, err
	}
	after, err := b.readMeters(pair{})
	if err != nil {
		return w, err
	}
	_, _, w.stolen = after.since(before)
	return w, pods[0].Delete(ctx)
}

// spinner compares a spinning pod's CPU use with its limit, in the worst sliding minute after its first 30 s.
func (b *bench) spinner(ctx context.Context) ([]result, error) {
	const limit, skipped, measured = 300, 30, 150
	if err := inTurn(
		func() error { return b.install(ctx) },
		func() error { return b.startAgent(ctx, "") },
	); err != nil {
		return nil, err
	}
	spinner := cluster.Workload{
		Name:    "spinner",
		Class:   api.ClassLatency,
		Request: "100m",
		Limit:   fmt.Sprint(limit, "m"),
		Args:    []string{"-spin=2"},
	}
	pods, err := b.node.Start(ctx, spinner.Manifest(b.node))
	if err != nil {
		return nil, err
	}
	started := pods[0].Status.ContainerStatuses[0].State.Running.StartedAt.Time
	early, err := b.node.Use(ctx, 5*time.Second, pods[0].Cgroup)
	if err != nil {
		return nil, err
	}
	time.Sleep(time.Until(started.Add(skipped * time.Second)))
	seconds, err := b.node.Uses(ctx, time.Second, measured, pods[0].Cgroup)
	if err != nil {
		return nil, err
	}
	var minutes []float64
	for ; len(seconds) >= 60; seconds = seconds[1:] {
		var sum api.Millicores
		for _, second := range seconds[:60] {
			sum += second[0]
		}
		minutes = append(minutes, float64(sum)/60/limit)
	}
	worst := slices.Max(minutes)
	progress("spinner  %v at first; its minutes are %.3fx to %.3fx of its limit", early[0], slices.Min(minutes), worst)
	return []result{{"spinner", "worst minute / limit", "", fmt.Sprintf("%.3fx", worst), "<= 1.05x", worst <= 1.05}},
		inTurn(func() error { return b.stopAgent(ctx) }, func() error { return pods[0].Delete(ctx) })
}
