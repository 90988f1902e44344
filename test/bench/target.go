package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/test/cluster"
)

// steeredWindows is how many windows of each round are judged against the target.
const steeredWindows = 7

// windowP99s are those of consecutive windows.
type windowP99s []time.Duration

func (all windowP99s) meeting(target time.Duration) int {
	return len(slices.DeleteFunc(slices.Clone(all), func(p99 time.Duration) bool { return p99 > target }))
}

func (all windowP99s) mostlyMeet(target time.Duration) bool {
	return 100*all.meeting(target) >= 95*len(all)
}

func (all windowP99s) count(target time.Duration) string {
	return fmt.Sprintf("%d of %d, worst %v", all.meeting(target), len(all), slices.Max(all).Round(time.Microsecond))
}

// targetAnnotation names the workload's histogram.
func targetAnnotation(target time.Duration) string {
	return fmt.Sprintf("{metric: request_duration_seconds, port: 8080, target: %v}", target)
}

func (b *bench) annotate(ctx context.Context, pod *cluster.Pod, key, value string) error {
	patch := fmt.Sprintf(`{"metadata":{"annotations":{%q:%q}}}`, key, value)
	return b.cluster.Patch(ctx, cluster.PodPath(pod.Pod), patch)
}

func targetRates() []int { return []int{4000, 10_000, 20_000} }

// steered is Redis beside one load, with its requests timed by the benchmark's own copy of the BPF programs.
type steered struct {
	*bench
	pair
	name    string
	rate    int
	sampler *metrics.Sampler
	watched *workload.Pod
}

func redisBesideCompilers(rate int) placement {
	return placement{
		server: "redis", redisRate: rate, jobs: []string{"compile"},
		serviceRequest: 500, batchRequest: 900, ordinary: true,
	}
}

func midway(alone, byDefault windowP99s) time.Duration {
	return ((medianOf(alone) + medianOf(byDefault)) / 2).Round(time.Microsecond)
}

func (s *steered) watch() (err error) {
	s.sampler, s.watched, err = watchAsService(s.service)
	if err == nil {
		s.sampler.Configure(api.Settings{RequestLatency: api.ProgramSettings{Enabled: true}})
	}
	return err
}

// target gives Redis a target with no metric, midway between its p99 alone and its p99 under the default controls.
func (b *bench) target(ctx context.Context, rate int) (results []result, err error) {
	place := redisBesideCompilers(rate)
	place.lent = true
	p, err := b.prepare(ctx, place)
	if err != nil {
		return nil, err
	}
	s := steered{bench: b, pair: p, name: fmt.Sprint("target-", rate), rate: rate}
	if err := s.watch(); err != nil {
		return nil, err
	}
	defer s.sampler.Close()
	err = b.withIdleControlPlane(func() error {
		for _, l := range p.loads() {
			found, err := s.steer(ctx, l)
			results = append(results, found...)
			if err != nil {
				return err
			}
		}
		return nil
	})
	if untimed, ok := errors.AsType[untimedError](err); ok {
		progress("%s: %v", s.name, untimed)
		results = append(results, result{s.name, "windows under the target", "", "not measurable", ">= 95%", false})
		err = nil
	}
	return results, cmp.Or(err, p.stop(ctx), b.stopAgent(ctx))
}

func (s steered) steer(ctx context.Context, l load) ([]result, error) {
	s.batch = l.pod
	resumeErr := l.resume(ctx)
	_, defaultCPU, defaultErr := s.windows(ctx, "default", 1)
	pause := func() error { return l.pause(ctx) }
	before, err := s.windowsInTurns(3, pause, func() error { return l.resume(ctx) })
	if err := cmp.Or(resumeErr, defaultErr, err, l.resume(ctx)); err != nil {
		return nil, err
	}
	alone, byDefault := before[0], before[1]
	target := midway(alone, byDefault)
	progress("target: %v", target)
	annotation := fmt.Sprintf("{port: 6379, target: %v}", target)
	if err := s.annotate(ctx, s.service, api.LatencyTargetKey, annotation); err != nil {
		return nil, err
	}
	time.Sleep(2 * span)
	all, cpu, err := s.windows(ctx, "target", steeredWindows*s.rounds)
	if err != nil {
		return nil, err
	}
	back, backErr := s.timeUntilBack(ctx, defaultCPU)
	const remove = `{"metadata":{"annotations":{"` + api.LatencyTargetKey + `":null}}}`
	removeErr := s.cluster.Patch(ctx, cluster.PodPath(s.service.Pod), remove)
	if err := cmp.Or(backErr, removeErr, s.client.Thin(ctx, 1), pause()); err != nil {
		return nil, err
	}
	after, _, err := s.windows(ctx, "alone", 3)
	if err != nil {
		return nil, err
	}
	// Separate CPUs leave batch work all but one.
	least := 1000 * api.Millicores(s.node.CPUs-1) / 2
	figure := fmt.Sprintf("beside %v: windows under %v (alone %v)", l, target, medianOf(alone).Round(time.Microsecond))
	return []result{
		{s.name, figure, byDefault.count(target), all.count(target), ">= 95%", all.mostlyMeet(target)},
		{s.name, "with no batch work, before and after", alone.count(target), after.count(target), "", true},
		{s.name, "batch CPU", defaultCPU.String(), cpu.String(), ">= " + least.String(), cpu >= least},
		{s.name, "batch CPU back after", "", back.String(), "<= 1m", back <= time.Minute},
	}, nil
}

func steeringIn(status api.NodeMetricStatus) (text string) {
	for _, f := range status.Features {
		if f.Name == api.FeatureTailLatency || f.Name == api.FeatureCPUSuppress {
			text += "| " + f.Reason
		}
	}
	return text
}

// timeUntilBack leaves the service one request a second, and returns when five seconds of full batch CPU began.
func (s steered) timeUntilBack(ctx context.Context, full api.Millicores) (time.Duration, error) {
	const window, patience = 5 * time.Second, 2 * time.Minute
	if err := s.client.Thin(ctx, s.rate); err != nil {
		return 0, err
	}
	start := time.Now()
	for time.Since(start) < patience {
		use, err := s.node.Use(ctx, window, s.batch.Cgroup)
		if err != nil || use[0] >= 0.95*max(full, lentLimit*api.Millicores(s.scale)) {
			return (time.Since(start) - window).Round(time.Second), err
		}
	}
	return patience, nil
}
