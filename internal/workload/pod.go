// Package workload describes a pod as the agent sees it: its class, its resources and its cgroup. It does no I/O.
package workload

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/headroom-dev/headroom/api"
)

// Pod is what the API server says, or last said, of a pod. It is immutable.
type Pod struct {
	Owner Owner
	// Version is the object's resourceVersion.
	Version   string
	Key       PodKey
	Class     api.Class
	Overrides api.Overrides
	// Self marks the agent's own pod. Its waiting for a CPU is not counted as harm to a service.
	Self bool
	// Koordlet marks Koordinator's agent once it has started, and KoordletLimits a pod that it would limit.
	Koordlet, KoordletLimits bool

	// Requests and limits are those granted, as the kubelet sums them. A zero limit is none.
	Request, Limit             api.Millicores
	MemoryRequest, MemoryLimit api.Bytes
	Overhead                   Amount
	// Borrowed is the pod's request of the resources that the node lends.
	Borrowed Amount
	Held     Held
	// HasCPULimit is whether the pod or any container has a CPU limit, or is being resized to one.
	HasCPULimit bool
	// Resizing is set while the kubelet changes a CPU limit, and NextLimit is the pod's afterwards.
	Resizing  bool
	NextLimit api.Millicores
	// ResizeAsked is set while any request or limit in the spec has yet to be granted.
	ResizeAsked bool
	// ResourcesUncertain is set while a pod with pod-level resources may be in a resize.
	// Its limits here may then not be the granted ones.
	ResourcesUncertain bool
	// StatusFromCgroup is set where the kubelet fills status.resources from the pod's cgroup, as from Kubernetes 1.36.
	StatusFromCgroup bool

	// WantsGPU is whether it requests a GPU.
	WantsGPU bool
	// RuntimeClass is empty for the default runtime.
	RuntimeClass string

	Priority          int32
	Static, DaemonSet bool
	// Controller is the UID of what would replace the pod, and empty if nothing would.
	Controller       types.UID
	Workload         Name
	RunsToCompletion bool
	// WhyNoPause is empty if the pod could bear one.
	WhyNoPause string
	// Preempted is set once the scheduler has chosen it to make room for another pod.
	Preempted bool
	// Removed marks a pod that the API no longer shows as running, though its processes are still there.
	Removed bool
	// Starting is set until the API shows the pod's first container.
	Starting bool
	// Started is when the kubelet took the pod, and zero until then.
	Created, Started time.Time
	// Grace is the termination grace period. EndsBy is the deletionTimestamp, and zero until the pod is deleted.
	Grace  time.Duration
	EndsBy time.Time
	Ending Ending

	// Addresses holds the pod's own, and its node's.
	Addresses   []netip.Addr
	HostNetwork bool
	Listening   Listening

	Containers []ContainerSpec
	// Mounts is filled in for a pod with a limits annotation.
	Mounts []Mount
}

// ContainerKind says when in a pod's life a container runs.
type ContainerKind int

// The kinds.
const (
	Regular ContainerKind = iota
	Init
	Sidecar
	Ephemeral
)

// ContainerSpec is what the API says of a container of any kind.
type ContainerSpec struct {
	Name string
	Kind ContainerKind
	// ID is empty until the container has been created, and Started zero unless it runs.
	ID      string
	Started time.Time

	Request, Limit             api.Millicores
	MemoryRequest, MemoryLimit api.Bytes
	// Borrowed and BorrowLimit are its request and limit of the resources that the node lends.
	Borrowed, BorrowLimit Amount
	// HugePages is whether it, or its pod, requests any.
	HugePages bool
	Probes    Probes
}

// Mount is where a container has a volume.
type Mount struct {
	Container, Volume, Path string
	// Block is set for a raw block volume, whose Path is a device.
	Block bool
}

// Batch reports whether the pod is batch work. Every other pod is protected.
func (p *Pod) Batch() bool { return p.Class == api.ClassBatch }

// Marked reports whether the pod is a service that has a class or a latency target.
func (p *Pod) Marked() bool {
	return !p.Batch() && (p.Class != api.ClassNone || p.Overrides.LatencyTarget != nil)
}

// Borrows reports whether the pod requests lent resources.
func (p *Pod) Borrows() bool { return p.Borrowed != Amount{} }

// Pinnable reports whether the pod's class has CPUs of its own.
func (p *Pod) Pinnable() bool { return p.Class == api.ClassPinned || p.Class == api.ClassExclusive }

// HasHeadroomLimits reports whether the pod asks for CPU or memory limits that the kubelet does not set.
func (p *Pod) HasHeadroomLimits() bool {
	asked := p.Overrides.Limits
	return p.Borrowed != Amount{} || asked.ContainerLimits != api.ContainerLimits{} || len(asked.Containers) > 0
}

// ContainerLimit is a container's CPU limit. With pod-level resources, one that has none gets the pod's.
func (p *Pod) ContainerLimit(c ContainerSpec) api.Millicores { return cmp.Or(c.Limit, p.Limit) }

// AnyMemoryRequest is the request of either kind: the node's own memory, or lent memory.
func (p *Pod) AnyMemoryRequest() api.Bytes { return max(p.MemoryRequest, p.Borrowed.Memory) }

// HasStartedContainer reports whether the runtime has created any of the pod's containers.
func (p *Pod) HasStartedContainer() bool {
	return slices.ContainsFunc(p.Containers, func(c ContainerSpec) bool { return c.ID != "" })
}
