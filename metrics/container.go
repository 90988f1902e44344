package metrics

import (
	"slices"
	"time"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/cgroup"
	"github.com/headroom-dev/headroom/internal/workload"
)

type containerSampler struct {
	sample   ContainerSample
	group    *cgroup.Group
	cpu      counter
	throttle throttle
	probes   probeWatch
	// nested is nil unless sample.Nested is set.
	nested         *cgroup.Group
	nestedThrottle throttle
}

func (c *containerSampler) close() {
	c.group.Close()
	if c.nested != nil {
		c.nested.Close()
	}
}

// findNested opens the container's nested cgroup, if it has one. The runtime must have finished creating the container.
func (c *containerSampler) findNested(s *Sampler) {
	c.sample.Nested = s.layout.Nested(c.sample.Cgroup)
	if c.sample.Nested != "" {
		c.nested = s.layout.Open(c.sample.Nested, &s.buf)
	}
}

// readResources reads the container's CPU set, CPU time and memory limit, for the pods whose policies need them.
func (c *containerSampler) readResources(p *podSampler, now time.Time) {
	pod := p.sample.Pod
	if c.sample.Name != "" && pod.Pinnable() {
		c.sample.CPUs, _ = p.sampler.layout.EffectiveCPUs(c.sample.Cgroup)
	}
	if wantsCPU := pod.Batch() || pod.Class.Base() == api.ClassLatency; wantsCPU && !now.Equal(c.cpu.at) {
		used, err := c.group.CPUTime()
		c.sample.CPUTotal = cpuTotal(used, err, now)
		c.sample.CPU = c.cpu.advance(maybe(used, err), now).millicores()
	}
	c.sample.MemoryMax = Maybe[api.Bytes]{}
	c.sample.MemoryFloor = Maybe[api.Bytes]{}
	if c.sample.Name != "" && pod.HasHeadroomLimits() {
		memory, err := p.sampler.layout.MemoryStats(c.sample.Cgroup)
		c.sample.MemoryMax = maybe(memory.Limit, err)
		c.sample.MemoryFloor = maybe(memory.Floor(), err)
	}
}

func cpuTotal(used time.Duration, err error, now time.Time) CPUTotal {
	if err != nil {
		return CPUTotal{}
	}
	return CPUTotal{used, now}
}

func (p *podSampler) listsContainers() bool {
	pod := p.sample.Pod
	return pod.Class != api.ClassNone || pod.HasCPULimit || pod.HasHeadroomLimits() ||
		len(pod.Overrides.Limits.Disks) > 0
}

func (p *podSampler) listContainers(now time.Time) {
	var listed []cgroup.Container
	if p.listsContainers() {
		listed = p.sampler.layout.Containers(p.sample.Cgroup)
	}
	old := p.containers
	p.containers = nil
	p.containersStale = false
	for _, found := range listed {
		var spec workload.ContainerSpec
		sameID := func(c workload.ContainerSpec) bool { return c.ID == found.ID }
		if i := slices.IndexFunc(p.sample.Containers, sameID); i >= 0 {
			spec = p.sample.Containers[i]
		} else if !p.sample.Batch() && !p.sample.Pinnable() {
			continue
		}
		var c *containerSampler
		if i := slices.IndexFunc(old, func(c *containerSampler) bool { return c.sample.Cgroup == found.Path }); i >= 0 {
			c = old[i]
			old = slices.Delete(old, i, i+1)
		} else {
			c = &containerSampler{
				sample: ContainerSample{Cgroup: found.Path},
				group:  p.sampler.layout.Open(found.Path, &p.sampler.buf),
			}
		}
		// Read a container as soon as its ID is known, so that policies need not wait for the next full tick.
		known := c.sample.ID != ""
		c.sample.ContainerSpec = spec
		if !known && spec.ID != "" {
			c.findNested(p.sampler)
			c.readResources(p, now)
			used, err := p.group.CPUTime()
			p.sample.CPUTotal = cpuTotal(used, err, now)
		}
		p.containers = append(p.containers, c)
	}
	for _, c := range old {
		c.close()
	}
	p.publishContainers()
	// A changed disk limit must replace the old one in the same tick.
	p.findDisks(now)
}

// publishContainers copies the containers' samples into a new slice, since earlier snapshots share the old one.
func (p *podSampler) publishContainers() {
	p.sample.Running = make([]ContainerSample, len(p.containers))
	for i, c := range p.containers {
		p.sample.Running[i] = c.sample
	}
}
