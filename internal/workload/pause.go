package workload

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// whyNoPause is empty for a pod that shows no sign that anyone would miss it.
func whyNoPause(p *corev1.Pod) string {
	hasProbe := func(c corev1.Container) bool {
		return c.LivenessProbe != nil || c.ReadinessProbe != nil || c.StartupProbe != nil
	}
	hasLabel := func(key string) bool { return p.Labels[key] != "" }
	switch {
	case slices.ContainsFunc(slices.Concat(p.Spec.Containers, p.Spec.InitContainers), hasProbe):
		return "it has a probe"
	case p.Spec.ActiveDeadlineSeconds != nil:
		return "it has a deadline"
	case p.Spec.Subdomain != "" || p.Spec.SchedulingGroup != nil || slices.ContainsFunc(peerLabels(), hasLabel):
		return "it has peers"
	}
	return ""
}

// peerLabels mark gangs' members, and the pods of systems that take a silent pod for a dead one.
func peerLabels() []string {
	return []string{
		"scheduling.x-k8s.io/pod-group", "pod-group.scheduling.sigs.k8s.io", "kueue.x-k8s.io/pod-group-name",
		"volcano.sh/job-name", "jobset.sigs.k8s.io/jobset-name", "training.kubeflow.org/job-name",
		"spark-role", "ray.io/node-type", "airflow-worker", "actions.github.com/scale-set-name", "runner-pod",
	}
}

// RunsToCompletion reports a pod that is not restarted once it has succeeded.
func RunsToCompletion(p *corev1.Pod) bool {
	return p.Spec.RestartPolicy == corev1.RestartPolicyNever || p.Spec.RestartPolicy == corev1.RestartPolicyOnFailure
}
