package e2e

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/headroom-dev/headroom/internal/borrow"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/test/fleet"
)

// simulatedNodes stands in for the kubelet and the agent of every node of a cluster. Only the fleet's own nodes lend.
type simulatedNodes struct {
	*fleet.Fleet
	// runTime is how long each pod takes to succeed.
	runTime time.Duration

	mu    sync.Mutex
	offer workload.Amount
	// offerOn, if it is set, gives every node an offer.
	offerOn func(*corev1.Node, []*corev1.Pod) workload.Amount
	// readySince and waits are by the name of a pod's Job, or else its own. A wait is for a node, and not for a gate.
	readySince map[string]time.Time
	waits      map[string]time.Duration
}

// simulateNodes runs until the test ends. A write that fails is repeated by the next round.
func (e *env) simulateNodes(f *fleet.Fleet, offer workload.Amount, runTime time.Duration) *simulatedNodes {
	s := &simulatedNodes{
		Fleet: f, runTime: runTime, offer: offer, readySince: map[string]time.Time{}, waits: map[string]time.Duration{},
	}
	ctx, stop := context.WithCancel(e.ctx)
	var running sync.WaitGroup
	running.Go(func() { wait.UntilWithContext(ctx, s.round, 250*time.Millisecond) })
	e.Cleanup(running.Wait)
	e.Cleanup(stop)
	return s
}

func (s *simulatedNodes) lend(offer workload.Amount) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.offer = offer
}

func (s *simulatedNodes) lendBy(offerOn func(*corev1.Node, []*corev1.Pod) workload.Amount) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.offerOn = offerOn
}

func (s *simulatedNodes) longestWait() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Max(slices.Collect(maps.Values(s.waits)))
}

func (s *simulatedNodes) round(ctx context.Context) {
	s.mu.Lock()
	defer s.mu.Unlock()
	nodes, nodesErr := s.Kube.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	pods, podsErr := s.Pods(ctx)
	if nodesErr != nil || podsErr != nil {
		return
	}
	needed := map[string]workload.Amount{}
	for _, pod := range pods {
		s.step(ctx, pod)
		held := workload.FromPod(pod).Held
		if slices.ContainsFunc(pods, func(p *corev1.Pod) bool { return p.UID == held.For && p.Spec.NodeName == "" }) {
			needed[pod.Spec.NodeName] = needed[pod.Spec.NodeName].Plus(held.Lent)
		}
		if pod.Status.Phase == corev1.PodPending || pod.Status.Phase == corev1.PodRunning {
			needed[pod.Spec.NodeName] = needed[pod.Spec.NodeName].Plus(borrow.Amount(pod))
		}
	}
	for _, node := range nodes.Items {
		if other := node.Labels["fleet"]; other != "" && other != s.Name {
			continue
		}
		offer := needed[node.Name]
		if slices.Contains(s.Nodes, node.Name) {
			offer = offer.Max(s.offer)
		}
		if s.offerOn != nil {
			offer = workload.Lent(offer.Max(s.offerOn(&node, pods)).Lent())
		}
		if offer != workload.Lent(node.Status.Allocatable) {
			_ = s.Offer(ctx, node.Name, offer)
		}
		if len(node.Status.Conditions) == 0 {
			ready := []byte(`{"status":{"conditions":[{"type":"Ready","status":"True"}]}}`)
			_, _ = s.Kube.CoreV1().Nodes().
				Patch(ctx, node.Name, types.MergePatchType, ready, metav1.PatchOptions{}, "status")
		}
	}
}

func (s *simulatedNodes) step(ctx context.Context, pod *corev1.Pod) {
	name := cmp.Or(pod.Labels[batchv1.JobNameLabel], pod.Name)
	if pod.Status.Phase == corev1.PodPending && len(pod.Spec.SchedulingGates) == 0 && !isPlaceholder(pod) {
		s.readySince[name] = cmp.Or(s.readySince[name], time.Now())
		s.waits[name] = max(s.waits[name], time.Since(s.readySince[name]))
	}
	switch running := pod.Status.Phase == corev1.PodRunning; {
	case pod.Spec.NodeName == "":
	case pod.DeletionTimestamp != nil && running:
		_ = s.Exit(ctx, pod, 143, "Error")
	case pod.DeletionTimestamp != nil:
		_ = s.Kube.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, *metav1.NewDeleteOptions(0))
	case pod.Status.Phase == corev1.PodPending:
		delete(s.readySince, name)
		_ = s.Start(ctx, pod)
	case running && !isPlaceholder(pod) && time.Since(pod.Status.StartTime.Time) >= s.runTime:
		_ = s.Exit(ctx, pod, 0, "Completed")
	}
}
