package gang

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/headroom-dev/headroom/central/jobs"
	"github.com/headroom-dev/headroom/central/jobs/podgroup"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
)

// stuckCheck is how often a stuck gang is looked at, so that a recovery restarts its time.
const stuckCheck = 5 * time.Second

// isStuck reports whether a gang has asked to be evicted in the state that it is in. One with too few pods to reach its
// minimum is being scaled down or is ending, so it is left alone.
func (g *gang) isStuck() bool { return g.isBroken() && g.EvictAfter > 0 && len(g.pending) >= g.need() }

// syncStuck evicts a gang that has been stuck for as long as its owner allows. Only a scheduling cycle puts a gang on
// the queue, so this runs only on the leader.
func (p *Plugin) syncStuck(ctx context.Context, name cache.ObjectName) error {
	g := p.gather(name)
	since := cmp.Or(p.stuckSince[name], time.Now())
	delete(p.stuckSince, name)
	if !g.isStuck() {
		return nil
	}
	if wait := time.Until(since.Add(g.EvictAfter)); wait > 0 {
		p.stuckSince[name] = since
		p.stuck.AddAfter(name, min(wait, stuckCheck))
		return nil
	}
	return p.evict(ctx, g)
}

// tightBudget returns a disruption budget that would not let all of the pods go, or nil. A dry run spends none of a
// budget, so each pod's would pass.
func (p *Plugin) tightBudget(pods []*corev1.Pod) *policyv1.PodDisruptionBudget {
	budgets, _ := p.budgets.PodDisruptionBudgets(pods[0].Namespace).List(labels.Everything())
	for _, budget := range budgets {
		left := budget.Status.DisruptionsAllowed
		for _, pod := range pods {
			if jobs.Covers(budget, pod) && jobs.Has(pod, corev1.PodReady) {
				left--
			}
		}
		if left < 0 {
			return budget
		}
	}
	return nil
}

// evict evicts all of the placed members, or none if one of them cannot be.
func (p *Plugin) evict(ctx context.Context, g *gang) error {
	warn := func(pod *corev1.Pod, reason, outcome string) {
		p.handle.EventRecorder().Eventf(pod, nil, corev1.EventTypeWarning, reason, "Evicting",
			"gang %s has had %d of its minimum of %d placed for %v, and the rest cannot be. %s",
			g.name.Name, len(g.placed), g.Minimum, g.EvictAfter, outcome)
	}
	evict := func(pod *corev1.Pod, dryRun ...string) error {
		sameUID := metav1.NewUIDPreconditions(string(pod.UID))
		err := p.client.CoreV1().Pods(pod.Namespace).EvictV1(ctx, &policyv1.Eviction{
			ObjectMeta:    metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name},
			DeleteOptions: &metav1.DeleteOptions{Preconditions: sameUID, DryRun: dryRun},
		})
		if err != nil && !apierrors.IsNotFound(err) {
			warn(pod, "GangStuck", fmt.Sprint("The API server refuses to evict this pod: ", err))
			return err
		}
		return nil
	}
	if budget := p.tightBudget(g.placed); budget != nil {
		warn(g.placed[0], "GangStuck",
			"It keeps its room, since the disruption budget "+budget.Name+" would not let all go")
		return nil
	}
	for _, pod := range g.placed {
		if podgroup.OwnerOf(pod) == "" {
			warn(pod, "GangStuck", "It keeps its room, since no controller would make this pod again")
			return nil
		}
		if err := evict(pod, metav1.DryRunAll); err != nil {
			return err
		}
	}
	// A shutdown must not stop this half-way.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), evictionTime)
	defer cancel()
	p.plans.markEvicting(g.placed...)
	for i, pod := range g.placed {
		if err := evict(pod); err != nil {
			p.plans.unmarkEvicting(g.placed[i:]...)
			p.retry(g.name)
			return err
		}
		warn(pod, "GangTimedOut", "Its members are evicted, to start again together")
	}
	return nil
}
