package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/procfs"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/cgroup"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/test/cluster"
)

// programs measures what the BPF programs cost others. It runs the agent's sampler itself, with full ticks of 300 ms,
// so that the turns can be short. That overstates the cost of pausing them.
func (b *bench) programs(ctx context.Context) (results []result, err error) {
	add := func(figure string, least float64, measure func() (estimate, error)) func() error {
		return func() error {
			e, err := measure()
			measured := fmt.Sprintf("%.3fx (%.3f to %.3f)", e.value, e.low, e.high)
			progress("%s: %s", figure, measured)
			target := fmt.Sprintf(">= %vx", least)
			results = append(results, result{"programs", figure, "", measured, target, e.low >= least})
			_, deleteErr := cluster.Run(ctx, "kubectl", "delete", "pods", "--all")
			return errors.Join(err, deleteErr)
		}
	}
	err = inTurn(
		add("a saturated Redis's throughput", 0.98, func() (estimate, error) { return b.saturateRedis(ctx) }),
		add("context switches, 2 threads a CPU", 0.97, func() (estimate, error) { return b.storm(ctx, 1) }),
		add("context switches, 64 threads a CPU", 0.97, func() (estimate, error) { return b.storm(ctx, 32) }),
	)
	return results, err
}

func (b *bench) storm(ctx context.Context, pairs int) (estimate, error) {
	w := cluster.Workload{Name: "storm", Class: api.ClassLatency, Request: "1"}
	w.Args = []string{fmt.Sprint("-storm=", pairs)}
	pods, err := b.node.Start(ctx, w.Manifest(b.node))
	if err != nil {
		return estimate{}, err
	}
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return estimate{}, err
	}
	return b.withAndWithoutPrograms(pods[0], func() (float64, error) {
		stat, err := proc.Stat()
		return float64(stat.ContextSwitches), err
	})
}

// saturateRedis gives Redis and redis-benchmark a CPU each.
func (b *bench) saturateRedis(ctx context.Context) (estimate, error) {
	pods, err := b.node.Start(ctx, b.namedServer("redis"))
	if err != nil {
		return estimate{}, err
	}
	redis := pods[0]
	var conn net.Conn
	if err := cluster.Await(ctx, func() (err error) {
		conn, err = net.Dial("tcp", redis.Status.PodIP+":6379")
		return err
	}); err != nil {
		return estimate{}, err
	}
	defer func() { _ = conn.Close() }()
	root := os.Getenv("HEADROOM_SERVERS")
	loaders, _ := filepath.Glob(root + "/lib/*-linux-gnu/ld-linux*")
	if len(loaders) == 0 {
		return estimate{}, fmt.Errorf("%s/lib has no loader", root)
	}
	libraries := filepath.Dir(loaders[0])
	client := exec.Command("taskset", "-c", "0", loaders[0], "--library-path",
		libraries+":"+root+"/usr/lib/"+filepath.Base(libraries), root+"/usr/bin/redis-benchmark",
		"-h", redis.Status.PodIP, "-t", "get", "-n", "2000000000", "-q")
	if err := errors.Join(confine(redis, 1), client.Start()); err != nil {
		return estimate{}, err
	}
	defer func() { _ = errors.Join(client.Process.Kill(), client.Wait()) }()
	replies := bufio.NewScanner(conn)
	return b.withAndWithoutPrograms(redis, func() (float64, error) {
		_, err := conn.Write([]byte("INFO stats\r\n"))
		for err == nil && replies.Scan() {
			if count, found := strings.CutPrefix(replies.Text(), "total_commands_processed:"); found {
				return strconv.ParseFloat(count, 64)
			}
		}
		return 0, errors.Join(err, errors.New("no answer from Redis"))
	})
}

// withAndWithoutPrograms compares how fast a counter grows, in pairs of short turns. It takes their median.
func (b *bench) withAndWithoutPrograms(pod *cluster.Pod, count func() (float64, error)) (e estimate, err error) {
	const pairsInRound = 15
	sampler, watched, err := watchAsService(pod)
	if err != nil {
		return e, err
	}
	defer sampler.Close()
	ratios := make([]float64, pairsInRound*b.rounds)
	var without float64
	err = b.withIdleControlPlane(func() error {
		for i := range ratios {
			var rates [2]float64
			for _, on := range rand.Perm(2) {
				rates[on], err = rateUnder(sampler, watched, on == 1, count)
				if err != nil {
					return err
				}
			}
			without = rates[0]
			ratios[i] = rates[1] / without
		}
		return nil
	})
	progress("%.0f a second without the programs", without)
	medians := make([]float64, resamples)
	for i := range medians {
		picked := make([]float64, len(ratios))
		for j := range picked {
			picked[j] = ratios[rand.IntN(len(ratios))]
		}
		medians[i] = medianOf(picked)
	}
	return withInterval(medianOf(ratios), medians), err
}

func watchAsService(pod *cluster.Pod) (*metrics.Sampler, *workload.Pod, error) {
	layout, err := cgroup.Discover("/sys/fs/cgroup", "", nil)
	if err != nil {
		return nil, nil, err
	}
	sampler, err := metrics.NewSampler(metrics.Host{Proc: "/proc", Sys: "/sys"}, layout)
	watched := workload.FromPod(pod.Pod)
	watched.Class = api.ClassLatency
	return sampler, &watched, err
}

func rateUnder(sampler *metrics.Sampler, pod *workload.Pod, on bool, count func() (float64, error)) (float64, error) {
	program := api.ProgramSettings{Enabled: on}
	sampler.Configure(api.Settings{RunQueueDelay: program, RequestLatency: program})
	var timed bool
	tick := func(times int, interval time.Duration) {
		for range times {
			s := sampler.Sample(time.Now(), []*workload.Pod{pod}, workload.Amount{}, true)
			timed = timed || s.Pods[0].RunQueue.Waits.Count() > 0 && s.RequestLatency.State == api.StateActive
			time.Sleep(interval)
		}
	}
	tick(3, 50*time.Millisecond)
	before, beforeErr := count()
	started := time.Now()
	tick(2, 300*time.Millisecond)
	after, err := count()
	if timed != on {
		err = errors.Join(err, errors.New("the programs are not as they were set"))
	}
	return (after - before) / time.Since(started).Seconds(), errors.Join(beforeErr, err)
}
