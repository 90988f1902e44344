package harm

import (
	"maps"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/metrics"
)

const (
	// ConfirmWithin is how soon a bad second must have another. One alone is common, even on an idle node.
	ConfirmWithin = 4500 * time.Millisecond
	// newPodGrace leaves out the waiting that comes with any start.
	newPodGrace = 5 * time.Second
	// calmSeconds is about how far back a neighbour's use before any harm is averaged.
	calmSeconds = 10
)

// Detector remembers what is usual for each pod. The zero value is ready.
type Detector struct {
	pods map[types.UID]*podState
}

type podState struct {
	seenAt, throttledAt time.Time
	usual               map[series]*usual
	badAt               map[series]time.Time
	// quietRoundTrip may include a queue until knowsQuiet is set.
	quietRoundTrip time.Duration
	knowsQuiet     bool
	// slow is the share of its requests that missed its target of late.
	slow Level
	// calmUse is its use of each resource in the seconds in which no pod lacked that.
	calmUse map[Resource]float64
}

// series names one level of a pod.
type series struct {
	symptom Symptom
	disk    plan.Disk
	cause   Cause
}

// second is the work on one full tick.
type second struct {
	*metrics.Snapshot
	detector *Detector
	findings Findings
	signals  []Signal
	// lacked has the resources that some pod has suffered for.
	lacked map[Resource]bool
}

// Step takes a full tick's snapshot, and what steering's experiments have shown so far.
// A pod's signals are next to each other.
func (d *Detector) Step(s *metrics.Snapshot, findings Findings) []Signal {
	d.track(s)
	sec := &second{Snapshot: s, detector: d, findings: findings, lacked: map[Resource]bool{}}
	for i := range s.Pods {
		if pod := &s.Pods[i]; !pod.Batch() && !pod.Self && pod.CPU.OK && !IsAsleep(s, pod) {
			e := examination{second: sec, pod: pod, state: d.pods[pod.Owner.UID], first: len(sec.signals)}
			e.run()
		}
	}
	for i := range s.Pods {
		sec.noteCalmUse(&s.Pods[i])
	}
	return sec.signals
}

// IsAsleep is true of most pods in most seconds. They get no signals, except when they are read in full.
func IsAsleep(s *metrics.Snapshot, pod *metrics.PodSample) bool {
	waits := pod.CPUPressure.Value + pod.MemoryPressure.Value + pod.IOPressure.Value
	latency := s.Latencies[pod.Owner.UID]
	return pod.ReadSkipped && waits < 0.1 && len(pod.DiskTraffic) == 0 && !latency.Stalled && latency.Histogram == nil
}

func (d *Detector) track(s *metrics.Snapshot) {
	if d.pods == nil {
		d.pods = map[types.UID]*podState{}
	}
	for i := range s.Pods {
		uid := s.Pods[i].Owner.UID
		if d.pods[uid] == nil {
			d.pods[uid] = &podState{
				usual: map[series]*usual{}, badAt: map[series]time.Time{}, calmUse: map[Resource]float64{},
			}
		}
		d.pods[uid].seenAt = s.Time
	}
	maps.DeleteFunc(d.pods, func(_ types.UID, p *podState) bool { return !p.seenAt.Equal(s.Time) })
}

func (s *second) noteCalmUse(pod *metrics.PodSample) {
	if pod.ReadSkipped {
		return
	}
	calm := s.detector.pods[pod.Owner.UID].calmUse
	for _, r := range resourcesOf(pod) {
		if !s.lacked[r] {
			calm[r] += (r.use(s.Snapshot, pod) - calm[r]) / calmSeconds
		}
	}
}

// examination is the work on one pod. Its signals start at first.
type examination struct {
	*second
	pod   *metrics.PodSample
	state *podState
	first int
}

func (e *examination) run() {
	if e.pod.Throttled.Value > 0 {
		e.state.throttledAt = e.Time
	}
	e.examineCPU()
	e.examineMemory()
	e.examineDisks()
	e.examineLink()
	e.examineRequests()
}

// measure is one level, before it is judged.
type measure struct {
	series
	resource  Resource
	level     Level
	tolerance tolerance
	work      float64
	// blame is called if the level is raised, with how far. It may find no cause, and may change the resource.
	blame func(signal *Signal, excess Level)
}

// judge compares a level with the usual one, and learns from it.
func (e *examination) judge(m measure) Signal {
	plain := Signal{Pod: e.pod, Symptom: m.symptom, Resource: m.resource, Level: m.level}
	if m.blame == nil || e.pod.Starting || e.Time.Sub(e.pod.Started) < newPodGrace {
		return plain
	}
	plain.Work = m.work
	plain.From = e.Time.Add(-time.Second)
	plain.Weight = 1
	signal := plain
	u := e.state.usual[m.series]
	if u == nil {
		u = new(usual)
		e.state.usual[m.series] = u
	}
	signal.Ratio = float64(m.level / u.threshold(m.tolerance))
	if u.isRaised(m.level, m.tolerance) {
		m.blame(&signal, m.level-u.level)
	}
	if !m.symptom.HasUsual() {
		signal.Excess = m.level
		return signal
	}
	// With nothing to compare it with, a first reading is the usual one, unless batch work may have raised it.
	if !u.known && signal.Cause != Batch {
		u.level = m.level
		signal = plain
	}
	u.known = true
	signal.Usual = u.level
	signal.Excess = max(0, m.level-u.level)
	if signal.Bad() {
		u.learn(m.level, signal.Cause)
	} else {
		u.learn(m.level, "")
	}
	return signal
}

func (e *examination) report(signal Signal) {
	if signal.Symptom == CPUWait || signal.Symptom == TargetMissed {
		signal.Excess = max(0, signal.Excess-Level(e.StealExplains()))
	}
	if signal.Bad() {
		key := series{signal.Symptom, signal.Resource.Disk, signal.Cause}
		signal.Confirmed = e.Time.Sub(e.state.badAt[key]) <= ConfirmWithin
		e.state.badAt[key] = e.Time
		e.lacked[signal.Resource] = true
	}
	e.signals = append(e.signals, signal)
}
