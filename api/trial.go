package api

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Trial asks a node's agent to measure what batch work costs one pod, by holding batch work down in short random
// turns. Deleting it ends the trial.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:selectablefield:JSONPath=`.spec.nodeName`
// +kubebuilder:printcolumn:name="Pod",type=string,JSONPath=`.spec.podName`
// +kubebuilder:printcolumn:name="Phase",type=string,JSONPath=`.status.phase`
// +kubebuilder:printcolumn:name="Verdict",type=string,JSONPath=`.status.verdict`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type Trial struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="a trial's spec cannot be changed"
	Spec TrialSpec `json:"spec"`
	// +optional
	Status TrialStatus `json:"status,omitzero"`
}

// TrialList is a list of Trial objects.
//
// +kubebuilder:object:root=true
type TrialList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []Trial `json:"items"`
}

// TrialSpec names a pod in the Trial's namespace.
type TrialSpec struct {
	// +kubebuilder:validation:MaxLength=253
	PodName string `json:"podName"`
	// +kubebuilder:validation:MaxLength=253
	NodeName string `json:"nodeName"`
	// Seconds is the longest that the trial runs.
	// +kubebuilder:validation:Minimum=24
	// +kubebuilder:validation:Maximum=900
	// +kubebuilder:default=180
	Seconds int32 `json:"seconds,omitempty"`
	// TurnSeconds is the length of a turn. Its first second is not measured.
	// +kubebuilder:validation:Minimum=2
	// +kubebuilder:validation:Maximum=20
	// +kubebuilder:default=3
	TurnSeconds int32 `json:"turnSeconds,omitempty"`
}

// TrialSettings is the trial block of the configuration.
type TrialSettings struct {
	Enabled bool
}

// TrialPhase is how far a trial has come. It is empty until the agent has seen the trial.
type TrialPhase string

// The phases.
const (
	TrialRunning   TrialPhase = "Running"
	TrialSucceeded TrialPhase = "Succeeded"
	TrialFailed    TrialPhase = "Failed"
)

// TrialVerdict is what a trial has shown.
type TrialVerdict string

// The verdicts.
const (
	VerdictHarm       TrialVerdict = "Harm"
	VerdictNoHarm     TrialVerdict = "NoHarm"
	VerdictCannotTell TrialVerdict = "CannotTell"
)

// TrialStatus is a trial's progress and result.
//
// +kubebuilder:object:generate=true
type TrialStatus struct {
	Phase   TrialPhase   `json:"phase,omitempty"`
	Verdict TrialVerdict `json:"verdict,omitempty"`
	// Message is text for people.
	Message string `json:"message,omitempty"`
	// Measure says what the durations here are, such as "p99 latency".
	Measure string `json:"measure,omitempty"`
	// Rounds is how many times the pod was measured both with batch work held and with it free.
	Rounds int32 `json:"rounds,omitempty"`
	// Held is the pod's median with all batch work held.
	Held *metav1.Duration `json:"held,omitempty"`
	// Harm is how much higher the measure is with all batch work free.
	Harm *Difference `json:"harm,omitempty"`
	// Culprit is the batch pod that is most to blame, as NAMESPACE/NAME. A pod of another namespace has an alias,
	// here and among the suspects, which "headroom trial" resolves for a caller who may list that pod.
	Culprit string `json:"culprit,omitempty"`
	// Suspects lists the batch pods that had turns of their own, the most harmful first.
	// +listType=atomic
	Suspects []TrialSuspect `json:"suspects,omitempty"`
}

// Difference is an estimate with its 95% confidence interval.
type Difference struct {
	Estimate metav1.Duration `json:"estimate"`
	Low      metav1.Duration `json:"low"`
	High     metav1.Duration `json:"high"`
}

// TrialSuspect is the harm of one batch pod, while all the others are held.
type TrialSuspect struct {
	Pod  string     `json:"pod"`
	Harm Difference `json:"harm"`
}
