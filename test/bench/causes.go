package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/cli/explain"
	"github.com/headroom-dev/headroom/internal/cgroup"
	"github.com/headroom-dev/headroom/metrics/harm"
	"github.com/headroom-dev/headroom/test/cluster"
)

const (
	// The victim and what harms it run on victimCPU, and a batch pod spins on the other all along.
	innocentCPU, victimCPU = 0, 1
	// calmTime covers the seconds in which a new pod is not judged.
	calmTime, troubleTime = 8 * time.Second, 6 * time.Second
	// A request of the victim takes 200 µs, and is touched if it takes this long.
	touchedFrom = time.Millisecond
)

// planted is a cause of harm. trouble runs it for troubleTime.
type planted struct {
	name    string
	want    harm.Cause
	trouble func(ctx context.Context, victim *cluster.Pod) error
}

func spinFor(ctx context.Context, p *cluster.Pod, threads, cpu int) error {
	err := p.SpinOn(ctx, threads, cpu)
	time.Sleep(troubleTime)
	return errors.Join(err, p.Spin(ctx, 0))
}

func plantedCauses(culprit, daemon *cluster.Pod) []planted {
	return []planted{
		{"a batch pod", harm.Batch, func(ctx context.Context, _ *cluster.Pod) error {
			return spinFor(ctx, culprit, 1, victimCPU)
		}},
		{"a batch pod, briefly", harm.Batch, func(ctx context.Context, _ *cluster.Pod) (err error) {
			for end := time.Now().Add(troubleTime); err == nil && time.Now().Before(end); {
				time.Sleep(400 * time.Millisecond)
				err = culprit.Pulse(ctx, 4*time.Millisecond)
			}
			return err
		}},
		{"none", "", func(context.Context, *cluster.Pod) error {
			time.Sleep(troubleTime)
			return nil
		}},
		{"a daemon", harm.Daemons, func(ctx context.Context, _ *cluster.Pod) error {
			return spinFor(ctx, daemon, 2, victimCPU)
		}},
		{"its own limit", harm.OwnLimit, func(ctx context.Context, victim *cluster.Pod) error {
			return spinFor(ctx, victim, 1, innocentCPU)
		}},
	}
}

// causes plants each cause beside a new service, and asks explain for it.
func (b *bench) causes(ctx context.Context) (results []result, err error) {
	const config = "cpu: {qos: {enabled: false}, tail: {enabled: false}, burst: {enabled: false}, " +
		"suppress: {enabled: false}}"
	defer func() { err = errors.Join(err, b.emptyNode(ctx)) }()
	if err := errors.Join(b.install(ctx), b.startAgent(ctx, config)); err != nil {
		return nil, err
	}
	idle := []string{"-spin=0"}
	pods, err := b.node.Start(ctx,
		cluster.Workload{Name: "culprit", Class: api.ClassBatch, Request: "900m", Args: idle}.Manifest(b.node),
		cluster.Workload{Name: "innocent", Class: api.ClassBatch, Request: "10m", Args: idle}.Manifest(b.node))
	if err != nil {
		return nil, err
	}
	daemon, stopDaemon, err := cluster.StartOutside(ctx, idle...)
	if err != nil {
		return nil, err
	}
	defer stopDaemon()
	if err := errors.Join(pods[1].AwaitListening(ctx), pods[1].SpinOn(ctx, 1, innocentCPU),
		confine(pods[0], victimCPU)); err != nil {
		return nil, err
	}
	allRight := 0
	kinds := plantedCauses(pods[0], daemon)
	for _, kind := range kinds {
		right := 0
		var touched []float64
		for round := range b.rounds {
			isRight, share, err := b.plant(ctx, kind, fmt.Sprint("victim-", len(results), "-", round))
			if err != nil {
				return nil, err
			}
			touched = append(touched, share)
			if isRight {
				right++
			}
		}
		allRight += right
		figure := fmt.Sprintf("%s (%.1f%% of requests are slow)", kind.name, medianOf(touched))
		results = append(results, result{"causes", figure, "", fmt.Sprint(right, " of ", b.rounds), "", true})
	}
	runs := len(kinds) * b.rounds
	all := result{"causes", "named rightly", "", fmt.Sprint(allRight, " of ", runs), ">= 95%", 100*allRight >= 95*runs}
	return append([]result{all}, results...), nil
}

// plant also returns the percentage of the victim's requests that were slow.
func (b *bench) plant(ctx context.Context, kind planted, name string) (isRight bool, touched float64, err error) {
	w := cluster.Workload{Name: name, Class: api.ClassLatency, Request: "50m", Limit: "500m"}
	w.Args = []string{"-serve=1", "-rate=500", "-cost=200us"}
	pods, err := b.node.Start(ctx, w.Manifest(b.node))
	if err != nil {
		return false, 0, err
	}
	victim := pods[0]
	if err := errors.Join(victim.AwaitListening(ctx), confine(victim, victimCPU)); err != nil {
		return false, 0, err
	}
	var began time.Time
	if err := b.withIdleControlPlane(func() error {
		time.Sleep(calmTime)
		began = time.Now()
		return kind.trouble(ctx, victim)
	}); err != nil {
		return false, 0, err
	}
	out, explainErr := cluster.Run(ctx, "headroom", "explain", "pod", name, "-o=json")
	requests, requestsErr := victim.Requests(ctx)
	var account explain.Account
	if err := errors.Join(explainErr, requestsErr, json.Unmarshal([]byte(out), &account)); err != nil {
		return false, 0, err
	}
	requests = slices.DeleteFunc(requests, func(r cluster.Request) bool {
		return r.Planned.Before(began) || r.Planned.After(began.Add(troubleTime))
	})
	all := len(requests)
	slow := len(slices.DeleteFunc(requests, func(r cluster.Request) bool { return r.Latency < touchedFrom }))
	fared := account.Fared
	progress("%s, %d of %d slow: %s", kind.name, slow, all, fared.Summary)
	isRight = fared.Cause == kind.want &&
		strings.Contains(fared.Summary, "(default/culprit 100%)") == (kind.want == harm.Batch)
	return isRight, 100 * float64(slow) / float64(all), victim.Delete(ctx)
}

func threadsOf(pod *cluster.Pod) ([]int, error) {
	layout, err := cgroup.Discover("/sys/fs/cgroup", "", nil)
	return layout.Threads(cgroup.Path(pod.Cgroup)), err
}

// confine binds a pod's threads, and so those that they start, to one CPU.
func confine(pod *cluster.Pod, cpu int) error {
	var set unix.CPUSet
	set.Set(cpu)
	ids, err := threadsOf(pod)
	for _, id := range ids {
		// A thread may have ended.
		_ = unix.SchedSetaffinity(id, &set)
	}
	return err
}
