package api

// FeatureName names a part of the agent that can be on or off.
type FeatureName string

// The features.
const (
	FeatureMetrics          FeatureName = "Metrics"
	FeatureRunQueueDelay    FeatureName = "RunQueueDelay"
	FeatureRequestLatency   FeatureName = "RequestLatency"
	FeatureCPUQoS           FeatureName = "CPUQoS"
	FeatureRealtime         FeatureName = "Realtime"
	FeatureCPUSuppress      FeatureName = "CPUSuppress"
	FeatureTailLatency      FeatureName = "TailLatency"
	FeatureCPUBurst         FeatureName = "CPUBurst"
	FeatureMemoryProtection FeatureName = "MemoryProtection"
	FeatureMemoryThrottle   FeatureName = "MemoryThrottle"
	FeatureMemoryReclaim    FeatureName = "MemoryReclaim"
	FeatureOOMPriority      FeatureName = "OOMPriority"
	FeatureLimits           FeatureName = "Limits"
	FeatureDiskLimits       FeatureName = "DiskLimits"
	FeatureDiskQoS          FeatureName = "DiskQoS"
	FeatureNetworkQoS       FeatureName = "NetworkQoS"
	FeatureLatencyTarget    FeatureName = "LatencyTarget"
	FeatureTrial            FeatureName = "Trial"
	FeatureCPUPinning       FeatureName = "CPUPinning"
	FeatureRDT              FeatureName = "RDT"
	FeatureGPU              FeatureName = "GPU"
	FeatureGPUPlugin        FeatureName = "GPUPlugin"
	FeatureTopology         FeatureName = "Topology"
	FeatureParking          FeatureName = "Parking"
	FeatureEviction         FeatureName = "Eviction"
	FeatureLending          FeatureName = "Lending"
	FeatureNRI              FeatureName = "NRI"
	FeatureStorage          FeatureName = "Storage"
)

// FeatureState says whether a feature is really on.
//
// +kubebuilder:validation:Enum=Active;Observing;Off;Unsupported;Failing
type FeatureState string

// The states of a feature.
const (
	StateActive      FeatureState = "Active"
	StateObserving   FeatureState = "Observing"
	StateOff         FeatureState = "Off"
	StateUnsupported FeatureState = "Unsupported"
	StateFailing     FeatureState = "Failing"
)

// Feature is the state of one feature on one node.
type Feature struct {
	Name  FeatureName  `json:"name"`
	State FeatureState `json:"state"`
	// Reason is text for people.
	Reason string `json:"reason"`
}
