package explain

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/cli/remote"
	"github.com/headroom-dev/headroom/internal/borrow"
	"github.com/headroom-dev/headroom/internal/workload"
)

// limitRangerKey is where the API server notes the defaults that it has taken from a LimitRange.
const limitRangerKey = "kubernetes.io/limit-ranger"

// admission says what the label or "headroom convert" did to a pod, or why nothing was done.
func admission(pod *corev1.Pod) string {
	if borrow.Converted(pod) {
		return "its requests were moved to lent capacity: " + cmp.Or(pod.Annotations[api.OriginalRequestsKey], "none")
	}
	if why := pod.Annotations[api.NotBorrowingKey]; why != "" {
		return "it was left on ordinary capacity, because " + why
	}
	return ""
}

func waitsForLentCapacity(pod *corev1.Pod) bool {
	return pod.Spec.NodeName == "" && pod.Status.Phase == corev1.PodPending && borrow.Amount(pod) != workload.Amount{}
}

func waitingAccount(pod *corev1.Pod, causes []string) Account {
	return Account{
		Namespace: pod.Namespace,
		Name:      pod.Name,
		Class:     api.ClassBatch,
		State:     string(pod.Status.Phase),
		Verdict:   Waiting,
		Summary:   "It waits for lent capacity: " + causes[0],
		Admission: admission(pod),
		Waiting:   causes,
	}
}

// findWhyWaiting lists what keeps a borrower from a node, with the main cause first. A caller with rights in only the
// pod's namespace gets what the pod itself shows.
func findWhyWaiting(ctx context.Context, c *remote.Cluster, pod *corev1.Pod) ([]string, error) {
	if len(pod.Spec.SchedulingGates) > 0 {
		return []string{"the scheduling gate " + pod.Spec.SchedulingGates[0].Name + " holds it back"}, nil
	}
	nodes, err := c.Nodes(ctx, "")
	causes := whyWaiting(pod, nodes)
	if apierrors.IsForbidden(err) {
		causes = append(shownByPod(pod), "comparing it with the nodes' offers takes the ClusterRole headroom-view")
		err = nil
	}
	if when := whenItFallsBack(ctx, c, pod); when != "" {
		causes = append(causes, when)
	}
	return causes, err
}

func whyWaiting(pod *corev1.Pod, nodes []remote.Node) (causes []string) {
	nodes = slices.DeleteFunc(slices.Clone(nodes), func(n remote.Node) bool {
		return n.Spec.Unschedulable || !n.Admits(pod.Spec)
	})
	need := borrow.Amount(pod)
	hasRoom := func(n remote.Node) bool { return need.Less(n.FreeToLend()) == workload.Amount{} }
	if !slices.ContainsFunc(nodes, hasRoom) {
		causes = append(causes, whyNoOfferFits(need, nodes)...)
	}
	causes = append(causes, shownByPod(pod)...)
	if len(causes) == 0 {
		return []string{"a node has room to lend, and " + pod.Spec.SchedulerName + " has not placed it yet"}
	}
	return causes
}

func shownByPod(pod *corev1.Pod) []string {
	causes := aboutRequests(pod)
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodScheduled && c.Message != "" {
			causes = append(causes, "the scheduler says: "+c.Message)
		}
	}
	return causes
}

func describe(a workload.Amount) string { return fmt.Sprintf("%v of CPU and %s", a.CPU, a.Memory.Mi()) }

// coverage is the share of a need that an amount meets, in the resource that is scarcer.
func coverage(have, need workload.Amount) float64 {
	cpu := float64(have.CPU+1) / float64(need.CPU+1)
	return min(cpu, float64(have.Memory+1)/float64(need.Memory+1))
}

func whyNoOfferFits(need workload.Amount, nodes []remote.Node) (causes []string) {
	if len(nodes) == 0 {
		return []string{"its node selector, its affinity and the nodes' taints leave it no node"}
	}
	best := func(amount func(remote.Node) workload.Amount) remote.Node {
		return slices.MaxFunc(nodes, func(a, b remote.Node) int {
			return cmp.Compare(coverage(amount(a), need), coverage(amount(b), need))
		})
	}
	largest := best(remote.Node.Offer)
	roomiest := best(remote.Node.FreeToLend)
	switch {
	case !slices.ContainsFunc(nodes, lends):
		causes = append(causes, "none of its nodes lends anything; "+whyNotLending(largest))
	case need.Less(largest.Offer()) != workload.Amount{}:
		causes = append(causes, fmt.Sprintf("it needs %s, and the largest offer is %s, on %s",
			describe(need), describe(largest.Offer()), largest.Name))
	default:
		causes = append(causes, fmt.Sprintf("it needs %s, and other borrowers leave at most %s, on %s",
			describe(need), describe(roomiest.FreeToLend()), roomiest.Name))
	}

	later := best(func(n remote.Node) workload.Amount { return n.FreeToLend().Plus(unusedRequests(n)) })
	if held := unusedRequests(later); held != (workload.Amount{}) {
		causes = append(causes, fmt.Sprintf("%s holds back %s for pods that count at their full requests: "+
			"new pods, until lending.newPodAge has passed, and those that lend nothing", later.Name, describe(held)))
	}
	return causes
}

// lends is false for a node that advertises only what its borrowers already hold, as in drain or observe mode.
func lends(n remote.Node) bool {
	return n.Offer() != workload.Amount{} && (n.Report == nil || lendingFeature(n).State == api.StateActive)
}

func lendingFeature(n remote.Node) api.Feature {
	i := slices.IndexFunc(n.Report.Features, func(f api.Feature) bool { return f.Name == api.FeatureLending })
	if i < 0 {
		return api.Feature{State: api.StateActive}
	}
	return n.Report.Features[i]
}

func whyNotLending(n remote.Node) string {
	if n.Report == nil {
		return n.Name + " has no agent that reports"
	}
	feature := lendingFeature(n)
	return fmt.Sprintf("on %s, Lending is %s: %s", n.Name, feature.State, feature.Reason)
}

func unusedRequests(n remote.Node) workload.Amount {
	if n.Report == nil || n.Report.Lending == nil {
		return workload.Amount{}
	}
	return workload.Native(corev1.ResourceList{
		corev1.ResourceCPU:    n.Report.Lending.CPU.UnusedRequests,
		corev1.ResourceMemory: n.Report.Lending.Memory.UnusedRequests,
	})
}

// aboutRequests points out the requests that the pod's owner may not know of.
func aboutRequests(pod *corev1.Pod) []string {
	defaults := pod.Annotations[limitRangerKey]
	fromLimitRange := strings.Contains(defaults, " request for ")
	ordinary := workload.Native(resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{}))
	switch {
	case ordinary != workload.Amount{} && fromLimitRange:
		return []string{fmt.Sprintf("a LimitRange's default makes it request %s of ordinary capacity too; "+
			`write cpu: "0" and memory: "0" in its requests`, describe(ordinary))}
	case ordinary != workload.Amount{}:
		return []string{fmt.Sprintf("it requests %s of ordinary capacity too", describe(ordinary))}
	case fromLimitRange && borrow.Converted(pod):
		return []string{"what it borrows is a LimitRange's default: " + defaults}
	}
	return nil
}
