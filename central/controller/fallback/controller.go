// Package fallback finds ordinary capacity for a borrower that has waited too long for lent capacity. It first gets a
// placeholder scheduled, which shows that there is room, charges the team's quota, and is what an autoscaler sees.
// A Job's pods are then replaced by ordinary ones. Any other pod is lent its placeholder's room.
// See docs/jobs/fallback.md.
package fallback

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/central/controller/work"
	"github.com/headroom-dev/headroom/internal/borrow"
	"github.com/headroom-dev/headroom/internal/decisions"
	"github.com/headroom-dev/headroom/internal/workload"
)

const (
	// resync is how soon a change to a Namespace's annotation reaches the pods that already wait.
	resync = 30 * time.Second
	// remembered is how long the controller keeps what it has learned of a pod or a Job.
	remembered = time.Hour
)

type controller struct {
	work.Cluster
	// Jobs have a queue of their own, so that thousands of their pods do not hold up a build's.
	jobQueue, podQueue work.Queue[group]

	pods, placeholders, jobs, namespaces, classes, evictions cache.SharedIndexInformer

	nodes corelisters.NodeLister

	// A restart loses these, which only makes a pod fall back sooner or later than it should.
	ungatedAt   memory[types.UID, time.Time]
	failedNodes memory[types.UID, []string]
	fellBack    memory[group, bool]
	evicted     memory[inNamespace, evictions]
	told        memory[topic, string]
	refusals    memory[size, string]
}

// New has informers of its own, since it needs only the batch pods and the placeholders.
func New(ctx context.Context, cluster work.Cluster, registry prometheus.Registerer) (work.Controller, error) {
	c := &controller{
		Cluster:  cluster,
		jobQueue: work.NewQueue[group](ctx, "fallback"), podQueue: work.NewQueue[group](ctx, "fallback"),
		nodes: cluster.Informers.Core().V1().Nodes().Lister(),

		ungatedAt:   newMemory[types.UID, time.Time](remembered),
		failedNodes: newMemory[types.UID, []string](remembered),
		fellBack:    newMemory[group, bool](remembered),
		evicted:     newMemory[inNamespace, evictions](evictionsRemembered),
		told:        newMemory[topic, string](remembered / 2),
		refusals:    newMemory[size, string](refusalLasts),
	}
	return func(ctx context.Context) {
		var synced []cache.InformerSynced
		for _, informer := range []cache.SharedIndexInformer{
			c.pods, c.placeholders, c.jobs, c.namespaces, c.classes, c.evictions,
		} {
			go informer.RunWithContext(ctx)
			synced = append(synced, informer.HasSynced)
		}
		if !cache.WaitForCacheSync(ctx.Done(), synced...) {
			return
		}
		registerPending(registry, c.pods.GetStore())
		var running sync.WaitGroup
		running.Go(func() { c.showAlive(ctx) })
		running.Go(func() { c.jobQueue.Run(ctx, c.sync) })
		c.podQueue.Run(ctx, c.sync)
		running.Wait()
	}, c.watch()
}

func (c *controller) watch() error {
	inform := func(
		client cache.Getter, resource string, kind runtime.Object, labels, fields string,
	) cache.SharedIndexInformer {
		listWatch := cache.NewFilteredListWatchFromClient(client, resource, metav1.NamespaceAll,
			func(options *metav1.ListOptions) {
				options.LabelSelector = labels
				options.FieldSelector = fields
			})
		return cache.NewSharedIndexInformer(listWatch, kind, resync, cache.Indexers{byGroup: indexByGroup})
	}
	core := c.Client.CoreV1().RESTClient()
	c.namespaces = inform(core, "namespaces", &corev1.Namespace{}, "", "")
	c.jobs = inform(c.Client.BatchV1().RESTClient(), "jobs", &batchv1.Job{}, "", "")
	c.pods = inform(core, "pods", &corev1.Pod{},
		api.ClassKey+"="+string(api.ClassBatch), "status.phase!=Succeeded,status.phase!=Failed")
	c.placeholders = inform(core, "pods", &corev1.Pod{}, workload.PlaceholderLabel, "")
	c.classes = inform(c.Client.SchedulingV1().RESTClient(), "priorityclasses", &schedulingv1.PriorityClass{},
		"", "metadata.name="+borrow.PriorityClass)
	c.evictions = inform(core, "events", &corev1.Event{}, "", "source=headroom-agent,reason="+decisions.ReasonEvicted)

	handler := work.Handler(func(before, after *corev1.Pod) {
		c.noteUngating(before, after)
		c.countWait(before, after)
		c.enqueue(before, after)
	})
	_, podsErr := c.pods.AddEventHandler(handler)
	_, placeholdersErr := c.placeholders.AddEventHandler(work.Touched(func(pod *corev1.Pod) { c.enqueue(pod) }))
	_, jobsErr := c.jobs.AddEventHandler(work.Touched(func(job *batchv1.Job) { c.jobQueue.Add(group{job.UID, true}) }))
	_, classErr := c.classes.AddEventHandler(work.Touched(func(class *schedulingv1.PriorityClass) {
		for _, job := range listedJobs(class) {
			c.jobQueue.Add(group{job, true})
		}
	}))
	_, evictionsErr := c.evictions.AddEventHandler(work.Handler(c.noteEviction))
	return errors.Join(evictionsErr, podsErr, placeholdersErr, jobsErr, classErr,
		c.pods.SetTransform(trim), c.placeholders.SetTransform(trim), c.jobs.SetTransform(trim))
}

func (c *controller) enqueue(pods ...*corev1.Pod) {
	for _, pod := range pods {
		if pod != nil {
			c.syncAfter(groupOf(pod), 0)
		}
	}
}

func (c *controller) syncAfter(g group, wait time.Duration) {
	if g.isJob {
		c.jobQueue.AddAfter(g, wait)
	} else {
		c.podQueue.AddAfter(g, wait)
	}
}

// sync takes a group one step on.
func (c *controller) sync(ctx context.Context, g group) error {
	s := state{group: g, placeholders: map[types.UID]*corev1.Pod{}}
	s.borrowers = slices.DeleteFunc(ofGroup[corev1.Pod](c.pods, g), func(pod *corev1.Pod) bool {
		return !borrow.IsBorrower(pod) || pod.DeletionTimestamp != nil && pod.Spec.NodeName == ""
	})
	for _, placeholder := range ofGroup[corev1.Pod](c.placeholders, g) {
		s.placeholders[types.UID(placeholder.Labels[workload.PlaceholderLabel])] = placeholder
	}
	if jobs := ofGroup[batchv1.Job](c.jobs, g); len(jobs) > 0 {
		s.job = jobs[0]
	}
	problems := []error{c.deleteUnneeded(ctx, s)}
	if g.isJob && (s.job == nil || !borrow.Converted(&s.job.Spec.Template)) {
		return errors.Join(append(problems, c.syncJob(ctx, s))...)
	}
	for _, pod := range s.borrowers {
		problems = append(problems, c.holdRoom(ctx, s, pod))
	}
	return errors.Join(problems...)
}
