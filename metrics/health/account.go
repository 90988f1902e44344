package health

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/metrics/harm"
)

const (
	// mostSteps bounds a timeline, so that it fits a terminal.
	mostSteps = 60
	// mostListed bounds an account's incidents, and mostBusy its batch pods.
	mostListed, mostBusy = 50, 5
)

// Question asks about the pods of one name, between two times.
type Question struct {
	Namespace, Name string
	From, To        time.Time
	// RecordsUntil leaves out later decision records, unless it is zero.
	RecordsUntil time.Time
}

// Account is a pod's use, symptoms and incidents between two times.
type Account struct {
	// From and To are the question's, in whole minutes and within the history. Minutes counts the pod's in between.
	From    time.Time `json:"from"`
	To      time.Time `json:"to"`
	Minutes int       `json:"minutes"`
	// Class is the pod's latest.
	Class api.Class `json:"class,omitempty"`
	// Usual holds the pod's level before its last incident of each symptom, or else its median minute of the day.
	Usual map[harm.Symptom]harm.Level `json:"usual,omitempty"`
	// Timeline divides the time into equal steps.
	Timeline  []Step     `json:"timeline,omitempty"`
	Incidents []Incident `json:"incidents,omitempty"`
	// Served is nil if none of its requests were timed. Untimed may say why.
	Served  *Served `json:"served,omitempty"`
	Untimed string  `json:"untimed,omitempty"`
	// Busy lists the busiest batch pods of that time, whether or not they did harm.
	Busy []Busy `json:"busy,omitempty"`
}

// Step is part of a timeline. Its figures are those of its highest minute. A minute's level is the mean of
// its bad seconds, if it has any.
type Step struct {
	Start time.Time `json:"start"`
	// Minutes is zero if the pod has no history here.
	Minutes    int                         `json:"minutes"`
	Levels     map[harm.Symptom]harm.Level `json:"levels,omitempty"`
	CPU        api.Millicores              `json:"millicores"`
	MemoryMiB  int64                       `json:"memoryMiB"`
	BatchCPU   api.Millicores              `json:"batchMillicores,omitempty"`
	BadSeconds int                         `json:"badSeconds,omitempty"`
	Limited    bool                        `json:"batchLimited,omitempty"`
	// Worst is the part of its worst incident that falls into it.
	Worst *Incident `json:"worst,omitempty"`

	PerSecond    float32      `json:"requestsPerSecond,omitempty"`
	P99          Microseconds `json:"p99Microseconds,omitempty"`
	WaitP99      Microseconds `json:"waitP99Microseconds,omitempty"`
	HasTarget    bool         `json:"hasTarget,omitempty"`
	MissedTarget bool         `json:"missedTarget,omitempty"`
}

// Busy is the highest minute of a batch pod.
type Busy struct {
	Pod     workload.Owner `json:"pod,omitzero"`
	CPU     api.Millicores `json:"millicores"`
	Disk    plan.Rate      `json:"diskBytesPerSecond,omitempty"`
	Network plan.Rate      `json:"networkBytesPerSecond,omitempty"`
}

func (b Busy) size() float64 { return metrics.Busyness(b.CPU, b.Disk, b.Network) }

// Account answers a question from the minutes alone.
func (s Source) Account(q Question, now time.Time) (Account, error) {
	a := newAccount(q, now)
	incidents := joiner{from: a.From}
	inSteps := make([]joiner, len(a.Timeline))
	levels := map[harm.Symptom][]harm.Level{}
	busy := map[workload.Owner]Busy{}
	var served servedTally
	err := s.each(now, func(m Minute, pods map[Number]Pod) {
		i := slices.IndexFunc(m.Pods, func(u Use) bool {
			return pods[u.Number].Name == q.Name && pods[u.Number].Namespace == q.Namespace
		})
		if i < 0 {
			return
		}
		use, pod := m.Pods[i], pods[m.Pods[i].Number]
		a.Class = pod.Class
		for _, symptom := range harm.Symptoms() {
			levels[symptom] = append(levels[symptom], use.Levels[symptom])
		}
		if !m.Start.Before(a.To) {
			return
		}
		for _, h := range use.Harms {
			incidents.add(m.Start, pod.Owner, h, pods)
		}
		if m.Start.Before(a.From) {
			return
		}
		step := m.Start.Sub(a.From) / a.StepLength()
		a.Minutes++
		a.Untimed = pod.Untimed
		a.Timeline[step].add(m, use)
		for _, h := range use.Harms {
			h.Usual = incidents.usual(pod.Owner, h)
			inSteps[step].add(m.Start, pod.Owner, h, pods)
		}
		served.add(use.Requests)
		addBusy(busy, m, pods)
	})
	a.Served = served.served()
	for i := range inSteps {
		a.Timeline[i].Worst = Worst(inSteps[i].incidents())
	}
	for symptom, all := range levels {
		a.Usual[symptom] = median(all)
	}
	a.Incidents = incidents.incidents()
	for _, in := range a.Incidents {
		a.Usual[in.Symptom] = in.Usual
	}
	a.Incidents = a.Incidents[max(0, len(a.Incidents)-mostListed):]
	a.Busy = slices.SortedFunc(maps.Values(busy), func(a, b Busy) int { return cmp.Compare(b.size(), a.size()) })
	a.Busy = a.Busy[:min(len(a.Busy), mostBusy)]
	return a, err
}

func newAccount(q Question, now time.Time) Account {
	minuteOf := func(t time.Time) time.Time {
		return now.Add(min(0, max(-Span, t.Sub(now)))).UTC().Truncate(time.Minute)
	}
	a := Account{From: minuteOf(q.From), To: minuteOf(q.To).Add(time.Minute), Usual: map[harm.Symptom]harm.Level{}}
	if now.Sub(q.To) > Span || q.From.After(now) || !a.From.Before(a.To) {
		a.To = a.From
		return a
	}
	for start := a.From; start.Before(a.To); start = start.Add(a.StepLength()) {
		a.Timeline = append(a.Timeline, Step{Start: start, Levels: map[harm.Symptom]harm.Level{}})
	}
	return a
}

// StepLength is a whole number of minutes.
func (a *Account) StepLength() time.Duration {
	minutes := a.To.Sub(a.From) / time.Minute
	return max(1, (minutes+mostSteps-2)/mostSteps) * time.Minute
}

func (step *Step) add(m Minute, use Use) {
	step.Minutes++
	step.CPU = max(step.CPU, use.CPU)
	step.MemoryMiB = max(step.MemoryMiB, use.MemoryMiB)
	step.BatchCPU = max(step.BatchCPU, m.Node.BatchCPU)
	step.WaitP99 = max(step.WaitP99, use.WaitP99)
	if r := use.Requests; r != nil {
		step.PerSecond = max(step.PerSecond, r.PerSecond)
		step.P99 = max(step.P99, r.P99)
		step.HasTarget = step.HasTarget || r.Target != Target{}
		step.MissedTarget = step.MissedTarget || r.Missed
	}
	for symptom, level := range use.Levels {
		step.Levels[symptom] = max(step.Levels[symptom], level)
	}
	for _, h := range use.Harms {
		step.Levels[h.Symptom] = max(step.Levels[h.Symptom], h.Bad.mean())
		step.BadSeconds += h.Bad.Seconds
		step.Limited = step.Limited || h.Limited.Seconds > 0 && !h.Observed
	}
}

func addBusy(busy map[workload.Owner]Busy, m Minute, pods map[Number]Pod) {
	const leastSize = 0.02
	for _, use := range m.Pods {
		pod := pods[use.Number]
		old := busy[pod.Owner]
		most := Busy{pod.Owner, max(old.CPU, use.CPU), max(old.Disk, use.Disk), max(old.Network, use.Network)}
		if pod.Class == api.ClassBatch && most.size() >= leastSize {
			busy[pod.Owner] = most
		}
	}
}

// For returns what someone with rights in only one namespace may read of the account of a pod there.
func (a Account) For(namespace string) Account {
	a.Busy = slices.DeleteFunc(slices.Clone(a.Busy), func(b Busy) bool { return b.Pod.Namespace != namespace })
	a.Timeline = slices.Clone(a.Timeline)
	for i := range a.Timeline {
		step := &a.Timeline[i]
		step.BatchCPU = 0
		if step.Worst != nil {
			step.Worst = new(*step.Worst)
			step.Worst.Suspects = suspectsFor(namespace, step.Worst.Suspects)
		}
	}
	a.Incidents = slices.Clone(a.Incidents)
	for i := range a.Incidents {
		a.Incidents[i].Suspects = suspectsFor(namespace, a.Incidents[i].Suspects)
	}
	return a
}

// suspectsFor puts one empty suspect in the place of all those of other namespaces.
func suspectsFor(namespace string, all []Suspect) (visible []Suspect) {
	for _, suspect := range all {
		if suspect.Pod.Namespace == namespace {
			visible = append(visible, suspect)
		} else if !slices.Contains(visible, Suspect{}) {
			visible = append(visible, Suspect{})
		}
	}
	return visible
}
