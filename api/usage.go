package api

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// UsageName is the name of the one Usage in a namespace.
const UsageName = "usage"

// Ledger is what the namespace of the same name has borrowed, waited for and lost. It outlasts that namespace.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster
type Ledger struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// +optional
	Status UsageStatus `json:"status,omitzero"`
	// Counted is by the ID of a UsageCounter.
	// +mapType=atomic
	Counted map[string]Counted `json:"counted,omitempty"`
	// ForgottenUpTo is a Unix time. A counter that began by then, and is not in Counted, may have been counted.
	ForgottenUpTo int64 `json:"forgottenUpTo,omitempty"`
}

// Counted is the part of a counter that is in a Ledger's status.
type Counted struct {
	UsageTotals `json:",inline"`
	// Since is the counter's. MissingSince is the Unix time from which no node has reported it.
	Since        int64 `json:"since"`
	MissingSince int64 `json:"missingSince,omitempty"`
}

// LedgerList is a list of Ledger objects.
//
// +kubebuilder:object:root=true
type LedgerList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []Ledger `json:"items"`
}

// Usage is a copy of a Ledger's status, for those who have rights in only its namespace.
//
// +kubebuilder:object:root=true
type Usage struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// +optional
	Status UsageStatus `json:"status,omitzero"`
}

// UsageList is a list of Usage objects.
//
// +kubebuilder:object:root=true
type UsageList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []Usage `json:"items"`
}

// UsageDays is how many whole days a Ledger keeps, beside today.
const UsageDays = 35

// UsageStatus has both its lists in the order of time.
//
// +kubebuilder:object:generate=true
type UsageStatus struct {
	// +listType=atomic
	Days []UsageDay `json:"days,omitempty"`
	// LastEvictions has up to 50.
	// +listType=atomic
	LastEvictions []PodEviction `json:"lastEvictions,omitempty"`
}

// UsageDay is one day, in UTC.
type UsageDay struct {
	// Date is as in 2026-03-05.
	Date        string `json:"date"`
	UsageTotals `json:",inline"`
}

// UsageTotals are sums over pods.
type UsageTotals struct {
	// CPUMilliseconds and MemoryMiBSeconds are what pods have used on lent capacity. Memory is the working set.
	CPUMilliseconds  int64 `json:"cpuMilliseconds,omitempty"`
	MemoryMiBSeconds int64 `json:"memoryMiBSeconds,omitempty"`
	// WaitedSeconds is the time in which borrowers found no node.
	WaitedSeconds int64 `json:"waitedSeconds,omitempty"`
	Evictions     int64 `json:"evictions,omitempty"`
	// LostCPUMilliseconds is what the evicted pods had used.
	LostCPUMilliseconds int64 `json:"lostCPUMilliseconds,omitempty"`
	ParkedSeconds       int64 `json:"parkedSeconds,omitempty"`
	Fallbacks           int64 `json:"fallbacks,omitempty"`
}

func (a UsageTotals) with(b UsageTotals, join func(a, b int64) int64) UsageTotals {
	return UsageTotals{
		CPUMilliseconds:     join(a.CPUMilliseconds, b.CPUMilliseconds),
		MemoryMiBSeconds:    join(a.MemoryMiBSeconds, b.MemoryMiBSeconds),
		WaitedSeconds:       join(a.WaitedSeconds, b.WaitedSeconds),
		Evictions:           join(a.Evictions, b.Evictions),
		LostCPUMilliseconds: join(a.LostCPUMilliseconds, b.LostCPUMilliseconds),
		ParkedSeconds:       join(a.ParkedSeconds, b.ParkedSeconds),
		Fallbacks:           join(a.Fallbacks, b.Fallbacks),
	}
}

// Plus adds each total.
func (a UsageTotals) Plus(b UsageTotals) UsageTotals {
	return a.with(b, func(a, b int64) int64 { return a + b })
}

// Less subtracts each total, down to zero.
func (a UsageTotals) Less(b UsageTotals) UsageTotals {
	return a.with(b, func(a, b int64) int64 { return max(0, a-b) })
}

// PodEviction is an eviction by an agent.
//
// +kubebuilder:object:generate=true
type PodEviction struct {
	Time metav1.Time `json:"time"`
	Pod  string      `json:"pod"`
	// Controller is the UID of the pod's owner, such as its Job.
	Controller      types.UID `json:"controller,omitempty"`
	RanSeconds      int64     `json:"ranSeconds"`
	CPUMilliseconds int64     `json:"cpuMilliseconds"`
	Reason          string    `json:"reason"`
}

// UsageCounter is one namespace's use of one node.
//
// +kubebuilder:object:generate=true
type UsageCounter struct {
	// ID is new whenever the totals start from zero, and Since is that Unix time.
	ID          string `json:"id"`
	Since       int64  `json:"since"`
	UsageTotals `json:",inline"`
	// +listType=atomic
	LastEvictions []PodEviction `json:"lastEvictions,omitempty"`
}
