package doctor

import (
	"context"
	"errors"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/cli/remote"
	"github.com/headroom-dev/headroom/internal/borrow"
	"github.com/headroom-dev/headroom/internal/kueue"
)

func (b borrowing) kueue(ctx context.Context) []Check {
	if len(b.labelled) == 0 {
		return nil
	}
	queues, queuesErr := remote.List[kueue.ClusterQueue](ctx, b.cluster, kueue.Resource("clusterqueues"), "")
	flavors, flavorsErr := remote.List[kueue.Flavor](ctx, b.cluster, kueue.Resource("resourceflavors"), "")
	if err := errors.Join(queuesErr, flavorsErr); apierrors.IsNotFound(err) {
		return nil
	} else if err != nil {
		return unread("Kueue", err)
	}
	checks, lentQueues := queueChecks(queues, flavors)
	if b.cluster.RunsController(ctx, "kueue") {
		return append(checks, b.kueueConfig(ctx)...)
	}
	return append(checks, ifAny(lentQueues, Check{
		Name: "Kueue", Result: Failed, Found: "nothing keeps the lent quota at the nodes' offers in",
		Fix: "set the chart's borrow.kueue",
	})...)
}

func queueChecks(queues []kueue.ClusterQueue, flavors []kueue.Flavor) (checks []Check, lentQueues []string) {
	byName := map[string]kueue.Flavor{}
	for _, flavor := range flavors {
		byName[flavor.Name] = flavor
	}
	isLent := func(f kueue.FlavorQuotas) bool { return byName[f.Name].IsLent() }
	isUnmarked := func(f kueue.FlavorQuotas) bool {
		return !isLent(f) && !slices.ContainsFunc(byName[f.Name].Spec.Tolerations, borrow.IsOrdinaryToleration)
	}
	var late, unmarked []string
	for _, queue := range queues {
		for _, group := range queue.Spec.ResourceGroups {
			if !slices.Contains(group.CoveredResources, corev1.ResourceCPU) {
				continue
			}
			first := slices.IndexFunc(group.Flavors, isLent)
			if first >= 0 {
				lentQueues = append(lentQueues, queue.Name)
			}
			if first > 0 {
				late = append(late, queue.Name)
			}
			if slices.ContainsFunc(group.Flavors, isUnmarked) {
				unmarked = append(unmarked, queue.Name)
			}
		}
	}
	return slices.Concat(
		ifAny(lentQueues, Check{Name: "Kueue", Result: OK, Found: "these ClusterQueues have a lent flavor"}),
		ifAny(late, Check{
			Name: "Kueue", Result: Limited, Found: "ordinary capacity is used first in",
			Fix: "list the lent flavor first",
		}),
		ifAny(unmarked, Check{
			Name: "Kueue", Result: Limited,
			Found: "a Job that is charged for ordinary capacity borrows all the same in",
			Fix:   "give each flavor the label " + kueue.LentLabel + ", or the toleration " + borrow.OrdinaryToleration,
		}),
	), lentQueues
}

// kueueConfig looks only where Kueue's own manifests put it.
func (b borrowing) kueueConfig(ctx context.Context) []Check {
	config, err := b.cluster.CoreV1().ConfigMaps("kueue-system").Get(ctx, "kueue-manager-config", metav1.GetOptions{})
	if err != nil {
		return []Check{{Name: "Kueue", Result: Limited, Found: "its transformations were not checked: " + err.Error()}}
	}
	text := config.Data["controller_manager_config.yaml"]
	if strings.Contains(text, api.BatchCPU) && strings.Contains(text, api.BatchMemory) {
		return nil
	}
	return []Check{{
		Name: "Kueue", Result: Failed, Needs: "resources.transformations for the lent resources",
		Found: "it would never admit a plain pod that borrows", Fix: "see docs/jobs/kueue.md",
	}}
}
