package fleet

import (
	"context"
	"encoding/json"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/headroom-dev/headroom/api"
)

// Start reports a pod as running, as its kubelet would.
func (f *Fleet) Start(ctx context.Context, pod *corev1.Pod) error {
	return f.patchStatus(ctx, pod, corev1.PodStatus{Phase: corev1.PodRunning, StartTime: new(metav1.Now())})
}

// Exit reports that a pod's containers have ended. Like a kubelet, it goes by their code alone, even after an eviction.
func (f *Fleet) Exit(ctx context.Context, pod *corev1.Pod, code int32, reason string) error {
	status := corev1.PodStatus{Phase: corev1.PodSucceeded}
	if code != 0 {
		status.Phase = corev1.PodFailed
	}
	for _, container := range pod.Spec.Containers {
		ended := &corev1.ContainerStateTerminated{ExitCode: code, Reason: reason, FinishedAt: metav1.Now()}
		status.ContainerStatuses = append(status.ContainerStatuses,
			corev1.ContainerStatus{Name: container.Name, State: corev1.ContainerState{Terminated: ended}})
	}
	return f.patchStatus(ctx, pod, status)
}

// Reject reports that a pod does not fit in its node's offer.
func (f *Fleet) Reject(ctx context.Context, pod *corev1.Pod) error {
	return f.patchStatus(ctx, pod, corev1.PodStatus{
		Phase: corev1.PodFailed, Reason: "OutOf" + api.BatchCPU, StartTime: new(metav1.Now()),
	})
}

// Evict uses the Eviction API, as the agent and kubectl drain do.
func (f *Fleet) Evict(ctx context.Context, pod *corev1.Pod) error {
	return f.Kube.CoreV1().Pods(pod.Namespace).EvictV1(ctx, &policyv1.Eviction{
		ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name},
	})
}

func (f *Fleet) patchStatus(ctx context.Context, pod *corev1.Pod, status corev1.PodStatus) error {
	patch, err := json.Marshal(map[string]corev1.PodStatus{"status": status})
	if err == nil {
		_, err = f.Kube.CoreV1().Pods(pod.Namespace).
			Patch(ctx, pod.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{}, "status")
	}
	return err
}
