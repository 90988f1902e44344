package workload

import (
	"cmp"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

// Probes summarizes a container's startup, liveness and readiness probes.
type Probes struct {
	// Exec is set if a probe runs a command, and Network if one needs an answer by HTTP or gRPC.
	Exec, Network bool
	// Timeout is the shortest of those probes' timeouts, and zero if there is no such probe.
	Timeout time.Duration
	// StartWithin is how long after its start the container is killed unless a probe passes.
	// It is zero once one is known to have passed.
	StartWithin time.Duration
}

func readProbes(c *corev1.Container, status corev1.ContainerStatus) (p Probes) {
	for _, probe := range []*corev1.Probe{c.StartupProbe, c.LivenessProbe, c.ReadinessProbe} {
		// The kernel answers a TCP probe.
		if probe == nil || probe.TCPSocket != nil {
			continue
		}
		p.Exec = p.Exec || probe.Exec != nil
		p.Network = p.Network || probe.HTTPGet != nil || probe.GRPC != nil
		timeout := time.Duration(max(1, probe.TimeoutSeconds)) * time.Second
		p.Timeout = min(timeout, cmp.Or(p.Timeout, timeout))
	}
	passed := c.StartupProbe != nil && ptr.Deref(status.Started, false) || c.ReadinessProbe != nil && status.Ready
	if first := cmp.Or(c.StartupProbe, c.LivenessProbe); first != nil && !passed {
		seconds := int64(first.InitialDelaySeconds) + int64(first.PeriodSeconds)*int64(first.FailureThreshold)
		p.StartWithin = time.Duration(min(seconds, 3600)) * time.Second
	}
	return p
}
