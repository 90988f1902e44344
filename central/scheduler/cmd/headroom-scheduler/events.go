package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/events"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/headroom-dev/headroom/internal/plaintext"
)

// withAccurateEvents works around two bugs in the FailedScheduling Event. kube-scheduler uses the message as a format
// string, which garbles a percent sign. And it merges the Event into the previous one for the same version of the pod,
// even if the reason has changed.
func withAccurateEvents(handle scheduler.FailureHandlerFn) scheduler.FailureHandlerFn {
	return func(
		ctx context.Context, f framework.Framework, pod *framework.QueuedPodInfo,
		status *fwk.Status, nominating *fwk.NominatingInfo, start time.Time,
	) {
		handle(ctx, recordingFramework{f}, pod, status, nominating, start)
	}
}

// recordingFramework gives the failure handler our recorder in place of the framework's.
type recordingFramework struct{ framework.Framework }

func (f recordingFramework) EventRecorder() events.EventRecorderLogger {
	return recorder{f.Framework.EventRecorder()}
}

type recorder struct{ events.EventRecorderLogger }

func (r recorder) WithLogger(log klog.Logger) events.EventRecorderLogger {
	return recorder{r.EventRecorderLogger.WithLogger(log)}
}

func (r recorder) Eventf(regarding, related runtime.Object, kind, reason, action, note string, args ...any) {
	if len(args) > 0 {
		note = fmt.Sprintf(note, args...)
	}
	alreadyReported := func(c corev1.PodCondition) bool { return c.Type == corev1.PodScheduled && c.Message == note }
	// Events with different related objects are not merged, so a new message gets a related object.
	pod, isPod := regarding.(*corev1.Pod)
	if isPod && related == nil && !slices.ContainsFunc(pod.Status.Conditions, alreadyReported) {
		related = pod
	}
	r.EventRecorderLogger.Eventf(regarding, related, kind, reason, action, "%s", plaintext.Line(note))
}
