package metrics

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/prometheus/procfs"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/cgroup"
	"github.com/headroom-dev/headroom/internal/realtime"
	"github.com/headroom-dev/headroom/internal/sysfile"
	"github.com/headroom-dev/headroom/internal/traffic"
	"github.com/headroom-dev/headroom/internal/workload"
)

// A fast tick reads this many pods of each kind, however many the node has.
const (
	watchedBatch     = 16
	watchedProtected = 8
)

// Host says where the node's own files are mounted.
type Host struct {
	Proc, Sys, KubeletDir string
	// Network is nil, except where a test stands in for the kernel.
	Network traffic.Kernel
	// Programs is for such a test too.
	Programs Programs
}

// Sampler makes snapshots. It keeps its files open, and is not safe for concurrent use.
type Sampler struct {
	// usesSwap is set while anything is in swap.
	usesSwap bool

	host   Host
	proc   procfs.FS
	layout cgroup.Layout
	buf    []byte
	// psi is whether pods have pressure files. Without them, the sum of their waits is used instead.
	psi         bool
	watchProbes bool
	mayPing     bool
	// batchUsesDisks is as of the last full tick.
	batchUsesDisks bool
	// countsIO is Kernel.CountsIO.
	countsIO bool
	// hasNamespaces is unset on a tree of plain files, whose process ids are made up, unless its network is too.
	hasNamespaces bool
	// missingModules is read once, since the lists are large.
	missingModules []string
	// knewCPUManager is set once the kubelet's CPU manager policy has been known.
	knewCPUManager bool

	realtime realtime.Probe
	runQueue program[RunQueueProgram]
	requests program[RequestsProgram]
	// fullAt is the time of the last full tick.
	fullAt time.Time

	node    nodeSampler
	io      *ioSampler
	disks   diskSampler
	link    linkSampler
	network traffic.Kernel
	pods    map[workload.PodKey]*podSampler
	// inOrder holds the sampler of each entry of last.Pods.
	inOrder []*podSampler
	last    Snapshot
}

// NewSampler reads nothing yet: rates appear from the second full tick on.
func NewSampler(host Host, layout cgroup.Layout) (*Sampler, error) {
	proc, err := procfs.NewFS(host.Proc)
	if err != nil {
		return nil, fmt.Errorf("opening procfs: %w", err)
	}
	s := &Sampler{
		host:   host,
		proc:   proc,
		layout: layout,
		pods:   map[workload.PodKey]*podSampler{},
		last:   Snapshot{Layout: layout},
	}
	s.node.root = layout.Open("/", &s.buf)
	s.node.meminfo = sysfile.New(filepath.Join(host.Proc, "meminfo"))
	s.node.stat = sysfile.New(filepath.Join(host.Proc, "stat"))
	s.io = newIOSampler(host)
	s.disks.sys = host.Sys
	s.network = traffic.OrLinux(host.Network)
	s.hasNamespaces = layout.IsReal() || host.Network != nil
	if layout.IsReal() {
		s.host.Programs = kernelPrograms()
	}
	s.realtime = realtime.NewProbe(layout, host.Proc)
	s.missingModules = traffic.MissingModules(host.Proc)
	s.node.pods = layout.Open(layout.Pods, &s.buf)
	_, err = s.node.pods.CPUStall()
	s.psi = err == nil
	return s, nil
}

// Close releases the open files, and ends the BPF programs.
func (s *Sampler) Close() {
	s.Configure(api.Settings{})
	s.network.Exchange(nil)
	s.node.root.Close()
	s.node.pods.Close()
	s.node.meminfo.Close()
	s.node.stat.Close()
	for _, p := range s.pods {
		p.close()
	}
}

// Sample reads the node and the given pods: all of them if full is set, and
// otherwise only the busiest.
func (s *Sampler) Sample(now time.Time, pods []*workload.Pod, allocatable workload.Amount, full bool) *Snapshot {
	snap := s.last
	snap.Time = now
	snap.Full = full
	snap.ProtectedLoad = nil
	snap.Allocatable = allocatable
	samePod := func(pod *workload.Pod, last PodSample) bool { return pod == last.Pod }
	snap.Changed = !slices.EqualFunc(pods, s.last.Pods, samePod)
	if full {
		snap.Err = nil
	}
	s.readNode(&snap, pods)

	snap.Pods = make([]PodSample, len(pods))
	if snap.Changed {
		s.inOrder = make([]*podSampler, len(pods))
		for i, pod := range pods {
			s.inOrder[i] = s.track(pod)
		}
	}
	var throttled Maybe[api.Percent]
	for i, p := range s.inOrder {
		p.sample.Recent = Recent{}
		p.seen = now
		snap.Changed = p.lookForSandbox() || snap.Changed
		if full || p.watched {
			snap.Err = cmp.Or(snap.Err, p.read(now, full))
		} else if p.containersStale {
			p.listContainers(now)
		}
		snap.Changed = p.lookForProbes(now) || snap.Changed
		snap.Pods[i] = p.sample
		throttled = worst(throttled, p.sample.Throttled)
	}
	snap.Node.Throttled = throttled
	if full {
		s.forgetEnded(now)
		s.readSharedIO(&snap)
		chooseWatched(slices.Clone(s.inOrder))
		s.readCPUs(&snap)
		s.readRequests(&snap)
		s.describePrograms(&snap)
		s.fullAt = now
	}
	s.last = snap
	return &snap
}

// readSharedIO reads the disks and the link, if there is batch work to share them with.
func (s *Sampler) readSharedIO(snap *Snapshot) {
	batch := snap.BatchPods()
	s.batchUsesDisks = slices.ContainsFunc(batch, func(p *PodSample) bool { return len(p.DiskTraffic) > 0 })
	snap.DiskLoads = nil
	if len(batch) == 0 {
		snap.Link = NetworkUse{}
		s.disks.last = nil
		s.link = linkSampler{}
		s.network.Exchange(nil)
		return
	}
	snap.DiskLoads = s.disks.loads(snap.Pods, snap.Time)
	s.readLink(snap)
}

func (s *Sampler) track(pod *workload.Pod) *podSampler {
	p := s.pods[pod.Key]
	if p == nil {
		path := s.layout.Pod(pod.Key)
		p = &podSampler{
			sampler: s,
			group:   s.layout.Open(path, &s.buf),
			sample:  PodSample{Cgroup: path, CgroupIncomplete: true},
		}
		s.pods[pod.Key] = p
	}
	if p.sample.Pod != pod {
		if p.sample.Pod != nil && !slices.Equal(p.sample.Overrides.Limits.Disks, pod.Overrides.Limits.Disks) {
			p.sample.Disks = nil
		}
		p.sample.Pod = pod
		p.containersStale = true
		p.network.lookedAt = time.Time{}
	}
	return p
}

func (s *Sampler) forgetEnded(now time.Time) {
	for key, p := range s.pods {
		if !p.seen.Equal(now) {
			p.close()
			delete(s.pods, key)
		}
	}
}

// chooseWatched marks the pods for the next second's fast ticks: those with a class first, and then the busiest.
// Waiting counts as busy, since a starved pod uses little.
func chooseWatched(samplers []*podSampler) {
	busy := func(p *podSampler) float64 {
		return float64(p.sample.CPU.Value) + 10*float64(p.sample.CPUPressure.Value)
	}
	unmarked := func(p *podSampler) int {
		if p.sample.Class == api.ClassNone {
			return 1
		}
		return 0
	}
	slices.SortFunc(samplers, func(a, b *podSampler) int {
		return cmp.Or(unmarked(a)-unmarked(b), cmp.Compare(busy(b), busy(a)))
	})
	var batch, protected int
	for _, p := range samplers {
		p.watched = false
		switch {
		// Idle batch pods are watched too, or the CPU of one that wakes up would be counted as protected load.
		case p.sample.Batch():
			batch++
			p.watched = batch <= watchedBatch
		case busy(p) >= float64(activeCPU):
			protected++
			p.watched = protected <= watchedProtected
		}
	}
}
