package plan

import (
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/workload"
)

// Eviction is a pod to evict.
type Eviction struct {
	Time   time.Time
	Owner  workload.Owner
	Cgroup workload.CgroupPath
	// Version is the Pod's resourceVersion when it was chosen.
	Version string
	Grace   time.Duration
	Reason  Reason
	Loss
}

// Loss is the work that an eviction ends.
type Loss struct {
	// Controller is as in workload.Pod.
	Controller types.UID     `json:"controller,omitempty"`
	RanFor     time.Duration `json:"ranFor"`
	CPUTime    time.Duration `json:"cpuTime"`
}

// Outcome is the API server's answer to an Eviction.
type Outcome struct {
	Time     time.Time
	Answer   Answer
	Err      error
	Eviction Eviction
}

// Answer is the kind of an Outcome.
type Answer int

// The answers.
const (
	Accepted Answer = iota
	// BlockedByBudget and Refused mean that this pod may not be evicted, though others might.
	// Only Refused is a failure.
	BlockedByBudget
	Refused
	// Outdated means that the pod has changed since it was chosen.
	Outdated
	Unanswered
	// NotSent means that the eviction was only recorded.
	NotSent
)

// Reclaim is page cache to take from a pod, or with ToSwap, any of its memory.
type Reclaim struct {
	Cgroup workload.CgroupPath
	Owner  workload.Owner
	Amount api.Bytes
	ToSwap bool
	Reason Reason
}

// Record describes an eviction that was made, blocked or only observed.
func (e Eviction) Record(at time.Time, action Action) Record {
	return Record{
		Time:   at,
		Action: action,
		Owner:  e.Owner,
		Cgroup: e.Cgroup,
		Policy: api.FeatureEviction,
		Reason: e.Reason,
		Loss:   e.Loss,
	}
}

// Record describes a reclaim that was made, has failed or was only observed.
func (r Reclaim) Record(at time.Time, action Action) Record {
	return Record{
		Time: at, Action: action, Owner: r.Owner, Cgroup: r.Cgroup, File: "memory.reclaim",
		Policy: r.Policy(), Reason: r.Reason,
	}
}

// Policy is the one that asks for such a reclaim.
func (r Reclaim) Policy() api.FeatureName {
	if r.ToSwap {
		return api.FeatureParking
	}
	return api.FeatureMemoryReclaim
}
