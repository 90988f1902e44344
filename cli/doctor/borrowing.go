package doctor

import (
	"context"
	"fmt"
	"path"
	"slices"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/cli/remote"
	"github.com/headroom-dev/headroom/internal/borrow"
	"github.com/headroom-dev/headroom/internal/workload"
)

// borrowing holds what the checks of pods on lent capacity share. Each check is left out if it finds nothing to say.
type borrowing struct {
	cluster    *remote.Cluster
	nodes      []remote.Node
	namespaces []corev1.Namespace
	// labelled names the namespaces whose pods may borrow, and converting those of them that need the policy.
	labelled, converting []string
	// waiting holds the borrowers that have no node.
	waiting []corev1.Pod
}

func borrowingChecks(ctx context.Context, c *remote.Cluster, nodes []remote.Node) []Check {
	b := borrowing{cluster: c, nodes: nodes}
	namespaces, err := c.CoreV1().Namespaces().List(ctx, metav1.ListOptions{})
	if err == nil {
		b.waiting, err = c.Unscheduled(ctx)
	}
	if err != nil {
		return unread("Borrowing", err)
	}
	b.namespaces = namespaces.Items
	b.waiting = slices.DeleteFunc(b.waiting, func(pod corev1.Pod) bool {
		return borrow.Amount(&pod) == workload.Amount{}
	})
	for _, namespace := range b.namespaces {
		if borrow.Allows(&namespace) {
			b.labelled = append(b.labelled, namespace.Name)
		}
		if namespace.Labels[api.BorrowKey] == "true" {
			b.converting = append(b.converting, namespace.Name)
		}
	}
	return slices.Concat(
		b.labels(), b.policy(ctx), b.limitRanges(ctx), b.podAutoscalers(ctx), b.fallback(ctx),
		b.pending(), b.kueue(ctx), b.nodeAutoscalers(ctx), b.upgrade(ctx),
	)
}

func unread(name string, err error) []Check {
	return []Check{{Name: name, Result: Limited, Found: err.Error()}}
}

// ifAny returns the check if there is anything to name, and adds the names to what it has found.
func ifAny(names []string, check Check) []Check {
	if len(names) == 0 {
		return nil
	}
	check.Found += ": " + abbreviate(names)
	return []Check{check}
}

func (b borrowing) labels() []Check {
	var mistakes []string
	for i := range b.namespaces {
		if _, err := api.ClassOf(new(metav1.ObjectMeta), &b.namespaces[i]); err != nil {
			mistakes = append(mistakes, err.Error())
		}
	}
	return ifAny(mistakes, Check{Name: "Namespaces", Result: Limited, Found: "these are ignored", Fix: "correct them"})
}

func (b borrowing) policy(ctx context.Context) []Check {
	check := Check{Name: "Borrowing", Result: OK, Found: "pods borrow in the namespaces"}
	class, err := b.cluster.SchedulingV1().PriorityClasses().Get(ctx, borrow.PriorityClass, metav1.GetOptions{})
	if err == nil {
		policies := b.cluster.AdmissionregistrationV1().MutatingAdmissionPolicies()
		_, err = policies.Get(ctx, borrow.PolicyName, metav1.GetOptions{})
	}
	switch {
	case apierrors.IsNotFound(err):
		check.Result = Limited
		check.Needs = "Kubernetes 1.36, and the chart's admission policy and PriorityClass"
		check.Found = "the label " + api.BorrowKey + " has no effect on"
		check.Fix = "set the chart's borrow.policy to true; before 1.36, use headroom convert"
		return ifAny(b.converting, check)
	case err != nil && len(b.labelled) > 0:
		return unread(check.Name, err)
	case err == nil && class.Annotations[borrow.StoppedKey] != "":
		check.Result = Failed
		check.Found = "headroom cleanup has stopped borrowing in"
		check.Fix = fmt.Sprintf("kubectl annotate priorityclass %s %s-", borrow.PriorityClass, borrow.StoppedKey)
	case err == nil && class.Annotations[borrow.NoLendersKey] != "":
		check.Result = Limited
		check.Found = "the configuration lets no node lend, so new pods use ordinary capacity in"
		check.Fix = "set mode: enforce, with lending enabled, for some nodes"
	}
	return ifAny(b.labelled, check)
}

func (b borrowing) limitRanges(ctx context.Context) []Check {
	ranges, err := b.cluster.CoreV1().LimitRanges("").List(ctx, metav1.ListOptions{})
	if err != nil {
		return unread("LimitRanges", err)
	}
	var names []string
	for _, r := range ranges.Items {
		if slices.Contains(b.labelled, r.Namespace) && borrow.RefusedBy(r.Spec) {
			names = append(names, r.Namespace+"/"+r.Name)
		}
	}
	return ifAny(names, Check{
		Name:   "LimitRanges",
		Result: Limited,
		Needs:  "no min and no maxLimitRequestRatio for cpu or memory, since a borrower requests 0 of them",
		Found:  "these keep their namespace's pods from borrowing",
		Fix:    "remove those fields",
	})
}

func (b borrowing) podAutoscalers(ctx context.Context) []Check {
	if len(b.labelled) == 0 {
		return nil
	}
	scalers, err := b.cluster.AutoscalingV2().HorizontalPodAutoscalers("").List(ctx, metav1.ListOptions{})
	if err != nil {
		return unread("HPAs", err)
	}
	byUtilization := func(m autoscalingv2.MetricSpec) bool {
		return m.Resource != nil && m.Resource.Target.AverageUtilization != nil ||
			m.ContainerResource != nil && m.ContainerResource.Target.AverageUtilization != nil
	}
	candidates := slices.DeleteFunc(scalers.Items, func(s autoscalingv2.HorizontalPodAutoscaler) bool {
		return !slices.Contains(b.labelled, s.Namespace) || !slices.ContainsFunc(s.Spec.Metrics, byUtilization)
	})
	if len(candidates) == 0 {
		return nil
	}
	workloads, err := b.borrowingWorkloads(ctx)
	if err != nil {
		return unread("HPAs", err)
	}
	var names []string
	for _, scaler := range candidates {
		if target := scaler.Spec.ScaleTargetRef; workloads.Has(path.Join(scaler.Namespace, target.Kind, target.Name)) {
			names = append(names, scaler.Namespace+"/"+scaler.Name)
		}
	}
	return ifAny(names, Check{
		Name:   "HPAs",
		Result: Limited,
		Needs:  "no target that is a share of requests, since a borrower requests 0",
		Found:  "these cannot scale pods that borrow",
		Fix:    "use averageValue, or remove their pods' label " + api.BorrowKey,
	})
}

// borrowingWorkloads names each workload that has a borrower, as NAMESPACE/KIND/NAME.
func (b borrowing) borrowingWorkloads(ctx context.Context) (sets.Set[string], error) {
	workloads := sets.New[string]()
	batchPods := metav1.ListOptions{LabelSelector: api.ClassKey + "=" + string(api.ClassBatch)}
	err := remote.Each(ctx, b.cluster.CoreV1().Pods("").List, batchPods, func(object runtime.Object) {
		if pod, ok := object.(*corev1.Pod); ok && borrow.IsBorrower(pod) {
			workloads.Insert(path.Join(pod.Namespace, string(workload.NameOf(pod))))
		}
	})
	return workloads, err
}

// fallback only warns of a controller that no annotation counts on, since the chart can leave it out.
func (b borrowing) fallback(ctx context.Context) []Check {
	if len(b.labelled) == 0 || b.cluster.RunsController(ctx, "fallback") {
		return nil
	}
	check := Check{
		Name:   "Controller",
		Result: Limited,
		Needs:  "a running " + borrow.ControllerName,
		Found:  "a pod that finds no lent capacity waits for ever in",
		Fix:    "set the chart's controller.enabled",
	}
	var names []string
	for i := range b.namespaces {
		if _, found, _ := api.BorrowWait(&b.namespaces[i]); found {
			names = append(names, b.namespaces[i].Name)
		}
	}
	for i := range b.waiting {
		if _, found, _ := api.BorrowWait(&b.waiting[i]); found {
			names = append(names, b.waiting[i].Namespace+"/"+b.waiting[i].Name)
		}
	}
	if len(names) == 0 {
		return ifAny(b.labelled, check)
	}
	check.Result = Failed
	check.Found = api.BorrowWaitKey + " has no effect on"
	return ifAny(names, check)
}

func (b borrowing) pending() []Check {
	var names []string
	for _, pod := range b.waiting {
		names = append(names, pod.Namespace+"/"+pod.Name)
	}
	return ifAny(names, Check{
		Name:   "Borrowers",
		Result: Limited,
		Found:  "these wait for lent capacity",
		Fix:    "headroom explain pod NAMESPACE/NAME says why",
	})
}
