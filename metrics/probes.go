package metrics

import (
	"maps"
	"slices"
	"time"

	"github.com/headroom-dev/headroom/internal/workload"
)

const (
	// Exec'd commands count as probes for at most probeCredit in a row, and for one second in every probeDuty.
	// That way a pod cannot escape its quota by probing itself all the time.
	probeCredit = 3 * time.Second
	probeDuty   = 3
)

// probeWatch detects the commands that the runtime execs in one container. Nothing announces an
// exec probe, but its process is new in the cgroup, and its parent is outside the cgroup.
type probeWatch struct {
	// fromOutside says, for each process seen at lookedAt, whether it is such a command.
	fromOutside map[int]bool
	lookedAt    time.Time
	credit      time.Duration
}

// running reports whether such a command runs now.
func (w *probeWatch) running(s *Sampler, container workload.CgroupPath, now time.Time) bool {
	pids := s.layout.Processes(container)
	first := w.fromOutside == nil
	fromOutside := make(map[int]bool, len(pids))
	for _, pid := range pids {
		outside, known := w.fromOutside[pid]
		if !known && !first {
			parent, alive := s.parentOf(pid)
			outside = alive && !slices.Contains(pids, parent)
		}
		fromOutside[pid] = outside
	}
	running := slices.Contains(slices.Collect(maps.Values(fromOutside)), true)

	elapsed := now.Sub(w.lookedAt)
	switch {
	case first:
		w.credit = probeCredit
	case running && w.credit > 0:
		w.credit -= elapsed
	case !running:
		w.credit = min(probeCredit, w.credit+elapsed/(probeDuty-1))
	}
	// A command that outlasts the credit is not a probe, but a shell or the like.
	if w.credit <= 0 {
		for pid := range fromOutside {
			fromOutside[pid] = false
		}
	}
	w.fromOutside = fromOutside
	w.lookedAt = now
	return running && w.credit > 0
}

func (s *Sampler) parentOf(pid int) (parent int, alive bool) {
	process, err := s.proc.Proc(pid)
	if err != nil {
		return 0, false
	}
	stat, err := process.Stat()
	return stat.PPID, err == nil
}

// WatchProbes sets whether the next ticks look for batch pods' exec probes, which costs CPU.
func (s *Sampler) WatchProbes(watch bool) { s.watchProbes = watch }

// lookForProbes updates BeingProbed, and reports whether it has changed.
func (p *podSampler) lookForProbes(now time.Time) (changed bool) {
	probed := false
	for _, c := range p.containers {
		if p.sampler.watchProbes && p.sample.Batch() && c.sample.Probes.Exec {
			probed = c.probes.running(p.sampler, c.sample.Cgroup, now) || probed
		} else {
			c.probes = probeWatch{}
		}
	}
	changed = probed != p.sample.BeingProbed
	p.sample.BeingProbed = probed
	return changed
}
