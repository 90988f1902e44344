package sigs

import (
	"encoding/json"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/headroom-dev/headroom/central/jobs/apis"
	"github.com/headroom-dev/headroom/internal/quantity"
)

// PodGroup is a gang. Pods join it with the label scheduling.x-k8s.io/pod-group.
//
// +kubebuilder:resource:shortName=pg;pgs
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=Phase,type=string,JSONPath=`.status.phase`
// +kubebuilder:printcolumn:name=Minimum,type=integer,JSONPath=`.spec.minMember`
// +kubebuilder:printcolumn:name=Running,type=integer,JSONPath=`.status.running`
// +kubebuilder:printcolumn:name=Succeeded,type=integer,JSONPath=`.status.succeeded`
// +kubebuilder:printcolumn:name=Failed,type=integer,JSONPath=`.status.failed`
// +kubebuilder:printcolumn:name=Valid,type=string,JSONPath=`.status.conditions[?(@.type=="Valid")].status`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type PodGroup struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	// +required
	Spec   PodGroupSpec   `json:"spec"`
	Status PodGroupStatus `json:"status"`
}

// PodGroupSpec is a gang's settings.
type PodGroupSpec struct {
	// So many members bind together or not at all.
	// +required
	// +kubebuilder:validation:Minimum=1
	MinMember int32 `json:"minMember"`
	// How long the gang may hold room before its members are bound. Absent or 0 is 600.
	// +kubebuilder:validation:Minimum=0
	ScheduleTimeoutSeconds int32 `json:"scheduleTimeoutSeconds"`
	// What must be free before the gang starts, if that is more than its first members request.
	MinResources Resources `json:"minResources,omitempty"`
}

// Resources is a resource list.
type Resources map[corev1.ResourceName]resource.Quantity

// UnmarshalJSON leaves out what is no quantity, so that nothing which another project's CRD admits can make the object
// invalid, or take long to read.
func (r *Resources) UnmarshalJSON(data []byte) error {
	var texts map[corev1.ResourceName]json.RawMessage
	_ = json.Unmarshal(data, &texts)
	*r = Resources{}
	for name, text := range texts {
		if amount, err := quantity.Parse(strings.Trim(string(text), `" `)); err == nil {
			(*r)[name] = amount
		}
	}
	return nil
}

// PodGroupStatus is a gang's progress.
type PodGroupStatus struct {
	// Pending, Scheduling, Running, Finished or Failed.
	Phase     Phase `json:"phase"`
	Running   int32 `json:"running"`
	Succeeded int32 `json:"succeeded"`
	Failed    int32 `json:"failed"`
	// Valid is False, with the cause, if the object cannot be used as it stands.
	// +listType=map
	// +listMapKey=type
	Conditions []apis.Condition `json:"conditions,omitempty"`
}

// Phase is where a gang is in its life.
type Phase string

// These are the phases that the scheduler writes.
const (
	PhasePending    Phase = "Pending"
	PhaseScheduling Phase = "Scheduling"
	PhaseRunning    Phase = "Running"
	PhaseFinished   Phase = "Finished"
	PhaseFailed     Phase = "Failed"
)
