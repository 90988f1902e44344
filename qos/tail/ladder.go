package tail

import (
	"time"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/qos/policy"
)

// step is one control that keeps batch work from delaying a service. They are tried in this order, the cheapest first.
type step int

const (
	idlePods step = iota
	idleThreads
	separateCPUs
	stepCount
)

const (
	// A step helps if it takes a pod's lateness below this part of what it was.
	helpfulRatio = 0.7
	// A step that did not help waits firstRetry for its next try, and twice as long each time after.
	firstRetry, longestRetry = time.Minute, 30 * time.Minute
	// forgetAfter is how long steps outlast the batch work that made them needed.
	forgetAfter = 5 * time.Minute
)

// stepRules says when a step is taken and given back.
type stepRules struct {
	// key is stored, and name is for people.
	key, name string
	// thresholdFactor multiplies latePercent. A step that costs batch work CPU takes stronger evidence.
	thresholdFactor api.Percent
	// A step that helped is held for so many samples, and twice as many each time that it is needed again.
	firstHold, longestHold int
}

func (s step) rules() stepRules {
	return [stepCount]stepRules{
		idlePods: {
			key:             "idlePods",
			name:            "cpu.idle on batch pods",
			thresholdFactor: 1,
			firstHold:       120,
			longestHold:     1800,
		},
		idleThreads: {
			key:             "idleThreads",
			name:            "SCHED_IDLE on batch threads",
			thresholdFactor: 6,
			firstHold:       60,
			longestHold:     900,
		},
		separateCPUs: {
			key:             "separateCPUs",
			name:            "separate CPUs",
			thresholdFactor: 10,
			firstHold:       20,
			longestHold:     300,
		},
	}[s]
}

// stepState is what the ladder knows of one step.
type stepState struct {
	on bool
	// cause is the lateness that it was taken for, which had reached threshold.
	cause     lateness
	threshold api.Percent
	// hold is how many samples the step is to stay on for, and held how many of them have passed.
	hold, held int
	backoff    policy.Backoff
}

// ladder takes one step at a time while a pod wakes late, keeps it only if that helps, and in time gives it back.
type ladder struct {
	steps [stepCount]stepState
	// before is the lateness before the latest step was taken. It is nil once that step has been judged.
	before latenessByPod
	latest step
}

// advance runs on each new sample. It reports whether it has changed a step, which makes earlier samples useless.
// A step can be taken on part of a window of samples, but is judged or given back only on a complete one.
func (l ladder) advance(
	now time.Time, seen latenessByPod, complete bool, latePercent api.Percent, usable [stepCount]bool,
) (ladder, bool) {
	if l.before != nil {
		if !complete {
			return l, false
		}
		return l.judge(now, seen)
	}
	worst := seen.worst()
	for s := range stepCount {
		state := &l.steps[s]
		threshold := latePercent * s.rules().thresholdFactor
		// The two idle steps do much the same, so the second stands in for the first.
		if s == idleThreads && !usable[idlePods] {
			threshold = latePercent
		}
		if usable[s] && !state.on && !state.backoff.Active(now) && worst.share >= threshold {
			state.on = true
			state.cause = worst
			state.threshold = threshold
			l.before = seen
			l.latest = s
			return l, true
		}
	}
	for s := range stepCount {
		l.steps[s].held++
	}
	// Only going without a step shows whether it is still needed. The costliest goes first.
	for s := stepCount - 1; s >= 0; s-- {
		if state := &l.steps[s]; state.on && state.held >= state.hold && complete {
			state.on = false
			state.held = 0
			return l, true
		}
	}
	return l, false
}

func (l ladder) judge(now time.Time, seen latenessByPod) (ladder, bool) {
	rules := l.latest.rules()
	state := &l.steps[l.latest]
	helped := false
	for uid, before := range l.before {
		after, stillRuns := seen[uid]
		suffered := before.share >= state.threshold
		helped = helped || suffered && stillRuns && after.share <= helpfulRatio*before.share
	}
	l.before = nil
	if !helped {
		*state = stepState{backoff: state.backoff}
		state.backoff.Start(now, firstRetry, longestRetry)
		return l, true
	}
	// Since it was given back, held has counted the samples without it.
	hold := rules.firstHold
	if state.held < state.hold {
		hold = min(2*state.hold, rules.longestHold)
	}
	*state = stepState{on: true, cause: state.cause, threshold: state.threshold, hold: hold}
	return l, false
}

// dropUnusable gives back the steps that cannot be used any more.
func (l ladder) dropUnusable(usable [stepCount]bool) ladder {
	for s := range stepCount {
		if usable[s] {
			continue
		}
		l.steps[s] = stepState{}
		if l.latest == s {
			l.before = nil
		}
	}
	return l
}

func (l ladder) anyOn() bool {
	return l.steps[idlePods].on || l.steps[idleThreads].on || l.steps[separateCPUs].on
}
