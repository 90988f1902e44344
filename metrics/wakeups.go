package metrics

import (
	"bytes"
	"strconv"
	"time"

	"github.com/headroom-dev/headroom/api"
)

// PromptWakeup is the delay that a thread can expect between waking and running on a
// quiet node: an interrupt, leaving an idle state, and a short wait behind the pod's other threads.
const PromptWakeup = 50 * time.Microsecond

// Wakeups measures how long a pod's threads waited for a CPU each time they became runnable, after a sleep
// or a preemption.
type Wakeups struct {
	Count int64
	// Delay is their total wait.
	Delay time.Duration
	// Late is the wait beyond PromptWakeup per wake-up. Many short waits add nothing to it, so it follows
	// the tail where Delay does not. Like PSI, it is an average over the CPUs that the pod uses.
	Late time.Duration
}

// Plus adds up two spans, or two threads.
func (w Wakeups) Plus(other Wakeups) Wakeups {
	return Wakeups{w.Count + other.Count, w.Delay + other.Delay, w.Late + other.Late}
}

// threadWakeups is for one thread between two readings. Taking each thread and span
// on its own keeps a stall from vanishing among prompt wake-ups elsewhere.
func threadWakeups(count int64, delay time.Duration) Wakeups {
	return Wakeups{Count: count, Delay: delay, Late: max(0, delay-time.Duration(count)*PromptWakeup)}
}

const (
	// ThrottleLag is how long after running into its own CPU limit a pod may still wait because of that.
	ThrottleLag = 2 * time.Second
	// StealFactor is how much waiting each unit of steal time explains: the wait itself, and the backlog after it.
	StealFactor = 2
)

// readStolen reads steal time. It does so only when wanted, since the kernel is slow to generate /proc/stat
// on a large machine.
func (s *Sampler) readStolen(snap *Snapshot, wanted bool) {
	var total Maybe[time.Duration]
	if wanted {
		data, _ := s.node.stat.Read(&s.buf)
		total = parseSteal(data)
	}
	stolen := s.node.steal.advance(total, snap.Time).millicores()
	snap.Stolen = Maybe[api.Percent]{}
	if capacity := snap.Topology.Capacity(); stolen.OK && capacity > 0 {
		snap.Stolen = Some(api.Percent(100 * stolen.Value / capacity))
	}
}

// parseSteal parses only the first line of /proc/stat. procfs would parse a number for every CPU and interrupt.
func parseSteal(stat []byte) Maybe[time.Duration] {
	const stealField, clockTick = 8, 10 * time.Millisecond
	line, _, _ := bytes.Cut(stat, []byte("\n"))
	fields := bytes.Fields(line)
	if len(fields) <= stealField || string(fields[0]) != "cpu" {
		return Maybe[time.Duration]{}
	}
	ticks, err := strconv.ParseUint(string(fields[stealField]), 10, 39)
	return maybe(time.Duration(ticks)*clockTick, err)
}
