package threads

import (
	"io/fs"
	"testing"

	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
)

// listedThreads is one cgroup.
type listedThreads struct {
	ids   []int
	xattr []byte
}

func (l *listedThreads) Threads(workload.CgroupPath) []int   { return l.ids }
func (l *listedThreads) Processes(workload.CgroupPath) []int { return l.ids }
func (*listedThreads) IsReal() bool                          { return true }

func (l *listedThreads) Xattr(workload.CgroupPath, plan.Knob) ([]byte, error) {
	if l.xattr == nil {
		return nil, fs.ErrNotExist
	}
	return l.xattr, nil
}

func (l *listedThreads) SetXattr(_ workload.CgroupPath, _ plan.Knob, data []byte) error {
	l.xattr = data
	return nil
}

func (l *listedThreads) RemoveXattr(workload.CgroupPath, plan.Knob) { l.xattr = nil }

func TestAContainerStaysClaimedWhileAForkMayHaveKeptPriority(t *testing.T) {
	// No thread can have this ID, so each listed one has ended by the time it is read.
	const ended = 1 << 30
	container := &listedThreads{ids: []int{ended}}
	priorities := NewPriorities(container, t.TempDir())
	if err := priorities.Promote("/pod/main", LowestLevel); err != nil {
		t.Fatal(err)
	}
	err := priorities.Release("/pod/main")
	if err == nil || !priorities.IsClaimed("/pod/main") {
		t.Errorf("while it forks, the release gave %v, and left the claim %q", err, container.xattr)
	}
	container.ids = nil
	err = priorities.Release("/pod/main")
	if err != nil || priorities.IsClaimed("/pod/main") {
		t.Errorf("once it has stopped, the release gave %v, and left the claim %q", err, container.xattr)
	}
}
