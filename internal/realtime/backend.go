package realtime

import (
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"sync"
	"time"

	"github.com/headroom-dev/headroom/enforce/backend"
	"github.com/headroom-dev/headroom/internal/cgroup"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/threads"
	"github.com/headroom-dev/headroom/internal/workload"
)

// The knob reads as the priority that the guard holds for the container, or else as one of these.
const (
	noPriority = "default"
	unguarded  = "unguarded"
)

// restartDelay is how long pods go without priority after their guard has failed.
const restartDelay = 10 * time.Second

// Backend is the reconciler's backend for plan.Priority. It runs the guard while any container has one,
// and takes all priority away if the guard dies.
type Backend struct {
	layout     cgroup.Layout
	command    []string
	priorities threads.Priorities

	// writing is held during a write, which may wait for the guard. It protects guard.
	writing sync.Mutex
	guard   *process

	// mu protects the rest, and is never held while waiting.
	mu      sync.Mutex
	granted map[workload.CgroupPath]string
	uses    map[workload.CgroupPath]plan.PriorityUse
	// reported is the error in the guard's last report. failure is why the guard ended, at failedAt.
	reported, failure error
	failedAt          time.Time
}

// NewBackend takes the command that runs RunGuard. Without one, it can only release.
func NewBackend(layout cgroup.Layout, command []string) *Backend {
	return &Backend{
		layout: layout, command: command, priorities: threads.NewPriorities(layout, layout.Proc),
		granted: map[workload.CgroupPath]string{}, uses: map[workload.CgroupPath]plan.PriorityUse{},
	}
}

// Control returns nil for another backend's knob.
func (b *Backend) Control(knob plan.Knob) *backend.Control {
	if knob != plan.KnobRealtimePriority {
		return nil
	}
	return &backend.Control{
		File: "scheduling policy", Label: "scheduling policy", Unordered: true, Default: new(noPriority),
		Open: backend.ReadWith(b.read), Write: b.write, Format: format,
		Encode: func(_ workload.CgroupPath, v plan.Value, _ string) string { return v.Text },
		Size: func(text string) int64 {
			if text == noPriority {
				return 0
			}
			return 1
		},
		// The first priority starts the guard.
		IsSlow: func(_ workload.CgroupPath, text string) bool { return text != noPriority && !b.grantsAny() },
		// The container's budget may come a tick later.
		IsTransient: func(plan.Record, error) bool { return true },
	}
}

func format(_ workload.CgroupPath, text string) string {
	var priority plan.Priority
	switch {
	case text == noPriority:
		return ""
	case json.Unmarshal([]byte(text), &priority) != nil:
		return "SCHED_RR with no guard"
	}
	return "SCHED_RR within the pod's request of " + plan.FormatCPU(priority.Request)
}

func (b *Backend) grantsAny() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.granted) > 0
}

func (b *Backend) read(container workload.CgroupPath) (string, error) {
	b.mu.Lock()
	text, found := b.granted[container]
	b.mu.Unlock()
	exists := b.layout.Exists(container)
	switch {
	case !exists && found:
		// The reconciler forgets a knob that is gone, with no release.
		return "", errors.Join(fs.ErrNotExist, b.write(container, noPriority))
	case !exists:
		return "", fs.ErrNotExist
	case found:
		return text, nil
	case b.priorities.IsClaimed(container):
		return unguarded, nil
	}
	return noPriority, nil
}

func (b *Backend) write(container workload.CgroupPath, text string) error {
	b.writing.Lock()
	defer b.writing.Unlock()
	var err error
	if text == noPriority {
		err = b.release(container)
	} else {
		err = b.grant(container, text)
	}
	if b.guard != nil && !b.grantsAny() {
		b.stopGuard()
	}
	return err
}

func (b *Backend) release(container workload.CgroupPath) error {
	if b.guard != nil {
		_ = b.guard.ask(order{Container: container})
	}
	b.setGranted(container, "")
	return b.priorities.Release(container)
}

func (b *Backend) grant(container workload.CgroupPath, text string) error {
	o := order{Layout: b.layout, Container: container}
	if err := json.Unmarshal([]byte(text), &o.Priority); err != nil {
		return err
	}
	if err := b.startGuard(); err != nil {
		return err
	}
	// It is noted first, so that it is released if the guard dies before it answers.
	b.setGranted(container, text)
	err := b.guard.ask(o)
	if err != nil {
		b.setGranted(container, "")
		err = errors.Join(err, b.priorities.Release(container))
	}
	if err != nil && !b.grantsAny() {
		b.fail(err)
	}
	return err
}

func (b *Backend) setGranted(container workload.CgroupPath, text string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.granted[container] = text
	if text == "" {
		delete(b.granted, container)
	}
}

func (b *Backend) startGuard() (err error) {
	if b.grantsAny() {
		return nil
	}
	b.stopGuard()
	if err := b.Err(); err != nil {
		return err
	}
	b.guard, err = startProcess(b.command, b.takeReport, b.guardEnded)
	return err
}

func (b *Backend) stopGuard() {
	if b.guard != nil {
		b.guard.stop()
		b.guard = nil
	}
}

func (b *Backend) takeReport(report notice) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for pod, use := range report.Uses {
		b.uses[pod] = b.uses[pod].Plus(use)
	}
	b.reported = nil
	if report.Error != "" {
		b.reported = errors.New(report.Error)
	}
}

// guardEnded does not wait for the loop. The reconciler then finds the knobs changed, and repairs them.
func (b *Backend) guardEnded(why error) {
	b.mu.Lock()
	lost := maps.Clone(b.granted)
	b.reported = nil
	b.mu.Unlock()
	if len(lost) > 0 {
		b.fail(why)
	}
	for container := range lost {
		// After a failure the knob reads as unguarded, so the reconciler tries again.
		_ = b.priorities.Release(container)
		b.setGranted(container, "")
	}
}

func (b *Backend) fail(why error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.failure = why
	b.failedAt = time.Now()
}

// Err says why pods lack the priority that they were granted.
func (b *Backend) Err() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.failure != nil && time.Since(b.failedAt) < restartDelay {
		return b.failure
	}
	return b.reported
}

// Take returns what the guard has reported since the last call. It has an entry for each pod that the guard schedules.
func (b *Backend) Take() (uses map[workload.CgroupPath]plan.PriorityUse) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.granted) > 0 {
		uses = map[workload.CgroupPath]plan.PriorityUse{}
	}
	for container := range b.granted {
		uses[container.Parent()] = b.uses[container.Parent()]
	}
	clear(b.uses)
	return uses
}

// Close ends the guard, which takes all priority away.
func (b *Backend) Close() {
	b.writing.Lock()
	defer b.writing.Unlock()
	b.stopGuard()
}
