package workload

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// Ending says how near a pod that is not finished is to a terminal phase.
type Ending int

const (
	// GoesOn is for a pod with a container that the kubelet has yet to start, or will start again.
	GoesOn Ending = iota
	// EndsWithContainers is for a pod that may be over once its running containers have stopped.
	EndsWithContainers
	// ContainersEnded is for a pod whose containers the kubelet has reported as ended for good.
	// It publishes the terminal phase once it has also stopped the sandbox.
	ContainersEnded
)

func readEnding(p *corev1.Pod) Ending {
	if p.DeletionTimestamp == nil && !initFailed(p) && !onLastRun(p) {
		return GoesOn
	}
	statuses := slices.Concat(p.Status.InitContainerStatuses, p.Status.ContainerStatuses)
	anyRuns := slices.ContainsFunc(statuses, func(s corev1.ContainerStatus) bool { return s.State.Running != nil })
	anyEnded := slices.ContainsFunc(statuses, func(s corev1.ContainerStatus) bool { return s.State.Terminated != nil })
	if anyEnded && !anyRuns {
		return ContainersEnded
	}
	return EndsWithContainers
}

func initFailed(p *corev1.Pod) bool {
	return slices.ContainsFunc(p.Spec.InitContainers, func(c corev1.Container) bool {
		_, status := newContainerSpec(c.Name, Init, p.Status.InitContainerStatuses)
		ended := status.State.Terminated
		return ended != nil && ended.ExitCode != 0 && !restarts(p, c, ended.ExitCode)
	})
}

// onLastRun reports whether each regular container has ended for good, or would by exiting with 0.
func onLastRun(p *corev1.Pod) bool {
	return !slices.ContainsFunc(p.Spec.Containers, func(c corev1.Container) bool {
		_, status := newContainerSpec(c.Name, Regular, p.Status.ContainerStatuses)
		if ended := status.State.Terminated; ended != nil {
			return restarts(p, c, ended.ExitCode)
		}
		return status.State.Running == nil || restarts(p, c, 0)
	})
}

// restarts goes in the kubelet's order: the container's rules, its policy, and then the pod's policy.
func restarts(p *corev1.Pod, c corev1.Container, exitCode int32) bool {
	for _, rule := range c.RestartPolicyRules {
		if on := rule.ExitCodes; on != nil {
			wantsListed := on.Operator == corev1.ContainerRestartRuleOnExitCodesOpIn
			if slices.Contains(on.Values, exitCode) == wantsListed {
				return true
			}
		}
	}
	policy := p.Spec.RestartPolicy
	if c.RestartPolicy != nil {
		policy = corev1.RestartPolicy(*c.RestartPolicy)
	}
	succeeded := policy == corev1.RestartPolicyOnFailure && exitCode == 0
	return policy != corev1.RestartPolicyNever && !succeeded
}
