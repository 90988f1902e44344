package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"regexp"
	"slices"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/test/cluster"
	"github.com/headroom-dev/headroom/test/witness"
)

// storm is a node under load and pod churn, with a witness, on which faults are let loose.
type storm struct {
	*env
	random  *rand.Rand
	witness *cluster.Pod
	stock   []string
	// rounds counts the churn's, and failure is the first pod of it to fail.
	rounds   *atomic.Int64
	failure  *atomic.Pointer[error]
	rebooted bool
}

func newStorm(e *env, seed uint64) *storm {
	s := &storm{
		env:     e,
		random:  rand.New(rand.NewPCG(seed, 0)),
		rounds:  new(atomic.Int64),
		failure: new(atomic.Pointer[error]),
	}
	threads := e.sh("cd /sys/devices/system/cpu; " +
		"grep -lxF $(<cpu0/topology/thread_siblings) cpu*/topology/thread_siblings | wc -l")
	args := []string{"-witness=burstable,churn-batch", "-pinned=service,churn-pinned", "-threads=" + threads}
	if e.node.Guest() {
		// An emulated agent takes seconds to start, and a look takes a tenth of a second.
		args = append(args, "-grace=10s", "-every=400ms")
	}
	manifest := cluster.Workload{Name: "witness", Request: "5m", Args: args}.Manifest(e.node)
	manifest.Spec.HostPID = true
	cgroups := &corev1.HostPathVolumeSource{Path: "/sys/fs/cgroup"}
	manifest.Spec.Volumes = []corev1.Volume{{Name: "cgroup", VolumeSource: corev1.VolumeSource{HostPath: cgroups}}}
	manifest.Spec.Containers[0].VolumeMounts = []corev1.VolumeMount{
		{Name: "cgroup", MountPath: witness.Mount, ReadOnly: true},
	}
	manifest.Spec.Containers[0].SecurityContext = &corev1.SecurityContext{Privileged: new(true)}
	e.settle("mode: observe")
	s.witness, s.stock = e.start(manifest), s.files()
	e.mark(e.shapes()...)
	e.markAs("exclusive", e.service)
	e.spin(1, e.burstable)

	ctx, stop := context.WithCancel(e.ctx)
	done := make(chan struct{})
	// The churn has a copy, since each fault gives the storm the env of its own step.
	churner := *s
	go func() {
		defer close(done)
		churner.churn(ctx, rand.New(rand.NewPCG(seed, 1)))
	}()
	e.Cleanup(func() {
		stop()
		<-done
		e.kubectl("delete", "pods", "--selector=churn")
	})
	return s
}

// churn starts and deletes a batch pod and one other, over and over.
func (s *storm) churn(ctx context.Context, random *rand.Rand) {
	others := []cluster.Workload{
		{Name: "churn-latency", Class: api.ClassLatency, Request: "50m", Limit: "200m", MemoryRequest: "32Mi"},
		{Name: "churn-plain"},
	}
	if s.node.Guest() {
		others = append(others, cluster.Workload{
			Name:    "churn-pinned",
			Class:   api.ClassPinned,
			Request: "1",
			Limit:   "1",
		})
	}
	for ; ctx.Err() == nil; s.rounds.Add(1) {
		var manifests []*corev1.Pod
		batch := cluster.Workload{
			Name:    "churn-batch",
			Class:   api.ClassBatch,
			Request: "55m",
			Args:    []string{"-spin=1"},
		}
		for _, w := range []cluster.Workload{batch, others[random.IntN(len(others))]} {
			w.Name = fmt.Sprintf("%s-%s-%d", w.Name, s.node.Name, s.rounds.Load())
			manifests = append(manifests, w.Manifest(s.node))
			manifests[len(manifests)-1].Labels = map[string]string{"churn": "yes"}
		}
		var pods []*cluster.Pod
		err := cluster.Await(ctx, func() (err error) {
			pods, err = s.node.Start(ctx, manifests...)
			return err
		})
		// Long enough for the witness to catch one that is never limited.
		time.Sleep(2500 * time.Millisecond)
		for _, pod := range pods {
			err = errors.Join(err, s.retire(ctx, pod))
		}
		if err != nil && ctx.Err() == nil {
			s.failure.CompareAndSwap(nil, &err)
		}
	}
}

// retire deletes a pod. A runtime that restarts can fail a container by itself, so only the failures that the agent
// could cause count.
func (s *storm) retire(ctx context.Context, pod *cluster.Pod) error {
	var ended *corev1.ContainerStateTerminated
	err := cluster.Await(ctx, func() error {
		now, err := cluster.Get[corev1.Pod](ctx, s.cluster, cluster.PodPath(pod.Pod))
		if err == nil {
			ended = now.Status.ContainerStatuses[0].LastTerminationState.Terminated
			err = pod.Delete(ctx)
		}
		return ignoreNotFound(err)
	})
	agentsFault := regexp.MustCompile(`OOMKilled|cgroup config|cpuset|cpu\.|memory\.|NRI`)
	if ended != nil && agentsFault.MatchString(ended.Reason+ended.Message) {
		return fmt.Errorf("%s failed: %s %s", pod.Name, ended.Reason, ended.Message)
	}
	return err
}

func (s *storm) awaitRound() {
	s.Helper()
	want := s.rounds.Load() + 1
	s.await(func() error { return unless(s.rounds.Load() >= want, "no pod comes or goes") })
}

// files leaves out containers' names, which a reboot changes.
func (s *storm) files() (lines []string) {
	id := regexp.MustCompile("[0-9a-f]{64}")
	for _, line := range s.cpuFiles() {
		lines = append(lines, id.ReplaceAllString(line, "ID"))
	}
	return slices.Compact(slices.Sorted(slices.Values(lines)))
}

// awaitFindings returns the worst that the witness has seen, once what it sees now passes a check.
func (s *storm) awaitFindings(what string, check func(witness.Findings) bool) (worst witness.Findings) {
	s.Helper()
	s.await(func() error {
		var f witness.Findings
		text, err := s.witness.Control(s.ctx, http.MethodPost, "/findings")
		if err == nil {
			err = json.Unmarshal([]byte(text), &f)
		}
		if f.Loose > worst.Loose {
			worst.Loose = f.Loose
			worst.LoosePod = f.LoosePod
		}
		worst.Clash += f.Clash
		return errors.Join(err, unless(check(f), "the witness does not see %s: %+v", what, f))
	})
	return worst
}

func allLimited(f witness.Findings) bool { return f.Batch > 0 && f.Limited == f.Batch && f.Pinned > 0 }

// setConfig is configure for an API server that may be starting.
func (s *storm) setConfig(text string) {
	s.Helper()
	s.await(func() (err error) {
		s.revision, err = s.cluster.SetConfig(s.ctx, text)
		return err
	})
}

// weather injects a fault, and checks all that must hold after it.
func (s *storm) weather(f fault) {
	s.setConfig(fixed(api.MethodQuota))
	s.awaitFindings("limits and a pin", allLimited)
	mend := f.inject(s)
	s.awaitRound()

	seen := s.awaitFindings("limits and a pin", allLimited)
	s.Logf("batch work was loose for at most %v", seen.Loose.Round(time.Millisecond))
	if seen.Loose > 2*time.Second {
		s.Errorf("%s ran unlimited for %v while the agent was up", seen.LoosePod, seen.Loose)
	}
	if seen.Clash != "" {
		s.Errorf("a CPU was pinned twice: %s", seen.Clash)
	}
	if err := s.failure.Swap(nil); err != nil {
		s.Error(*err)
	}
	if !s.rebooted {
		s.expectUndisturbed(append(s.shapes(), s.service, s.proxy)...)
	}
	if s.countRecords("evict") > 0 {
		s.Error("a pod was evicted")
	}

	s.setConfig("mode: observe")
	s.awaitFindings("every limit gone", func(f witness.Findings) bool { return f.Batch > 0 && f.Free == f.Batch })
	if mend != nil {
		mend()
	}
	s.await(func() error {
		now := s.files()
		return unless(slices.Equal(now, s.stock),
			"files differ\nnow:\n%s\nbefore:\n%s", only(now, s.stock), only(s.stock, now))
	})
}
