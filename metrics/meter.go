package metrics

import (
	"cmp"
	"maps"
	"math"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/usage"
)

// Meter counts each namespace's use of the node. It is stored as JSON, and goes by the cgroups' own totals, so that
// the time in which no agent ran counts too.
type Meter struct {
	Counters usage.Counters `json:"counters,omitempty"`
	// Pods has each borrower's last reading, and At is when they were last looked for.
	Pods map[types.UID]CPUTotal `json:"pods,omitempty"`
	At   time.Time              `json:"at"`
}

// Clone shares nothing that changes.
func (m *Meter) Clone() Meter { return Meter{maps.Clone(m.Counters), maps.Clone(m.Pods), m.At} }

func (m *Meter) add(namespace string, now time.Time, more api.UsageTotals, evictions ...api.PodEviction) {
	if m.Counters == nil {
		m.Counters = usage.Counters{}
	}
	m.Counters.Add(namespace, now, more, evictions...)
}

// Add takes a full tick, and the pods that are paused.
func (m *Meter) Add(s *Snapshot, paused map[types.UID]time.Time) {
	// forgetAfter outlasts any gap in a pod's readings, after which it would be counted from its start again.
	const forgetAfter = 10 * time.Minute
	held := s.OnHeldRoom()
	for i := range s.Pods {
		pod := &s.Pods[i]
		if _, isPaused := paused[pod.Owner.UID]; isPaused {
			m.add(pod.Owner.Namespace, s.Time, api.UsageTotals{ParkedSeconds: 1})
		}
		if !pod.Borrows() || pod.CPUTotal.At.IsZero() {
			continue
		}
		// A meter that has no past cannot know what an earlier one has counted.
		if used := m.read(pod); !m.At.IsZero() && !held.Has(pod.Owner.UID) {
			m.add(pod.Owner.Namespace, s.Time, used)
		}
	}
	m.At = s.Time
	maps.DeleteFunc(m.Pods, func(_ types.UID, last CPUTotal) bool { return s.Time.Sub(last.At) > forgetAfter })
	m.Counters.DropIdle(s.Time)
}

// read returns a pod's use since its last reading.
func (m *Meter) read(pod *PodSample) api.UsageTotals {
	now := pod.CPUTotal
	last, known := m.Pods[pod.Owner.UID]
	if !known {
		last.At = cmp.Or(pod.Started, now.At)
	} else if now.Used < last.Used {
		// The cgroup is new, as after a reboot.
		last = CPUTotal{At: now.At}
	}
	if m.Pods == nil {
		m.Pods = map[types.UID]CPUTotal{}
	}
	m.Pods[pod.Owner.UID] = now
	mebibytes := float64(pod.Memory.Value) / (1 << 20)
	return api.UsageTotals{
		CPUMilliseconds:  now.Used.Milliseconds() - last.Used.Milliseconds(),
		MemoryMiBSeconds: int64(math.Round(mebibytes * max(0, now.At.Sub(last.At).Seconds()))),
	}
}

// AddEviction takes one that the API server has accepted.
func (m *Meter) AddEviction(e plan.Eviction) {
	more := api.UsageTotals{Evictions: 1, LostCPUMilliseconds: e.CPUTime.Milliseconds()}
	m.add(e.Owner.Namespace, e.Time, more, api.PodEviction{
		Time: metav1.NewTime(e.Time), Pod: e.Owner.Name, Controller: e.Controller, Reason: e.Reason.Rule,
		RanSeconds: int64(e.RanFor.Seconds()), CPUMilliseconds: more.LostCPUMilliseconds,
	})
}
