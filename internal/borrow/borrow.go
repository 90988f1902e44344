// Package borrow says how an ordinary pod becomes one that runs on lent capacity. The chart's admission policy
// (templates/borrow.yaml) says the same in CEL, and TestBorrowing holds the two to the same results.
// See docs/jobs/borrowing.md.
package borrow

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/workload"
)

const (
	// ControllerName is the name of the controller's Deployment and Lease, and the source of its Events.
	ControllerName = "headroom-controller"
	// PolicyName is the MutatingAdmissionPolicy for pods.
	PolicyName = "headroom-borrow"
	// PriorityClass is the borrowers' default. It is also the policy's parameter, which is the only way to tell an
	// admission policy anything at run time. So the annotations below are set on it.
	PriorityClass = "headroom-borrower"
	// FallbackPrefix and a Job's UID make a key that keeps that Job's new pods on ordinary capacity. Its value is when
	// the controller is to remove it.
	FallbackPrefix = "fallback.headroom.dev/"
	// JobFellBack is the reason that the policy gives those pods.
	JobFellBack = "its Job waited longer than headroom.dev/borrow-wait"
	// AliveKey has the time after which the controller counts as down. New pods that no Job owns then do not borrow.
	AliveKey = "controller.headroom.dev/alive-until"
	// StoppedKey keeps every new pod on ordinary capacity.
	StoppedKey = "cleanup.headroom.dev/borrowing-stopped"
	// NoLendersKey does too. The controller sets it while the configuration lets no node lend.
	NoLendersKey = "lending.headroom.dev/off"
	// AgentLabelsKey is set while some node has no agent. It has each label of the other nodes, as KEY=VALUE or KEY=*,
	// with spaces between, or "none". A new pod that no Job owns borrows only if it could go to one of those.
	AgentLabelsKey = "lending.headroom.dev/node-labels"
	// RulesKey is set by every chart whose policies follow the rules in this package.
	RulesKey = "borrow.headroom.dev/rules"

	// RetriesKey is a label of a Job's pod.
	RetriesKey = "job.headroom.dev/retries"
	// FreeRetries is its value on a pod that gets its Job's finalizer only once it has ended by itself. So the Job
	// counts no disruption.
	FreeRetries = "free"
)

// Amount is what a pod requests of the lent resources.
func Amount(pod *corev1.Pod) workload.Amount {
	return workload.Lent(resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{}))
}

// Converted reports whether the policy or "headroom convert" has moved a pod's requests.
func Converted(pod metav1.Object) bool {
	_, found := pod.GetAnnotations()[api.OriginalRequestsKey]
	return found
}

// IsBorrower reports whether a pod requests lent resources, or was converted with no request to move.
func IsBorrower(pod *corev1.Pod) bool { return Converted(pod) || Amount(pod) != workload.Amount{} }
