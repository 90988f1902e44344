package cli

import (
	"fmt"
	"math"
	"strings"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/cli/explain"
	"github.com/headroom-dev/headroom/metrics/harm"
	"github.com/headroom-dev/headroom/metrics/health"
)

// recentIncidents is how many are shown without -o wide.
const recentIncidents = 8

func drawSlowdown(s *screen, slowdown *explain.Slowdown, wide bool) {
	if slowdown == nil || slowdown.Minutes == 0 {
		return
	}
	s.line("")
	s.line("From %s to %s, in steps of %s:", slowdown.From.Local().Format("Jan 2 15:04"),
		slowdown.To.Local().Format("15:04 MST"), duration.ShortHumanDuration(slowdown.StepLength()))
	drawTimeline(s, slowdown)

	incidents := slowdown.Incidents
	if len(incidents) > 0 {
		s.line("")
		s.line("Incidents:")
	}
	if earlier := len(incidents) - recentIncidents; earlier > 0 && !wide {
		s.line("  (%d earlier ones are shown with -o wide)", earlier)
		incidents = incidents[earlier:]
	}
	for _, in := range incidents {
		s.line("  %s-%s  %s", explain.Clock(in.Start), explain.Clock(in.End), explain.Suffered(in))
		s.line("      likely cause: %s", explain.Blamed(in))
		if in.Cause == harm.Batch {
			s.line("      %s", explain.Responded(in))
		}
	}
	if len(slowdown.Busy) > 0 {
		s.line("")
		s.line("Busy batch pods, in their busiest minute:")
	}
	for _, b := range slowdown.Busy {
		s.line("  %s: %v of CPU, %s on disks, %s on the network",
			b.Pod.PodName(), b.CPU, b.Disk.MiB(), b.Network.Mbit())
	}
}

func drawTimeline(s *screen, slowdown *explain.Slowdown) {
	// row scales to the highest step, but to no less than least, so that noise stays flat.
	row := func(title string, least float64, value func(health.Step) float64, note func(most float64) string) {
		var most float64
		for _, step := range slowdown.Timeline {
			most = max(most, value(step))
		}
		if most == 0 {
			return
		}
		var line strings.Builder
		for _, step := range slowdown.Timeline {
			line.WriteRune(barOf(step, value(step)/max(most, least)))
		}
		s.line("  %-14s %s  %s", title, line.String(), note(most))
	}
	if served := slowdown.Served; served != nil {
		// With the target as the least scale, a full bar has reached it.
		row("p99 latency", float64(served.Target.Under), func(step health.Step) float64 { return float64(step.P99) },
			func(most float64) string { return "up to " + health.Microseconds(most).String() })
		if served.TargetMinutes > 0 {
			s.line("  %-14s %s  x missed %v", "Target", marksOf(slowdown.Timeline, targetMark), served.Target)
		}
		row("Requests", 1, func(step health.Step) float64 { return float64(step.PerSecond) },
			func(most float64) string { return fmt.Sprintf("up to %.0f a second", math.Ceil(most)) })
	}
	row("p99 CPU wait", 1000, func(step health.Step) float64 { return float64(step.WaitP99) },
		func(most float64) string { return "up to " + health.Microseconds(most).String() })
	titles := map[harm.Symptom]string{
		harm.CPUWait: "CPU wait", harm.Throttling: "Throttled", harm.MemoryStall: "Memory stall",
		harm.DiskStall: "Disk stall", harm.NetworkDelay: "Network delay", harm.TargetMissed: "Over target",
		harm.SlowRequests: "Slow seconds",
	}
	for _, symptom := range harm.Symptoms() {
		level := func(step health.Step) float64 { return float64(step.Levels[symptom]) }
		row(titles[symptom], 10, level, func(most float64) string {
			usual := slowdown.Usual[symptom]
			return "up to " + symptom.Format(harm.Level(most)) + ", usually " + symptom.Format(usual)
		})
	}
	cpu := func(most float64) string { return "up to " + api.Millicores(most).String() }
	row("Its CPU", 100, func(step health.Step) float64 { return float64(step.CPU) }, cpu)
	row("Its memory", 1, func(step health.Step) float64 { return float64(step.MemoryMiB) },
		func(most float64) string { return fmt.Sprintf("up to %.0fMi", most) })
	row("Batch CPU", 1000, func(step health.Step) float64 { return float64(step.BatchCPU) }, cpu)

	if marks := marksOf(slowdown.Timeline, harmMark); strings.Contains(marks, "!") {
		s.line("  %-14s %s  ! it suffered, - batch work was limited for it", "", marks)
	}
	first, last := explain.Clock(slowdown.From), explain.Clock(slowdown.To)
	s.line("  %-14s %s%*s", "", first, max(len(slowdown.Timeline)-len(first), len(last)+1), last)
}

func marksOf(timeline []health.Step, mark func(health.Step) rune) string {
	marks := make([]rune, len(timeline))
	for i, step := range timeline {
		marks[i] = mark(step)
	}
	return string(marks)
}

func harmMark(step health.Step) rune {
	switch {
	case step.BadSeconds > 0:
		return '!'
	case step.Limited:
		return '-'
	}
	return ' '
}

func targetMark(step health.Step) rune {
	switch {
	case step.MissedTarget:
		return 'x'
	case step.HasTarget:
		return '·'
	}
	return ' '
}

// barOf is a space where there is no history, and a dot for zero.
func barOf(step health.Step, share float64) rune {
	switch {
	case step.Minutes == 0:
		return ' '
	case share <= 0:
		return '·'
	}
	return []rune("▁▂▃▄▅▆▇█")[int(math.Ceil(8*min(1, share)))-1]
}
