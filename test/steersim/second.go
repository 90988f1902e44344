package steersim

import (
	"math"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/topology"
)

// job is the batch pod's work for some minutes. It always wants every CPU, so the end of its harm may show nowhere.
type job struct {
	endsAt int
	// harms says whom it slows.
	harms [needCount]bool
	// lateness is the share of time that it makes a service wait with no idle core. cpu.idle may cure that.
	lateness    float64
	curedByIdle bool
	// cacheHarm is the share of requests that it makes slow with all the CPUs.
	cacheHarm     float64
	disk          plan.Disk
	writes, sends plan.Rate
	// unevenness is the spread of those rates from second to second.
	unevenness float64
}

func (n *node) nextJob() {
	j := job{
		endsAt: n.seconds + int(n.between(180, 1200)), disk: dataDisk,
		writes: plan.Rate(n.between(0, 0.6)) * n.disk.rate, sends: plan.Rate(n.between(0, 0.6)) * n.link.rate,
		lateness: n.between(0.06, 0.15), curedByIdle: n.random.IntN(3) == 0, cacheHarm: n.between(0.015, 0.04),
		unevenness: pick(n, 0, 0.1, 0.5),
	}
	switch {
	case n.kind == TwoTargets:
		j.harms = [needCount]bool{needsCores: true, needsDisk: true}
		j.curedByIdle = false
	case n.kind == Impossible:
		j.endsAt = math.MaxInt
	case n.kind == Mixed && n.job.harms == [needCount]bool{}:
		j.harms[pick(n, n.services...).need] = true
		j.harms[pick(n, n.services...).need] = true
	}
	if j.harms[needsDisk] {
		j.writes = 4 * n.disk.rate
	}
	if j.harms[needsLink] {
		j.sends = 4 * n.link.rate
	}
	if n.sharedVolumes {
		j.disk = pick(n, dataDisk, scratchDisk)
	}
	n.job = j
}

// burst is something that lasts for a few seconds.
type burst struct {
	left int
	size float64
}

func (b *burst) step(n *node, rate, largest float64) float64 {
	b.left--
	if b.left <= 0 && n.random.Float64() < rate {
		*b = burst{left: 1 + n.random.IntN(3), size: n.between(0, largest)}
	}
	if b.left <= 0 {
		return 0
	}
	return b.size
}

// queue is a disk or a link. Its waits are in seconds.
type queue struct {
	rate             plan.Rate
	backlog, longest float64
}

// step returns what batch work gets through, and the second's mean wait.
func (q *queue) step(batch, others plan.Rate) (plan.Rate, float64) {
	before := q.backlog
	growth := float64((batch+others)/q.rate - 1)
	q.backlog = min(max(0, before+growth), q.longest)
	changing := min(1, math.Abs((q.backlog-before)/(growth+1e-9)))
	return min(batch, q.rate-others), changing*(before+q.backlog)/2 + (1-changing)*q.backlog
}

// use is what batch work got in a second, and what it would have got with no steering.
type use struct{ cpu, disk, link, freeCPU, freeDisk, freeLink float64 }

// loss is the greatest part of a resource that steering took.
func (u use) loss() float64 {
	lost := func(got, free float64) float64 { return max(0, free-got) / max(1, free) }
	return max(lost(u.cpu, u.freeCPU), lost(u.disk, u.freeDisk), lost(u.link, u.freeLink))
}

// conditions are what the services meet in a second.
type conditions struct {
	steal, diskWait, linkWait float64
	// lateness is that of a service that needs cores, and batchShare is batch work's part of the CPU that is left.
	lateness, batchShare float64
}

func (n *node) step() use {
	n.seconds++
	n.Time = n.Time.Add(time.Second)
	if n.seconds >= n.job.endsAt {
		n.nextJob()
	}
	in := n.pending[0]
	c := conditions{steal: n.steal.step(n, n.stealRate, 0.08)}
	n.Stolen = metrics.Some(api.Percent(100 * c.steal))
	var u use
	n.runCPUs(in, &c, &u)
	n.runDisks(in, &c, &u)
	n.runLink(in, &c, &u)
	n.Latencies = map[types.UID]metrics.Latency{}
	for _, s := range n.services {
		n.serve(s, c)
	}
	decision := n.engine.Decide(&n.Snapshot, api.DefaultSettings())
	n.pending = append(n.pending[1:], n.limitsIn(decision, n.pending[len(n.pending)-1]))
	return u
}

func (n *node) noisy(x float64) float64 { return x * math.Exp(0.2*n.random.NormFloat64()) }

func (n *node) uneven(rate plan.Rate) plan.Rate {
	return rate * plan.Rate(n.between(1-n.job.unevenness, 1+n.job.unevenness))
}

func (n *node) runCPUs(in limits, c *conditions, u *use) {
	var services api.Millicores
	for _, s := range n.services {
		s.CPU = metrics.Some(s.size * api.Millicores(s.load(n.seconds)*n.between(0.95, 1.05)))
		services += s.CPU.Value
	}
	capacity := n.Topology.Capacity()
	free := capacity - services
	batch := workload.LowerLimit(workload.LowerLimit(free, in.quota), topology.Capacity(in.cpus))
	// On an SMT node, whole cores are kept free with or without steering.
	if !in.steersCPU {
		n.unsteeredIdle = free - batch
	}
	u.cpu = float64(batch)
	u.freeCPU = float64(max(batch, free-n.unsteeredIdle))
	n.batch.CPU = metrics.Some(batch)
	n.batch.Throttled = metrics.Some[api.Percent](100)
	n.Node.CPU = metrics.Some(services + batch)

	c.batchShare = float64(batch / free)
	if n.job.harms[needsCores] {
		// A quota leaves the CPUs full for part of the time. A cpuset leaves some idle all the time.
		idle := 0.0
		if !in.cpus.IsEmpty() {
			idle = float64(capacity-topology.Capacity(in.cpus)-services) / 1000
		}
		c.lateness = n.job.lateness * c.batchShare * math.Exp(-6*max(0, idle)/math.Sqrt(1+float64(services)/1000))
	}
	if in.idle && n.job.curedByIdle {
		c.lateness /= 50
	}
}

func (n *node) runDisks(in limits, c *conditions, u *use) {
	own := metrics.Flow{Bytes: n.disk.rate / 100, Operations: 20}
	var others plan.Rate
	for _, s := range n.services {
		if s.need == needsDisk {
			s.DiskTraffic = []metrics.DiskTraffic{{Disk: dataDisk, Write: own}}
			others += own.Bytes
		}
	}
	var got plan.Rate
	wanted := n.uneven(n.job.writes)
	got, c.diskWait = n.disk.step(limited(wanted, in.writes[n.job.disk]), others)
	u.disk = float64(got)
	u.freeDisk = float64(min(wanted, n.disk.rate-others))
	wait := duration(n.noisy(0.001 + c.diskWait))
	n.batch.DiskTraffic = []metrics.DiskTraffic{{Disk: n.job.disk, Write: metrics.Flow{Bytes: got}}}
	totals := map[plan.Disk]plan.Rate{dataDisk: others}
	totals[n.job.disk] += got
	n.DiskLoads = map[plan.Disk]metrics.DiskLoad{}
	for disk, total := range totals {
		n.DiskLoads[disk] = metrics.DiskLoad{Name: string(disk), Write: metrics.Flow{Bytes: total}, Wait: wait}
	}
}

func (n *node) runLink(in limits, c *conditions, u *use) {
	others := n.link.rate / 50
	var got plan.Rate
	wanted := n.uneven(n.job.sends)
	got, c.linkWait = n.link.step(limited(wanted, in.sends), others)
	u.link = float64(got)
	u.freeLink = float64(min(wanted, n.link.rate-others))
	n.batch.Network.OffNode[plan.Outbound] = got
	n.Link = metrics.NetworkUse{metrics.Some(got / 40), metrics.Some(got + others)}
}

func limited(wanted, limit plan.Rate) plan.Rate {
	if limit == 0 {
		return wanted
	}
	return min(wanted, limit)
}

func duration(seconds float64) time.Duration { return time.Duration(seconds * float64(time.Second)) }

// serve gives a service its readings. A stall of its own shows in its usual symptom too, which invites a false alarm.
func (n *node) serve(s *service, c conditions) {
	stall := s.stall.step(n, s.stallRate, 0.3)
	slow := n.noisy(s.slowAlone) + stall + c.steal
	queue := metrics.RunQueue{Known: true, Idle: api.Percent(100 * n.noisy(0.001+c.steal))}
	behindBatch := 0.0005
	switch s.need {
	case needsCores:
		behindBatch += c.lateness
		queue.Daemons = api.Percent(100 * stall)
		slow += n.noisy(c.lateness) / 3
	case needsCaches:
		if n.job.harms[needsCaches] {
			slow += n.noisy(n.job.cacheHarm * c.batchShare * c.batchShare)
		}
	case needsDisk:
		s.IOPressure = metrics.Some(api.Percent(min(100, 100*n.noisy(20*(0.001+c.diskWait)+stall))))
		slow += min(1, c.diskWait/target.Seconds())
	case needsLink:
		s.NetworkUse[plan.Outbound] = metrics.Some(n.link.rate / 100)
		wait := duration(n.noisy(0.0002 + c.linkWait + stall/10))
		s.Network.RoundTrips = metrics.RoundTrips{Mean: time.Millisecond + wait, Queue: metrics.Some(wait)}
		slow += min(1, c.linkWait/target.Seconds())
	}
	if n.kind == Impossible {
		slow *= 1 + c.batchShare
	}
	queue.Pods = map[workload.CgroupPath]api.Percent{n.batch.Cgroup: api.Percent(100 * n.noisy(behindBatch))}
	s.RunQueue = queue

	requests := math.Round(s.rate * s.load(n.seconds))
	late := min(requests, n.poisson(requests*slow))
	s.window.add(requests, late, stall+c.steal > 0)
	if target := s.Overrides.LatencyTarget; target != nil {
		counts := metrics.Histogram{
			{UpTo: target.Target, Count: requests - late}, {UpTo: metrics.NoBound, Count: requests},
		}
		n.Latencies[s.Owner.UID] = metrics.Latency{
			Target: target, From: n.Time.Add(-time.Second), Span: time.Second, Histogram: counts,
		}
	}
}

func (n *node) poisson(mean float64) (count float64) {
	if mean > 30 {
		return max(0, math.Round(mean+math.Sqrt(mean)*n.random.NormFloat64()))
	}
	for t := n.random.ExpFloat64(); t < mean; t += n.random.ExpFloat64() {
		count++
	}
	return count
}
