// Package alibaba defines ResourcePolicy, of the API group scheduling.alibabacloud.com.
//
// +groupName=scheduling.alibabacloud.com
// +versionName=v1alpha1
// +kubebuilder:validation:Optional
package alibaba

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/headroom-dev/headroom/central/jobs/apis"
)

// Resource qualifies a plural name with this group and version.
func Resource(plural string) schema.GroupVersionResource {
	return schema.GroupVersionResource{Group: "scheduling.alibabacloud.com", Version: "v1alpha1", Resource: plural}
}

// ResourcePolicy lists the node pools for some pods, in the order in which they are filled.
//
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=Pods,type=string,JSONPath=`.status.pods`
// +kubebuilder:printcolumn:name=Valid,type=string,JSONPath=`.status.conditions[?(@.type=="Valid")].status`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type ResourcePolicy struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	// +required
	Spec   ResourcePolicySpec   `json:"spec"`
	Status ResourcePolicyStatus `json:"status"`
}

// ResourcePolicySpec selects some pods and lists their pools.
type ResourcePolicySpec struct {
	// The labels of its pods. With none, it takes every pod of the namespace.
	Selector labels.Set `json:"selector"`
	// The pools. A node belongs to the first that selects it.
	// +required
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=64
	Units []Unit `json:"units"`
	// Pods that differ in these labels count apart against each max.
	// +kubebuilder:validation:MaxItems=16
	MatchLabelKeys []string `json:"matchLabelKeys"`
	// Unless false, a pod that is being deleted counts against no max.
	IgnoreTerminatingPod *bool `json:"ignoreTerminatingPod"`
	// If true, a pod that is older than the policy counts against no max.
	IgnorePreviousPod bool `json:"ignorePreviousPod"`
	// When a pod goes on to the next pool.
	WhenTryNextUnits WhenTryNextUnits `json:"whenTryNextUnits,omitzero"`
	// Only prefer is supported.
	// +kubebuilder:validation:Enum=prefer
	Strategy UnusedString `json:"strategy,omitzero"`
	// Only AfterAllUnits is supported.
	// +kubebuilder:validation:Enum=AfterAllUnits
	PreemptPolicy UnusedString `json:"preemptPolicy,omitzero"`
}

// WhenTryNextUnits says when a pod goes on to the next pool.
type WhenTryNextUnits struct {
	// Only LackResourceOrExceedMax is supported.
	// +kubebuilder:validation:Enum=LackResourceOrExceedMax
	Policy UnusedString `json:"policy,omitzero"`
	// That policy has no time-out, so this has no effect.
	Timeout UnusedString `json:"timeout,omitzero"`
}

// Unit is a node pool.
type Unit struct {
	// The pool's name in Events.
	// +kubebuilder:validation:MaxLength=63
	Name string `json:"name"`
	// The labels of the pool's nodes.
	NodeSelector labels.Set `json:"nodeSelector"`
	// The most pods of this policy in the pool.
	// +kubebuilder:validation:Minimum=0
	Max *int32 `json:"max"`
	// Only real nodes are supported.
	// +kubebuilder:validation:Enum=ecs
	Resource UnusedString `json:"resource,omitzero"`
}

// UnusedString is a string that is in the schema, and that the scheduler never reads.
//
// +kubebuilder:validation:Type=string
type UnusedString struct{}

// UnmarshalJSON discards the value, so that nothing which another project's CRD admits can make the object invalid.
func (*UnusedString) UnmarshalJSON([]byte) error { return nil }

// ResourcePolicyStatus says where the policy's pods are.
type ResourcePolicyStatus struct {
	// How many are bound in each pool.
	Pods []int32 `json:"pods,omitempty"`
	// Valid is False, with the cause, if the object cannot be used as it stands.
	// +listType=map
	// +listMapKey=type
	Conditions []apis.Condition `json:"conditions,omitempty"`
}
