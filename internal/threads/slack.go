package threads

import (
	"encoding/json"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/sysfile"
	"github.com/headroom-dev/headroom/internal/workload"
)

// Store also keeps data in a cgroup's extended attributes.
type Store interface {
	Members
	Xattr(cgroup workload.CgroupPath, name plan.Knob) ([]byte, error)
	SetXattr(cgroup workload.CgroupPath, name plan.Knob, data []byte) error
	RemoveXattr(cgroup workload.CgroupPath, name plan.Knob)
}

const (
	savedName = "threads"
	// kernelSlack is the timer slack that the first process starts with.
	kernelSlack = 50 * time.Microsecond
)

// savedThreads is what a real-time priority would lose of a container's threads. The kernel sets a real-time thread's
// timer slack to zero, and afterwards to the thread's default, which is zero too if it was born real-time.
type savedThreads struct {
	// Slack has the threads whose timer slack is not UsualSlack, which is that of the container's first.
	UsualSlack time.Duration         `json:"usualSlack"`
	Slack      map[int]time.Duration `json:"slack,omitempty"`
	// OwnRealtime lists the threads that had chosen one of our levels themselves.
	OwnRealtime []int `json:"ownRealtime,omitempty"`
}

// IsClaimed reports whether a container may have threads with our priority.
func (p Priorities) IsClaimed(cgroup workload.CgroupPath) bool {
	_, found := p.load(cgroup)
	return found
}

func (p Priorities) load(cgroup workload.CgroupPath) (saved savedThreads, found bool) {
	saved.UsualSlack = kernelSlack
	data, err := p.store.Xattr(cgroup, savedName)
	_ = json.Unmarshal(data, &saved)
	return saved, err == nil
}

// save comes before each promotion.
func (p Priorities) save(cgroup workload.CgroupPath) (savedThreads, error) {
	last, found := p.load(cgroup)
	next := savedThreads{UsualSlack: last.UsualSlack, Slack: map[int]time.Duration{}, OwnRealtime: last.OwnRealtime}
	knowsUsual := found
	err := p.backend.eachThread(cgroup, func(id int, attr *unix.SchedAttr) error {
		slack := last.Slack[id]
		if attr.Policy == unix.SCHED_NORMAL {
			slack = p.slack(id)
		}
		if !found && hasOurLevel(attr) {
			next.OwnRealtime = append(next.OwnRealtime, id)
		}
		if !knowsUsual && slack > 0 {
			next.UsualSlack = slack
			knowsUsual = true
		}
		if slack > 0 && slack != next.UsualSlack {
			next.Slack[id] = slack
		}
		return nil
	})
	if err != nil || found && maps.Equal(next.Slack, last.Slack) {
		return next, err
	}
	data, err := json.Marshal(next)
	if err != nil {
		return next, err
	}
	return next, p.store.SetXattr(cgroup, savedName, data)
}

// restoreSlack also mends the threads that were born real-time and have left by themselves.
func (p Priorities) restoreSlack(cgroup workload.CgroupPath, saved savedThreads, demoted []int) {
	if len(demoted) == 0 {
		return
	}
	slices.Sort(demoted)
	_ = p.backend.eachThread(cgroup, func(id int, attr *unix.SchedAttr) error {
		if _, wasOurs := slices.BinarySearch(demoted, id); attr.Priority > 0 || !wasOurs && p.slack(id) > 0 {
			return nil
		}
		slack, unusual := saved.Slack[id]
		if !unusual {
			slack = saved.UsualSlack
		}
		_ = sysfile.WriteText(p.slackFile(id), strconv.FormatInt(slack.Nanoseconds(), 10))
		return nil
	})
}

// slack is zero if it cannot be read. No thread can choose that.
func (p Priorities) slack(id int) time.Duration {
	text, _ := sysfile.ReadText(p.slackFile(id))
	nanoseconds, _ := strconv.ParseInt(text, 10, 64)
	return time.Duration(nanoseconds)
}

// slackFile is not below task/, where the kernel has no such file.
func (p Priorities) slackFile(id int) string {
	return filepath.Join(p.backend.proc, strconv.Itoa(id), "timerslack_ns")
}
