package gang

import (
	"context"
	"errors"
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/kubernetes/pkg/features"

	"github.com/headroom-dev/headroom/central/controller/work"
	"github.com/headroom-dev/headroom/central/jobs/podgroup"
	"github.com/headroom-dev/headroom/central/scheduler/internal/control"
)

// gang is a snapshot of one gang. It leaves out the pods that are being deleted, or are about to be.
type gang struct {
	name cache.ObjectName
	podgroup.Spec
	problem error
	// placed are bound or binding. pending wait for a profile that has this plugin.
	placed, pending []*corev1.Pod
	// others are gated, have no ResourceClaim yet, or wait for another scheduler.
	others int
	// done have ended for good.
	done int
}

// need is how many more members must be placed at once. Those that are done count towards the minimum, or a Job's last
// pods could never start.
func (g *gang) need() int { return g.Minimum - len(g.placed) - g.done }

// isBroken reports whether the gang has started, and is now below its minimum.
func (g *gang) isBroken() bool { return g.problem == nil && len(g.placed) > 0 && g.need() > 0 }

// nameOf returns the pod's gang. Name is empty if it has none, or if it is in a native Kubernetes scheduling group and
// the GenericWorkload feature gate is on.
func nameOf(pod *corev1.Pod) cache.ObjectName {
	if pod.Spec.SchedulingGroup != nil && utilfeature.DefaultFeatureGate.Enabled(features.GenericWorkload) {
		return cache.ObjectName{}
	}
	return podgroup.NameOf(pod)
}

// watchMembers indexes the scheduler's informers by gang. Its pod informer leaves out Succeeded and Failed pods, so
// this starts a second one for those.
func (p *Plugin) watchMembers(ctx context.Context) error {
	live := p.handle.SharedInformerFactory().Core().V1().Pods().Informer()
	jobs := p.handle.SharedInformerFactory().Batch().V1().Jobs().Informer()
	onlyEnded := func(o *metav1.ListOptions) {
		o.FieldSelector = "status.phase!=Pending,status.phase!=Running,status.phase!=Unknown"
	}
	ended := coreinformers.NewFilteredPodInformer(p.handle.ClientSet(), "", 0, podgroup.Indexers(), onlyEnded)
	p.live = live.GetIndexer()
	p.jobs = jobs.GetIndexer()
	p.ended = ended.GetIndexer()
	_, endedErr := ended.AddEventHandler(work.Handler(func(before, after *corev1.Pod) {
		if before == nil {
			p.retry(nameOf(after))
		}
	}))
	_, jobsErr := jobs.AddEventHandler(work.Handler(func(before, after *batchv1.Job) {
		if before != nil && after != nil && !sameProgress(&before.Status, &after.Status) {
			p.retry(podgroup.NameOf(after))
		}
	}))
	err := errors.Join(endedErr, jobsErr, ended.SetTransform(trimEnded),
		live.AddIndexers(podgroup.Indexers()), jobs.AddIndexers(podgroup.Indexers()))
	go ended.RunWithContext(ctx)
	cache.WaitForCacheSync(ctx.Done(), ended.HasSynced)
	return errors.Join(err, ctx.Err())
}

func sameProgress(a, b *batchv1.JobStatus) bool {
	return a.Succeeded == b.Succeeded && equality.Semantic.DeepEqual(a.FailedIndexes, b.FailedIndexes)
}

func trimEnded(object any) (any, error) {
	pod := object.(*corev1.Pod)
	identity := metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name, ResourceVersion: pod.ResourceVersion}
	trimmed := &corev1.Pod{ObjectMeta: identity}
	if nameOf(pod).Name != "" {
		trimmed.ObjectMeta = pod.ObjectMeta
		trimmed.Status.Phase = pod.Status.Phase
		trimmed.ManagedFields = nil
	}
	return trimmed, nil
}

func podsOf(in cache.Indexer, name cache.ObjectName) []*corev1.Pod {
	pods := work.ByIndex[corev1.Pod](in, podgroup.Index, name.String())
	return slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return nameOf(pod) != name })
}

// names lists the gangs that have a pod which has not ended.
func (p *Plugin) names() (names []cache.ObjectName) {
	for _, key := range p.live.ListIndexFuncValues(podgroup.Index) {
		if name, err := cache.ParseObjectName(key); err == nil {
			names = append(names, name)
		}
	}
	return names
}

func (p *Plugin) retry(name cache.ObjectName) { control.Retry(p.handle, podsOf(p.live, name)) }

// gather takes a snapshot of a gang's settings and members.
func (p *Plugin) gather(name cache.ObjectName) *gang {
	// Read the binding members before the informer: a pod leaves that list only once the informer shows it as bound, so
	// this order misses none.
	binding := p.plans.binding(name)
	pods := slices.Concat(podsOf(p.live, name), podsOf(p.ended, name))
	members := podgroup.Count(pods, work.ByIndex[batchv1.Job](p.jobs, podgroup.Index, name.String()))
	g := &gang{name: name, done: members.Done()}
	g.Spec, g.problem = podgroup.ReadSpec(name, p.groups.Get(name), members.Live)
	for _, pod := range members.Live {
		switch {
		case (pod.Spec.NodeName != "" || binding[pod.UID] != nil) && p.plans.isEvicting(pod):
		case pod.Spec.NodeName != "":
			g.placed = append(g.placed, pod)
		case binding[pod.UID] != nil:
			g.placed = append(g.placed, binding[pod.UID])
		case p.profiles[pod.Spec.SchedulerName] != nil && len(pod.Spec.SchedulingGates) == 0 && hasItsClaims(pod):
			g.pending = append(g.pending, pod)
		default:
			g.others++
		}
	}
	return g
}

// current returns the informer's copy of a pod, or nil if it has been deleted or has ended.
func (p *Plugin) current(pod *corev1.Pod) *corev1.Pod {
	object, found, _ := p.live.GetByKey(cache.MetaObjectToName(pod).String())
	if found && object.(*corev1.Pod).UID == pod.UID {
		return object.(*corev1.Pod)
	}
	return nil
}
