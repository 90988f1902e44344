package main

import (
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	fwk "k8s.io/kube-scheduler/framework"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	"k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/util"

	"github.com/headroom-dev/headroom/central/scheduler/internal/control"
	"github.com/headroom-dev/headroom/internal/marks"
)

// withWaitingReason keeps node autoscalers from adding a node for a pod that waits for something else. They cannot
// run our plugins, and add one for any Unschedulable pod that fits on no node.
func withWaitingReason(handle scheduler.FailureHandlerFn) scheduler.FailureHandlerFn {
	return func(
		ctx context.Context, f framework.Framework, pod *framework.QueuedPodInfo,
		status *fwk.Status, nominating *fwk.NominatingInfo, start time.Time,
	) {
		// A PreFilter's refusal stands for all the nodes.
		fit, isFit := errors.AsType[*framework.FitError](status.AsError())
		if isFit && fit.Diagnosis.NodeToStatus != nil &&
			control.IsWaiting(fit.Diagnosis.NodeToStatus.AbsentNodesStatus().AsError()) {
			f = waitingFramework{f, statusWriter{f.APICacher(), ctx, f.ClientSet()}}
		}
		handle(ctx, f, pod, status, nominating, start)
	}
}

// waitingFramework has the failure handler write the pod's status through us.
type waitingFramework struct {
	framework.Framework
	writer statusWriter
}

func (f waitingFramework) APICacher() fwk.APICacher { return f.writer }

type statusWriter struct {
	// APICacher is nil unless the scheduler makes its API calls in the background.
	fwk.APICacher
	ctx    context.Context
	client kubernetes.Interface
}

func (w statusWriter) PatchPodStatus(
	pod *corev1.Pod, conditions []*corev1.PodCondition, nominating *fwk.NominatingInfo,
) (<-chan error, error) {
	for _, condition := range conditions {
		condition.Reason = marks.ReasonWaiting
	}
	if w.APICacher != nil {
		return w.APICacher.PatchPodStatus(pod, conditions, nominating)
	}
	status := pod.Status.DeepCopy()
	for _, condition := range conditions {
		podutil.UpdatePodCondition(status, condition)
	}
	if nominating.Mode() == fwk.ModeOverride {
		status.NominatedNodeName = nominating.NominatedNodeName
	}
	if equality.Semantic.DeepEqual(status, &pod.Status) {
		return nil, nil
	}
	return nil, util.PatchPodStatus(w.ctx, w.client, pod.Name, pod.Namespace, &pod.Status, status)
}
