// Package fallback moves a Job that has waited for lent capacity onto ordinary capacity. See docs/jobs/borrowing.md.
package fallback

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"time"

	"github.com/headroom-dev/headroom/central/controller/work"

	"github.com/prometheus/client_golang/prometheus"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/borrow"
)

const (
	// byJob indexes Jobs and their pods by the Job's UID, which is also what the queue holds.
	byJob = "job"
	// resync is how soon a change to a Namespace's annotation reaches the pods that already wait.
	resync = 30 * time.Second
)

type controller struct {
	client kubernetes.Interface
	events record.EventRecorder
	log    *slog.Logger
	queue  work.Queue[types.UID]

	pods, jobs, namespaces, classes cache.SharedIndexInformer
}

// New has informers of its own, since it needs only the batch pods.
func New(ctx context.Context, cluster work.Cluster, registry prometheus.Registerer) (work.Controller, error) {
	c := &controller{
		client: cluster.Client,
		events: cluster.Events,
		log:    slog.Default(),
		queue:  work.NewQueue[types.UID](ctx, "fallback"),
	}
	return func(ctx context.Context) {
		var synced []cache.InformerSynced
		for _, informer := range []cache.SharedIndexInformer{c.pods, c.jobs, c.namespaces, c.classes} {
			go informer.RunWithContext(ctx)
			synced = append(synced, informer.HasSynced)
		}
		if cache.WaitForCacheSync(ctx.Done(), synced...) {
			c.log.Info("watching Jobs")
			registerPending(registry, c.pods.GetStore())
			c.queue.Run(ctx, c.sync)
		}
	}, c.watch()
}

func (c *controller) watch() error {
	inform := func(
		client cache.Getter, resource string, kind runtime.Object, narrow func(*metav1.ListOptions),
	) cache.SharedIndexInformer {
		listWatch := cache.NewFilteredListWatchFromClient(client, resource, metav1.NamespaceAll, narrow)
		return cache.NewSharedIndexInformer(listWatch, kind, resync, cache.Indexers{byJob: indexByJob})
	}
	all := func(*metav1.ListOptions) {}
	core := c.client.CoreV1().RESTClient()
	c.namespaces = inform(core, "namespaces", &corev1.Namespace{}, all)
	c.jobs = inform(c.client.BatchV1().RESTClient(), "jobs", &batchv1.Job{}, all)
	c.pods = inform(core, "pods", &corev1.Pod{}, func(options *metav1.ListOptions) {
		options.LabelSelector = api.ClassKey + "=" + string(api.ClassBatch)
		options.FieldSelector = "status.phase!=Succeeded,status.phase!=Failed"
	})
	scheduling := c.client.SchedulingV1().RESTClient()
	c.classes = inform(scheduling, "priorityclasses", &schedulingv1.PriorityClass{}, func(options *metav1.ListOptions) {
		options.FieldSelector = "metadata.name=" + borrow.PriorityClass
	})

	enqueue := func(object any) {
		for _, job := range jobsOf(object) {
			c.queue.Add(types.UID(job))
		}
	}
	handler := cache.ResourceEventHandlerFuncs{
		AddFunc:    enqueue,
		UpdateFunc: func(_, object any) { enqueue(object) },
		DeleteFunc: enqueue,
	}
	var problems []error
	for _, informer := range []cache.SharedIndexInformer{c.pods, c.jobs, c.classes} {
		_, err := informer.AddEventHandler(handler)
		problems = append(problems, err, informer.SetTransform(trim))
	}
	return errors.Join(problems...)
}

func indexByJob(object any) ([]string, error) { return jobsOf(object), nil }

// jobsOf lists the UIDs of the Jobs that an object concerns.
func jobsOf(object any) (jobs []string) {
	switch object := object.(type) {
	case *batchv1.Job:
		return []string{string(object.UID)}
	case *corev1.Pod:
		if owner := metav1.GetControllerOfNoCopy(object); owner != nil && owner.Kind == "Job" {
			return []string{string(owner.UID)}
		}
	case *schedulingv1.PriorityClass:
		for key := range object.Annotations {
			if job, found := strings.CutPrefix(key, borrow.FallbackPrefix); found {
				jobs = append(jobs, job)
			}
		}
	}
	return jobs
}

// trim drops what is large and unused, since every Job in the cluster is kept in memory.
func trim(object any) (any, error) {
	switch object := object.(type) {
	case *batchv1.Job:
		object.ManagedFields = nil
		delete(object.Annotations, corev1.LastAppliedConfigAnnotation)
		object.Spec.Template.Spec = corev1.PodSpec{}
	case *corev1.Pod:
		object.ManagedFields = nil
		object.Spec = corev1.PodSpec{NodeName: object.Spec.NodeName}
		object.Status = corev1.PodStatus{Conditions: object.Status.Conditions}
	}
	return object, nil
}
