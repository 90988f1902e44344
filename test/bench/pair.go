package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/threads"
	"github.com/headroom-dev/headroom/test/cluster"
)

// These are the workload's own service and batch work. The other names are real programs.
const (
	syntheticService = "synthetic"
	// shortService has requests that are shorter than a timer tick, and is half busy.
	shortService = "short"
	// lightService is the same with less load, which leaves a pod on lent capacity enough CPU to hit its limit.
	lightService = "light"
	spinners     = "spinners"
)

// lentLimit, in millicores, is a little under what batch work could take. So its quota runs out in every period.
const lentLimit = 1500

// placement is what runs on the node. CPU resources are in millicores, for a node of 2 CPUs.
type placement struct {
	server, job                                string
	serviceRequest, serviceLimit, batchRequest int
	// redisRate replaces the usual number of requests a second.
	redisRate int
	// lent puts the batch pod on lent capacity.
	lent bool
	// shipper adds a busy pod with no class.
	shipper bool
}

// pair is a service beside a batch pod.
type pair struct {
	service, batch *cluster.Pod
	others         []*cluster.Pod
	job            string
	threads        int
}

func (b *bench) cpu(millicores int) string {
	if millicores == 0 {
		return ""
	}
	return fmt.Sprintf("%dm", millicores*b.scale)
}

func (b *bench) serviceManifest(p placement) *corev1.Pod {
	w := cluster.Workload{
		Name:    "service",
		Class:   api.ClassLatency,
		Request: b.cpu(p.serviceRequest),
		Limit:   b.cpu(p.serviceLimit),
	}
	if p.server == syntheticService {
		w.Args = []string{fmt.Sprint("-serve=", 2*b.scale)}
		return w.Manifest(b.node)
	}
	if rate, found := map[string]int{shortService: 1000, lightService: 500}[p.server]; found {
		w.Args = []string{fmt.Sprint("-serve=", b.scale), "-cost=500us", fmt.Sprint("-rate=", rate)}
		return w.Manifest(b.node)
	}
	rate := 4000 * b.scale
	switch p.server {
	case "postgres":
		rate = 400 * b.scale
	case "redis":
		// It has one thread, however large the machine.
		rate = cmp.Or(p.redisRate, min(rate, 16000))
	}
	w.Args = []string{"-server=" + p.server, fmt.Sprint("-rate=", rate), fmt.Sprint("-jobs=", 2*b.scale)}
	pod := w.Manifest(b.node)
	cluster.MountPrograms(pod)
	return pod
}

func (b *bench) batchManifest(p placement) *corev1.Pod {
	w := cluster.Workload{
		Name:    "batch",
		Class:   api.ClassBatch,
		Request: b.cpu(p.batchRequest),
		Args:    []string{"-spin=0"},
	}
	if p.job == spinners {
		return w.Manifest(b.node)
	}
	w.Args = []string{"-batch=" + p.job, fmt.Sprint("-jobs=", 4*b.scale)}
	if p.lent {
		w.BatchCPU = strconv.Itoa(lentLimit * b.scale)
		w.BatchMemory = fmt.Sprint(2*b.scale, "Gi")
	}
	pod := w.Manifest(b.node)
	if p.lent {
		// A new service counts at its request, so the node lends less than the limit.
		pod.Spec.Containers[0].Resources.Requests[api.BatchCPU] = resource.MustParse("100")
	}
	cluster.MountPrograms(pod)
	return pod
}

// start runs the service, and a batch pod that is paused.
func (b *bench) start(ctx context.Context, p placement) (pair, error) {
	manifests := []*corev1.Pod{b.serviceManifest(p), b.batchManifest(p)}
	if p.shipper {
		args := []string{fmt.Sprint("-ship=", 40_000*b.scale)}
		shipper := cluster.Workload{Name: "shipper", Request: "50m", Args: args}
		manifests = append(manifests, shipper.Manifest(b.node))
	}
	pods, err := b.node.Start(ctx, manifests...)
	if err != nil {
		return pair{}, err
	}
	started := pair{service: pods[0], batch: pods[1], others: pods[2:], job: p.job, threads: 4 * b.scale}
	if err := cluster.Await(ctx, func() error { return started.pause(ctx) }); err != nil {
		return started, err
	}
	_, err = started.requestsUntil(ctx, time.Now())
	return started, err
}

func (p pair) stop(ctx context.Context) error {
	args := []string{"delete", "pod", p.service.Name, p.batch.Name}
	for _, pod := range p.others {
		args = append(args, pod.Name)
	}
	_, err := cluster.Run(ctx, "kubectl", args...)
	return err
}

// resume runs a copy of the batch program.
func (p pair) resume(ctx context.Context, number int) error {
	if p.job == spinners {
		return p.batch.Spin(ctx, p.threads)
	}
	return p.batch.Resume(ctx, number)
}

func (p pair) pause(ctx context.Context) error {
	if p.job == spinners {
		return p.batch.Spin(ctx, 0)
	}
	return p.batch.Pause(ctx)
}

// workDone is the total so far of a condition's copy of the batch program.
func (p pair) workDone(ctx context.Context, c condition, number int) (float64, error) {
	if !c.batch || p.job == spinners {
		return 0, nil
	}
	if err := errors.Join(c.enter(ctx), p.resume(ctx, number)); err != nil {
		return 0, err
	}
	// A new copy needs a moment to load, and xz to catch the signal that asks for its progress.
	time.Sleep(turnSettle)
	work, err := p.batch.Work(ctx, number)
	return work, errors.Join(err, p.pause(ctx))
}

// mark gives the pods their classes or takes those away, and waits until the agent has acted on that.
// The agent runs on, as it does on a node whose pods have no class.
func (b *bench) mark(ctx context.Context, p pair, marked bool) error {
	serviceClass, batchClass := api.ClassNone, api.ClassNone
	if marked {
		serviceClass = api.ClassLatency
		batchClass = api.ClassBatch
	}
	if p.batch.Annotations[api.ClassKey] == string(batchClass) {
		return nil
	}
	annotate := func(pod *cluster.Pod, class api.Class) error {
		pod.Annotations[api.ClassKey] = string(class)
		return b.annotate(ctx, pod, api.ClassKey, string(class))
	}
	if err := errors.Join(annotate(p.service, serviceClass), annotate(p.batch, batchClass)); err != nil {
		return err
	}
	if err := b.awaitMarked(p, marked); err != nil {
		return err
	}
	// The kubelet answers a changed pod with a sync, and the agent with Events and a report.
	time.Sleep(1200 * time.Millisecond)
	return nil
}

// awaitMarked waits until the agent has acted on the pods' classes, or has undone that.
func (b *bench) awaitMarked(p pair, want bool) error {
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		signs, err := b.signsOfMarks(p)
		if err != nil || !slices.Contains(signs, !want) {
			return err
		}
	}
	return errors.New("the agent has not followed the pods' classes")
}

// signsOfMarks reports, for each control that the agent always applies to pods with a class, whether it is applied now.
func (b *bench) signsOfMarks(p pair) (signs []bool, err error) {
	if p.batch.Status.QOSClass != corev1.PodQOSBestEffort {
		text, err := os.ReadFile(b.node.WeightFile(p.batch.Cgroup))
		if err != nil {
			return nil, err
		}
		// An idle cgroup shows another number than the lowest weight.
		lowest := strings.Fields(b.node.Either("2 3", "0 1"))
		signs = append(signs, slices.Contains(lowest, strings.TrimSpace(string(text))))
	}
	short, hasSlices := false, false
	for _, id := range b.threads(p.service) {
		if attr, err := unix.SchedGetAttr(id, 0); err == nil {
			short = short || attr.Runtime == uint64(threads.ShortSlice)
			hasSlices = attr.Runtime > 0
		}
	}
	if hasSlices {
		signs = append(signs, short)
	}
	return signs, nil
}

// threads lists the thread IDs of a pod's containers.
func (b *bench) threads(pod *cluster.Pod) (ids []int) {
	podDir := filepath.Dir(b.node.WeightFile(pod.Cgroup))
	files, _ := filepath.Glob(filepath.Join(podDir, "*", b.node.Either("tasks", "cgroup.threads")))
	for _, file := range files {
		text, _ := os.ReadFile(file)
		for word := range strings.FieldsSeq(string(text)) {
			id, _ := strconv.Atoi(word)
			ids = append(ids, id)
		}
	}
	return ids
}
