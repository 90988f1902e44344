package main

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/test/cluster"
	"github.com/headroom-dev/headroom/test/fleet"
)

const syntheticRoot = "/synthetic"

// synthetic runs the agent as a plain process, for a simulated node whose pods have real cgroups and no processes.
// Its cost with no pods is subtracted, since that would hide any growth.
func (b *bench) synthetic(ctx context.Context) (results []result, err error) {
	if err := b.install(ctx); err != nil {
		return nil, err
	}
	f, err := fleet.New(ctx, b.cluster, "synthetic", 1, workload.Amount{CPU: 512_000, Memory: 1 << 40})
	if err != nil {
		return nil, err
	}
	defer func() {
		roots := "/sys/fs/cgroup" + b.node.Either("/*", "") + syntheticRoot
		_, removeErr := b.node.Sh(ctx, "find "+roots+" -depth -type d -delete")
		err = errors.Join(err, removeErr, f.Remove(ctx))
	}()
	if err := errors.Join(b.makeCgroup(syntheticRoot), b.makeCgroup(syntheticRoot+"/burstable")); err != nil {
		return nil, err
	}
	sizes := []int{0, 250, 2500}
	costs := make([]cost, 3)
	for i, size := range sizes {
		missing := make([]struct{}, size-sizes[max(0, i-1)])
		if err := fleet.Each(missing, func(struct{}) error { return b.addSynthetic(ctx, f) }); err != nil {
			return nil, err
		}
		costs[i], err = b.plainAgentCost(ctx, f.Nodes[0], size)
		if err != nil {
			return nil, err
		}
		progress("synthetic  %d pods: %.1fm, %s", size, costs[i].cpu, costs[i].rss.Mi())
	}
	perPod := func(figure, unit string, of func(cost) float64) result {
		few := (of(costs[1]) - of(costs[0])) / 250
		many := (of(costs[2]) - of(costs[0])) / 2500
		measured := fmt.Sprintf("%.2fx (%.1f over %.1f %s)", many/few, many, few, unit)
		return result{"synthetic", figure + " a pod, 2,500 over 250", "", measured, "<= 1.3x", many <= 1.3*few}
	}
	return []result{
		perPod("CPU", "µs a second", func(c cost) float64 { return 1000 * float64(c.cpu) }),
		perPod("RSS", "KiB", func(c cost) float64 { return float64(c.rss) / 1024 }),
	}, nil
}

func (b *bench) makeCgroup(path string) error {
	for controller := range strings.FieldsSeq(b.node.Either("cpu cpuacct cpuset memory", "cpu")) {
		if err := os.MkdirAll(strings.TrimSuffix(b.node.File(path, controller), controller), 0o755); err != nil {
			return err
		}
	}
	if b.node.V2 {
		return os.WriteFile(b.node.File(path, "cgroup.subtree_control"), []byte("+cpu +cpuset +memory"), 0)
	}
	return nil
}

func (b *bench) addSynthetic(ctx context.Context, f *fleet.Fleet) error {
	manifest := b.replica(api.ClassLatency)
	pod := f.Pod("", workload.Amount{})
	pod.GenerateName = "frontend-7d9c6b5f48-"
	pod.Annotations = manifest.Annotations
	pod.Spec.Containers = manifest.Spec.Containers
	pod.Spec.NodeName = f.Nodes[0]
	pod, err := f.Kube.CoreV1().Pods(f.Name).Create(ctx, pod, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	id := fmt.Sprintf("%x", sha256.Sum256([]byte(pod.UID)))
	path := syntheticRoot + "/burstable/pod" + string(pod.UID)
	for _, cgroup := range []string{path, path + "/" + id} {
		if err := b.makeCgroup(cgroup); err != nil {
			return err
		}
		if err := os.WriteFile(b.node.QuotaFile(cgroup), []byte("50000"), 0); err != nil {
			return err
		}
	}
	pod.Status.Phase = corev1.PodRunning
	pod.Status.StartTime = new(metav1.Now())
	pod.Status.ContainerStatuses = []corev1.ContainerStatus{{
		Name:        "main",
		ContainerID: "containerd://" + id,
		State:       corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: metav1.Now()}},
	}}
	_, err = f.Kube.CoreV1().Pods(f.Name).UpdateStatus(ctx, pod, metav1.UpdateOptions{})
	return err
}

func (b *bench) plainAgentCost(ctx context.Context, node string, pods int) (cost, error) {
	if _, err := b.cluster.SetConfig(ctx, "cpu: {burst: {kernelBurst: true}}"); err != nil {
		return cost{}, err
	}
	state := os.Getenv("HEADROOM_LAB") + "/synthetic"
	cmd := exec.CommandContext(ctx, "headroom-agent", "--node-name", node, "--kubepods-cgroup", syntheticRoot,
		"--state-dir", state, "--nri-socket=", "--listen", "127.0.0.1:0")
	cmd.Env = append(os.Environ(), "GOMAXPROCS=2")
	if err := cmd.Start(); err != nil {
		return cost{}, err
	}
	defer func() {
		_ = cmd.Process.Signal(os.Interrupt)
		_ = cmd.Wait()
	}()
	if err := cluster.Await(ctx, func() error {
		report, err := cluster.Get[api.NodeMetric](ctx, b.cluster, "/apis/headroom.dev/v1alpha1/nodemetrics/"+node)
		want := fmt.Sprint("latency pods with a CPU limit: ", pods)
		if err == nil && (len(report.Status.Pods) != pods ||
			!strings.Contains(fmt.Sprint(report.Status.Features), want)) {
			err = fmt.Errorf("the agent reports %d pods, and %v", len(report.Status.Pods), report.Status.Features)
		}
		return err
	}); err != nil {
		return cost{}, err
	}
	time.Sleep(15 * time.Second)
	return processCost("headroom-agent", time.Minute)
}
