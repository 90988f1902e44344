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
	"runtime/debug"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/procfs"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/bpf"
	"github.com/headroom-dev/headroom/internal/cgroup"
	"github.com/headroom-dev/headroom/test/cluster"
)

// programs measures what the BPF programs cost others. It loads them itself, with no agent, to switch them quickly.
func (b *bench) programs(ctx context.Context) (results []result, err error) {
	add := func(figure string, least float64, measure func() (estimate, error)) func() error {
		return func() error {
			e, err := measure()
			measured := fmt.Sprintf("%.3fx (%.3f to %.3f)", e.value, e.low, e.high)
			progress("%s: %s", figure, measured)
			results = append(results, result{"programs", figure, "", measured, fmt.Sprintf(">= %vx", least), e.low >= least})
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
	w := cluster.Workload{Name: "storm", Class: api.ClassLatency, Request: "1", Args: []string{fmt.Sprint("-storm=", pairs)}}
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
	const pairsInRound, turnLength = 20, 150 * time.Millisecond
	rate := func() (float64, error) {
		time.Sleep(turnLength / 3)
		before, beforeErr := count()
		started := time.Now()
		time.Sleep(turnLength)
		after, err := count()
		return (after - before) / time.Since(started).Seconds(), errors.Join(beforeErr, err)
	}
	ratios := make([]float64, pairsInRound*b.rounds)
	var without float64
	err = b.withIdleControlPlane(func() (err error) {
		for i := 0; i < len(ratios) && err == nil; i++ {
			var with float64
			turns := []func() error{
				func() (err error) {
					without, err = rate()
					return err
				},
				func() error {
					return underPrograms(cgroup.Path(pod.Cgroup), func() (err error) {
						with, err = rate()
						return err
					})
				},
			}
			first := rand.IntN(2)
			err = inTurn(turns[first], turns[1-first])
			ratios[i] = with / without
		}
		return err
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

func underPrograms(pod cgroup.Path, do func() error) error {
	layout, err := cgroup.Discover("/sys/fs/cgroup", "", nil)
	if err != nil {
		return err
	}
	queue, err := bpf.LoadRunQueue(layout)
	if err != nil {
		return err
	}
	defer queue.Close()
	requests, err := bpf.LoadRequests(layout)
	if err != nil {
		return err
	}
	defer requests.Close()
	if err := errors.Join(queue.Follow(pod, true), requests.Follow(pod, 0)); err != nil {
		return err
	}
	// Loading has left garbage, which would be collected during the turn.
	debug.FreeOSMemory()
	if err := do(); err != nil {
		return err
	}
	if queue.Take(pod) == nil {
		return errors.New("the programs have counted nothing")
	}
	return nil
}
