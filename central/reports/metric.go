// Package reports reads what the agents publish, and keeps only what placing a pod needs.
package reports

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/workload"
)

// Statistic names the mean or a percentile of a window.
type Statistic string

// Statistics lists every Statistic, in the order of window.figures.
func Statistics() []Statistic { return []Statistic{"avg", "p50", "p90", "p95", "p99"} }

// Spans lists the lengths of the windows that agents report.
func Spans() []time.Duration {
	return []time.Duration{5 * time.Minute, 30 * time.Minute, 24 * time.Hour}
}

// Metric is the digest of a NodeMetric: the part of it that scheduling needs. It is immutable.
type Metric struct {
	// Made is the report's update time, by the node's clock.
	Made time.Time
	// slack is as Slack returns it.
	slack time.Duration
	// All is the whole node's load, and Protected leaves out batch work.
	All, Protected Load
	Pods           map[types.UID]PodUse
	Capacity       workload.Amount
	// The pressures are percentages for the whole node, and nil if not reported.
	CPUPressure, MemoryPressure *int32
	Disks                       []Disk
	NICs                        []NIC
}

// Load is current use with its history.
type Load struct {
	Now     workload.Amount
	windows []window
}

type window struct {
	span, measured time.Duration
	figures        [5]workload.Amount
}

// PodUse is what one pod uses now.
type PodUse struct {
	workload.Amount
	Batch bool
}

// Over returns a statistic, and how much of its window was measured. With no such window it is the current use.
func (l *Load) Over(span time.Duration, statistic Statistic) (figure workload.Amount, measured time.Duration) {
	for i := range l.windows {
		if w := &l.windows[i]; w.span == span {
			return w.figures[slices.Index(Statistics(), statistic)], w.measured
		}
	}
	return l.Now, 0
}

// Fresh reports whether the report exists and is recent. One dated far in the future is stale too: otherwise a clock
// that runs ahead would keep a dead agent's report fresh.
func (m *Metric) Fresh(now time.Time, maxAge time.Duration) bool {
	return m != nil && now.Sub(m.Made) <= maxAge+m.slack && m.Made.Sub(now) <= maxAge
}

// Slack is how much later than usual a node's next report may come, since it is in a large cluster. Every limit on a
// report's age is longer by that much.
func Slack(s *api.NodeMetricStatus) time.Duration {
	const usual, longest = 60, 360
	extra := time.Duration(min(max(usual, s.IntervalSeconds), longest)-usual) * time.Second
	// Agents vary their intervals by a tenth.
	return extra + extra/10
}

// DigestMetric returns nil if the report lacks the node's use, so that such a node is never mistaken for an idle one.
func DigestMetric(report *api.NodeMetric) *Metric {
	s := &report.Status
	if s.Node.CPU == nil || s.Node.Memory == nil {
		return nil
	}
	m := &Metric{Made: s.UpdateTime.Time, All: digestLoad(s.Node), Pods: make(map[types.UID]PodUse, len(s.Pods))}
	m.slack = Slack(s)
	m.Capacity = amount(s.Capacity.CPU, s.Capacity.Memory)
	m.CPUPressure = s.Node.CPUPressurePercent
	m.MemoryPressure = s.Node.MemoryPressurePercent
	m.Disks, m.NICs = digestIO(s)
	if s.Protected != nil && s.Protected.CPU != nil && s.Protected.Memory != nil {
		m.Protected = digestLoad(*s.Protected)
	} else {
		m.Protected = m.All.without(digestLoad(s.Classes[api.ClassBatch]))
	}
	for uid, pod := range s.Pods {
		m.Pods[uid] = PodUse{amount(pod.CPU, pod.Memory), pod.Class == api.ClassBatch}
	}
	return m
}

func digestLoad(load api.Load) Load {
	l := Load{Now: amount(load.CPU, load.Memory), windows: make([]window, len(load.Windows))}
	for i := range load.Windows {
		w := &load.Windows[i]
		cpu, memory := &w.CPU, &w.Memory
		l.windows[i] = window{w.Duration.Duration, time.Duration(w.Samples) * time.Second, [...]workload.Amount{
			amount(&cpu.Avg, &memory.Avg),
			amount(&cpu.P50, &memory.P50),
			amount(&cpu.P90, &memory.P90),
			amount(&cpu.P95, &memory.P95),
			amount(&cpu.P99, &memory.P99),
		}}
	}
	return l
}

// without approximates the protected load for a report that has none. Percentiles cannot be subtracted, so it subtracts
// part's mean over the window from each statistic.
func (l Load) without(part Load) Load {
	rest := Load{Now: l.Now.Less(part.Now), windows: slices.Clone(l.windows)}
	for i := range rest.windows {
		w := &rest.windows[i]
		mean, measured := part.Over(w.span, "avg")
		if measured > 0 && measured < w.measured {
			mean = mean.Times(measured.Seconds() / w.measured.Seconds())
		}
		for j := range w.figures {
			w.figures[j] = w.figures[j].Less(mean)
		}
	}
	return rest
}

func amount(cpu, memory *resource.Quantity) (a workload.Amount) {
	if cpu != nil {
		a.CPU = api.Millicores(max(0, 1000*cpu.AsApproximateFloat64()))
	}
	if memory != nil {
		a.Memory = api.Bytes(max(0, memory.Value()))
	}
	return a
}
