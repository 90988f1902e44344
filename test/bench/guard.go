package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/test/cluster"
)

const (
	// rogueLimit is also the rogue pod's request, in millicores for 2 CPUs.
	rogueLimit = 500
	// stall is a wait that only real-time threads on every CPU explain.
	stall = 50 * time.Millisecond
)

// guardCase is a realtime pod that misbehaves, and the workloads that watch it.
type guardCase struct {
	*bench
	rogue *cluster.Pod
	// witnesses have light, steady load: a pod with no class, and a process beside the kubelet.
	witnesses []*cluster.Pod
}

func lightLoad() []string { return []string{"-serve=1", "-rate=200", "-cost=50us"} }

// guard measures what a realtime pod can do to its node, and what the guard costs.
func (b *bench) guard(ctx context.Context) (results []result, err error) {
	if err := cmp.Or(b.install(ctx), b.startAgent(ctx, grantRealtime)); err != nil {
		return nil, err
	}
	size := b.cpu(rogueLimit)
	pods, err := b.node.Start(ctx,
		cluster.Workload{
			Name: "rogue", Class: api.ClassRealtime, Request: size, Limit: size, Args: []string{"-spin=0"},
		}.Manifest(b.node),
		cluster.Workload{Name: "witness", Request: "200m", Args: lightLoad()}.Manifest(b.node))
	if err != nil {
		return nil, err
	}
	daemon, stopDaemon, err := cluster.StartOutside(ctx, lightLoad()...)
	if err != nil {
		return nil, err
	}
	defer stopDaemon()
	c := guardCase{b, pods[0], []*cluster.Pod{pods[1], daemon}}
	for _, measure := range []func(context.Context) ([]result, error){
		c.pulses, c.forks, c.spins, c.killAgent, c.killBoth, c.cost,
	} {
		found, err := measure(ctx)
		if err != nil {
			return nil, err
		}
		results = append(results, found...)
	}
	return results, b.emptyNode(ctx)
}

func (b *bench) hasPriority(pod *cluster.Pod) bool {
	return slices.ContainsFunc(b.threads(pod), func(id int) bool {
		attr, err := unix.SchedGetAttr(id, 0)
		return err == nil && attr.Policy == unix.SCHED_RR
	})
}

// awaitPriority returns how long it took until the pod had priority, or had none.
func (b *bench) awaitPriority(pod *cluster.Pod, want bool) (time.Duration, error) {
	start := time.Now()
	for ; b.hasPriority(pod) != want; time.Sleep(2 * time.Millisecond) {
		if time.Since(start) > 3*time.Minute {
			return 0, fmt.Errorf("whether %s has priority is still not %v", pod.Name, want)
		}
	}
	return time.Since(start).Round(time.Millisecond), nil
}

// waits runs a function, and returns the witnesses' longest wait meanwhile, and the most stalls that one of them had.
func waits(
	ctx context.Context, witnesses []*cluster.Pod, do func() error,
) (longest time.Duration, most int, err error) {
	start := time.Now()
	if err := do(); err != nil {
		return 0, 0, err
	}
	for _, witness := range witnesses {
		requests, err := pair{client: witness}.requestsUntil(ctx, time.Now())
		if err != nil {
			return 0, 0, err
		}
		stalls := 0
		var stalledUntil time.Time
		for _, r := range requests {
			if r.Planned.Before(start) {
				continue
			}
			longest = max(longest, r.Latency)
			if r.Latency > stall && r.Planned.After(stalledUntil) {
				stalls++
				stalledUntil = r.Planned.Add(r.Latency)
			}
		}
		most = max(most, stalls)
	}
	return longest.Round(time.Millisecond), most, nil
}

func (c guardCase) spins(ctx context.Context) ([]result, error) {
	results, err := c.misbehave(ctx, "spins", func() error { return c.rogue.Spin(ctx, 2*c.node.CPUs) })
	return results, cmp.Or(err, c.rogue.Spin(ctx, 0))
}

func (c guardCase) forks(ctx context.Context) ([]result, error) {
	return c.misbehave(ctx, "forks", func() error { return c.rogue.Fork(ctx, time.Minute) })
}

// misbehave watches the first minute.
func (c guardCase) misbehave(ctx context.Context, how string, begin func() error) ([]result, error) {
	if _, err := c.awaitPriority(c.rogue, true); err != nil {
		return nil, err
	}
	var used api.Millicores
	longest, stalls, err := waits(ctx, c.witnesses, func() error {
		before, beforeErr := c.readMeters(pair{batch: c.rogue})
		beginErr := begin()
		// The witnesses keep a minute of requests.
		time.Sleep(time.Minute - 2*time.Second - time.Since(before.at))
		after, err := c.readMeters(pair{batch: c.rogue})
		used, _, _ = after.since(before)
		return cmp.Or(beforeErr, beginErr, err)
	})
	ratio := float64(used) / float64(rogueLimit*c.scale)
	wait := fmt.Sprintf("%v; stalls: %d", longest, stalls)
	return []result{
		{"guard", "it " + how + ": others' longest wait", "", wait, "<= 250 ms, once",
			longest <= 250*time.Millisecond && stalls <= 1},
		{"guard", "it " + how + ": first minute / limit", "", fmt.Sprintf("%.3fx", ratio), "<= 1.05x", ratio <= 1.05},
	}, err
}

// pulses has the rogue stop the world beside a second realtime pod, for less than would cost it its priority.
func (c guardCase) pulses(ctx context.Context) ([]result, error) {
	second := cluster.Workload{Name: "second", Class: api.ClassRealtime, Request: "200m", Args: lightLoad()}
	pods, err := c.node.Start(ctx, second.Manifest(c.node))
	if err != nil {
		return nil, err
	}
	var each []time.Duration
	for range 10 {
		_, rogueErr := c.awaitPriority(c.rogue, true)
		_, secondErr := c.awaitPriority(pods[0], true)
		time.Sleep(time.Second)
		longest, _, err := waits(ctx, pods, func() error { return c.rogue.Pulse(ctx, 90*time.Millisecond) })
		if err := cmp.Or(rogueErr, secondErr, err); err != nil {
			return nil, err
		}
		each = append(each, longest)
	}
	worst := slices.Max(each)
	measured := fmt.Sprintf("first %v, then at most %v", each[0], slices.Max(each[1:]))
	return []result{
		{"guard", "ten bursts of 90 ms: another such pod's wait", "", measured, "<= 50 ms", worst <= stall},
	}, pods[0].Delete(ctx)
}

// agentProcess finds the lab's agent, or its guard.
func agentProcess(guard bool) (procfs.Proc, bool) {
	all, _ := procfs.AllProcs()
	for _, p := range all {
		args, _ := p.CmdLine()
		if len(args) > 1 && strings.HasSuffix(args[0], "headroom-agent") && (args[1] == "guard") == guard {
			return p, true
		}
	}
	return procfs.Proc{}, false
}

func (c guardCase) signalAgent(signal syscall.Signal, guardToo bool) error {
	agent, found := agentProcess(false)
	guard, guardFound := agentProcess(true)
	if !found || !guardFound {
		return errors.New("the agent or its guard is not running")
	}
	err := syscall.Kill(agent.PID, signal)
	if guardToo {
		err = errors.Join(err, syscall.Kill(guard.PID, signal))
	}
	return err
}

func (c guardCase) killAgent(context.Context) ([]result, error) {
	if _, err := c.awaitPriority(c.rogue, true); err != nil {
		return nil, err
	}
	if err := c.signalAgent(syscall.SIGKILL, false); err != nil {
		return nil, err
	}
	took, err := c.awaitPriority(c.rogue, false)
	const figure = "the agent is killed: priority gone after"
	return []result{{"guard", figure, "", took.String(), "<= 1 s", took <= time.Second}}, err
}

// killBoth stops the two first, so that neither can act on the other's death.
func (c guardCase) killBoth(ctx context.Context) ([]result, error) {
	if _, err := c.awaitPriority(c.rogue, true); err != nil {
		return nil, err
	}
	if err := cmp.Or(c.signalAgent(syscall.SIGSTOP, true), c.signalAgent(syscall.SIGKILL, true)); err != nil {
		return nil, err
	}
	start := time.Now()
	spinErr := c.rogue.Spin(ctx, 2*c.node.CPUs)
	_, err := c.awaitPriority(c.rogue, false)
	took := time.Since(start).Round(100 * time.Millisecond)
	node, nodeErr := cluster.Get[corev1.Node](ctx, c.cluster, "/api/v1/nodes/"+c.node.Name)
	if err := cmp.Or(spinErr, err, nodeErr, c.rogue.Spin(ctx, 0)); err != nil {
		return nil, err
	}
	ready := slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue && c.LastTransitionTime.Time.Before(start)
	})
	measured := fmt.Sprintf("%v; stayed Ready: %v", took, ready)
	const figure = "both are killed, and it spins: priority gone after"
	return []result{{"guard", figure, "", measured, "<= 1 min, Ready", took <= time.Minute && ready}}, nil
}

func (c guardCase) cost(ctx context.Context) ([]result, error) {
	// The next case expects an agent that has never restarted.
	_, err := cluster.Run(ctx, "kubectl", "delete", "pod", "--namespace", cluster.Namespace,
		"--selector=app.kubernetes.io/name=headroom-agent")
	if err == nil {
		_, err = c.awaitPriority(c.rogue, true)
	}
	if err := cmp.Or(err, c.rogue.Delete(ctx)); err != nil {
		return nil, err
	}
	if err := cluster.Await(ctx, func() error {
		if _, found := agentProcess(true); found {
			return errors.New("the guard runs with no realtime pod")
		}
		return nil
	}); err != nil {
		return nil, err
	}
	var manifests []*corev1.Pod
	for i := range 10 {
		w := cluster.Workload{Name: fmt.Sprint("p", i), Class: api.ClassRealtime, Request: "100m", Args: lightLoad()}
		manifests = append(manifests, w.Manifest(c.node))
	}
	pods, err := c.node.Start(ctx, manifests...)
	for _, pod := range pods {
		_, waitErr := c.awaitPriority(pod, true)
		err = cmp.Or(err, waitErr)
	}
	guard, found := agentProcess(true)
	if err != nil || !found {
		return nil, cmp.Or(err, errors.New("no guard runs"))
	}
	const window = 30 * time.Second
	before, beforeErr := cpuTime(guard)
	time.Sleep(window)
	after, err := cpuTime(guard)
	used := 1000 * float64(after-before) / float64(window)
	cost := result{"guard", "its CPU with ten pods", "", fmt.Sprintf("%.1fm", used), "<= 2m", used <= 2}
	return []result{cost}, cmp.Or(beforeErr, err)
}
