package dependency

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"

	"github.com/headroom-dev/headroom/central/jobs"
)

// afterKey is the annotation that lists what a pod waits for.
const afterKey = "headroom.dev/after"

type kind string

const (
	deployment  kind = "deployment"
	statefulSet kind = "statefulset"
	daemonSet   kind = "daemonset"
	job         kind = "job"
)

// ref names a workload.
type ref struct {
	namespace string
	kind      kind
	name      string
}

func (r ref) String() string { return r.namespace + "/" + string(r.kind) + "/" + r.name }

// relativeTo formats the reference as a pod in that namespace would write it.
func (r ref) relativeTo(namespace string) string {
	return strings.TrimPrefix(r.String(), namespace+"/")
}

// parse reads a list of [NAMESPACE/]KIND/NAME, separated by commas or spaces.
func parse(text, namespace string) (refs []ref, err error) {
	for field := range strings.FieldsSeq(strings.ReplaceAll(text, ",", " ")) {
		parts := strings.Split(field, "/")
		if len(parts) == 2 {
			parts = slices.Insert(parts, 0, namespace)
		}
		wellFormed := len(parts) == 3 &&
			len(validation.IsDNS1123Label(parts[0])) == 0 && len(validation.IsDNS1123Subdomain(parts[2])) == 0
		if !wellFormed {
			return nil, fmt.Errorf("%s: %.64q is not KIND/NAME or NAMESPACE/KIND/NAME", afterKey, field)
		}
		r := ref{parts[0], kind(strings.ToLower(parts[1])), parts[2]}
		if !slices.Contains([]kind{deployment, statefulSet, daemonSet, job}, r.kind) {
			return nil, fmt.Errorf("%s: %.64q is not one of deployment, statefulset, daemonset, job",
				afterKey, parts[1])
		}
		refs = append(refs, r)
	}
	return refs, nil
}

// workload is the state of a Deployment, StatefulSet, DaemonSet or Job that dependent pods care about.
type workload struct {
	// unready says why dependent pods must still wait. It is empty once they may start.
	unready string
	// after is the afterKey annotation of the workload's pod template.
	after string
	// visibleTo is the workload's own jobs.VisibleToKey annotation.
	visibleTo string
}

// describe returns the reference and the state of an object of any of the four kinds.
func describe(object metav1.Object) (r ref, w workload) {
	r = ref{namespace: object.GetNamespace(), name: object.GetName()}
	replicated := func(k kind, template *corev1.PodTemplateSpec, observed int64, ready, wanted int32) {
		r.kind = k
		w.after = template.Annotations[afterKey]
		switch {
		case observed < object.GetGeneration():
			w.unready = "its controller has yet to see it"
		case wanted == 0:
			w.unready = "it has no pods"
		case ready < wanted:
			w.unready = fmt.Sprintf("%d of %d pods are ready", ready, wanted)
		}
	}
	switch o := object.(type) {
	case *appsv1.Deployment:
		wanted := ptr.Deref(o.Spec.Replicas, 1)
		replicated(deployment, &o.Spec.Template, o.Status.ObservedGeneration, o.Status.ReadyReplicas, wanted)
	case *appsv1.StatefulSet:
		wanted := ptr.Deref(o.Spec.Replicas, 1)
		replicated(statefulSet, &o.Spec.Template, o.Status.ObservedGeneration, o.Status.ReadyReplicas, wanted)
	case *appsv1.DaemonSet:
		wanted := o.Status.DesiredNumberScheduled
		replicated(daemonSet, &o.Spec.Template, o.Status.ObservedGeneration, o.Status.NumberReady, wanted)
	case *batchv1.Job:
		r.kind = job
		w = workload{unready: "it has not completed", after: o.Spec.Template.Annotations[afterKey]}
		for _, c := range o.Status.Conditions {
			if c.Status == corev1.ConditionTrue && c.Type == batchv1.JobComplete {
				w.unready = ""
			} else if c.Status == corev1.ConditionTrue && c.Type == batchv1.JobFailed {
				w.unready = "it has failed"
			}
		}
	}
	w.visibleTo = object.GetAnnotations()[jobs.VisibleToKey]
	return r, w
}

// graph holds every workload.
type graph map[ref]workload

// view is the part of a graph that one namespace may see.
type view struct {
	graph      graph
	visibility jobs.Grants
	namespace  string
}

// get does not tell a hidden workload from a missing one.
func (v view) get(r ref) (workload, bool) {
	w, exists := v.graph[r]
	if exists && (v.visibility.Allows(r.namespace, v.namespace) || jobs.Includes(w.visibleTo, v.namespace)) {
		return w, true
	}
	return workload{}, false
}

// check returns an error that says what the pod waits for, or nil if it may be scheduled.
func (g graph) check(pod *corev1.Pod, visibility jobs.Grants) error {
	v := view{g, visibility, pod.Namespace}
	refs, err := parse(pod.Annotations[afterKey], pod.Namespace)
	if err != nil {
		return err
	}
	var waits []string
	for _, r := range refs {
		switch w, exists := v.get(r); {
		case !exists && r.namespace != pod.Namespace:
			waits = append(waits, fmt.Sprintf("%v (it does not exist, or is not visible: %s must list %s)",
				r, jobs.VisibleToKey, pod.Namespace))
		case !exists:
			waits = append(waits, r.relativeTo(pod.Namespace)+" (it does not exist)")
		case w.unready != "":
			waits = append(waits, r.relativeTo(pod.Namespace)+" ("+w.unready+")")
		}
	}
	if len(waits) == 0 {
		return nil
	}
	cause := "waits for " + strings.Join(waits, " and ")
	if cycle := v.cycle(refs, nil, map[ref]bool{}); cycle != nil {
		names := make([]string, len(cycle))
		for i, r := range cycle {
			names[i] = r.relativeTo(pod.Namespace)
		}
		cause += ", and the dependencies form a cycle: " + strings.Join(names, " -> ")
	}
	return errors.New(cause)
}

// cycle returns a dependency cycle of unready workloads that is reachable from refs, or nil. The cycle's first member
// is repeated at its end. acyclic holds the workloads already known to lead to no cycle.
func (v view) cycle(refs, path []ref, acyclic map[ref]bool) []ref {
	for _, r := range refs {
		if i := slices.Index(path, r); i >= 0 {
			return append(slices.Clone(path[i:]), r)
		}
		if w, _ := v.get(r); w.unready != "" && !acyclic[r] {
			// An invalid annotation is reported on that workload's own pods.
			next, _ := parse(w.after, r.namespace)
			if found := v.cycle(next, append(path, r), acyclic); found != nil {
				return found
			}
			acyclic[r] = true
		}
	}
	return nil
}
