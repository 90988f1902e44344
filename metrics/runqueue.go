package metrics

import (
	"time"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/workload"
)

// RunQueue is how a pod's threads waited for a CPU in the last second.
type RunQueue struct {
	// Known is unset without the BPF programs. Paused is set, and the rest is zero, if they left this second out.
	Known, Paused bool
	// Waits has each wait, after a sleep or a preemption.
	Waits Histogram
	// The others divide the pod's lateness by what kept the CPU from it. Lateness is the share of time that it spent
	// in waits beyond their first 50 µs, which a quiet node takes too. So it follows the tail, as pressure does not.
	// Idle is time in which the CPU had yet to wake up, and Pods includes the pod itself.
	Daemons, Idle, OwnLimit api.Percent
	Pods                    map[workload.CgroupPath]api.Percent
}

// Late is the pod's lateness, less that under its own limit.
func (q *RunQueue) Late() api.Percent {
	late := q.Daemons + q.Idle
	for _, share := range q.Pods {
		late += share
	}
	return min(100, late)
}

// podRunQueue follows a pod's total waiting.
type podRunQueue struct {
	followed bool
	// waited is the kernel's sum as last read, and pressure is that on the scale of PSI.
	waited, pressure time.Duration
	readAt           time.Time
}

// readRunQueue returns the pod's total waiting, on the scale of PSI. That averages over the CPUs that a cgroup uses,
// so each sum over threads is divided by their number.
func (p *podSampler) readRunQueue(now time.Time, full bool) Maybe[time.Duration] {
	program, q, pod := &p.sampler.runQueue, &p.runQueue, p.sample.Cgroup
	cpus := max(1, float64(p.sample.CPU.Value)/1000)
	if full {
		wasFollowed := q.followed
		q.followed = program.running && program.noteFollowed(program.value.Follow(pod, !p.sample.Batch()))
		p.sample.RunQueue = RunQueue{Known: wasFollowed && q.followed && !p.sample.Batch(), Paused: program.paused}
	}
	if !q.followed || !program.running {
		return Maybe[time.Duration]{}
	}
	if program.paused {
		// The last second's pressure stands for this one's.
		q.pressure += time.Duration(float64(now.Sub(q.readAt)) * float64(p.sample.CPUPressure.Value) / 100)
	} else if full && !p.sample.Batch() {
		p.takeDelays(time.Duration(float64(now.Sub(p.sampler.fullAt)) * cpus))
	}
	waited := program.value.Waited(pod)
	q.pressure += time.Duration(float64(max(0, waited-q.waited)) / cpus)
	q.waited = waited
	q.readAt = now
	return Some(q.pressure)
}

func (p *podSampler) takeDelays(whole time.Duration) {
	delays := p.sampler.runQueue.value.Take(p.sample.Cgroup)
	q := &p.sample.RunQueue
	if delays == nil || !q.Known {
		return
	}
	// Many threads can wait at once.
	late := delays.Daemons + delays.Idle + delays.OwnLimit
	for _, behind := range delays.Pods {
		late += behind
	}
	share := func(d time.Duration) api.Percent { return api.Percent(100 * float64(d) / float64(max(whole, late))) }
	q.Waits = fromKernel(&delays.Waits)
	q.Daemons = share(delays.Daemons)
	q.Idle = share(delays.Idle)
	q.OwnLimit = share(delays.OwnLimit)
	q.Pods = make(map[workload.CgroupPath]api.Percent, len(delays.Pods))
	for holder, behind := range delays.Pods {
		q.Pods[holder] = share(behind)
	}
}

// readCPUs also pauses the programs for every other second of a storm, which halves what they cost it.
func (s *Sampler) readCPUs(snap *Snapshot) {
	// A switch costs the programs about 130 ns, so at this rate they take 1.3% of a CPU.
	const stormSwitchesPerSecond = 100_000
	program := &s.runQueue
	if !program.running || s.fullAt.IsZero() {
		return
	}
	span := snap.Time.Sub(s.fullAt)
	cpus := program.value.TakeCPUs(span)
	if program.paused {
		program.paused = !program.noteFollowed(program.value.Resume())
		return
	}
	for i, cpu := range cpus {
		program.paused = program.paused || float64(cpu.Switches) > stormSwitchesPerSecond*span.Seconds()
		used := api.Millicores(1000 * float64(cpu.Protected) / float64(span))
		if used >= activeCPU && snap.Topology.SMT() {
			snap.ProtectedLoad = append(snap.ProtectedLoad, CPULoad{CPU: i, Used: used})
		}
	}
	if program.paused {
		program.value.Pause()
	}
}
