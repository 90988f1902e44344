package main

import (
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/headroom-dev/headroom/agent/report"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/test/fleet"
)

const (
	largeNodes, largeWave = 5000, 2000
	// reportedPods is how many pods each report lists. They have no Pod objects.
	reportedPods = 30
)

// throughput times each scheduler on a queue of pods, while the nodes go on reporting.
func (b *bench) throughput(ctx context.Context) (results []result, err error) {
	if err := b.install(ctx); err != nil {
		return nil, err
	}
	f, err := fleet.New(ctx, b.cluster, "large", largeNodes, placingSize())
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, f.Remove(ctx)) }()
	progress("throughput: publishing the reports of %d nodes", largeNodes)
	hardware := plainHardware()
	if err := fleet.Each(f.Nodes, func(node string) error {
		return errors.Join(f.Describe(ctx, node, hardware), f.Report(ctx, node, largeLoad(node)))
	}); err != nil {
		return nil, err
	}

	ours := headroomScheduler()
	// A threshold, so that the filter runs. Nodes report only while pods are timed, and must not go stale in between.
	ours.values += ",scheduler.load.thresholds.cpu=65,scheduler.load.maxReportAge=1h"
	wave := make([]*corev1.Pod, largeWave)
	for i := range wave {
		wave[i] = f.Pod(fmt.Sprint("pod-", i), workload.Amount{CPU: 500, Memory: 512 << 20})
	}
	return b.race(ctx, "throughput", f, ours, wave, 0.9)
}

// race has the stock scheduler and ours drain the same queue in turn. The target is a share of the stock rate.
func (b *bench) race(
	ctx context.Context, name string, f *fleet.Fleet, ours contender, wave []*corev1.Pod, target float64,
) ([]result, error) {
	var rates [2][]float64
	var peaks [2][]api.Bytes
	for range b.rounds {
		for i, c := range []contender{stockScheduler(), ours} {
			rate, peak, err := b.drain(ctx, f, c, wave)
			if err != nil {
				return nil, err
			}
			rates[i] = append(rates[i], rate)
			peaks[i] = append(peaks[i], peak)
		}
	}
	stock := medianOf(rates[0])
	rate := medianOf(rates[1])
	return []result{
		{
			name, fmt.Sprintf("pods a second, %d nodes, median of %d", len(f.Nodes), b.rounds),
			fmt.Sprintf("%.0f", stock), fmt.Sprintf("%.0f", rate), fmt.Sprintf(">= %gx", target), rate >= target*stock,
		},
		{name, "peak memory", slices.Max(peaks[0]).Mi(), slices.Max(peaks[1]).Mi(), "", true},
	}, nil
}

// drain has a scheduler bind all the pods, and measures its rate from the first binding to the last.
func (b *bench) drain(
	ctx context.Context, f *fleet.Fleet, c contender, pods []*corev1.Pod,
) (rate float64, peak api.Bytes, err error) {
	if err := fleet.Each(pods, func(pod *corev1.Pod) error { return f.Create(ctx, pod) }); err != nil {
		return 0, 0, err
	}
	hasNode := fields.OneTermNotEqualSelector("spec.nodeName", "")
	source := cache.NewListWatchFromClient(f.Kube.CoreV1().RESTClient(), "pods", f.Name, hasNode)
	none, err := source.ListWithContext(ctx, metav1.ListOptions{})
	if err != nil {
		return 0, 0, err
	}
	// A busy API server drops watches.
	bound, err := watchtools.NewRetryWatcherWithContext(ctx, none.(*corev1.PodList).ResourceVersion, source)
	if err != nil {
		return 0, 0, err
	}
	defer bound.Stop()
	peak, err = b.with(ctx, c, func(ctx context.Context) error {
		context.AfterFunc(ctx, bound.Stop)
		<-bound.ResultChan()
		reporting, stop := context.WithCancel(ctx)
		defer stop()
		start := time.Now()
		count := 1
		reports := keepReporting(reporting, f)
		for event := range bound.ResultChan() {
			if event.Type != watch.Added {
				continue
			}
			count++
			if count == len(pods) {
				took := time.Since(start).Seconds()
				rate = float64(len(pods)-1) / took
				progress("%s bound %.0f pods a second, beside %.0f reports a second",
					c.name, rate, float64(reports.Load())/took)
				return nil
			}
		}
		return fmt.Errorf("the watch ended after %d pods", count)
	})
	return rate, peak, errors.Join(err, f.RemovePods(ctx))
}

// keepReporting publishes each node's report as often as a steady agent would, and counts those that are taken.
func keepReporting(ctx context.Context, f *fleet.Fleet) *atomic.Int64 {
	count := new(atomic.Int64)
	interval := report.Interval(len(f.Nodes), api.DefaultSettings().Report)
	ticker := time.NewTicker(interval / time.Duration(len(f.Nodes)))
	go func() {
		defer ticker.Stop()
		for ctx.Err() == nil {
			_ = fleet.Each(f.Nodes, func(node string) error {
				select {
				case <-ctx.Done():
				case <-ticker.C:
					if f.Report(ctx, node, largeLoad(node)) == nil {
						count.Add(1)
					}
				}
				return nil
			})
		}
	}()
	return count
}

// largeLoad puts the nodes between 10% and 70% of their CPU.
func largeLoad(node string) fleet.Load {
	hash := fnv.New32()
	_, _ = hash.Write([]byte(node))
	each := placingSize().Times(float64(10+hash.Sum32()%60) / 100 / reportedPods)
	load := fleet.Load{
		Pods: map[*corev1.Pod]workload.Amount{},
		Disks: []api.DiskUse{{
			Device:      "/dev/vda",
			Mounts:      []string{"/"},
			Kubelet:     true,
			Size:        resource.MustParse("500Gi"),
			Free:        resource.MustParse("300Gi"),
			BusyPercent: new(int32(hash.Sum32() % 40)),
		}},
		Network: []api.NICUse{{
			Name:        "eth0",
			Received:    resource.MustParse("50Mi"),
			Transmitted: resource.MustParse("20Mi"),
			SpeedMbps:   10_000,
		}},
	}
	for i := range reportedPods {
		uid := fmt.Sprintf("%08x-0000-4000-8000-%012x", hash.Sum32(), i)
		meta := metav1.ObjectMeta{Namespace: "team-payments", Name: "checkout-" + uid[:16], UID: types.UID(uid)}
		load.Pods[&corev1.Pod{ObjectMeta: meta}] = each
	}
	return load
}

// plainHardware is eight cores of two threads.
func plainHardware() api.NodeTopologyStatus {
	all := api.CPUGroup{CPUs: "0-15", Free: "0-15"}
	status := api.NodeTopologyStatus{Shared: all.CPUs, Free: all.Free, Hardware: api.Hardware{
		Sockets:   []api.CPUGroup{all},
		NUMANodes: []api.NUMANode{{CPUGroup: all}},
		L3Domains: []api.L3Domain{{CPUGroup: all}},
	}}
	for core := range 8 {
		cpus := strconv.Itoa(core) + "," + strconv.Itoa(core+8)
		status.Cores = append(status.Cores, api.Core{ID: int32(core), CPUs: cpus, L3: new(int32)})
	}
	return status
}
