// Package cluster follows the agent's Node, that node's pods and their namespaces.
package cluster

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"

	"github.com/headroom-dev/headroom/agent/kube"
	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/cgroup"
	"github.com/headroom-dev/headroom/internal/koordinator"
	"github.com/headroom-dev/headroom/internal/workload"
)

// View caches the Node, its pods and the namespaces. While the API server is unreachable, it keeps their last
// known state.
type View struct {
	client   *kube.Client
	nodeName string
	// agentPodUID is empty if the agent does not run in a pod.
	agentPodUID types.UID
	events      record.EventRecorder
	log         *slog.Logger

	podStore, namespaceStore, nodeStore cache.Store
	watches                             []*kube.Mirror
	// layout is nil until the cgroups have been found.
	layout atomic.Pointer[cgroup.Layout]
	// lastNode is kept after the Node is deleted, so that the deletion changes no limit.
	lastNode atomic.Pointer[corev1.Node]

	mu sync.Mutex
	// stale is set when list and known must be rebuilt.
	stale bool
	// settings is nil until Configure is called, and is replaced when they change.
	settings *api.Settings
	list     []*workload.Pod
	known    map[types.UID]knownPod
}

// NewView returns a View that calls wake after each change. self is the UID of the agent's own pod, if it runs in one.
func NewView(client *kube.Client, node string, self types.UID, log *slog.Logger, wake func()) *View {
	v := &View{
		client: client, nodeName: node, agentPodUID: self, events: client.Events, log: log,
		known: map[types.UID]knownPod{},
	}
	changed := func() {
		v.mu.Lock()
		defer v.mu.Unlock()
		v.stale = true
		wake()
	}
	onThisNode := fields.OneTermEqualSelector("spec.nodeName", v.nodeName)
	pods := kube.Watch(client.Core, &corev1.Pod{}, "pods", "", onThisNode, trimPod, changed)
	namespaces := kube.Watch(client.Core, &corev1.Namespace{}, "namespaces", "",
		fields.Everything(), trimNamespace, changed)
	nodes := kube.Watch(client.Core, &corev1.Node{}, "nodes", "", kube.Named(v.nodeName), trimNode, wake)
	v.podStore = pods
	v.namespaceStore = namespaces
	v.nodeStore = nodes
	v.watches = []*kube.Mirror{pods, namespaces, nodes}
	return v
}

func trimNamespace(n *corev1.Namespace) runtime.Object {
	return &corev1.Namespace{ObjectMeta: trimMeta(n.ObjectMeta)}
}

func trimNode(n *corev1.Node) runtime.Object {
	node := &corev1.Node{
		ObjectMeta: trimMeta(n.ObjectMeta),
		Status:     corev1.NodeStatus{Capacity: n.Status.Capacity, Allocatable: n.Status.Allocatable},
	}
	node.Labels = n.Labels
	maps.Copy(node.Annotations, koordinator.NodeAnnotations(n.Annotations))
	notOurs := func(m metav1.ManagedFieldsEntry) bool { return m.Manager != kube.Component }
	node.ManagedFields = slices.DeleteFunc(slices.Clone(n.ManagedFields), notOurs)
	return node
}

// Run follows the API server until ctx ends.
func (v *View) Run(ctx context.Context) {
	var running sync.WaitGroup
	for _, w := range v.watches {
		running.Go(func() { w.Run(ctx, v.IsBehind) })
	}
	running.Wait()
}

// UseLayout tells the view where the pods' cgroups are.
func (v *View) UseLayout(layout cgroup.Layout) { v.layout.Store(&layout) }

// Layout is nil until the cgroups have been found.
func (v *View) Layout() *cgroup.Layout { return v.layout.Load() }

// ListPods asks the API server for the unfinished pods, of which the watch may not have told yet.
func (v *View) ListPods(ctx context.Context) ([]*workload.Pod, error) {
	return ListPods(ctx, v.client, v.nodeName)
}

// Missing describes what the view is still waiting for. It returns "" once the view is complete.
func (v *View) Missing() string {
	for _, w := range v.watches {
		if !w.Synced() {
			return "the API server has not listed this node's pods, the namespaces and the Node"
		}
	}
	if v.Node() == nil {
		return fmt.Sprintf("there is no Node named %q; check --node-name", v.nodeName)
	}
	return ""
}

// IsBehind reports whether the view is incomplete, or the node has a pod cgroup whose pod the view lacks.
func (v *View) IsBehind() bool {
	layout := v.layout.Load()
	if layout == nil || v.Missing() != "" {
		return true
	}
	known := map[workload.CgroupPath]bool{}
	for _, source := range v.podObjects() {
		known[layout.Pod(source.pod.Key)] = true
	}
	return slices.ContainsFunc(layout.PodCgroups(), func(pod workload.CgroupPath) bool { return !known[pod] })
}

// Node returns the Node, or nil if it does not exist.
func (v *View) Node() *corev1.Node { return kube.Lookup[*corev1.Node](v.nodeStore, v.nodeName) }

// Allocatable returns the Node's allocatable CPU and memory, or their last known values if it has been deleted.
func (v *View) Allocatable() workload.Amount {
	if node := cmp.Or(v.Node(), v.lastNode.Load()); node != nil {
		v.lastNode.Store(node)
		return workload.Native(node.Status.Allocatable)
	}
	return workload.Amount{}
}

// Running lists the pods that must have a cgroup.
func (v *View) Running() (keys []workload.PodKey) {
	for _, source := range v.podObjects() {
		if source.phase == corev1.PodRunning {
			keys = append(keys, source.pod.Key)
		}
	}
	return keys
}

// Configure takes the settings, which decide a pod's class and how far its overrides may go.
func (v *View) Configure(settings api.Settings) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.settings == nil || settings != *v.settings {
		v.settings = new(settings)
		v.stale = true
	}
}

// HasKoordlet reports whether Koordinator's agent runs on the node.
func (v *View) HasKoordlet() bool {
	return slices.ContainsFunc(v.Pods(), func(pod *workload.Pod) bool { return pod.Koordlet })
}

// Pods lists the unfinished pods, and the finished or deleted ones that still have processes. The returned
// slice is never modified, and a pod keeps the same pointer until it changes.
func (v *View) Pods() []*workload.Pod {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.refresh()
	return v.list
}

func (v *View) refresh() {
	if !v.stale {
		return
	}
	known := map[types.UID]knownPod{}
	var list []*workload.Pod
	for _, source := range v.podObjects() {
		if !source.finished() {
			known[source.UID] = v.classify(source, v.known[source.UID])
			list = append(list, known[source.UID].pod)
		}
	}
	for uid, old := range v.known {
		if _, listed := known[uid]; !listed && v.stillRuns(old.pod) {
			known[uid] = old.markedRemoved(time.Now())
			list = append(list, known[uid].pod)
		}
	}
	v.list = workload.OnePerCgroup(list)
	// Forget a static pod's old mirror pod once it has a new one.
	maps.DeleteFunc(known, func(_ types.UID, k knownPod) bool {
		return k.pod.Removed && !slices.Contains(v.list, k.pod)
	})
	v.known = known
	v.stale = false
}

// IsStaying reports whether a pod has neither ended nor been deleted.
func (v *View) IsStaying(uid types.UID) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	known, found := v.known[uid]
	return found && known.pod.EndsBy.IsZero()
}

func (v *View) podObjects() (pods []*podObject) {
	for _, object := range v.podStore.List() {
		if pod, ok := object.(*podObject); ok {
			pods = append(pods, pod)
		}
	}
	return pods
}
