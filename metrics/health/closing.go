package health

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics/harm"
)

// mostBlamed bounds the neighbours that a minute keeps for each harm.
const mostBlamed = 5

// IsOver reports whether a time is outside the current minute.
func (w *Watcher) IsOver(now time.Time) bool {
	return w.seconds > 0 && !now.UTC().Truncate(time.Minute).Equal(w.start)
}

// Current returns the minute so far, with every pod introduced. Its Seconds may be zero.
func (w *Watcher) Current() Minute {
	m := Minute{Version: version, Start: w.start, Seconds: w.seconds, Node: w.node}
	m.Node.CPU = round(w.node.CPU / api.Millicores(max(1, w.seconds)))
	m.Node.BatchCPU = round(w.node.BatchCPU / api.Millicores(max(1, w.seconds)))
	byNumber := func(a, b *podState) int { return cmp.Compare(a.number, b.number) }
	for _, state := range slices.SortedFunc(maps.Values(w.pods), byNumber) {
		if state.seconds == 0 {
			continue
		}
		pod := state.pod
		m.Introduced = append(m.Introduced, Pod{
			Number: state.number, Owner: pod.Owner, Class: pod.Class, Workload: pod.Workload,
			Request: workload.Amount{CPU: pod.Request, Memory: pod.MemoryRequest}.Max(pod.Borrowed),
			Untimed: state.untimed, RunsToCompletion: pod.RunsToCompletion,
		})
		m.Pods = append(m.Pods, state.use())
	}
	return m
}

// EndMinute returns the current minute, and starts the next.
func (w *Watcher) EndMinute() Minute {
	m := w.Current()
	maps.DeleteFunc(w.pods, func(_ types.UID, state *podState) bool { return state.seenAt.Before(w.start) })
	for _, state := range w.pods {
		state.startMinute()
	}
	w.seconds = 0
	w.node = NodeUse{}
	return m
}

func (p *podState) startMinute() {
	p.podMinute = podMinute{}
	for _, e := range p.episodes {
		// Bad seconds that may yet become an incident are carried over.
		if e.isIncident(p.seenAt) {
			e.Harm = Harm{Symptom: e.Symptom}
		}
	}
}

func (p *podState) use() Use {
	const mebibyte, quietRate, leastLevel = 1 << 20, 10 * plan.KiBPerSecond, 0.05
	rate := func(sum plan.Rate) plan.Rate {
		if mean := sum / plan.Rate(p.seconds); mean >= quietRate {
			return round(mean)
		}
		return 0
	}
	u := Use{
		Number: p.number, CPU: round(p.cpu / api.Millicores(p.seconds)),
		MemoryMiB: int64(p.memory+mebibyte-1) / mebibyte,
		Disk:      rate(p.disk), Network: rate(p.network), Levels: map[harm.Symptom]harm.Level{},
	}
	u.WaitP99 = microseconds(p.waits.Percentile(99))
	u.Requests = p.requests.requests()
	for i, symptom := range harm.Symptoms() {
		// Requests has the minute's own p99.
		level := p.levels[i].plus(Tally{Seconds: p.asleep}).mean()
		if level >= leastLevel && symptom != harm.SlowRequests {
			u.Levels[symptom] = round(10*level) / 10
		}
	}
	for _, e := range p.episodes {
		if e.isIncident(p.seenAt) && e.Bad.Seconds+e.Limited.Seconds > 0 {
			h := e.Harm
			h.Causes = maps.Clone(h.Causes)
			h.Blame = highest(h.Blame)
			u.Harms = append(u.Harms, h)
		}
	}
	return u
}

func byScore(scores map[Number]float32) []Number {
	return slices.SortedFunc(maps.Keys(scores), func(a, b Number) int {
		return cmp.Or(cmp.Compare(scores[b], scores[a]), cmp.Compare(a, b))
	})
}

func highest(scores map[Number]float32) map[Number]float32 {
	kept := map[Number]float32{}
	for _, number := range byScore(scores)[:min(len(scores), mostBlamed)] {
		kept[number] = scores[number]
	}
	return kept
}

func round[T ~float32 | ~float64](value T) T { return T(math.Round(float64(value))) }
