// Package schedtest builds pods and reports for the unit tests.
package schedtest

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/central/reports"
)

// Resources takes millicores and mebibytes.
func Resources(cpu, memory int64) corev1.ResourceList {
	return corev1.ResourceList{
		corev1.ResourceCPU:    *resource.NewMilliQuantity(cpu, resource.DecimalSI),
		corev1.ResourceMemory: *resource.NewQuantity(memory<<20, resource.BinarySI),
	}
}

// Node has 4 CPUs and 16 GiB.
func Node(name string) *corev1.Node {
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Status:     corev1.NodeStatus{Allocatable: Resources(4000, 16<<10)},
	}
	node.Status.Allocatable[corev1.ResourcePods] = resource.MustParse("110")
	return node
}

// Pod requests so many millicores and mebibytes. It belongs to a ReplicaSet, if one is named.
func Pod(name, owner string, cpu, memory int64) *corev1.Pod {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace:   "default",
			Name:        name,
			UID:         types.UID(name),
			Annotations: map[string]string{},
			Labels:      map[string]string{"app": owner},
		},
		Spec: corev1.PodSpec{Containers: []corev1.Container{
			{Name: "main", Resources: corev1.ResourceRequirements{Requests: Resources(cpu, memory)}},
		}},
	}
	if owner != "" {
		pod.OwnerReferences = []metav1.OwnerReference{{Kind: "ReplicaSet", Name: owner, Controller: new(true)}}
	}
	return pod
}

// Running marks a pod as started at some time.
func Running(pod *corev1.Pod, since time.Time) *corev1.Pod {
	pod.Status.Phase = corev1.PodRunning
	pod.Status.StartTime = &metav1.Time{Time: since}
	return pod
}

// Namespaces lists some namespaces.
func Namespaces(all ...*corev1.Namespace) corelisters.NamespaceLister {
	indexer := cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil)
	for _, namespace := range all {
		_ = indexer.Add(namespace)
	}
	return corelisters.NewNamespaceLister(indexer)
}

// AgentKnows fails a test if the agent would reject one of the annotations as unknown, which would deny the pod its
// namespace's class.
func AgentKnows(t *testing.T, keys ...string) {
	t.Helper()
	for _, key := range keys {
		if _, err := api.ClassOf(&metav1.ObjectMeta{Annotations: map[string]string{key: ""}}, nil); err != nil {
			t.Error(err)
		}
	}
}

// Report describes a NodeMetric in millicores and mebibytes.
type Report struct {
	Made time.Time
	// Sustained is every figure of the five-minute window. It and Now leave out Batch.
	Sustained, Now, Batch, Memory int64
	// Samples is the whole window if it is zero.
	Samples int32
	Pods    map[types.UID]int64
}

// Digest gives each pod 100 MiB.
func (r Report) Digest() *reports.Metric {
	use := func(cpu, memory int64) api.Use {
		list := Resources(cpu, memory)
		return api.Use{Resources: api.Resources{CPU: list.Cpu(), Memory: list.Memory()}}
	}
	load := func(more int64) api.Load {
		flat := func(q resource.Quantity) api.Distribution {
			return api.Distribution{Avg: q, P50: q, P90: q, P95: q, P99: q}
		}
		sustained := use(r.Sustained+more, r.Memory)
		window := api.Window{
			Duration: metav1.Duration{Duration: 5 * time.Minute},
			Samples:  r.Samples,
			CPU:      flat(*sustained.CPU),
			Memory:   flat(*sustained.Memory),
		}
		if r.Samples == 0 {
			window.Samples = 300
		}
		return api.Load{Use: use(r.Now+more, r.Memory), Windows: []api.Window{window}}
	}
	status := api.NodeMetricStatus{
		UpdateTime: metav1.NewTime(r.Made),
		Node:       load(r.Batch),
		Protected:  new(load(0)),
		Pods:       map[types.UID]api.PodUse{},
	}
	for uid, cpu := range r.Pods {
		status.Pods[uid] = api.PodUse{Use: use(cpu, 100)}
	}
	return reports.DigestMetric(&api.NodeMetric{Status: status})
}
