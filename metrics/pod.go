package metrics

import (
	"slices"
	"time"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/cgroup"
	"github.com/headroom-dev/headroom/internal/sysfile"
)

// activeCPU is the use below which a pod is not worth reading thread by thread.
const activeCPU api.Millicores = 10

type podSampler struct {
	from   *Sampler
	group  *cgroup.Group
	sample PodSample
	seen   time.Time
	// watched pods are read on fast passes too.
	watched bool
	// stale is set when the containers need listing again.
	stale bool

	cpu, cpuStall dual
	memoryStall   counter
	throttle      throttle
	threads       threads
	containers    []*containerSampler
}

type containerSampler struct {
	sample   ContainerSample
	group    *cgroup.Group
	cpu      counter
	throttle throttle
}

// read updates the sample. A pod whose cgroup is missing has no readings, and
// that is no error: it is starting or has ended.
func (p *podSampler) read(now time.Time, full bool) error {
	used, err := p.group.CPUTime()
	second, recent := p.cpu.advance(maybe(used, err), now, full)
	if err != nil {
		p.sample.Reading, p.sample.Running, p.stale = Reading{}, nil, true
		if sysfile.Gone(err) {
			return nil
		}
		return err
	}
	// A batch container must be seen even while the API server is away.
	if p.stale || full && p.sample.Batch() {
		p.listContainers()
	}
	if full {
		p.sample.CPU = second.millicores()
		p.sample.Memory = maybe(p.group.WorkingSet())
	}
	p.sample.Recent = Recent{Span: recent.span, CPU: recent.millicores().Value}
	// A fast pass needs only a batch pod's use.
	if full || !p.sample.Batch() {
		p.readWaits(now, full)
		p.readThrottling(now, full)
	}
	return nil
}

func (p *podSampler) readWaits(now time.Time, full bool) {
	var total Maybe[time.Duration]
	switch {
	case p.from.psi:
		total = maybe(p.group.CPUStall())
		if full {
			p.sample.MemoryPressure = p.memoryStall.advance(maybe(p.group.MemoryStall()), now).percent()
		}
	case !full:
		total = p.threads.poll(p.from, p.sample.CPU.Value)
	// A pod that gets little because it is starved stays under watch.
	case p.sample.CPU.Value >= activeCPU || p.watched && !p.sample.Batch():
		p.threads.scan(p.from, p.group.Threads(), now)
		total = p.threads.poll(p.from, p.sample.CPU.Value)
	default:
		p.threads.close()
	}
	second, recent := p.cpuStall.advance(total, now, full)
	p.sample.Recent.Waited = recent.by
	if full {
		p.sample.CPUPressure = second.percent()
	}
}

// readThrottling takes the worst of the pod and its containers. Whichever quota
// is spent first does the throttling, and the other's counters do not show it.
func (p *podSampler) readThrottling(now time.Time, full bool) {
	share, lately := p.throttle.advance(p.group, full)
	for _, c := range p.containers {
		own, ownLately := c.throttle.advance(c.group, full)
		share, lately = worst(share, own), lately || ownLately
		// A container that has gone was probably replaced.
		p.stale = p.stale || !c.throttle.seen
		if full {
			c.sample.Throttled = own
		}
		if full && p.sample.Batch() {
			c.sample.CPU = c.cpu.advance(maybe(c.group.CPUTime()), now).millicores()
		}
	}
	p.sample.Recent.Throttled = lately
	if full {
		p.sample.Throttled = share
		p.publishContainers()
	}
}

func (p *podSampler) listContainers() {
	var listed []cgroup.Container
	if p.sample.Batch() || p.sample.Limited {
		listed = p.from.layout.Containers(p.sample.Cgroup)
	}
	old := p.containers
	p.containers, p.stale = nil, false
	for _, found := range listed {
		var spec ContainerSpec
		if i := slices.IndexFunc(p.sample.Containers, func(c ContainerSpec) bool { return c.ID == found.ID }); i >= 0 {
			spec = p.sample.Containers[i]
		} else if !p.sample.Batch() {
			continue
		}
		var c *containerSampler
		if i := slices.IndexFunc(old, func(c *containerSampler) bool { return c.sample.Cgroup == found.Path }); i >= 0 {
			c = old[i]
			old = slices.Delete(old, i, i+1)
		} else {
			c = &containerSampler{sample: ContainerSample{Cgroup: found.Path}, group: p.from.layout.Open(found.Path, &p.from.buf)}
		}
		c.sample.ContainerSpec = spec
		p.containers = append(p.containers, c)
	}
	for _, c := range old {
		c.group.Close()
	}
	p.publishContainers()
}

// publishContainers makes a new slice, since earlier snapshots share the old one.
func (p *podSampler) publishContainers() {
	p.sample.Running = make([]ContainerSample, len(p.containers))
	for i, c := range p.containers {
		p.sample.Running[i] = c.sample
	}
}

func (p *podSampler) close() {
	p.group.Close()
	p.threads.close()
	for _, c := range p.containers {
		c.group.Close()
	}
}
