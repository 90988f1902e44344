package recorder

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/headroom-dev/headroom/agent/kube"
	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/metrics/harm"
	"github.com/headroom-dev/headroom/metrics/health"
)

// Incident sends the one Event of an incident. A pod with neither a class nor a target gets it only if batch work is
// blamed, or every throttled pod of the cluster would get some.
func (r *Recorder) Incident(alarm health.Alarm) {
	pod := alarm.Pod
	if alarm.Cause != harm.Batch && pod.Class == api.ClassNone && pod.Overrides.LatencyTarget == nil {
		return
	}
	message := "The pod " + alarm.Symptom.Describe(alarm.Level)
	if alarm.Symptom.HasUsual() {
		message += ", against its usual " + alarm.Symptom.Format(alarm.Usual)
	}
	message += ". The likely cause is " + alarm.Cause.Describe()
	// Whoever reads this namespace's Events may have no right to other namespaces' names.
	if alarm.Suspect.Namespace == pod.Owner.Namespace {
		message += ", mostly the pod " + alarm.Suspect.Name
	}
	message += fmt.Sprintf(". For more, run: headroom explain pod %s", pod.Owner.PodName())
	r.Events.Event(kube.PodReference(pod.Owner), corev1.EventTypeWarning, health.EventReason, message)
}
