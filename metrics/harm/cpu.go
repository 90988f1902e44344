package harm

import (
	"github.com/headroom-dev/headroom/metrics"
)

// throttledFrom is the share of quota periods at which a pod's limit is a symptom of its own.
const throttledFrom = 10

func (e *examination) examineCPU() {
	if throttled := e.pod.Throttled; throttled.OK {
		e.report(e.judge(measure{
			series: series{symptom: Throttling}, level: Level(throttled.Value),
			tolerance: tolerance{least: throttledFrom}, blame: blameOwnLimit,
		}))
	}
	switch {
	case e.pod.RunQueue.Paused:
	case e.pod.RunQueue.Known:
		e.report(e.judgeRunQueue())
	case e.pod.CPUPressure.OK:
		e.report(e.judgePressure())
	}
}

func (e *examination) wasThrottled() bool {
	return e.Time.Sub(e.state.throttledAt) <= metrics.ThrottleLag
}

func blameOwnLimit(signal *Signal, _ Level) { signal.Cause = OwnLimit }

// cpuTolerance is in points of time. A share of the time delays about the same share of the requests, so a marked
// service's p99 is set by 1% of it.
func (e *examination) cpuTolerance(cause Cause) tolerance {
	switch {
	case !e.pod.Marked() || cause == Itself:
		return tolerance{10, 0.5}
	case cause == Batch:
		return tolerance{0.5, 0.5}
	}
	return tolerance{3, 0.5}
}

func (e *examination) judgePressure() Signal {
	m := measure{
		series: series{symptom: CPUWait}, level: Level(e.pod.CPUPressure.Value), tolerance: e.cpuTolerance(""),
		work: float64(e.pod.CPU.Value),
	}
	// The kernel counts a pod's own throttling as pressure too.
	if !e.wasThrottled() {
		m.blame = e.blameByUse
	}
	return e.judge(m)
}

// judgeRunQueue gives each holder of the CPU a usual level of its own, or a little harm from one would vanish in
// the usual waiting behind the others.
func (e *examination) judgeRunQueue() (worst Signal) {
	q := &e.pod.RunQueue
	late := map[Cause]Level{Daemons: Level(q.Daemons), OwnLimit: Level(q.OwnLimit), Itself: Level(q.Idle)}
	for i := 0; i < len(e.Pods) && len(q.Pods) > 0; i++ {
		late[e.kindOf(&e.Pods[i])] += Level(q.Pods[e.Pods[i].Cgroup])
	}
	var level, usual Level
	for i, cause := range [...]Cause{Itself, Batch, OtherServices, Daemons, OwnLimit} {
		part := e.judge(measure{
			series: series{symptom: CPUWait, cause: cause}, level: late[cause], tolerance: e.cpuTolerance(cause),
			work:  float64(e.pod.CPU.Value),
			blame: func(signal *Signal, excess Level) { e.blameHolder(signal, excess, cause) },
		})
		level += part.Level
		usual += part.Usual
		if i == 0 || isMoreToBlame(&part, &worst) {
			worst = part
		}
	}
	// Throttling tells of that.
	if worst.Cause == OwnLimit && e.pod.Throttled.Value >= throttledFrom {
		worst = Signal{Pod: e.pod, Symptom: CPUWait}
	}
	worst.Level = level
	worst.Usual = usual
	worst.Excess = max(0, level-usual)
	if e.wasThrottled() {
		// Its threads also wait behind each other while they catch up.
		worst.Weight = 0
	}
	return worst
}

// isMoreToBlame picks, among bad parts, the one that has added the most waiting.
func isMoreToBlame(a, b *Signal) bool {
	if a.Bad() && b.Bad() {
		return a.Level-a.Usual > b.Level-b.Usual
	}
	return a.Ratio > b.Ratio
}

func (e *examination) kindOf(holder *metrics.PodSample) Cause {
	switch {
	case holder == e.pod:
		return Itself
	case holder.Batch():
		return Batch
	}
	return OtherServices
}

func (e *examination) blameHolder(signal *Signal, excess Level, cause Cause) {
	signal.Cause = cause
	if cause != OwnLimit && e.stealExplains(excess) {
		signal.Cause = Hypervisor
		return
	}
	for i := range e.Pods {
		holder := &e.Pods[i]
		share := Level(e.pod.RunQueue.Pods[holder.Cgroup])
		if share > 0 && holder != e.pod && e.kindOf(holder) == cause {
			signal.Suspects = append(signal.Suspects, Suspect{holder, signal.Ratio * float64(share/signal.Level)})
		}
	}
}

func (e *examination) stealExplains(excess Level) bool { return Level(e.StealExplains()) >= excess/2 }
