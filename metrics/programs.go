package metrics

import (
	"errors"
	"runtime/debug"
	"time"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/bpf"
	"github.com/headroom-dev/headroom/internal/cgroup"
	"github.com/headroom-dev/headroom/internal/sysfile"
)

// RunQueueProgram is bpf.RunQueue, or a test's stand-in.
type RunQueueProgram interface {
	Follow(pod cgroup.Path, protected bool) error
	Waited(pod cgroup.Path) time.Duration
	Take(pod cgroup.Path) *bpf.Delays
	TakeCPUs(span time.Duration) []bpf.CPU
	Pause()
	Resume() error
	loaded
}

// RequestsProgram is bpf.Requests, or a test's stand-in.
type RequestsProgram interface {
	Follow(pod cgroup.Path, port uint16) error
	Take(pod cgroup.Path) ([]bpf.Port, error)
	loaded
}

type loaded interface {
	Forget(pod cgroup.Path)
	Close()
}

// Programs loads the BPF programs.
type Programs struct {
	RunQueue func(cgroup.Layout) (RunQueueProgram, error)
	Requests func(cgroup.Layout) (RequestsProgram, error)
}

func kernelPrograms() Programs {
	return Programs{
		RunQueue: func(l cgroup.Layout) (RunQueueProgram, error) { return bpf.LoadRunQueue(l) },
		Requests: func(l cgroup.Layout) (RequestsProgram, error) { return bpf.LoadRequests(l) },
	}
}

// program is one feature's BPF programs. value may be used while running is set.
type program[T loaded] struct {
	value            T
	enabled, running bool
	// paused is set for a second in which a storm of switches is not timed.
	paused  bool
	loadErr error
	// podErr is the first pod's that could not be followed on the last full tick.
	podErr error
}

// turn loads or unloads the programs. A failure is not tried again until they have been turned off.
func (p *program[T]) turn(on bool, load func(cgroup.Layout) (T, error), layout cgroup.Layout) {
	if on == p.enabled {
		return
	}
	if p.running {
		p.value.Close()
	}
	*p = program[T]{enabled: on}
	switch {
	case on && load == nil:
		p.loadErr = errors.New("the pods' cgroups are plain files, and not the kernel's")
	case on:
		p.value, p.loadErr = load(layout)
		p.running = p.loadErr == nil
		// Loading has read the kernel's types, which take more memory than all the rest of the agent's heap.
		debug.FreeOSMemory()
	}
}

// noteFollowed reports whether a pod is followed. One whose cgroup is missing is starting or has ended.
func (p *program[T]) noteFollowed(err error) bool {
	if err != nil && p.podErr == nil && !sysfile.Gone(err) {
		p.podErr = err
	}
	return err == nil
}

func (p *program[T]) forget(pod cgroup.Path) {
	if p.running {
		p.value.Forget(pod)
	}
}

func (p *program[T]) feature(name api.FeatureName, key, active, without string) api.Feature {
	switch {
	case !p.enabled:
		return api.Feature{Name: name, State: api.StateOff, Reason: key + " is false"}
	case p.loadErr != nil:
		return api.Feature{Name: name, State: api.StateUnsupported, Reason: p.loadErr.Error() + without}
	case errors.Is(p.podErr, bpf.ErrNotShared):
		return api.Feature{Name: name, State: api.StateUnsupported, Reason: p.podErr.Error() + without}
	case p.podErr != nil:
		return api.Feature{Name: name, State: api.StateFailing, Reason: p.podErr.Error()}
	}
	return api.Feature{Name: name, State: api.StateActive, Reason: active}
}

// Configure loads or unloads the BPF programs, if the settings have changed.
func (s *Sampler) Configure(settings api.Settings) {
	s.runQueue.turn(settings.RunQueueDelay.Enabled, s.host.Programs.RunQueue, s.layout)
	s.requests.turn(settings.RequestLatency.Enabled, s.host.Programs.Requests, s.layout)
}

func (s *Sampler) describePrograms(snap *Snapshot) {
	snap.Kernel.RunQueue = s.runQueue.running
	standIn := "; pressure stands in"
	if !s.psi {
		standIn = "; with no PSI either, waits for a CPU are unknown"
	}
	snap.RunQueueDelay = s.runQueue.feature(api.FeatureRunQueueDelay, "runQueueDelay.enabled",
		"every pod's waits for a CPU are timed", standIn)
	snap.RequestLatency = s.requests.feature(api.FeatureRequestLatency, "requestLatency.enabled",
		"the requests to services with a class or a target are timed", "; only targets with a metric work")
	s.runQueue.podErr = nil
	s.requests.podErr = nil
}

// fromKernel is nil if the histogram is empty.
func fromKernel(counts *bpf.Histogram) Histogram {
	if *counts == (bpf.Histogram{}) {
		return nil
	}
	h := make(Histogram, len(counts))
	var total float64
	for i, count := range counts {
		total += float64(count)
		h[i] = Bucket{UpTo: bpf.Bound(i), Count: total}
	}
	h[len(h)-1].UpTo = NoBound
	return h
}
