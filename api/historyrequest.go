package api

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// HistoryRequest asks a node's agent about the pods of the request's namespace. The headroom command makes and
// deletes one for a caller who may not read all of a node's figures. The agent deletes it after a minute.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:selectablefield:JSONPath=`.spec.nodeName`
type HistoryRequest struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="a request's spec cannot be changed"
	Spec HistoryRequestSpec `json:"spec"`
	// +optional
	Status HistoryRequestStatus `json:"status,omitzero"`
}

// HistoryRequestList is a list of HistoryRequest objects.
//
// +kubebuilder:object:root=true
type HistoryRequestList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []HistoryRequest `json:"items"`
}

// HistoryRequestSpec names a pod, which may be gone, and a stretch of time.
type HistoryRequestSpec struct {
	// PodName is empty to ask for the present use of all the namespace's pods on the node.
	// +optional
	// +kubebuilder:validation:MaxLength=253
	PodName string `json:"podName"`
	// +kubebuilder:validation:MaxLength=253
	NodeName string `json:"nodeName"`
	// From and To are Unix times. They are numbers, since one time that the agent could not parse would stop its
	// watch for every request.
	From int64 `json:"from"`
	To   int64 `json:"to"`
}

// HistoryRequestStatus has one of its fields set once the agent has answered.
type HistoryRequestStatus struct {
	// Answer is for the headroom command. Its format may change in any release.
	Answer string `json:"answer,omitempty"`
	Error  string `json:"error,omitempty"`
}
