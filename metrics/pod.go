package metrics

import (
	"time"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/cgroup"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/sysfile"
)

const (
	// activeCPU is the use below which a pod is not worth a fast tick.
	activeCPU api.Millicores = 10
	// A pod that uses less than idleCPU can neither hit a quota nor allocate much memory. The files that
	// would show that are most of the cost of sampling it, so they are read only every idleInterval.
	idleCPU      api.Millicores = 1
	idleInterval                = 5 * time.Second
)

type podSampler struct {
	sampler *Sampler
	group   *cgroup.Group
	sample  PodSample
	seen    time.Time
	// watched pods are read on fast ticks too.
	watched bool
	// containersStale is set when the containers need listing again.
	containersStale bool
	// disksAt is when the pod's disks were last looked up.
	disksAt time.Time
	// allReadAt is when all its files were last read.
	allReadAt time.Time
	// hadProcesses is set once a container's cgroup has been seen with any.
	hadProcesses bool

	cpu, cpuStall tickCounter
	memoryStall   counter
	throttle      throttle
	runQueue      podRunQueue
	ports         podPorts
	containers    []*containerSampler
	io            podIO
	network       podNetwork
	trafficReadAt time.Time
}

// read updates the sample. A pod whose cgroup is missing has no readings, and
// that is no error: it is starting or has ended.
func (p *podSampler) read(now time.Time, full bool) error {
	used, err := p.group.CPUTime()
	second, recent := p.cpu.advance(maybe(used, err), now, full)
	if err != nil {
		p.sample.Reading = Reading{}
		p.sample.CPUTotal = CPUTotal{}
		p.sample.RunQueue = RunQueue{}
		p.sample.Running = nil
		p.sample.DiskTraffic = nil
		p.containersStale = true
		// A cgroup that is made anew has another ID.
		p.forgetInPrograms()
		if sysfile.Gone(err) {
			return nil
		}
		return err
	}
	// These pods' containers must be seen even while the API server is unreachable.
	listed := p.containersStale || full && (p.sample.Batch() || p.sample.Pinnable())
	if listed {
		p.listContainers(now)
	}
	p.sample.Recent = Recent{Span: recent.span, CPU: recent.millicores().Value}
	if full {
		wasIdle := p.sample.Idle()
		p.sample.CPU = second.millicores()
		p.sample.CPUTotal = CPUTotal{used, now}
		readDue := listed || p.watched || now.Sub(p.allReadAt) >= idleInterval
		p.sample.ReadSkipped = wasIdle && p.sample.Idle() && !readDue
		if p.sample.ReadSkipped {
			// It may look idle because it is starved.
			p.readWaits(now, full)
			if p.sampler.batchUsesDisks {
				p.readDisks(now)
			}
			return nil
		}
		p.sample.MemoryStat, err = p.group.Memory()
		p.sample.Memory = maybe(p.sample.MemoryStat.WorkingSet(), err)
		p.sample.Swapped = 0
		if p.sampler.usesSwap {
			p.sample.Swapped = p.group.Swapped()
		}
		p.allReadAt = now
		p.findDisks(now)
		p.readSandbox(now)
		p.readTraffic(now, wasIdle && p.sample.Idle())
	}
	// A fast tick needs only a batch pod's use.
	if full || !p.sample.Batch() {
		p.readWaits(now, full)
		p.readThrottling(now, full)
	}
	return nil
}

// readTraffic spares a pod that uses next to no CPU, and so moves next to no bytes, unless it may be stalled behind
// batch work.
func (p *podSampler) readTraffic(now time.Time, idle bool) {
	const idleTrafficInterval = time.Minute
	// A batch pod may be idle only because a limit or a queue holds it back.
	mayBeHeld := len(p.sample.DiskTraffic) > 0 || p.sample.Network.Limited != plan.EachWay[bool]{}
	batchIsDue := p.sample.Batch() && (mayBeHeld || now.Sub(p.trafficReadAt) >= idleInterval)
	due := !idle || batchIsDue || now.Sub(p.trafficReadAt) >= idleTrafficInterval
	if due || p.sampler.batchUsesDisks {
		p.readDisks(now)
	}
	if due {
		p.readNetwork(now)
		p.trafficReadAt = now
	}
}

// lookForSandbox reports whether CgroupIncomplete has just been cleared. The kubelet asks for the sandbox only
// once it has written all of the pod's cgroup files, so the sandbox's cgroup shows that it has finished.
func (p *podSampler) lookForSandbox() (completed bool) {
	if !p.sample.CgroupIncomplete {
		return false
	}
	p.sample.CgroupIncomplete = p.sample.Starting && len(p.sampler.layout.Containers(p.sample.Cgroup)) == 0
	return !p.sample.CgroupIncomplete
}

// Idle reports whether the pod has hardly run in the last second.
func (p *PodSample) Idle() bool { return p.CPU.OK && p.CPU.Value < idleCPU }

func (p *podSampler) readWaits(now time.Time, full bool) {
	total := p.readRunQueue(now, full)
	if p.sampler.psi {
		total = maybe(p.group.CPUStall())
		if full {
			p.sample.MemoryPressure = p.memoryStall.advance(maybe(p.group.MemoryStall()), now).percent()
		}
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
	share, recently := p.throttle.advance(p.group, full)
	for _, c := range p.containers {
		own, ownRecently := c.throttle.advance(c.group, full)
		if c.nested != nil {
			inner, innerRecently := c.nestedThrottle.advance(c.nested, full)
			own = worst(own, inner)
			ownRecently = ownRecently || innerRecently
		}
		share = worst(share, own)
		recently = recently || ownRecently
		// A container that has gone was probably replaced.
		p.containersStale = p.containersStale || !c.throttle.seen
		if full {
			c.sample.Throttled = own
			c.readResources(p, now)
		}
	}
	p.sample.Recent.Throttled = recently
	if full {
		p.sample.Throttled = share
		p.publishContainers()
	}
}

func (p *podSampler) close() {
	p.group.Close()
	p.forgetInPrograms()
	for _, c := range p.containers {
		c.close()
	}
}

func (p *podSampler) forgetInPrograms() {
	p.sampler.runQueue.forget(p.sample.Cgroup)
	p.sampler.requests.forget(p.sample.Cgroup)
}
