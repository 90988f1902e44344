// Package quotastatus writes each ElasticQuota's use and validity.
package quotastatus

import (
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/headroom-dev/headroom/central/controller/work"
	"github.com/headroom-dev/headroom/central/jobs"
	"github.com/headroom-dev/headroom/central/jobs/apis/sigs"
	"github.com/headroom-dev/headroom/central/jobs/elasticquota"
	"github.com/headroom-dev/headroom/central/jobs/kinds"
)

// wholeTree is the queue's one key. Any quota can change which one a pod counts against.
type wholeTree struct{}

type controller struct {
	queue  work.Queue[wholeTree]
	quotas *kinds.Kind[sigs.ElasticQuotaSpec, sigs.ElasticQuotaStatus]
	// accepted is which namespaces' quotas each namespace accepts.
	accepted jobs.Grants

	mu sync.Mutex
	// requests sums the bound pods by their marks, so that a sync need not go over the pods.
	requests map[elasticquota.Marks]jobs.Amounts
}

// New returns once it has every quota.
func New(ctx context.Context, cluster work.Cluster) (work.Controller, error) {
	c := &controller{queue: work.NewQueue[wholeTree](ctx, "quota"), requests: map[elasticquota.Marks]jobs.Amounts{}}
	counting, err := cluster.Informers.Core().V1().Pods().Informer().AddEventHandler(work.Handler(c.podChanged))
	if err != nil {
		return nil, err
	}
	resync := func() { c.queue.AddAfter(wholeTree{}, work.Pause) }
	namespaces := cluster.Informers.Core().V1().Namespaces()
	c.accepted = jobs.Grants{Namespaces: namespaces.Lister(), Key: elasticquota.FromKey}
	if _, err := namespaces.Informer().AddEventHandler(c.accepted.Handler(resync)); err != nil {
		return nil, err
	}
	changed := func(cache.ObjectName, bool) { resync() }
	c.quotas, err = kinds.Watch[sigs.ElasticQuotaSpec, sigs.ElasticQuotaStatus](
		ctx, cluster.Config, sigs.Resource("elasticquotas"), changed)
	return func(ctx context.Context) {
		if cache.WaitForCacheSync(ctx.Done(), counting.HasSynced) {
			c.queue.Run(ctx, c.sync)
		}
	}, err
}

func (c *controller) podChanged(before, after *corev1.Pod) {
	oldMarks, oldRequest := chargeOf(before)
	marks, request := chargeOf(after)
	if marks == oldMarks && maps.Equal(request, oldRequest) {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.add(oldMarks, oldRequest, -1)
	c.add(marks, request, 1)
	c.queue.AddAfter(wholeTree{}, work.Pause)
}

// chargeOf is empty for a pod that counts against no quota, whatever its marks.
func chargeOf(pod *corev1.Pod) (elasticquota.Marks, jobs.Amounts) {
	if pod == nil || pod.Spec.NodeName == "" || jobs.Ended(pod) || jobs.Resident(pod) {
		return elasticquota.Marks{}, nil
	}
	return elasticquota.MarksOf(pod), jobs.RequestOf(pod)
}

func (c *controller) add(marks elasticquota.Marks, request jobs.Amounts, sign int64) {
	if c.requests[marks] == nil {
		c.requests[marks] = jobs.Amounts{}
	}
	c.requests[marks].Add(request, sign)
	if len(c.requests[marks]) == 0 {
		delete(c.requests, marks)
	}
}

func (c *controller) usage(tree *elasticquota.Tree) elasticquota.Usage {
	c.mu.Lock()
	defer c.mu.Unlock()
	used := elasticquota.Usage{}
	for marks, request := range c.requests {
		used.Add(elasticquota.Charge{Quota: tree.Charged(marks), Request: request}, 1)
	}
	return used
}

func (c *controller) sync(ctx context.Context, _ wholeTree) (err error) {
	tree := elasticquota.NewTree(c.quotas.List(), c.accepted)
	used := c.usage(tree)
	for _, q := range tree.All {
		status := sigs.ElasticQuotaStatus{
			Used:       corev1.ResourceList{},
			Conditions: kinds.Validity(&q.ObjectMeta, q.Status.Conditions, q.Mistake(), time.Now()),
		}
		for name := range q.Min {
			status.Used[name] = *jobs.Quantity(name, used[q.Key(name)])
		}
		err = errors.Join(err, c.quotas.SetStatus(ctx, q.Object, status))
	}
	return err
}
