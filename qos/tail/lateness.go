package tail

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics"
)

const (
	// leastSample is the least time with busy batch work that makes a sample. A sample ends only on a full tick.
	leastSample = 500 * time.Millisecond
	// windowSamples is how many samples a judgement takes. Their median ignores a brief spike,
	// such as another container's start, even one that falls into two of them.
	windowSamples = 5
	// promptPressure is the part of a pod's pressure that is put down to prompt wake-ups, where pressure stands in.
	promptPressure = 5
)

// lateness is how late a protected pod's wake-ups were in one sample.
type lateness struct {
	pod workload.Owner
	// share is the part of the time that it spent in late wake-ups. It leaves out stolen, which steal time explains.
	share, stolen api.Percent
	// p99 is that of its waits, and zero if only its pressure is known.
	p99 time.Duration
}

// describe continues from the pod's name.
func (l lateness) describe() string {
	text := fmt.Sprintf("woke late %.1f%% of the time", l.share)
	if l.p99 > 0 {
		text += fmt.Sprintf(", with a p99 wait of %v", l.p99.Round(time.Microsecond))
	}
	return text
}

func compareLateness(a, b lateness) int {
	return cmp.Or(cmp.Compare(a.share, b.share), cmp.Compare(a.stolen, b.stolen), cmp.Compare(a.pod.UID, b.pod.UID))
}

// latenessByPod has no entry for a pod that hardly runs.
type latenessByPod map[types.UID]lateness

func (m latenessByPod) worst() (worst lateness) {
	for _, l := range m {
		if compareLateness(l, worst) > 0 {
			worst = l
		}
	}
	return worst
}

// evidence gathers protected pods' lateness while batch work is busy.
type evidence struct {
	// span is how long batch work has been busy since the last sample.
	span time.Duration
	// samples holds the latest, the newest last.
	samples []latenessByPod
}

// add takes in one tick, and reports whether that has completed a sample.
func (e evidence) add(s *metrics.Snapshot, throttled map[types.UID]time.Time) (evidence, bool) {
	e.span += s.NodeRecent.Span
	isPaused := func(pod metrics.PodSample) bool { return pod.RunQueue.Paused }
	if !s.Full || e.span < leastSample || slices.ContainsFunc(s.Pods, isPaused) {
		return e, false
	}
	// A step for a log shipper could slow the services that the operator has named.
	onlyMarked := slices.ContainsFunc(s.Pods, markedAsService)
	sample := latenessByPod{}
	for i := range s.Pods {
		pod := &s.Pods[i]
		// A pod that runs into its own limit waits because of that.
		if _, own := throttled[pod.Owner.UID]; own || pod.Batch() || pod.Self || onlyMarked && !markedAsService(*pod) {
			continue
		}
		if l, runs := latenessOf(s, pod); runs {
			sample[pod.Owner.UID] = l
		}
	}
	recent := e.samples[max(0, len(e.samples)-windowSamples+1):]
	return evidence{samples: append(slices.Clone(recent), sample)}, true
}

func latenessOf(s *metrics.Snapshot, pod *metrics.PodSample) (l lateness, runs bool) {
	late := pod.RunQueue.Late()
	runs = pod.RunQueue.Waits.Count() > 0
	if !pod.RunQueue.Known {
		late = max(0, pod.CPUPressure.Value-promptPressure)
		runs = pod.CPUPressure.OK && !pod.Idle()
	}
	stolen := min(late, metrics.StealFactor*s.Stolen.Value)
	return lateness{pod: pod.Owner, share: late - stolen, stolen: stolen, p99: pod.RunQueue.Waits.Percentile(99)}, runs
}

func markedAsService(pod metrics.PodSample) bool {
	return pod.Class.Base() == api.ClassLatency || pod.Pinnable()
}

func (e evidence) complete() bool { return len(e.samples) == windowSamples }

// median gives each pod's median sample. Missing samples count as not late, so three late ones are enough to act on.
func (e evidence) median() latenessByPod {
	medians := latenessByPod{}
	for uid := range e.samples[len(e.samples)-1] {
		own := make([]lateness, windowSamples)
		for i, sample := range e.samples {
			own[i] = sample[uid]
		}
		slices.SortFunc(own, compareLateness)
		medians[uid] = own[windowSamples/2]
	}
	return medians
}
