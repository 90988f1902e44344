package steersim

import (
	"time"

	"github.com/headroom-dev/headroom/api"
)

// Outcome is one node's.
type Outcome struct {
	CPUs int
	// Loss is the mean part of its most limited resource that batch work lost, and LossInHarm that while it did harm.
	Loss, LossInHarm api.Percent
	// Outlasted has the time that batch work stayed cut after each end of harm, and after each false alarm.
	Outlasted []time.Duration
	// Met has each target's share of windows of 10 s. It leaves out those with steal time or a stall of the pod's own,
	// and a job's first minute.
	Met []api.Percent
}

// tally counts a service's requests in the current window, and its windows so far.
type tally struct {
	requests, slow float64
	disturbed      bool
	met, judged    int
}

func (t *tally) add(requests, slow float64, disturbed bool) {
	t.requests += requests
	t.slow += slow
	t.disturbed = t.disturbed || disturbed
}

func (t *tally) end(counts bool) {
	if counts && !t.disturbed {
		t.judged++
		if t.slow <= t.requests/100 {
			t.met++
		}
	}
	*t = tally{met: t.met, judged: t.judged}
}

// cut is a time in which batch work is held back for no reason. A raise that is taken back does not end it.
type cut struct {
	// Both are in seconds since it began.
	age, length int
}

// step returns the cut's length once it has ended, and otherwise zero.
func (c *cut) step(isCut, isHarmful bool) (ended time.Duration) {
	const freeToEnd = 20
	if isCut && !isHarmful || c.age > 0 {
		c.age++
	}
	if isCut && !isHarmful {
		c.length = c.age
	}
	if isHarmful || c.age-c.length >= freeToEnd {
		ended = time.Duration(c.length) * time.Second
		*c = cut{}
	}
	return ended
}

// Run simulates one node, whose services follow some of the traces.
func Run(kind Kind, seed uint64, span time.Duration, traces []Trace) Outcome {
	// Less than this is the rounding of a limit.
	const leastCut = 0.01
	n := newNode(kind, seed, traces)
	o := Outcome{CPUs: n.Topology.CPUs.Size()}
	var needless cut
	var harmful, harmfulFor api.Percent
	seconds := int(span.Seconds())
	for second := range seconds {
		loss := n.step().loss()
		o.Loss += api.Percent(100 * loss / float64(seconds))
		harmfulFor++
		if n.job.harms == [needCount]bool{} {
			harmfulFor = 0
		} else {
			harmful++
			o.LossInHarm += (api.Percent(100*loss) - o.LossInHarm) / harmful
		}
		if ended := needless.step(loss >= leastCut, harmfulFor > 0 || second == seconds-1); ended > 0 {
			o.Outlasted = append(o.Outlasted, ended)
		}
		for i := 0; n.seconds%10 == 0 && i < len(n.services); i++ {
			n.services[i].window.end(harmfulFor > 60)
		}
	}
	for _, s := range n.services {
		if s.Overrides.LatencyTarget != nil && s.window.judged > 0 {
			o.Met = append(o.Met, api.Percent(100*s.window.met)/api.Percent(s.window.judged))
		}
	}
	return o
}
