package sigs

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/headroom-dev/headroom/central/jobs/apis"
)

// ElasticQuota is a team's share of the cluster, counted in requests.
//
// +kubebuilder:resource:path=elasticquotas,shortName=eq;eqs
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=Used,type=string,JSONPath=`.status.used`
// +kubebuilder:printcolumn:name=Min,type=string,JSONPath=`.spec.min`
// +kubebuilder:printcolumn:name=Max,type=string,JSONPath=`.spec.max`
// +kubebuilder:printcolumn:name=Parent,type=string,JSONPath=.metadata.labels.quota\.scheduling\.koordinator\.sh/parent
// +kubebuilder:printcolumn:name=Valid,type=string,JSONPath=`.status.conditions[?(@.type=="Valid")].status`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type ElasticQuota struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              ElasticQuotaSpec   `json:"spec"`
	Status            ElasticQuotaStatus `json:"status"`
}

// ElasticQuotaSpec is a team's guarantee and its limit.
type ElasticQuotaSpec struct {
	// What the team can take back from borrowers.
	Min Resources `json:"min"`
	// What the team cannot pass, with all that it borrows.
	Max Resources `json:"max"`
}

// ElasticQuotaStatus is a team's current use.
type ElasticQuotaStatus struct {
	// What the bound pods request of the resources that the quota names, its children's included.
	Used corev1.ResourceList `json:"used,omitempty"`
	// Valid is False, with the cause, if the object cannot be used as it stands.
	// +listType=map
	// +listMapKey=type
	Conditions []apis.Condition `json:"conditions,omitempty"`
}
