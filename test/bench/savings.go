package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/cli/savings"
	"github.com/headroom-dev/headroom/internal/borrow"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/test/cluster"
	"github.com/headroom-dev/headroom/test/fleet"
)

// tracedFleet is a full fleet whose pods follow the traces for a day.
type tracedFleet struct {
	*fleet.Fleet
	steps  int
	traces map[string]arrival
	// pods is as last listed.
	pods []*corev1.Pod
}

func isJob(pod *corev1.Pod) bool { return strings.HasPrefix(pod.Name, "job-") }

// savings compares the command's estimate with the nodes that the stock scheduler can then really do without.
func (b *bench) savings(ctx context.Context) (results []result, err error) {
	data := os.Getenv("HEADROOM_TEST_DATA")
	if data == "" {
		progress("SKIPPED: savings, since HEADROOM_TEST_DATA is not set")
		return nil, nil
	}
	arrivals, steps, err := traceArrivals(data)
	if err := errors.Join(err, b.install(ctx)); err != nil {
		return nil, err
	}
	made, err := fleet.New(ctx, b.cluster, "savings", placingNodes, placingSize())
	if err != nil {
		return nil, err
	}
	f := &tracedFleet{Fleet: made, steps: steps, traces: map[string]arrival{}}
	var estimate savings.Estimate
	var proved int
	_, err = b.with(ctx, stockScheduler(), func(ctx context.Context) error {
		if err := cmp.Or(f.fill(ctx, arrivals), f.report(ctx)); err != nil {
			return err
		}
		out, err := cluster.Run(ctx, "headroom", "savings", "--selector=fleet="+f.Name, "--output=json")
		if err := errors.Join(err, json.Unmarshal([]byte(out), &estimate)); err != nil {
			return err
		}
		progress("savings: %+v", estimate.Figures)
		proved, err = f.shrink(ctx)
		return err
	})
	off := math.Abs(float64(estimate.Removable-proved)) / float64(max(1, proved))
	figure := fmt.Sprintf("%d estimated, %d proved", estimate.Removable, proved)
	return []result{{"savings", "removable nodes of 100", "", figure, "within 10%", proved > 0 && off <= 0.1}},
		errors.Join(err, f.Remove(ctx))
}

// fill has pods request 90% of the fleet's CPU. A third are of Jobs, and request about their mean use.
// The services request 1.5 to 4 times theirs.
func (f *tracedFleet) fill(ctx context.Context, arrivals []arrival) error {
	random := rand.New(rand.NewPCG(2, 2))
	var requested api.Millicores
	var pods []*corev1.Pod
	for i, a := range arrivals {
		var meanUse api.Millicores
		for step := range f.steps {
			meanUse += a.use(step).CPU / api.Millicores(f.steps)
		}
		name, factor := fmt.Sprint("service-", i), 1.5+2.5*random.Float64()
		if i%3 == 0 {
			name = fmt.Sprint("job-", i)
			factor = 1 + 0.3*random.Float64()
		}
		a.request.CPU = api.Millicores(math.Round(float64(min(4000, max(50, meanUse*api.Millicores(factor))))))
		requested += a.request.CPU
		if requested > 0.9*placingNodes*placingSize().CPU {
			break
		}
		f.traces[name] = a
		pods = append(pods, f.manifest(name, false))
	}
	if bound, err := f.place(ctx, pods); err != nil || !bound {
		return errors.Join(err, errors.New("the pods do not fit the whole fleet"))
	}
	return nil
}

// manifest names an owner in an API group that does not exist, so that no controller adopts or collects the pod.
func (f *tracedFleet) manifest(name string, borrows bool) *corev1.Pod {
	request := f.traces[name].request
	pod := f.Pod(name, request)
	owner := metav1.OwnerReference{
		APIVersion: "lab.headroom.dev/v1", Kind: "StatefulSet", Name: name, UID: "none", Controller: new(true),
	}
	if isJob(pod) {
		owner.Kind = "Job"
	}
	pod.OwnerReferences = []metav1.OwnerReference{owner}
	if borrows {
		pod.Spec.Containers[0].Resources = corev1.ResourceRequirements{Limits: request.Lent()}
		pod.Spec.PriorityClassName = borrow.PriorityClass
	}
	return pod
}

// place adds pods, the largest first, and reports whether the scheduler has bound every pod.
func (f *tracedFleet) place(ctx context.Context, pods []*corev1.Pod) (bound bool, err error) {
	slices.SortStableFunc(pods, func(a, b *corev1.Pod) int {
		return cmp.Compare(f.traces[b.Name].request.CPU, f.traces[a.Name].request.CPU)
	})
	before, err := f.Pods(ctx)
	if err := cmp.Or(err, f.Create(ctx, pods...)); err != nil {
		return false, err
	}
	f.pods, err = f.Settle(ctx, len(before)+len(pods))
	return !slices.ContainsFunc(f.pods, func(pod *corev1.Pod) bool { return pod.Spec.NodeName == "" }), err
}

func (f *tracedFleet) evict(ctx context.Context, which func(*corev1.Pod) bool) (names []string, err error) {
	for _, pod := range f.pods {
		if which(pod) {
			names = append(names, pod.Name)
		}
	}
	f.pods = slices.DeleteFunc(f.pods, which)
	return names, fleet.Each(names, func(name string) error {
		return f.Kube.CoreV1().Pods(f.Name).Delete(ctx, name, metav1.DeleteOptions{})
	})
}

func (f *tracedFleet) recreate(ctx context.Context, names []string, borrow bool) (bound bool, err error) {
	var pods []*corev1.Pod
	for _, name := range names {
		pods = append(pods, f.manifest(name, borrow))
	}
	return f.place(ctx, pods)
}

// drained is a node that has been emptied, with the pods that it had.
type drained struct {
	node string
	pods []string
}

// shrink drains every node that it can, the emptiest first. It then takes back the last of them until the Jobs fit too,
// and returns how many are left.
func (f *tracedFleet) shrink(ctx context.Context) (proved int, err error) {
	jobs, err := f.evict(ctx, isJob)
	if err != nil {
		return 0, err
	}
	var gone []drained
	for _, node := range f.emptiestFirst() {
		d, emptied, err := f.drain(ctx, node)
		if err != nil {
			return 0, err
		}
		if emptied {
			gone = append(gone, d)
		}
	}
	for i, last := range slices.Backward(gone) {
		fits, err := f.borrow(ctx, jobs)
		progress("savings: without %d nodes, the Jobs are bound too: %t", i+1, fits)
		if err != nil || fits {
			return i + 1, err
		}
		_, err = f.evict(ctx, isJob)
		if err := cmp.Or(err, f.undo(ctx, last)); err != nil {
			return 0, err
		}
	}
	return 0, nil
}

func (f *tracedFleet) emptiestFirst() []string {
	requested := map[string]api.Millicores{}
	for _, pod := range f.pods {
		requested[pod.Spec.NodeName] += f.traces[pod.Name].request.CPU
	}
	byRequests := func(a, b string) int { return cmp.Compare(requested[a], requested[b]) }
	return slices.SortedStableFunc(slices.Values(f.Nodes), byRequests)
}

// drain puts a node's pods back if the scheduler cannot place them all.
func (f *tracedFleet) drain(ctx context.Context, node string) (d drained, emptied bool, err error) {
	d.node = node
	if err := f.cordon(ctx, node, true); err != nil {
		return d, false, err
	}
	d.pods, err = f.evict(ctx, func(pod *corev1.Pod) bool { return pod.Spec.NodeName == node })
	if err != nil {
		return d, false, err
	}
	emptied, err = f.recreate(ctx, d.pods, false)
	if err != nil || emptied {
		return d, emptied, err
	}
	return d, false, f.undo(ctx, d)
}

func (f *tracedFleet) undo(ctx context.Context, d drained) error {
	_, err := f.evict(ctx, func(pod *corev1.Pod) bool { return slices.Contains(d.pods, pod.Name) })
	if err != nil {
		return err
	}
	var pods []*corev1.Pod
	for i, name := range d.pods {
		pods = append(pods, f.manifest(name, false))
		pods[i].Spec.NodeName = d.node
	}
	_, err = f.place(ctx, pods)
	return cmp.Or(err, f.cordon(ctx, d.node, false))
}

// borrow has the nodes offer the least that they would all day, and has the Jobs borrow. One that finds no offer falls
// back to ordinary capacity, after which every offer must still hold.
func (f *tracedFleet) borrow(ctx context.Context, jobs []string) (bool, error) {
	if err := f.offerLowest(ctx); err != nil {
		return false, err
	}
	if bound, err := f.recreate(ctx, jobs, true); err != nil || bound {
		return bound, err
	}
	waiting, err := f.evict(ctx, func(pod *corev1.Pod) bool { return pod.Spec.NodeName == "" })
	if err != nil {
		return false, err
	}
	bound, err := f.recreate(ctx, waiting, false)
	return bound && f.offersHold(), err
}

func (f *tracedFleet) cordon(ctx context.Context, node string, cordoned bool) error {
	patch := fmt.Appendf(nil, `{"spec":{"unschedulable":%t}}`, cordoned)
	_, err := f.Kube.CoreV1().Nodes().Patch(ctx, node, types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}

func (f *tracedFleet) offerLowest(ctx context.Context) error {
	return fleet.Each(f.Nodes, func(node string) error { return f.Offer(ctx, node, f.dayOf(node).lowestOffer) })
}

func (f *tracedFleet) offersHold() bool {
	borrowed := map[string]workload.Amount{}
	for _, pod := range f.pods {
		borrowed[pod.Spec.NodeName] = borrowed[pod.Spec.NodeName].Plus(borrowedBy(pod))
	}
	return !slices.ContainsFunc(f.Nodes, func(node string) bool {
		return borrowed[node].Less(f.dayOf(node).lowestOffer) != workload.Amount{}
	})
}

func borrowedBy(pod *corev1.Pod) workload.Amount {
	return workload.Lent(pod.Spec.Containers[0].Resources.Limits)
}
