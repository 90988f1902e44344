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
		alone, _, err := s.windows(ctx, "alone", 3)
		for _, l := range p.loads() {
			if err != nil {
				return err
			}
			var found []result
			found, err = s.steer(ctx, l, alone)
			results = append(results, found...)
		}
		return err
	})
	if untimed, ok := errors.AsType[untimedError](err); ok {
		progress("%s: %v", s.name, untimed)
		results = append(results, result{s.name, "windows under the target", "", "not measurable", ">= 95%", false})
		err = nil
	}
	return results, cmp.Or(err, p.stop(ctx), b.stopAgent(ctx))
}

func (s steered) steer(ctx context.Context, l load, alone windowP99s) ([]result, error) {
	s.batch = l.pod
	resumeErr := l.resume(ctx)
	time.Sleep(span)
	byDefault, defaultCPU, err := s.windows(ctx, "default", 3)
	if err := cmp.Or(resumeErr, err); err != nil {
		return nil, err
	}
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
	// Separate CPUs leave batch work all but one.
	least := 1000 * api.Millicores(s.node.CPUs-1) / 2
	figure := fmt.Sprintf("beside %v: windows under %v (alone %v)", l, target, medianOf(alone).Round(time.Microsecond))
	return []result{
		{s.name, figure, byDefault.count(target), all.count(target), ">= 95%", all.mostlyMeet(target)},
		{s.name, "batch CPU", defaultCPU.String(), cpu.String(), ">= " + least.String(), cpu >= least},
		{s.name, "batch CPU back after", "", back.String(), "<= 1m", back <= time.Minute},
	}, cmp.Or(backErr, removeErr, s.client.Thin(ctx, 1), l.pause(ctx))
}

// served returns the requests since its last call.
func (s steered) served() metrics.Latency {
	snapshot := s.sampler.Sample(time.Now(), []*workload.Pod{s.watched}, workload.Amount{}, true)
	return snapshot.Latencies[s.watched.Owner.UID]
}

// servedInWindow reads once a second, as the agent does, since a busy server is timed only at every other reading.
func (s steered) servedInWindow() (requests metrics.Histogram, err error) {
	problem := s.served().Problem
	for range int(span.Seconds()) {
		time.Sleep(time.Second)
		second := s.served()
		requests = requests.Plus(second.Histogram)
		problem = cmp.Or(second.Problem, problem)
	}
	switch {
	case requests.Count() >= 0.45*float64(s.rate)*span.Seconds():
		return requests, nil
	case problem != "":
		return nil, untimedError(problem)
	}
	return nil, fmt.Errorf("only %.0f requests were timed", requests.Count())
}

// untimedError is the programs' own reason for giving no figure. That is a missed target, and no fault of the run.
type untimedError string

func (e untimedError) Error() string { return string(e) }

func (s steered) window() (w window, err error) {
	before, beforeErr := s.readMeters(s.pair)
	requests, requestsErr := s.servedInWindow()
	after, err := s.readMeters(s.pair)
	if err := cmp.Or(beforeErr, requestsErr, err); err != nil {
		return w, err
	}
	w.batch, w.busy, w.stolen = after.since(before)
	w.p99 = requests.Percentile(99)
	return w, nil
}

// windows measures consecutive ones, and returns their p99s with batch work's mean CPU.
func (s steered) windows(
	ctx context.Context, name string, count int,
) (all windowP99s, batch api.Millicores, err error) {
	// The first reading starts the timing, and the second finds the port.
	for range 2 {
		s.served()
		time.Sleep(100 * time.Millisecond)
	}
	for i := range count {
		w, err := retake(s.window)
		report, reportErr := s.node.Report(ctx)
		if err := cmp.Or(err, reportErr); err != nil {
			return nil, 0, err
		}
		progress("%s %s %d/%d  %v (%v) %s", s.name, name, i+1, count, w, w.p99, steeringIn(report.Status))
		all = append(all, w.p99)
		batch += w.batch / api.Millicores(count)
	}
	return all, batch, nil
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
