package fleet

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/headroom-dev/headroom/internal/marks"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/test/cluster"
)

// Scheduler is the name by which pods choose Headroom's scheduler.
const Scheduler = "headroom-scheduler"

// Pod is a manifest for Headroom's scheduler. With no grace period, deleting it needs no kubelet.
func (f *Fleet) Pod(name string, request workload.Amount) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: f.Name, Name: name, Labels: map[string]string{"app": name}},
		Spec: corev1.PodSpec{
			SchedulerName:                 Scheduler,
			ServiceAccountName:            label,
			AutomountServiceAccountToken:  new(false),
			TerminationGracePeriodSeconds: new(int64(0)),
			NodeSelector:                  map[string]string{label: f.Name},
			Tolerations:                   []corev1.Toleration{{Key: label, Operator: corev1.TolerationOpExists}},
			Containers: []corev1.Container{{
				Name:            "main",
				Image:           "lab.local/workload:dev",
				ImagePullPolicy: corev1.PullNever,
				Resources:       corev1.ResourceRequirements{Requests: request.Native()},
			}},
		},
	}
}

// Create makes the pods, one after the other.
func (f *Fleet) Create(ctx context.Context, pods ...*corev1.Pod) error {
	for _, pod := range pods {
		if _, err := f.Kube.CoreV1().Pods(f.Name).Create(ctx, pod, metav1.CreateOptions{}); err != nil {
			return err
		}
	}
	return nil
}

// Deploy makes a Deployment of a pod.
func (f *Fleet) Deploy(ctx context.Context, pod *corev1.Pod, replicas int32) error {
	_, err := f.Kube.AppsV1().Deployments(f.Name).Create(ctx, &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Name: pod.Name},
		Spec: appsv1.DeploymentSpec{
			Replicas: &replicas,
			Selector: &metav1.LabelSelector{MatchLabels: pod.Labels},
			Template: corev1.PodTemplateSpec{
				ObjectMeta: metav1.ObjectMeta{Labels: pod.Labels, Annotations: pod.Annotations},
				Spec:       pod.Spec,
			},
		},
	}, metav1.CreateOptions{})
	return err
}

// Pods lists the fleet's pods.
func (f *Fleet) Pods(ctx context.Context) ([]*corev1.Pod, error) {
	list, err := f.Kube.CoreV1().Pods(f.Name).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	pods := make([]*corev1.Pod, len(list.Items))
	for i := range pods {
		pods[i] = &list.Items[i]
	}
	return pods, nil
}

// RemovePods deletes all of the fleet's pods.
func (f *Fleet) RemovePods(ctx context.Context) error {
	return f.Kube.CoreV1().Pods(f.Name).DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{})
}

// Refusal is the scheduler's reason for leaving a pod without a node, if it has given one.
func Refusal(pod *corev1.Pod) string {
	for _, c := range pod.Status.Conditions {
		refused := c.Reason == corev1.PodReasonUnschedulable || c.Reason == marks.ReasonWaiting
		if c.Type == corev1.PodScheduled && refused {
			return c.Message
		}
	}
	return ""
}

// Settle waits until the fleet has count pods, each bound or unschedulable, and returns them.
func (f *Fleet) Settle(ctx context.Context, count int) (pods []*corev1.Pod, err error) {
	err = cluster.Await(ctx, func() (err error) {
		pods, err = f.Pods(ctx)
		if err != nil {
			return err
		}
		unseen := func(pod *corev1.Pod) bool { return pod.Spec.NodeName == "" && Refusal(pod) == "" }
		if i := slices.IndexFunc(pods, unseen); i >= 0 {
			return fmt.Errorf("no scheduler has looked at %s", pods[i].Name)
		}
		if len(pods) != count {
			return fmt.Errorf("there are %d pods, not %d", len(pods), count)
		}
		return nil
	})
	return pods, err
}

// Run does a kubelet's part: it shows the pods that have a node as ready, and running for an hour.
func (f *Fleet) Run(ctx context.Context, pods []*corev1.Pod) error {
	const format = `{"status":{"phase":"Running","startTime":%q,"conditions":[{"type":"Ready","status":"True"}]}}`
	status := fmt.Appendf(nil, format, time.Now().Add(-time.Hour).UTC().Format(time.RFC3339))
	return Each(pods, func(pod *corev1.Pod) (err error) {
		if pod.Spec.NodeName != "" && pod.Status.Phase == corev1.PodPending {
			_, err = f.Kube.CoreV1().Pods(f.Name).
				Patch(ctx, pod.Name, types.StrategicMergePatchType, status, metav1.PatchOptions{}, "status")
		}
		if apierrors.IsNotFound(err) {
			return nil
		}
		return err
	})
}
