package health

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics/harm"
)

// mostWorkloads bounds a summary on a node whose every pod is a workload of its own.
const mostWorkloads = 1000

// Summary is a node's last day, for the fleet's figures.
type Summary struct {
	Minutes int    `json:"minutes"`
	Hours   []Hour `json:"hours,omitempty"`
	// Predicted is the most that lending has expected all but batch work to need.
	Predicted workload.Amount `json:"predicted"`
	// Incidents holds those with the most bad seconds, the ones blamed on batch work first.
	Incidents []Incident    `json:"incidents,omitempty"`
	Workloads []WorkloadUse `json:"workloads,omitempty"`
}

// Hour is one hour of a node.
type Hour struct {
	Start time.Time `json:"start"`
	// Seconds is how much of it was measured. The amounts are means over those.
	Seconds  int            `json:"seconds"`
	CPU      api.Millicores `json:"millicores"`
	BatchCPU api.Millicores `json:"batchMillicores"`
	Lendable api.Millicores `json:"lendableMillicores"`
	Borrowed api.Millicores `json:"borrowedMillicores"`
	// Batch has the batch pods and those that run to completion, by namespace.
	Batch map[string]Demand `json:"batch,omitempty"`
	// ServiceSeconds sums the protected pods' time. BadSeconds is the part of it in which they suffered.
	ServiceSeconds int                `json:"serviceSeconds"`
	BadSeconds     map[harm.Cause]int `json:"badSeconds,omitempty"`
}

// Demand is a mean number of pods, with their requests of either kind.
type Demand struct {
	Pods    float64         `json:"pods"`
	Request workload.Amount `json:"request"`
}

// Plus adds a share of another.
func (d Demand) Plus(other Demand, share float64) Demand {
	return Demand{d.Pods + share*other.Pods, d.Request.Plus(other.Request.Times(share))}
}

// WorkloadUse covers a workload's pods on one node.
type WorkloadUse struct {
	Namespace string        `json:"namespace"`
	Name      workload.Name `json:"name"`
	// Minutes counts those in which it had a pod.
	Minutes int `json:"minutes"`
	// Request is that of its latest pod.
	Request workload.Amount `json:"request"`
	// Mean is one pod's. High has the 95th percentile of a pod's minutes for CPU, and the peak for memory.
	Mean workload.Amount `json:"mean"`
	High workload.Amount `json:"high"`
	// Served is nil if none of its requests were timed.
	Served *Served `json:"served,omitempty"`
}

type workloadMinutes struct {
	WorkloadUse
	cpu       []float32
	memorySum api.Bytes
	served    servedTally
	last      time.Time
}

// Summary sums up the history.
func (s Source) Summary(now time.Time) (Summary, error) { return s.summary(now, "") }

// SummaryFor has only a namespace's own workloads and incidents.
func (s Source) SummaryFor(namespace string, now time.Time) (Summary, error) {
	summary, err := s.summary(now, namespace)
	for i := range summary.Incidents {
		summary.Incidents[i].Suspects = suspectsFor(namespace, summary.Incidents[i].Suspects)
	}
	return Summary{Incidents: summary.Incidents, Workloads: summary.Workloads}, err
}

func (s Source) summary(now time.Time, namespace string) (Summary, error) {
	var summary Summary
	var incidents joiner
	workloads := map[types.NamespacedName]*workloadMinutes{}
	var last time.Time
	err := s.each(now, func(m Minute, pods map[Number]Pod) {
		if !m.Start.Equal(last) {
			summary.Minutes++
			last = m.Start
		}
		summary.Predicted = summary.Predicted.Max(m.Node.Predicted)
		summary.hourOf(m.Start).add(m, pods)
		for _, use := range m.Pods {
			pod := pods[use.Number]
			if namespace != "" && pod.Namespace != namespace {
				continue
			}
			addWorkload(workloads, m.Start, pod, use)
			for _, h := range use.Harms {
				incidents.add(m.Start, pod.Owner, h, pods)
			}
		}
	})
	summary.Incidents = incidents.incidents()
	slices.SortStableFunc(summary.Incidents, WorstFirst)
	summary.Incidents = summary.Incidents[:min(len(summary.Incidents), mostListed)]
	for w := range maps.Values(workloads) {
		summary.Workloads = append(summary.Workloads, w.finish())
	}
	slices.SortFunc(summary.Workloads, func(a, b WorkloadUse) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	return summary, err
}

// WorstFirst orders incidents by the seconds that are blamed on batch work, and then by all their bad seconds.
func WorstFirst(a, b Incident) int {
	return cmp.Or(cmp.Compare(b.Causes[harm.Batch], a.Causes[harm.Batch]), cmp.Compare(b.Seconds, a.Seconds))
}

// Worst is the first incident by WorstFirst, or nil.
func Worst(all []Incident) *Incident {
	if len(all) == 0 {
		return nil
	}
	return new(slices.MinFunc(all, WorstFirst))
}

func (s *Summary) hourOf(minute time.Time) *Hour {
	start := minute.Truncate(time.Hour)
	if len(s.Hours) == 0 || !s.Hours[len(s.Hours)-1].Start.Equal(start) {
		s.Hours = append(s.Hours, Hour{Start: start, BadSeconds: map[harm.Cause]int{}, Batch: map[string]Demand{}})
	}
	return &s.Hours[len(s.Hours)-1]
}

func (h *Hour) add(m Minute, pods map[Number]Pod) {
	share := float64(m.Seconds) / float64(max(1, h.Seconds+m.Seconds))
	for namespace, d := range h.Batch {
		h.Batch[namespace] = Demand{}.Plus(d, 1-share)
	}
	for _, use := range m.Pods {
		pod := pods[use.Number]
		if pod.Workload.IsJob() || pod.RunsToCompletion || pod.Class == api.ClassBatch {
			h.Batch[pod.Namespace] = h.Batch[pod.Namespace].Plus(Demand{1, pod.Request}, share)
		}
		if pod.Class != api.ClassBatch {
			h.ServiceSeconds += m.Seconds
		}
		h.addBadSeconds(use.Harms)
	}
	h.Seconds += m.Seconds
	average := func(mean *api.Millicores, minute api.Millicores) {
		*mean += (minute - *mean) * api.Millicores(m.Seconds) / api.Millicores(h.Seconds)
	}
	average(&h.CPU, m.Node.CPU)
	average(&h.BatchCPU, m.Node.BatchCPU)
	average(&h.Lendable, m.Node.Lendable.CPU)
	average(&h.Borrowed, m.Node.Borrowed.CPU)
}

// addBadSeconds counts only a pod's worst symptom, since they overlap in time.
func (h *Hour) addBadSeconds(harms []Harm) {
	seconds := map[harm.Symptom]int{}
	var worst harm.Symptom
	for _, one := range harms {
		seconds[one.Symptom] += one.Bad.Seconds
		if seconds[one.Symptom] > seconds[worst] {
			worst = one.Symptom
		}
	}
	for _, one := range harms {
		for cause, bad := range one.Causes {
			if one.Symptom == worst {
				h.BadSeconds[cause] += bad
			}
		}
	}
}

func addWorkload(all map[types.NamespacedName]*workloadMinutes, minute time.Time, pod Pod, use Use) {
	key := types.NamespacedName{Namespace: pod.Namespace, Name: string(pod.Workload)}
	w := all[key]
	if w == nil {
		if len(all) == mostWorkloads {
			return
		}
		w = &workloadMinutes{WorkloadUse: WorkloadUse{Namespace: pod.Namespace, Name: pod.Workload}}
		all[key] = w
	}
	if !minute.Equal(w.last) {
		w.Minutes++
		w.last = minute
	}
	memory := api.Bytes(use.MemoryMiB << 20)
	w.Request = pod.Request
	w.cpu = append(w.cpu, float32(use.CPU))
	w.memorySum += memory
	w.served.add(use.Requests)
	w.High.Memory = max(w.High.Memory, memory)
}

func (w *workloadMinutes) finish() WorkloadUse {
	slices.Sort(w.cpu)
	var sum api.Millicores
	for _, cpu := range w.cpu {
		sum += api.Millicores(cpu)
	}
	count := len(w.cpu)
	w.Mean = workload.Amount{CPU: round(sum / api.Millicores(count)), Memory: w.memorySum / api.Bytes(count)}
	w.High.CPU = api.Millicores(w.cpu[(count*95+99)/100-1])
	w.Served = w.served.served()
	return w.WorkloadUse
}
