// Package nri applies a container's settings between its creation and its first instruction.
// It goes through the reconciler and adjusts nothing in the runtime: NRI cannot reach a pod's cgroup,
// and a value in a container's spec would come back at every later update, even after release.
package nri

import (
	"context"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	nriapi "github.com/containerd/nri/pkg/api"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/enforce"
	"github.com/headroom-dev/headroom/internal/cgroup"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/qos"
)

// maxWait is how long a starting container may wait for the reconciler. The runtime blocks every container on
// the node until a plugin answers.
const maxWait = 100 * time.Millisecond

// Cluster is what the plugin knows of the pods.
type Cluster interface {
	Pods() []*workload.Pod
	// ContainerStarted records a container, and returns its pod, or nil if the pod is unknown.
	ContainerStarted(podUID, container, id string) *workload.Pod
}

// Plugin is the agent's NRI plugin. It never waits for the loop or the API server. Its exported fields must be
// set before Run is called.
type Plugin struct {
	// Socket is the path of the runtime's NRI socket. If it is empty, NRI is off.
	Socket     string
	Cluster    Cluster
	Layout     cgroup.Layout
	Reconciler *enforce.Reconciler
	// Pins chooses a container's CPUs, if it is to have any.
	Pins   func(pod *workload.Pod, container string) *plan.Pins
	Record func(...plan.Record)
	// Replied is called after each reply to the runtime. Wake asks the loop for a tick.
	Replied func(asked time.Time)
	Wake    func()
	Log     *slog.Logger

	decision atomic.Pointer[qos.Decision]
	status   atomic.Pointer[api.Feature]
}

// Follow sets the decision from which starting containers get their settings.
func (p *Plugin) Follow(decision *qos.Decision) { p.decision.Store(decision) }

// Synchronize records the running containers that the API does not show yet. After an outage of the API
// server, the kubelet can take many seconds to report them.
func (p *Plugin) Synchronize(
	_ context.Context, sandboxes []*nriapi.PodSandbox, containers []*nriapi.Container,
) ([]*nriapi.ContainerUpdate, error) {
	uids := map[string]string{}
	shown := map[string]bool{}
	for _, sandbox := range sandboxes {
		uids[sandbox.GetId()] = sandbox.GetUid()
	}
	for _, pod := range p.Cluster.Pods() {
		for _, c := range pod.Containers {
			shown[c.ID] = true
		}
	}
	for _, c := range containers {
		if c.GetState() == nriapi.ContainerState_CONTAINER_RUNNING && !shown[c.GetId()] {
			p.Cluster.ContainerStarted(uids[c.GetPodSandboxId()], c.GetName(), c.GetId())
			p.Wake()
		}
	}
	return nil, nil
}

// StartContainer applies a new container's settings. It never returns an error, since that would fail the container.
func (p *Plugin) StartContainer(ctx context.Context, sandbox *nriapi.PodSandbox, container *nriapi.Container) error {
	defer p.Replied(time.Now())
	known := p.Cluster.ContainerStarted(sandbox.GetUid(), container.GetName(), container.GetId())
	decision := p.decision.Load()
	if known == nil || decision == nil {
		return nil
	}
	defer p.Wake()
	pod := metrics.PodSample{Pod: known, Cgroup: p.Layout.Pod(known.Key)}
	spec := slices.IndexFunc(pod.Containers, func(c workload.ContainerSpec) bool {
		return c.Name == container.GetName()
	})
	for _, c := range p.Layout.Containers(pod.Cgroup) {
		if c.ID == container.GetId() && spec >= 0 {
			pod.Running = []metrics.ContainerSample{{
				ContainerSpec: pod.Containers[spec],
				Cgroup:        c.Path,
				Nested:        p.Layout.Nested(c.Path),
			}}
		}
	}
	atStart := decision.OnContainerStart(pod, p.Pins(known, container.GetName()))
	atStart.Time = time.Now()
	if len(atStart.Settings) == 0 {
		return nil
	}

	ctx, cancel := context.WithTimeout(ctx, maxWait)
	defer cancel()
	// If the reconciler is busy, the next tick does the same work.
	records, _ := p.Reconciler.OnContainerStart(ctx, atStart)
	p.Record(records...)
	return nil
}
