package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/test/cluster"
)

const (
	// steeredWindows is how many windows of each round are judged against the target.
	steeredWindows = 7
	// loadFall divides the service's load after those.
	loadFall = 10
)

// windowP99s are those of consecutive windows.
type windowP99s []time.Duration

func (all windowP99s) meeting(target time.Duration) int {
	return len(slices.DeleteFunc(slices.Clone(all), func(p99 time.Duration) bool { return p99 > target }))
}

func (all windowP99s) mostlyMeet(target time.Duration) bool {
	return 100*all.meeting(target) >= 95*len(all)
}

func (all windowP99s) count(target time.Duration) string {
	return fmt.Sprintf("%d of %d, worst %v", all.meeting(target), len(all), slices.Max(all).Round(10*time.Microsecond))
}

// targetAnnotation names the workload's histogram.
func targetAnnotation(target time.Duration) string {
	return fmt.Sprintf("{metric: request_duration_seconds, port: 8080, target: %v}", target)
}

func (b *bench) annotate(ctx context.Context, pod *cluster.Pod, key, value string) error {
	patch := fmt.Sprintf(`{"metadata":{"annotations":{%q:%q}}}`, key, value)
	return b.cluster.Patch(ctx, cluster.PodPath(pod.Pod), patch)
}

// targetCase gives a service a target between its p99 alone and its p99 under the default controls.
type targetCase struct {
	name string
	pods placement
}

func targetCases() []targetCase {
	return []targetCase{
		// The harm falls with the load.
		{"target-moderate", busyRedis(10_000)},
		{"target-heavy", busyRedis(20_000)},
		{"target-peak", busyRedis(40_000)},
		// The harm comes from the renewal of the batch pod's own quota.
		{"target-redis", besideBorrower("redis")},
		{"target-quota", besideBorrower(lightService)},
		// The default controls leave little harm.
		{"target", besideBorrower(shortService)},
		{"target-busy", syntheticPair()},
	}
}

func busyRedis(rate int) placement {
	return placement{
		server: "redis", client: inService, redisRate: rate, jobs: []string{"compile"},
		serviceRequest: 1000, batchRequest: 900, ordinary: true,
	}
}

func besideBorrower(server string) placement {
	return placement{server: server, client: inService, jobs: []string{"compile"}, serviceRequest: 500, lent: true}
}

func (b *bench) target(ctx context.Context, c targetCase) (results []result, err error) {
	p, err := b.prepare(ctx, c.pods)
	if err != nil {
		return nil, err
	}
	err = b.withIdleControlPlane(func() (err error) {
		results, err = b.steer(ctx, c.name, p)
		return err
	})
	return results, cmp.Or(err, p.stop(ctx), b.stopAgent(ctx))
}

func (b *bench) steer(ctx context.Context, name string, p pair) ([]result, error) {
	alone, _, aloneErr := b.windows(ctx, p, "alone", b.rounds)
	resumeErr := p.resume(ctx)
	thinErr := p.service.Thin(ctx, loadFall)
	time.Sleep(span)
	quietByDefault, quietCPU, quietErr := b.windows(ctx, p, "default, low load", b.rounds)
	restoreErr := p.service.Thin(ctx, 1)
	time.Sleep(settle)
	byDefault, defaultCPU, defaultErr := b.windows(ctx, p, "default", 2*b.rounds)
	if err := cmp.Or(aloneErr, resumeErr, thinErr, quietErr, restoreErr, defaultErr); err != nil {
		return nil, err
	}
	target := ((medianOf(alone) + medianOf(byDefault)) / 2).Round(10 * time.Microsecond)
	progress("target: %v", target)
	if err := b.annotate(ctx, p.service, api.LatencyTargetKey, targetAnnotation(target)); err != nil {
		return nil, err
	}
	time.Sleep(span)
	steered, steeredCPU, err := b.windows(ctx, p, "target", steeredWindows*b.rounds)
	if err != nil {
		return nil, err
	}
	back, backErr := b.timeUntilBack(ctx, p, quietCPU)
	after, afterCPU, err := b.windows(ctx, p, "target, low load", b.rounds)
	if err := cmp.Or(backErr, err); err != nil {
		return nil, err
	}
	figure := fmt.Sprintf("windows under %v (alone: %s)", target, alone.count(target))
	return []result{
		{name, figure, byDefault.count(target), steered.count(target), ">= 95%", steered.mostlyMeet(target)},
		{name, "batch CPU", defaultCPU.String(), steeredCPU.String(), "", true},
		{name, "batch CPU back after", "", back.String(), "<= 1m", back <= time.Minute},
		{name, "windows at the low load", quietByDefault.count(target), after.count(target), "", true},
		{name, "batch CPU at the low load", quietCPU.String(), afterCPU.String(), "", true},
	}, nil
}

// windows measures consecutive ones, and returns their p99s with batch work's mean CPU.
func (b *bench) windows(
	ctx context.Context, p pair, name string, count int,
) (all windowP99s, batch api.Millicores, err error) {
	for i := range count {
		w, err := retake(func() (window, error) { return b.takeWindow(ctx, p) })
		if err != nil {
			return nil, 0, err
		}
		progress("target %s %d/%d  %v", name, i+1, count, w)
		all = append(all, w.p99)
		batch += w.batch / api.Millicores(count)
	}
	return all, batch, nil
}

// timeUntilBack cuts the service's load, and returns when five seconds of full batch CPU began.
func (b *bench) timeUntilBack(ctx context.Context, p pair, full api.Millicores) (time.Duration, error) {
	const window, patience = 5 * time.Second, 90 * time.Second
	if err := p.service.Thin(ctx, loadFall); err != nil {
		return 0, err
	}
	start := time.Now()
	for time.Since(start) < patience {
		use, err := b.node.Use(ctx, window, p.batch.Cgroup)
		if err != nil || use[0] >= 0.9*full {
			return (time.Since(start) - window).Round(time.Second), err
		}
	}
	return patience, nil
}
