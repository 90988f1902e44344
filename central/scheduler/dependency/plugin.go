// Package dependency keeps a pod waiting until the workloads that it names are ready.
package dependency

import (
	"context"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/headroom-dev/headroom/central/jobs"
	"github.com/headroom-dev/headroom/central/scheduler/internal/control"
)

// Name is the plugin's name in a KubeSchedulerConfiguration.
const Name = "HeadroomDependencies"

// Plugin is the instance for one scheduler profile.
type Plugin struct {
	handle fwk.Handle
	// pods indexes the pending pods by the workloads that they wait for.
	pods       cache.Indexer
	visibility jobs.Grants

	mu    sync.RWMutex
	graph graph
}

var _ interface {
	fwk.PreFilterPlugin
	fwk.EnqueueExtensions
} = (*Plugin)(nil)

// New adds event handlers and a pod index to the scheduler's shared informers.
func New(h fwk.Handle) (*Plugin, error) {
	factory := h.SharedInformerFactory()
	pods := factory.Core().V1().Pods().Informer()
	p := &Plugin{handle: h, pods: pods.GetIndexer(), graph: graph{}}
	namespaces := factory.Core().V1().Namespaces()
	p.visibility = jobs.Grants{Namespaces: namespaces.Lister(), Key: jobs.VisibleToKey}
	if _, err := namespaces.Informer().AddEventHandler(p.visibility.Handler(p.retryAll)); err != nil {
		return nil, err
	}
	for _, informer := range []cache.SharedIndexInformer{
		factory.Apps().V1().Deployments().Informer(), factory.Apps().V1().StatefulSets().Informer(),
		factory.Apps().V1().DaemonSets().Informer(), factory.Batch().V1().Jobs().Informer(),
	} {
		_, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
			AddFunc:    func(object any) { p.workloadChanged(object.(metav1.Object), true) },
			UpdateFunc: func(_, object any) { p.workloadChanged(object.(metav1.Object), true) },
			DeleteFunc: func(object any) {
				if last, missed := object.(cache.DeletedFinalStateUnknown); missed {
					object = last.Obj
				}
				if gone, known := object.(metav1.Object); known {
					p.workloadChanged(gone, false)
				}
			},
		})
		if err != nil {
			return nil, err
		}
	}
	return p, pods.AddIndexers(cache.Indexers{p.indexName(): func(object any) (names []string, _ error) {
		if pod := object.(*corev1.Pod); pod.Spec.NodeName == "" {
			refs, _ := parse(pod.Annotations[afterKey], pod.Namespace)
			for _, r := range refs {
				names = append(names, r.String())
			}
		}
		return names, nil
	}})
}

func (p *Plugin) indexName() string { return Name + "/" + p.handle.ProfileName() }

// workloadChanged updates the graph, and retries the pods whose reason for waiting may have changed.
func (p *Plugin) workloadChanged(object metav1.Object, exists bool) {
	r, current := describe(object)
	p.mu.Lock()
	old, existed := p.graph[r]
	p.graph[r] = current
	if !exists {
		delete(p.graph, r)
	}
	p.mu.Unlock()
	if old == current && existed == exists {
		return
	}
	if current.after != old.after || current.after != "" && existed != exists {
		// This may have created or broken a cycle, which affects pods that depend on the workload only indirectly.
		p.retryAll()
	} else {
		p.retry(r.String())
	}
}

func (p *Plugin) retryAll() { p.retry(p.pods.ListIndexFuncValues(p.indexName())...) }

// retry retries the pods that wait for the workloads with these names.
func (p *Plugin) retry(names ...string) {
	waiting := sets.New[*corev1.Pod]()
	for _, name := range names {
		objects, _ := p.pods.ByIndex(p.indexName(), name)
		for _, object := range objects {
			waiting.Insert(object.(*corev1.Pod))
		}
	}
	control.Retry(p.handle, waiting.UnsortedList())
}

// Name implements fwk.Plugin.
func (*Plugin) Name() string { return Name }

// PreFilter rejects the pod until its dependencies are ready. A pod that PreEnqueue kept out of the
// queue would get no Event.
func (p *Plugin) PreFilter(
	_ context.Context, _ fwk.CycleState, pod *corev1.Pod, _ []fwk.NodeInfo,
) (*fwk.PreFilterResult, *fwk.Status) {
	p.mu.RLock()
	defer p.mu.RUnlock()
	if err := p.graph.check(pod, p.visibility); err != nil {
		return nil, control.Refuse(control.Waiting(err))
	}
	return nil, fwk.NewStatus(fwk.Skip)
}

// PreFilterExtensions is not needed.
func (*Plugin) PreFilterExtensions() fwk.PreFilterExtensions { return nil }

// EventsToRegister leaves out workload changes, since the plugin watches those itself.
func (*Plugin) EventsToRegister(context.Context) ([]fwk.ClusterEventWithHint, error) {
	return []fwk.ClusterEventWithHint{control.Edited()}, nil
}
