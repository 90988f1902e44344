package main

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/borrow"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/test/fleet"
)

const waitingPods = 20_000

// waiting measures the controller in a large cluster that has no room at all, so that every borrower gets a
// placeholder and both stay. The fleet's pods name a scheduler that does not run, and are marked as it would mark them.
// It leaves the fleet, which would take as long again to remove.
func (b *bench) waiting(ctx context.Context) (results []result, err error) {
	if err := b.install(ctx); err != nil {
		return nil, err
	}
	f, err := fleet.New(ctx, b.cluster, "waiting", largeNodes, placingSize())
	if err != nil {
		return nil, err
	}
	// They would take both CPUs to find no node for the placeholders.
	paused := []string{"kube-scheduler", "kube-controller-manager"}
	if err := signalDaemons(paused, syscall.SIGSTOP); err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, signalDaemons(paused, syscall.SIGCONT)) }()
	var names []string
	for i := range waitingPods {
		names = append(names, fmt.Sprint("build-", i))
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	go changeOffers(ctx, f)
	running, ctx := errgroup.WithContext(ctx)
	running.Go(func() error {
		return fleet.Each(names, func(name string) error { return addWaitingPod(ctx, f, name) })
	})
	running.Go(func() (err error) {
		results, err = measureController(ctx, f)
		return err
	})
	err = running.Wait()
	return results, err
}

// changeOffers has each node advertise a new amount once a minute, as often as an agent may, and report its
// use by one of twenty namespaces every three.
func changeOffers(ctx context.Context, f *fleet.Fleet) {
	var sending errgroup.Group
	sending.SetLimit(16)
	tick := time.Tick(time.Minute / largeNodes)
	for i := 0; ctx.Err() == nil; i++ {
		<-tick
		node := f.Nodes[i%largeNodes]
		sending.TryGo(func() error {
			_ = f.Offer(ctx, node, workload.Amount{CPU: api.Millicores(1 + i/largeNodes)})
			if i%3 == 0 {
				load := largeLoad(node)
				counter := api.UsageCounter{ID: node, Since: 1, UsageTotals: api.UsageTotals{CPUMilliseconds: int64(i)}}
				load.Usage = map[string]api.UsageCounter{fmt.Sprint("team-", i%20): counter}
				_ = f.Report(ctx, node, load)
			}
			return nil
		})
	}
}

func addWaitingPod(ctx context.Context, f *fleet.Fleet, name string) error {
	pod := f.Pod(name, workload.Amount{})
	lent := workload.Amount{CPU: 500, Memory: 512 << 20}.Lent()
	pod.Labels[api.ClassKey] = string(api.ClassBatch)
	pod.Labels[api.BorrowKey] = "true"
	pod.Spec.PriorityClassName = borrow.PriorityClass
	pod.Spec.Containers[0].Resources = corev1.ResourceRequirements{Requests: lent, Limits: lent}
	pods := f.Kube.CoreV1().Pods(f.Name)
	pod, err := pods.Create(ctx, pod, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	pod.Status.Conditions = []corev1.PodCondition{{
		Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable,
		LastTransitionTime: metav1.Now(), Message: "0/5000 nodes are available: 5000 Insufficient " + api.BatchCPU,
	}}
	_, err = pods.UpdateStatus(ctx, pod, metav1.UpdateOptions{})
	return err
}

// measureController takes the busiest window while the placeholders are made, and then one in which all wait.
func measureController(ctx context.Context, f *fleet.Fleet) ([]result, error) {
	const window = 30 * time.Second
	// The kernel keeps 15 bytes of a name.
	name := borrow.ControllerName[:15]
	var busiest cost
	began := time.Now()
	for pods := 0; pods < 2*waitingPods; {
		c, costErr := processCost(name, window)
		list, err := f.Kube.CoreV1().Pods(f.Name).List(ctx, metav1.ListOptions{Limit: 1})
		if err := errors.Join(costErr, err); err != nil {
			return nil, err
		}
		busiest = cost{cpu: max(busiest.cpu, c.cpu), rss: max(busiest.rss, c.rss)}
		before := pods
		pods = len(list.Items) + int(ptr.Deref(list.RemainingItemCount, 0))
		progress("waiting: %d pods and placeholders, %v and %s", pods, c.cpu, c.rss.Mi())
		if pods == before {
			return nil, errors.New("no more pods are made")
		}
	}
	took := time.Since(began).Round(window)
	steady, err := processCost(name, 2*window)
	judge := func(figure string, c cost) result {
		measured := fmt.Sprintf("%v and %s", c.cpu, c.rss.Mi())
		return result{"waiting", figure, "", measured, "< 500m and 500Mi", c.cpu < 500 && c.rss < 500<<20}
	}
	return []result{
		judge(fmt.Sprintf("the controller, while %d pods get placeholders, in %v", waitingPods, took), busiest),
		judge("the controller, while all of them wait", steady),
	}, err
}
