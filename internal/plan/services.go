package plan

import (
	"crypto/sha256"
	"encoding/hex"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/headroom-dev/headroom/api"
)

// TargetState is how a pod's latency target stands.
type TargetState string

// The states. They are the values of a Prometheus label.
const (
	// TargetMet includes a pod that has no requests.
	TargetMet TargetState = "met"
	// TargetTrying is a deep cut of batch work, and TargetHeld follows one that has helped.
	TargetTrying TargetState = "trying"
	TargetHeld   TargetState = "held"
	// TargetMissed has no known cause. TargetNotBatch is missed while batch work is idle or held down.
	TargetMissed     TargetState = "missed"
	TargetNotBatch   TargetState = "missed-without-batch"
	TargetUnreadable TargetState = "unreadable"
)

// TargetStates lists them all.
func TargetStates() []TargetState {
	return []TargetState{TargetMet, TargetTrying, TargetHeld, TargetMissed, TargetNotBatch, TargetUnreadable}
}

// Trial is an experiment that an operator has asked for.
type Trial struct {
	UID            types.UID
	Pod            types.NamespacedName
	Duration, Turn time.Duration
}

// Alias stands for a pod of another namespace in a trial's status. Only someone who may read the pod's UID can tell
// which pod it is, and it differs from one trial to the next.
func Alias(trial, pod types.UID) string {
	sum := sha256.Sum256([]byte(trial + "/" + pod))
	return "hidden-" + hex.EncodeToString(sum[:4])
}

// TrialProgress is a trial's latest status.
type TrialProgress struct {
	UID types.UID
	// Subject is the pod that is measured. It is empty unless the trial is running.
	Subject types.UID
	Status  api.TrialStatus
}
