package cli

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/headroom-dev/headroom/cli/remote"
	"github.com/headroom-dev/headroom/metrics/health"
)

// reportServices is how many workloads' latencies the page lists.
const reportServices = 50

type pageService struct {
	Name string
	*health.Served
}

// addServices lists the workloads that met their targets least, and then the busiest.
func (p *page) addServices(histories map[string]health.Summary) {
	var all []pageService
	onNodes := map[string][]health.Served{}
	for _, node := range slices.Sorted(maps.Keys(histories)) {
		for _, w := range histories[node].Workloads {
			if name := w.Namespace + "/" + string(w.Name); w.Served != nil {
				onNodes[name] = append(onNodes[name], *w.Served)
			}
		}
	}
	for name, served := range onNodes {
		s := pageService{name, health.Merge(served)}
		all = append(all, s)
		if s.TargetMinutes > 0 {
			p.Targets++
		}
		if s.TargetMinutes > 0 && 100*s.MetMinutes >= 95*s.TargetMinutes {
			p.TargetsMet++
		}
	}
	missed := func(s pageService) int { return s.TargetMinutes - s.MetMinutes }
	slices.SortFunc(all, func(a, b pageService) int {
		return cmp.Or(missed(b)-missed(a), cmp.Compare(b.PerSecond, a.PerSecond), cmp.Compare(a.Name, b.Name))
	})
	p.Services = all[:min(len(all), reportServices)]
}

// gatherForOwner makes the page for a caller who has rights in only one namespace.
func gatherForOwner(ctx context.Context, c *remote.Cluster, namespace string) (*page, error) {
	nodes := sets.New[string]()
	err := remote.Each(ctx, c.CoreV1().Pods(namespace).List, metav1.ListOptions{}, func(pod *corev1.Pod) {
		if pod.Status.Phase == corev1.PodRunning {
			nodes.Insert(pod.Spec.NodeName)
		}
	})
	if err != nil {
		return nil, err
	}
	p := &page{Made: time.Now().UTC(), Namespace: namespace}
	histories := map[string]health.Summary{}
	for _, reply := range c.AskAsOwner(ctx, namespace, nodes, health.Span) {
		histories[reply.Node] = reply.Answer.Summary
		if reply.Err != nil {
			p.Warnings = append(p.Warnings, fmt.Sprintf("The node %s is left out: %v", reply.Node, reply.Err))
		}
	}
	p.addServices(histories)
	p.Incidents = incidentsOf(histories)
	return p, nil
}
