package doctor

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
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

// change is what an install or an upgrade will do to a workload's next pods, and how to prevent it.
type change struct {
	result      Result
	effect, fix string
}

// upgradePreview collects the workloads that borrow now, and that this release's chart would not let borrow.
type upgradePreview struct {
	// installed is false before the first install, when another tool's borrowers are all that there can be.
	installed  bool
	namespaces map[string]*corev1.Namespace
	workloads  map[change][]string
	// judged holds each workload that has been looked at, as NAMESPACE/KIND/NAME.
	judged sets.Set[string]
}

// upgrade names every such workload, since the operator has to act on each.
func (b borrowing) upgrade(ctx context.Context) (checks []Check) {
	class, err := b.cluster.SchedulingV1().PriorityClasses().Get(ctx, borrow.PriorityClass, metav1.GetOptions{})
	installed := !apierrors.IsNotFound(err)
	if installed && (err != nil || metav1.HasAnnotation(class.ObjectMeta, borrow.RulesKey)) {
		return nil
	}
	preview := upgradePreview{
		installed:  installed,
		namespaces: map[string]*corev1.Namespace{}, workloads: map[change][]string{}, judged: sets.New[string](),
	}
	for i := range b.namespaces {
		preview.namespaces[b.namespaces[i].Name] = &b.namespaces[i]
	}
	unfinished := metav1.ListOptions{FieldSelector: "status.phase!=Succeeded,status.phase!=Failed"}
	// Templates go first. They tell more than their pods, and may have none just now.
	err = errors.Join(
		remote.Each(ctx, b.cluster.AppsV1().Deployments("").List, metav1.ListOptions{}, preview.add),
		remote.Each(ctx, b.cluster.AppsV1().StatefulSets("").List, metav1.ListOptions{}, preview.add),
		remote.Each(ctx, b.cluster.BatchV1().CronJobs("").List, metav1.ListOptions{}, preview.add),
		remote.Each(ctx, b.cluster.CoreV1().Pods("").List, unfinished, preview.add),
	)
	if err != nil {
		checks = unread("Upgrade", err)
	}
	byEffect := func(a, b change) int { return strings.Compare(a.effect, b.effect) }
	for _, c := range slices.SortedFunc(maps.Keys(preview.workloads), byEffect) {
		names := strings.Join(slices.Sorted(slices.Values(preview.workloads[c])), ", ")
		checks = append(checks, Check{Name: "Upgrade", Result: c.result, Found: c.effect + ": " + names, Fix: c.fix})
	}
	return checks
}

func (p upgradePreview) add(object runtime.Object) {
	switch o := object.(type) {
	case *corev1.Pod:
		// A pod does not show whether its manifest or the policy converted it, but only the policy needs a label.
		if namespace := p.namespaces[o.Namespace]; namespace != nil && borrow.IsBorrower(o) {
			byPolicy := borrow.Converted(o) && borrow.Labelled(o, namespace)
			p.note(changeFor(o, namespace, byPolicy), o.Namespace, string(workload.NameOf(o)))
		}
	case *appsv1.Deployment:
		p.addTemplate(o.Spec.Template, o.Namespace, "Deployment/"+o.Name)
	case *appsv1.StatefulSet:
		p.addTemplate(o.Spec.Template, o.Namespace, "StatefulSet/"+o.Name)
	case *batchv1.CronJob:
		job := &o.Spec.JobTemplate.Spec
		p.addTemplate(job.Template, o.Namespace, "CronJob/"+o.Name)
		if borrow.Converted(&job.Template) && borrow.CountsEvictionAsSuccess(job) {
			c := change{
				Limited, "before Kubernetes 1.36, these count an evicted pod that exits with 0 as done",
				"convert their original manifests again",
			}
			p.workloads[c] = append(p.workloads[c], o.Namespace+"/CronJob/"+o.Name)
		}
	}
}

func (p upgradePreview) addTemplate(template corev1.PodTemplateSpec, namespaceName, name string) {
	pod := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	namespace := p.namespaces[namespaceName]
	switch {
	case namespace == nil:
	case borrow.IsBorrower(pod):
		p.note(changeFor(pod, namespace, false), namespaceName, name)
	case p.installed && borrow.Labelled(pod, namespace) && borrow.WhyNot(pod, namespace) == "":
		p.note(changeFor(pod, namespace, true), namespaceName, name)
	}
}

func (p upgradePreview) note(c change, namespace, name string) {
	name = namespace + "/" + name
	if c != (change{}) && !p.judged.Has(name) {
		p.workloads[c] = append(p.workloads[c], name)
	}
	p.judged.Insert(name)
}

// changeFor is zero if nothing changes. The policy leaves a pod on ordinary capacity, but a manifest that requests lent
// resources itself can only be refused.
func changeFor(pod *corev1.Pod, namespace *corev1.Namespace, byPolicy bool) change {
	because := func(reason, fix string) change {
		if byPolicy {
			return change{Limited, "this release moves these to ordinary capacity, since " + reason, fix}
		}
		return change{Failed, "this release refuses the new pods of these, since " + reason, fix}
	}
	const guardFix = "change the manifest, or the chart's borrow.guard; ignore this if your values already allow it"
	switch {
	case !borrow.Allows(namespace):
		return because(borrow.NotAllowed, "kubectl label namespace NAME "+api.BorrowKey+"="+api.BorrowAllowed)
	case byPolicy && borrow.WhyNotByNamespace(pod) != "":
		return because(borrow.WhyNotByNamespace(pod), "to keep one borrowing, label its pods "+api.BorrowKey+"=true")
	case borrow.WhyNotGuarded(pod) != "":
		return because(borrow.WhyNotGuarded(pod), guardFix)
	case !borrow.Labelled(pod, namespace) && pod.Spec.PriorityClassName == "":
		return because("it lacks the PriorityClass "+borrow.PriorityClass, guardFix)
	}
	return change{}
}
