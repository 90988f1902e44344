// Package gangstatus writes the PodGroups' status, and warns the members that no scheduler looks at.
package gangstatus

import (
	"context"
	"errors"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/headroom-dev/headroom/central/controller/work"
	"github.com/headroom-dev/headroom/central/jobs/apis/sigs"
	"github.com/headroom-dev/headroom/central/jobs/kinds"
	"github.com/headroom-dev/headroom/central/jobs/podgroup"
)

// unseenAfter is how long another scheduler may take to look at a member.
const unseenAfter = 15 * time.Second

type controller struct {
	work.Cluster
	queue      work.Queue[cache.ObjectName]
	groups     *kinds.Kind[sigs.PodGroupSpec, sigs.PodGroupStatus]
	pods, jobs cache.Indexer
}

// New returns once it has every PodGroup.
func New(ctx context.Context, cluster work.Cluster) (work.Controller, error) {
	pods := cluster.Informers.Core().V1().Pods().Informer()
	jobs := cluster.Informers.Batch().V1().Jobs().Informer()
	c := &controller{
		Cluster: cluster, queue: work.NewQueue[cache.ObjectName](ctx, "gang"),
		pods: pods.GetIndexer(), jobs: jobs.GetIndexer(),
	}
	_, podsErr := pods.AddEventHandler(work.Touched(func(pod *corev1.Pod) { c.enqueue(podgroup.NameOf(pod)) }))
	_, jobsErr := jobs.AddEventHandler(work.Touched(func(job *batchv1.Job) { c.enqueue(podgroup.NameOf(job)) }))
	changed := func(name cache.ObjectName, _ bool) { c.enqueue(name) }
	groups, err := kinds.Watch[sigs.PodGroupSpec, sigs.PodGroupStatus](
		ctx, c.Config, sigs.Resource("podgroups"), changed)
	c.groups = groups
	err = errors.Join(err, podsErr, jobsErr,
		pods.AddIndexers(podgroup.Indexers()), jobs.AddIndexers(podgroup.Indexers()))
	return func(ctx context.Context) { c.queue.Run(ctx, c.sync) }, err
}

func (c *controller) enqueue(name cache.ObjectName) {
	if name.Name != "" {
		c.queue.AddAfter(name, work.Pause)
	}
}

func (c *controller) sync(ctx context.Context, name cache.ObjectName) error {
	members := podgroup.Count(
		work.ByIndex[corev1.Pod](c.pods, podgroup.Index, name.String()),
		work.ByIndex[batchv1.Job](c.jobs, podgroup.Index, name.String()),
	)
	if len(members.Live) > 0 && !slices.ContainsFunc(members.Live, c.isOurs) {
		c.warnIfUnseen(name, members.Live)
		return nil
	}
	group := c.groups.Get(name)
	if group == nil {
		return nil
	}
	spec, problem := podgroup.ReadSpec(name, group, members.Live)
	status := statusOf(members, spec.Minimum, problem, group.Status)
	status.Conditions = kinds.Validity(&group.ObjectMeta, group.Status.Conditions, problem, time.Now())
	return c.groups.SetStatus(ctx, group, status)
}

func (c *controller) isOurs(pod *corev1.Pod) bool {
	return slices.Contains(c.SchedulerNames, pod.Spec.SchedulerName)
}

// warnIfUnseen is for operators such as KubeRay, which give their pods a scheduler's name of their own choice.
func (c *controller) warnIfUnseen(name cache.ObjectName, members []*corev1.Pod) {
	seen := func(pod *corev1.Pod) bool { return pod.Spec.NodeName != "" || len(pod.Status.Conditions) > 0 }
	if slices.ContainsFunc(members, seen) {
		return
	}
	for _, pod := range members {
		if wait := time.Until(pod.CreationTimestamp.Add(unseenAfter)); wait > 0 {
			c.queue.AddAfter(name, wait)
			continue
		}
		c.Events.Eventf(pod, corev1.EventTypeWarning, "NoScheduler",
			"no scheduler named %s has looked at this pod; for Headroom's to place it, "+
				"add that name to the chart's scheduler.extraNames", pod.Spec.SchedulerName)
	}
}

func statusOf(m podgroup.Members, minimum int, problem error, last sigs.PodGroupStatus) sigs.PodGroupStatus {
	s := sigs.PodGroupStatus{Phase: sigs.PhasePending, Succeeded: int32(m.Succeeded), Failed: int32(m.Failed)}
	bound := false
	for _, pod := range m.Live {
		bound = bound || pod.Spec.NodeName != ""
		if pod.Status.Phase == corev1.PodRunning {
			s.Running++
		}
	}
	ended := last.Phase == sigs.PhaseFinished || last.Phase == sigs.PhaseFailed
	switch live := len(m.Live); {
	case live == 0 && ended && s.Succeeded <= last.Succeeded && s.Failed <= last.Failed:
		// A final status is kept after the pods are deleted.
		return last
	case problem != nil:
	case live == 0 && m.Succeeded >= minimum:
		s.Phase = sigs.PhaseFinished
	case live == 0 && m.Failed+m.Abandoned > 0:
		s.Phase = sigs.PhaseFailed
	case s.Running > 0 && int(s.Running)+m.Done() >= minimum:
		s.Phase = sigs.PhaseRunning
	case bound:
		s.Phase = sigs.PhaseScheduling
	}
	return s
}
