package realtime

import (
	"fmt"
	"path/filepath"
	"strconv"
	"time"

	"github.com/headroom-dev/headroom/internal/cgroup"
	"github.com/headroom-dev/headroom/internal/sysfile"
	"github.com/headroom-dev/headroom/internal/threads"
)

const (
	// guardBudget is the part of the root cgroup's budget that the pods leave for the guard.
	guardBudget = 50 * time.Millisecond
	// mostBudget leaves a tenth of each CPU to the node if the agent and the guard are both killed.
	mostBudget = 900 * time.Millisecond
)

// Support says what the node allows.
type Support struct {
	// Usable is false if pods cannot safely have real-time threads. Found then says why.
	Usable bool
	Found  string
	// Budget is what all pods may share of each second on each CPU, or zero where cgroups have no such budget.
	Budget time.Duration
}

// Probe finds the node's Support.
type Probe struct {
	layout cgroup.Layout
	proc   string
	// refusal is the kernel's answer to a real-time thread in this process's cgroup, where it has no budgets.
	refusal error
}

// NewProbe makes a thread real-time for a moment, since cgroup v2 has no file that shows CONFIG_RT_GROUP_SCHED.
func NewProbe(layout cgroup.Layout, proc string) Probe {
	p := Probe{layout: layout, proc: proc}
	if _, hasBudgets := layout.FreeRealtimeBudget(); !hasBudgets && layout.HasXattrs() {
		p.refusal = threads.TryLevel()
	}
	return p
}

// Support reads afresh what an administrator can change.
func (p Probe) Support() Support {
	free, hasBudgets := p.layout.FreeRealtimeBudget()
	switch {
	case !p.layout.HasXattrs():
		return Support{Found: "this process is not root on the node's own cgroups"}
	case !throttles(p.sysctl("sched_rt_runtime_us"), p.sysctl("sched_rt_period_us"), threads.Probe(p.layout)):
		return Support{Found: "the kernel's throttling of real-time tasks is off (kernel.sched_rt_runtime_us)"}
	case p.refusal != nil:
		const format = "the kernel refuses real-time threads, as on cgroup v2 with CONFIG_RT_GROUP_SCHED: %v"
		return Support{Found: fmt.Sprintf(format, p.refusal)}
	case !hasBudgets:
		return Support{Usable: true, Found: "pods can have real-time threads"}
	case free < 2*guardBudget:
		return Support{Found: "the root cgroup has no cpu.rt_runtime_us to spare"}
	}
	budget := min(mostBudget, free-guardBudget).Truncate(time.Millisecond)
	found := fmt.Sprintf("pods can have real-time threads, for %v of each second on a CPU", budget)
	return Support{Usable: true, Found: found, Budget: budget}
}

// throttles reports whether the kernel keeps some CPU from real-time threads, whatever becomes of the guard.
// It takes the two sysctls. A kernel with a fair server does so even if they are equal, as they then are by default.
// Nothing outside debugfs shows that server, but it came together with per-thread time slices.
func throttles(runtime, period int64, kernel threads.Support) bool {
	return runtime > 0 && (runtime < period || kernel.TimeSlices)
}

func (p Probe) sysctl(name string) int64 {
	text, _ := sysfile.ReadText(filepath.Join(p.proc, "sys/kernel", name))
	value, _ := strconv.ParseInt(text, 10, 64)
	return value
}
