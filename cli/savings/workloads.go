package savings

import (
	"cmp"
	"math"
	"slices"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics/health"
)

// margin is what a suggested request leaves above the measured use.
const margin = 1.15

// Workload compares a workload's requests with its use. The amounts are those of one pod.
type Workload struct {
	Namespace string        `json:"namespace"`
	Name      workload.Name `json:"name"`
	// Pods counts those that run now. It is zero for a Job that has ended.
	Pods    int             `json:"pods"`
	Request workload.Amount `json:"request"`
	// High has the highest of its nodes' 95th percentiles for CPU, and the peak for memory.
	High      workload.Amount `json:"high"`
	Suggested workload.Amount `json:"suggested"`
	// Minutes is its longest history on one node. If that is zero, High is only its use of the last few seconds.
	Minutes int `json:"minutes"`
}

func (w Workload) excess() api.Millicores {
	return api.Millicores(w.Pods) * (w.Request.CPU - w.Suggested.CPU)
}

func (m *model) workloads(histories map[string]health.Summary) (all []Workload) {
	type key struct {
		namespace string
		name      workload.Name
	}
	found := map[key]Workload{}
	for _, history := range histories {
		for _, use := range history.Workloads {
			w := found[key{use.Namespace, use.Name}]
			w.Request = w.Request.Max(use.Request)
			w.High = w.High.Max(use.High)
			w.Minutes = max(w.Minutes, use.Minutes)
			found[key{use.Namespace, use.Name}] = w
		}
	}
	for _, n := range m.nodes {
		for _, p := range n.pods {
			w, known := found[key{p.namespace, p.workload}]
			if _, measured := n.Report.Pods[p.uid]; !measured && !known {
				continue
			}
			if w.Pods == 0 {
				w.Request = workload.Amount{}
			}
			w.Pods++
			w.Request = w.Request.Max(p.request).Max(p.borrowed)
			w.High = w.High.Max(p.use)
			found[key{p.namespace, p.workload}] = w
		}
	}
	for k, w := range found {
		w.Namespace = k.namespace
		w.Name = k.name
		w.Suggested = suggest(w.High)
		all = append(all, w)
	}
	slices.SortFunc(all, func(a, b Workload) int {
		runningFirst := cmp.Compare(min(b.Pods, 1), min(a.Pods, 1))
		byExcess := cmp.Compare(b.excess(), a.excess())
		return cmp.Or(runningFirst, byExcess, cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	return all
}

// suggest rounds up to amounts that people would write.
func suggest(high workload.Amount) workload.Amount {
	const cpuStep, memoryStep = 10, 16 << 20
	roundUp := func(amount, step float64) float64 { return step * max(1, math.Ceil(margin*amount/step)) }
	return workload.Amount{
		CPU:    api.Millicores(roundUp(float64(high.CPU), cpuStep)),
		Memory: api.Bytes(roundUp(float64(high.Memory), memoryStep)),
	}
}
