package savings

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics/health"
)

// addBusiestHour adds the pods that batch work had beyond today's in the hour in which it requested the most CPU,
// since a node can go only if that hour does not need it.
func (m *model) addBusiestHour(fleet *Fleet) {
	hour, peak := busiestHour(fleet.Histories)
	type running struct {
		cpu   api.Millicores
		model *pod
	}
	now := map[string]running{}
	var total api.Millicores
	for _, n := range m.nodes {
		for _, p := range n.pods {
			if p.role == batch || p.role == borrower || p.isBatch {
				now[p.namespace] = running{now[p.namespace].cpu + p.amount().CPU, p}
				total += p.amount().CPU
			}
		}
	}
	then, ranOn := m.demandIn(hour, fleet.Histories)
	var growth api.Millicores
	for namespace, d := range then {
		growth += max(0, d.Request.CPU-now[namespace].cpu)
	}
	for _, namespace := range slices.Sorted(maps.Keys(then)) {
		d := then[namespace]
		size := d.Request.Times(1 / d.Pods)
		// A namespace that ran less in that hour keeps today's pods, so the others add that much less.
		more := max(0, d.Request.CPU-now[namespace].cpu) * max(0, peak-total) / max(1, growth)
		like := cmp.Or(now[namespace].model, likeOneOn(ranOn[namespace], fleet.Namespaces[namespace]))
		if like.role != batch && like.role != borrower {
			continue
		}
		for range int(math.Round(float64(more / max(1, size.CPU)))) {
			m.addPast(like, namespace, size, ranOn[namespace])
			m.busiestHour = hour
		}
	}
}

func busiestHour(histories map[string]health.Summary) (start time.Time, peak api.Millicores) {
	byHour := map[int64]api.Millicores{}
	for _, history := range histories {
		for _, hour := range history.Hours {
			for _, d := range hour.Batch {
				byHour[hour.Start.Unix()] += d.Request.CPU
			}
		}
	}
	for _, hour := range slices.Sorted(maps.Keys(byHour)) {
		if byHour[hour] >= peak {
			start = time.Unix(hour, 0)
			peak = byHour[hour]
		}
	}
	return start, peak
}

// demandIn also gives a node on which each namespace ran.
func (m *model) demandIn(
	start time.Time, histories map[string]health.Summary,
) (all map[string]health.Demand, ranOn map[string]*node) {
	all = map[string]health.Demand{}
	ranOn = map[string]*node{}
	for _, n := range m.nodes {
		for _, hour := range histories[n.Name].Hours {
			for namespace, d := range hour.Batch {
				if hour.Start.Unix() == start.Unix() && d.Pods > 0 {
					all[namespace] = all[namespace].Plus(d, 1)
					ranOn[namespace] = n
				}
			}
		}
	}
	return all, ranOn
}

// likeOneOn stands for the pods of a namespace that runs none now. All that is known is that they tolerated a node.
func likeOneOn(n *node, namespace *corev1.Namespace) *pod {
	p := &pod{listedPod: &listedPod{rules: new(rules)}, role: batch}
	for _, taint := range n.Spec.Taints {
		p.rules.Tolerations = append(p.rules.Tolerations,
			corev1.Toleration{Key: taint.Key, Operator: corev1.TolerationOpExists})
	}
	if borrowsAlready(namespace) {
		p.role = borrower
	}
	return p
}

func borrowsAlready(namespace *corev1.Namespace) bool {
	return namespace != nil && namespace.Labels[api.BorrowKey] == "true"
}

func (m *model) addPast(like *pod, namespace string, size workload.Amount, on *node) {
	p := &pod{listedPod: &listedPod{namespace: namespace, rules: like.rules}, role: like.role, home: on}
	if p.role == borrower {
		p.borrowed = size
	} else {
		p.request = size
	}
	m.past = append(m.past, p)
}
