// Package apis holds what the scheduler's custom resources share. Each API group has a package below it, from which
// hack/generate writes the CRDs in charts/headroom/kinds. Comments on the types become the CRDs' descriptions.
package apis

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Condition is a standard Kubernetes condition, except that only its type and status are required.
// ---
// It has the fields of metav1.Condition, whose stricter schema could reject objects that are already stored.
type Condition struct {
	Type   string                 `json:"type"`
	Status metav1.ConditionStatus `json:"status"`
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// +optional
	LastTransitionTime metav1.Time `json:"lastTransitionTime"`
	// +optional
	Reason string `json:"reason"`
	// +optional
	Message string `json:"message"`
}
