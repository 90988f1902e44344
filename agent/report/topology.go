package report

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/headroom-dev/headroom/agent/kube"
	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/cpulist"
	"github.com/headroom-dev/headroom/internal/mailbox"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/resctrl"
	"github.com/headroom-dev/headroom/topology"
)

// topologyHeartbeat is how often an unchanged NodeTopology is published again. It also bounds how long a new
// NIC takes to show, and a deleted object to be recreated.
const topologyHeartbeat = 10 * time.Minute

// TopologyPublisher keeps the node's NodeTopology current, and its NodeResourceTopology if that is wanted.
type TopologyPublisher struct {
	object  kube.NodeObject
	node    func() *corev1.Node
	host    metrics.Host
	failure mailbox.LastError

	published *Report
	devices   topology.Devices
	// heartbeatAt is when the next heartbeat is due. After a failure, nothing is published before retryAt.
	heartbeatAt, retryAt time.Time
	// nrtAbsent is set once it is known that the agent has no NodeResourceTopology left to delete.
	nrtAbsent bool
}

// NewTopologyPublisher returns a TopologyPublisher. node returns nil if the Node does not exist.
func NewTopologyPublisher(client *kube.Client, node func() *corev1.Node, host metrics.Host) *TopologyPublisher {
	object := kube.NodeObject{Client: client, Kind: "NodeTopology", Resource: "nodetopologies"}
	return &TopologyPublisher{object: object, node: node, host: host}
}

// Run publishes each report that shows a change, until ctx ends.
func (p *TopologyPublisher) Run(ctx context.Context, reports <-chan *Report) {
	for {
		select {
		case <-ctx.Done():
			return
		case r := <-reports:
			p.publishIfDue(ctx, r)
		}
	}
}

func (p *TopologyPublisher) publishIfDue(ctx context.Context, r *Report) {
	node := p.node()
	s := r.Snapshot()
	if node == nil || s.Topology.CPUs.IsEmpty() || s.Time.Before(p.retryAt) {
		return
	}
	stale := p.published == nil || s.Time.After(p.heartbeatAt) ||
		!p.published.Snapshot().Topology.CPUs.Equals(s.Topology.CPUs)
	if !stale && p.object.BelongsTo(node) && sameAllocation(p.published, r) {
		return
	}
	if stale {
		p.devices = topology.ReadDevices(p.host.Sys, p.host.Proc)
		p.heartbeatAt = s.Time.Add(wait.Jitter(topologyHeartbeat, 0.1))
	}
	err := p.publish(ctx, node, r)
	p.failure.Set(err)
	p.published = r
	if err != nil {
		p.published = nil
		p.retryAt = s.Time.Add(wait.Jitter(15*time.Second, 1))
	}
}

func (p *TopologyPublisher) publish(ctx context.Context, node *corev1.Node, r *Report) error {
	status := r.topology(p.devices)
	status.RDT = resctrl.UnavailableReason(resctrl.Dir(p.host.Sys)) == ""
	if err := kube.PutStatus(ctx, &p.object, node, status); err != nil {
		return fmt.Errorf("publishing the NodeTopology: %w", err)
	}
	if r.Decision.Settings.Topology.NodeResourceTopology {
		p.nrtAbsent = false
		return applyNRT(ctx, p.object.Client, node, status)
	}
	if p.nrtAbsent {
		return nil
	}
	err := withdrawNRT(ctx, p.object.Client, node.Name)
	p.nrtAbsent = err == nil
	return err
}

func sameAllocation(a, b *Report) bool {
	x := &a.Snapshot().CPUSets
	y := &b.Snapshot().CPUSets
	return a.Decision.Pins == b.Decision.Pins &&
		a.Decision.Settings == b.Decision.Settings &&
		x.UnavailableReason == y.UnavailableReason &&
		x.KubeletShared == y.KubeletShared &&
		x.Usable.Equals(y.Usable) &&
		slices.Equal(x.Kubelet, y.Kubelet) &&
		(a.GPUs == b.GPUs || a.GPUs != nil && b.GPUs != nil && reflect.DeepEqual(a.GPUs.GPUs, b.GPUs.GPUs))
}

// topology renders a report as a NodeTopology's status.
func (r *Report) topology(devices topology.Devices) api.NodeTopologyStatus {
	s := r.Snapshot()
	reserved, _ := cpulist.Parse(r.Decision.Settings.CPU.Pinning.ReservedCPUs)
	reserved = reserved.Union(s.CPUSets.Isolated)
	status := api.NodeTopologyStatus{UpdateTime: metav1.NewTime(s.Time), Reserved: reserved.String()}
	shared := s.CPUSets.Usable
	var pins []plan.Pin
	switch {
	case s.CPUSets.UnavailableReason != "":
		status.NoPinning = s.CPUSets.UnavailableReason
		status.Pins = slices.Clone(s.CPUSets.Kubelet)
		shared = s.Topology.CPUs
		kubeletShared, err := cpulist.Parse(s.CPUSets.KubeletShared)
		if err == nil && !kubeletShared.IsEmpty() {
			shared = kubeletShared
		}
		for i, pin := range status.Pins {
			ownsPin := func(p metrics.PodSample) bool { return p.Key.UID == string(pin.UID) }
			if n := slices.IndexFunc(s.Pods, ownsPin); n >= 0 {
				status.Pins[i].Namespace = s.Pods[n].Owner.Namespace
				status.Pins[i].Name = s.Pods[n].Owner.Name
			}
		}
	case !r.Decision.Settings.CPU.Pinning.Enabled:
		status.NoPinning = "cpu.pinning.enabled is false"
	case r.Decision.PinsWithheld != "":
		status.NoPinning = r.Decision.PinsWithheld
	case r.Decision.Pins.Any():
		pins = r.Decision.Pins.List
		shared = r.Decision.Pins.Shared
	}
	if status.NoPinning == "" {
		pinning := r.Decision.Settings.CPU.Pinning
		status.Pinning = &api.PinningOptions{
			Threads:        pinning.Threads,
			WholeL3:        pinning.WholeL3,
			SingleNUMANode: pinning.SingleNUMANode,
			BindMemory:     pinning.BindMemory && !s.CPUSets.KubeletBindsMemory,
		}
	}
	for _, pin := range pins {
		status.Pins = append(status.Pins, api.Pin{
			UID:         pin.Owner.UID,
			Namespace:   pin.Owner.Namespace,
			Name:        pin.Owner.Name,
			Container:   pin.Owner.Container,
			Class:       pin.Class,
			CPUs:        pin.CPUs.String(),
			Held:        pin.Held.String(),
			MemoryNodes: pin.Mems.String(),
		})
	}

	var gpus []api.GPU
	if r.GPUs != nil {
		gpus = r.GPUs.GPUs
	}
	free := s.Topology.WholeCores(shared.Difference(reserved))
	status.Shared = shared.String()
	status.Free = free.String()
	status.Hardware = s.Topology.Describe(devices, gpus, free, plan.BoundMemory(pins))
	return status
}

// Feature returns the status of the Topology feature.
func (p *TopologyPublisher) Feature() api.Feature {
	if err := p.failure.Get(); err != nil {
		return api.Feature{Name: api.FeatureTopology, State: api.StateFailing, Reason: err.Error()}
	}
	return api.Feature{
		Name:   api.FeatureTopology,
		State:  api.StateActive,
		Reason: "the hardware is published as a NodeTopology",
	}
}
