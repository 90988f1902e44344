package hardware

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/gpu"
	"github.com/headroom-dev/headroom/internal/pause"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/qos"
)

const (
	gpuReadInterval = 5 * time.Second
	// gpuPollInterval is how often a node with GPUs checks for a pod that is waiting to be pinned.
	gpuPollInterval = 200 * time.Millisecond
)

// Cluster is the cluster state that the GPU worker reads. Node returns nil if the Node does not exist.
type Cluster interface {
	Node() *corev1.Node
	Pods() []*workload.Pod
}

// GPUWorker reads the GPUs, and serves the device plugin.
type GPUWorker struct {
	Cluster  Cluster
	Settings func() api.Settings
	// PodsGPUsRead is called when a waiting pod's GPUs may have become known.
	PodsGPUsRead func()

	view   atomic.Pointer[gpu.View]
	plugin atomic.Pointer[api.Feature]
	// Only Run uses these.
	readAt, syncedAt time.Time
}

// Run reads the GPUs and keeps the device plugin up to date, until ctx ends.
func (w *GPUWorker) Run(ctx context.Context, monitor *gpu.Monitor, plugin *gpu.Plugin) {
	defer monitor.Close()
	defer plugin.Stop()
	for {
		settings := w.Settings()
		view := w.refresh(ctx, monitor, settings)
		if time.Since(w.syncedAt) >= time.Second {
			w.syncedAt = time.Now()
			feature := qos.InMode(settings.Mode, gpu.CheckPlugin(view, settings.GPU))
			w.plugin.Store(new(plugin.Sync(ctx, view, feature)))
		}
		interval := time.Second
		if len(view.GPUs) > 0 {
			interval = gpuPollInterval
		}
		if !pause.For(ctx, interval) {
			return
		}
	}
}

func (w *GPUWorker) refresh(ctx context.Context, monitor *gpu.Monitor, settings api.Settings) *gpu.View {
	// A pod's CPUs are chosen once its GPUs are known, which must be before it starts.
	podWaits := slices.ContainsFunc(w.Cluster.Pods(), func(pod *workload.Pod) bool {
		_, known := w.NodesOf(pod)
		return pod.Pinnable() && pod.Starting && !known
	})
	switch reason := w.disabledReason(settings); {
	case reason != "":
		monitor.Close()
		w.readAt = time.Time{}
		w.view.Store(&gpu.View{Feature: api.Feature{Name: api.FeatureGPU, State: api.StateOff, Reason: reason}})
	case podWaits || time.Since(w.readAt) >= gpuReadInterval:
		w.readAt = time.Now()
		w.view.Store(monitor.Read(ctx, w.readAt))
	}
	if podWaits {
		w.PodsGPUsRead()
	}
	return w.View()
}

// disabledReason says why the GPU driver must not be held open, and is empty if it may be.
func (w *GPUWorker) disabledReason(settings api.Settings) string {
	if !settings.GPU.Enabled {
		return "gpu.enabled is false"
	}
	if node := w.Cluster.Node(); node != nil && gpu.PausedByOperator(node.Labels) {
		return "NVIDIA's GPU Operator has paused the driver's clients on this node"
	}
	return ""
}

// View returns the latest reading of the GPUs, or nil before the first.
func (w *GPUWorker) View() *gpu.View { return w.view.Load() }

// Features returns the status of the GPU and GPUPlugin features.
func (w *GPUWorker) Features() []api.Feature {
	if plugin := w.plugin.Load(); plugin != nil {
		return []api.Feature{w.View().Feature, *plugin}
	}
	const reason = "looking for GPUs"
	return []api.Feature{
		{Name: api.FeatureGPU, State: api.StateOff, Reason: reason},
		{Name: api.FeatureGPUPlugin, State: api.StateOff, Reason: reason},
	}
}

// NodesOf returns the NUMA nodes of a pod's GPUs. It reports false while they are not known yet.
func (w *GPUWorker) NodesOf(pod *workload.Pod) ([]int, bool) {
	if !pod.WantsGPU {
		return nil, true
	}
	return w.View().Near(pod.Owner.Namespace, pod.Owner.Name)
}
