package metrics

import (
	"slices"
	"time"

	"github.com/headroom-dev/headroom/internal/workload"
)

// readSandbox detects a sandboxed runtime whose RuntimeClass name does not give it away: the pod's containers
// run, but none of their cgroups has ever had a process.
func (p *podSampler) readSandbox(now time.Time) {
	const settled = 2 * time.Second
	pod := p.sample.Pod
	if pod.RuntimeClass == "" || p.hadProcesses || workload.NamesSandbox(pod.RuntimeClass) || !p.listsContainers() {
		return
	}
	p.hadProcesses = slices.ContainsFunc(p.containers, func(c *containerSampler) bool {
		return c.sample.Name != "" && p.sampler.layout.Populated(c.sample.Cgroup)
	})
	runs := func(c workload.ContainerSpec) bool { return !c.Started.IsZero() && now.Sub(c.Started) >= settled }
	p.sample.containersEmpty = !p.hadProcesses && slices.ContainsFunc(pod.Containers, runs)
}

// Sandboxed reports whether the pod runs in a sandboxed runtime, where its containers' cgroups have no effect.
func (p *PodSample) Sandboxed() bool {
	return p.containersEmpty || workload.NamesSandbox(p.RuntimeClass)
}
