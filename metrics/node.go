package metrics

import (
	"cmp"
	"slices"
	"time"

	"github.com/headroom-dev/headroom/internal/cgroup"
	"github.com/headroom-dev/headroom/internal/sysfile"
	"github.com/headroom-dev/headroom/internal/workload"
)

// slowInterval is how often things that hardly ever change are read.
const slowInterval = 10 * time.Second

// nodeSampler reads the root cgroup, as the kubelet does. That is the machine
// on a real node, and the node's container under kind.
type nodeSampler struct {
	root, pods                            *cgroup.Group
	meminfo, stat                         sysfile.File
	cpu                                   tickCounter
	cpuStall, memoryStall, ioStall, steal counter
	slowAt                                time.Time
}

func (s *Sampler) readNode(snap *Snapshot, pods []*workload.Pod) {
	n := &s.node
	used, err := s.nodeCPUTime()
	snap.Err = cmp.Or(snap.Err, err)
	second, recent := n.cpu.advance(maybe(used, err), snap.Time, snap.Full)
	snap.NodeRecent = Recent{Span: recent.span, CPU: recent.millicores().Value}
	if !snap.Full {
		return
	}

	memory, err := n.root.Memory()
	snap.Err = cmp.Or(snap.Err, err, s.readMemoryScopes(snap))
	snap.Node = Reading{
		CPU: second.millicores(), Memory: maybe(memory.WorkingSet(), err),
		CPUPressure:    n.cpuStall.advance(s.nodeStall("cpu"), snap.Time).percent(),
		MemoryPressure: n.memoryStall.advance(s.nodeStall("memory"), snap.Time).percent(),
		IOPressure:     n.ioStall.advance(s.nodeStall("io"), snap.Time).percent(),
	}

	online := snap.Topology.CPUs
	snap.Topology, err = snap.Topology.Refresh(s.host.Sys)
	snap.Err = cmp.Or(snap.Err, err)
	const noticeableWait = 2
	waits := func(pod PodSample) bool { return pod.CPUPressure.Value >= noticeableWait }
	s.readStolen(snap, slices.ContainsFunc(pods, (*workload.Pod).Batch) || slices.ContainsFunc(s.last.Pods, waits))
	if snap.Time.Sub(n.slowAt) >= slowInterval || !online.Equals(snap.Topology.CPUs) {
		n.slowAt = snap.Time
		snap.Kernel = s.probeKernel()
		s.countsIO = snap.Kernel.CountsIO
		snap.CPUSets = s.probeCPUSets(snap.CPUSets)
		snap.CgroupDriverMismatch = s.driversMismatch(pods)
		snap.Topology = snap.Topology.RefreshMemory(s.host.Sys)
	}
	snap.Disks, snap.NICs = s.io.latest(snap.Time)
	snap.SpareMemory = nil
	if len(snap.Topology.Nodes) > 1 && slices.ContainsFunc(pods, (*workload.Pod).Pinnable) {
		snap.SpareMemory = snap.Topology.SpareMemory(s.host.Sys)
	}
}

// driversMismatch reports whether the runtime's cgroup driver differs from the kubelet's, which leaves the pods'
// cgroups without containers. It needs two such pods, since one may just be ending.
func (s *Sampler) driversMismatch(pods []*workload.Pod) bool {
	started := func(c workload.ContainerSpec) bool { return !c.Started.IsZero() }
	empty := 0
	for _, pod := range pods {
		if pod.EndsBy.IsZero() && slices.ContainsFunc(pod.Containers, started) {
			if len(s.layout.Containers(s.layout.Pod(pod.Key))) > 0 {
				return false
			}
			empty++
		}
	}
	return empty >= 2
}

func (s *Sampler) nodeCPUTime() (time.Duration, error) {
	used, err := s.node.root.CPUTime()
	if err == nil || s.layout.Version == cgroup.V1 {
		return used, err
	}
	// The v2 root has had a cpu.stat only since Linux 5.8.
	stat, err := s.proc.Stat()
	t := stat.CPUTotal
	return time.Duration((t.User + t.Nice + t.System + t.IRQ + t.SoftIRQ) * float64(time.Second)), err
}

func (s *Sampler) nodeStall(resource string) Maybe[time.Duration] {
	psi, err := s.proc.PSIStatsForResource(resource)
	if err != nil || psi.Some == nil {
		return Maybe[time.Duration]{}
	}
	return Some(time.Duration(psi.Some.Total) * time.Microsecond)
}
