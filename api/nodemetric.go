package api

import (
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// NodeMetric is the agent's report on the node of the same name.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,shortName=hnm,categories=headroom
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="CPU(cores)",type=string,JSONPath=`.status.summary.cpu`
// +kubebuilder:printcolumn:name="CPU(%)",type=string,JSONPath=`.status.summary.cpuPercent`
// +kubebuilder:printcolumn:name="Memory(bytes)",type=string,JSONPath=`.status.summary.memory`
// +kubebuilder:printcolumn:name="Memory(%)",type=string,JSONPath=`.status.summary.memoryPercent`
// +kubebuilder:printcolumn:name="Batch(cores)",type=string,JSONPath=`.status.summary.batchCPU`
// +kubebuilder:printcolumn:name="Status",type=string,JSONPath=`.status.summary.status`
// +kubebuilder:printcolumn:name="Updated",type=date,JSONPath=`.status.updateTime`
// +kubebuilder:printcolumn:name="Pool",type=string,JSONPath=`.status.config.pool`,priority=1
// +kubebuilder:printcolumn:name="Config",type=string,JSONPath=`.status.config.revision`,priority=1
// +kubebuilder:printcolumn:name="Lent",type=string,JSONPath=`.status.summary.lent`,priority=1
type NodeMetric struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// +optional
	Status NodeMetricStatus `json:"status,omitzero"`
}

// NodeMetricList is a list of NodeMetric objects.
//
// +kubebuilder:object:root=true
type NodeMetricList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []NodeMetric `json:"items"`
}

// NodeMetricStatus is one report. A figure that could not be measured is left
// out, and never means zero.
//
// +kubebuilder:object:generate=true
type NodeMetricStatus struct {
	// UpdateTime is when the report was made, by the node's clock.
	UpdateTime metav1.Time `json:"updateTime"`
	// IntervalSeconds is about how long the node goes without a report while nothing changes. Absent is 60.
	IntervalSeconds int32 `json:"intervalSeconds,omitempty"`
	// Summary is text for kubectl's columns. Programs should read the other fields.
	Summary Summary `json:"summary"`
	// Capacity is the node's online CPUs and its memory.
	Capacity Resources `json:"capacity"`
	// Node is the whole node's use.
	Node Load `json:"node"`
	// Protected is the node's use less that of batch work: what a service competes with.
	Protected *Load `json:"protected,omitempty"`
	// System is the node's use outside every pod.
	System Use `json:"system"`
	// Classes holds the summed use of each class that has pods on the node.
	// +mapType=atomic
	Classes map[Class]Load `json:"classes,omitempty"`
	// Pods holds each running pod's use, by the pod's UID.
	// +mapType=atomic
	Pods map[types.UID]PodUse `json:"pods,omitempty"`
	// GPUs holds each readable GPU's use, by its UUID.
	// +mapType=atomic
	GPUs map[string]GPUUse `json:"gpus,omitempty"`
	// Disks holds the file systems on the node's own block devices.
	// +listType=atomic
	Disks []DiskUse `json:"disks,omitempty"`
	// Network holds the traffic of each NIC.
	// +listType=atomic
	Network []NICUse `json:"network,omitempty"`
	// Lending shows how the capacity that the node lends to batch pods is calculated.
	Lending *Lending `json:"lending,omitempty"`
	// Usage holds the counters from which the controller keeps the Ledgers, by namespace.
	// +mapType=atomic
	Usage map[string]UsageCounter `json:"usage,omitempty"`
	// Features holds each feature's actual state on the node.
	// +listType=atomic
	Features []Feature `json:"features,omitempty"`
	// Config says which configuration is in force.
	Config ConfigStatus `json:"config"`
}

// Summary repeats the main figures the way kubectl top prints them.
type Summary struct {
	CPU string `json:"cpu,omitempty"`
	// CPUPercent is a share of the node's allocatable CPU.
	CPUPercent string `json:"cpuPercent,omitempty"`
	Memory     string `json:"memory,omitempty"`
	// MemoryPercent is a share of the node's allocatable memory.
	MemoryPercent string `json:"memoryPercent,omitempty"`
	BatchCPU      string `json:"batchCPU,omitempty"`
	// Lent is the CPU and the memory on offer to batch pods.
	Lent string `json:"lent,omitempty"`
	// Status is Enforcing, Observing or Draining, followed by BadConfig or Failing where they apply.
	Status string `json:"status,omitempty"`
}

// Resources is an amount of CPU and of memory.
//
// +kubebuilder:object:generate=true
type Resources struct {
	CPU    *resource.Quantity `json:"cpu,omitempty"`
	Memory *resource.Quantity `json:"memory,omitempty"`
}

// Use is the mean over the last five seconds. Memory is the working set.
//
// +kubebuilder:object:generate=true
type Use struct {
	Resources `json:",inline"`
	// ThrottledPercent is the share of quota periods in which a CPU quota ran out.
	ThrottledPercent *int32 `json:"throttledPercent,omitempty"`
	// CPUPressurePercent is the share of time spent waiting for a CPU.
	CPUPressurePercent *int32 `json:"cpuPressurePercent,omitempty"`
	// MemoryPressurePercent is the share of time spent waiting for memory.
	MemoryPressurePercent *int32 `json:"memoryPressurePercent,omitempty"`
	// IOPressurePercent is the share of time spent waiting for a disk.
	IOPressurePercent *int32 `json:"ioPressurePercent,omitempty"`
	// DiskRead is in bytes a second.
	DiskRead *resource.Quantity `json:"diskRead,omitempty"`
	// DiskWritten is in bytes a second.
	DiskWritten *resource.Quantity `json:"diskWritten,omitempty"`
	// DiskIOPS is the reads and writes a second.
	DiskIOPS *int32 `json:"diskIOPS,omitempty"`
	// NetworkReceived is in bytes a second.
	NetworkReceived *resource.Quantity `json:"networkReceived,omitempty"`
	// NetworkTransmitted is in bytes a second.
	NetworkTransmitted *resource.Quantity `json:"networkTransmitted,omitempty"`
}

// PodUse is one pod's use. To keep a report small, it leaves out the disk and
// network figures that are close to zero. A node with over 110 pods also leaves
// out their names, and their percentages that round to zero.
//
// +kubebuilder:object:generate=true
type PodUse struct {
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name,omitempty"`
	Class     Class  `json:"class"`
	Use       `json:",inline"`
	// Realtime is set for a pod of that class.
	Realtime *RealtimeUse `json:"realtime,omitempty"`
	// Requests is set for a service with a class or a latency target, once it has had requests.
	Requests *RequestUse `json:"requests,omitempty"`
}

// RequestUse describes the requests to a pod's main port in the last five seconds.
//
// +kubebuilder:object:generate=true
type RequestUse struct {
	// Port is absent if the figures come from the histogram that the pod's latency target names.
	Port int32 `json:"port,omitempty"`
	// PerSecond is absent if the requests cannot be measured, and the percentiles also if there were none.
	PerSecond       *int32 `json:"perSecond,omitempty"`
	P50Microseconds *int32 `json:"p50Microseconds,omitempty"`
	P99Microseconds *int32 `json:"p99Microseconds,omitempty"`
	// Reason says why they cannot be measured.
	Reason string `json:"reason,omitempty"`
}

// RealtimeUse says how a realtime pod has fared in the last five minutes.
//
// +kubebuilder:object:generate=true
type RealtimeUse struct {
	// PriorityPercent is the share of that time in which it had strict priority, rounded down.
	PriorityPercent int32 `json:"priorityPercent"`
	// NeededCPU is the least CPU request that would have kept its priority throughout. It is absent if none would have.
	NeededCPU *resource.Quantity `json:"neededCPU,omitempty"`
	// Reason says why it went without priority.
	Reason string `json:"reason,omitempty"`
}

// Load is current use with its history.
//
// +kubebuilder:object:generate=true
type Load struct {
	Use `json:",inline"`
	// L3Occupancy and MemoryBandwidth, in bytes a second, are for classes with an RDT group that is monitored.
	L3Occupancy     *resource.Quantity `json:"l3Occupancy,omitempty"`
	MemoryBandwidth *resource.Quantity `json:"memoryBandwidth,omitempty"`
	// Windows summarises the one-second samples of the last 5m, 30m and 24h.
	// +listType=atomic
	Windows []Window `json:"windows,omitempty"`
}

// Window summarises the samples of a stretch of time that ends at the report.
//
// +kubebuilder:object:generate=true
type Window struct {
	Duration metav1.Duration `json:"duration"`
	// Samples is how many seconds of the window were measured.
	Samples int32        `json:"samples"`
	CPU     Distribution `json:"cpu"`
	Memory  Distribution `json:"memory"`
}

// Distribution describes one resource's samples in a window.
//
// +kubebuilder:object:generate=true
type Distribution struct {
	Avg resource.Quantity `json:"avg"`
	P50 resource.Quantity `json:"p50"`
	P90 resource.Quantity `json:"p90"`
	P95 resource.Quantity `json:"p95"`
	P99 resource.Quantity `json:"p99"`
	Max resource.Quantity `json:"max"`
	// Histogram counts the samples in each tenth of the node's capacity, lowest
	// first. Only the node has one.
	// +listType=atomic
	Histogram []int32 `json:"histogram,omitempty"`
}

// GPUUse is one GPU's use.
//
// +kubebuilder:object:generate=true
type GPUUse struct {
	// UtilizationPercent is absent under MIG.
	UtilizationPercent *int32             `json:"utilizationPercent,omitempty"`
	Memory             *resource.Quantity `json:"memory,omitempty"`
	// Windows summarises the utilisation of the last 5m, 30m and 24h, since the agent started.
	// +listType=atomic
	Windows []GPUWindow `json:"windows,omitempty"`
}

// GPUWindow describes utilisation samples, in percent, taken five seconds apart.
//
// +kubebuilder:object:generate=true
type GPUWindow struct {
	Duration metav1.Duration `json:"duration"`
	Samples  int32           `json:"samples"`
	Avg      int32           `json:"avg"`
	P50      int32           `json:"p50"`
	P95      int32           `json:"p95"`
	Max      int32           `json:"max"`
	// Histogram counts the samples in each tenth, lowest first.
	// +listType=atomic
	Histogram []int32 `json:"histogram"`
}

// DiskUse is one file system's use.
//
// +kubebuilder:object:generate=true
type DiskUse struct {
	Device string `json:"device"`
	// Mounts lists up to four of its mount points.
	// +listType=atomic
	Mounts []string `json:"mounts"`
	// Kubelet marks the file system that holds the kubelet's directory, and so the emptyDir volumes.
	Kubelet bool              `json:"kubelet,omitempty"`
	Size    resource.Quantity `json:"size"`
	// Free leaves out what only root may use.
	Free resource.Quantity `json:"free"`
	// BusyPercent is the share of about the last minute in which its disk had a request under way.
	BusyPercent *int32 `json:"busyPercent,omitempty"`
}

// NICUse is one NIC's traffic over about the last minute, in bytes a second.
//
// +kubebuilder:object:generate=true
type NICUse struct {
	Name        string            `json:"name"`
	Received    resource.Quantity `json:"received"`
	Transmitted resource.Quantity `json:"transmitted"`
	// SpeedMbps is absent for a NIC that reports no speed, such as a virtual one.
	SpeedMbps int32 `json:"speedMbps,omitempty"`
}

// ConfigStatus identifies the configuration in force.
type ConfigStatus struct {
	// Revision is the first 12 digits of the SHA-256 of its text.
	Revision string `json:"revision,omitempty"`
	// Pool is the entry of nodes that matches this node.
	Pool string `json:"pool,omitempty"`
	Mode Mode   `json:"mode"`
	// Error says why the latest configuration was refused.
	Error string `json:"error,omitempty"`
}
