// Package ledger keeps each namespace's Ledger, from the counters in the nodes' reports and the controller's own.
// A Ledger says how much of each counter it has, so a restart or a repeated write counts nothing twice.
// See docs/jobs/usage.md.
package ledger

import (
	"context"
	"encoding/json"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/pager"
	"k8s.io/klog/v2"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/central/controller/work"
	"github.com/headroom-dev/headroom/central/reports"
	"github.com/headroom-dev/headroom/internal/borrow"
)

const (
	// A Ledger is written after leastDelay, and delayEach more for each of its counters and each other Ledger.
	// That bounds the writes, and their bytes.
	leastDelay, delayEach = 5 * time.Second, 100 * time.Millisecond
	// tidyInterval is how often the Ledgers that nothing is added to lose their old days.
	tidyInterval = time.Hour
)

type controller struct {
	client   rest.Interface
	readings *Readings
	queue    work.Queue[string]
}

// New watches the NodeMetrics.
func New(ctx context.Context, cluster work.Cluster, readings *Readings) (work.Controller, error) {
	client, err := reports.Client(cluster.Config)
	if err != nil {
		return nil, err
	}
	source, err := reports.Usages(cluster.Config)
	if err != nil {
		return nil, err
	}
	c := &controller{client, readings, work.NewQueue[string](ctx, "ledger")}
	readings.changed = func(namespace string, size int) {
		c.queue.AddAfter(namespace, leastDelay+time.Duration(size)*delayEach)
	}
	source.Changed = func(node string, report *reports.Usage) {
		if report == nil {
			report = new(reports.Usage)
		}
		readings.report(node, report.Counters, report.Made)
	}
	return func(ctx context.Context) {
		source.Watch(ctx)
		go wait.UntilWithContext(ctx, c.tidy, tidyInterval)
		c.queue.Run(ctx, c.sync)
	}, nil
}

func (c *controller) tidy(ctx context.Context) {
	c.readings.dropIdle()
	pages := pager.New(func(ctx context.Context, page metav1.ListOptions) (runtime.Object, error) {
		return c.client.Get().Resource("ledgers").VersionedParams(&page, metav1.ParameterCodec).Do(ctx).Get()
	})
	pages.PageSize = 20
	pages.PageBufferSize = 1
	err := pages.EachListItem(ctx, metav1.ListOptions{}, func(object runtime.Object) error {
		c.queue.Add(object.(*api.Ledger).Name)
		return nil
	})
	if err != nil && ctx.Err() == nil {
		klog.ErrorS(err, "Could not list the Ledgers")
	}
}

func (c *controller) sync(ctx context.Context, namespace string) error {
	stored := &api.Ledger{ObjectMeta: metav1.ObjectMeta{Name: namespace}}
	err := c.client.Get().Resource("ledgers").Name(namespace).Do(ctx).Into(stored)
	if err != nil && !apierrors.IsNotFound(err) {
		return err
	}
	ledger := stored.DeepCopy()
	readings := c.readings.of(namespace)
	book(ledger, readings, time.Now())
	if len(ledger.Status.Days) == 0 && len(ledger.Counted) == 0 {
		return c.remove(ctx, namespace)
	}
	if !equality.Semantic.DeepEqual(ledger, stored) {
		if err := c.store(ctx, ledger); err != nil {
			return err
		}
	}
	c.readings.dropBooked(namespace, readings)
	return c.copyToNamespace(ctx, ledger)
}

// store fails if the Ledger has changed since it was read.
func (c *controller) store(ctx context.Context, ledger *api.Ledger) error {
	request := c.client.Put().Name(ledger.Name)
	if ledger.ResourceVersion == "" {
		request = c.client.Post()
	}
	// They would list every counter a second time.
	ledger.ManagedFields = []metav1.ManagedFieldsEntry{{}}
	return request.Resource("ledgers").Body(ledger).Do(ctx).Error()
}

// copyToNamespace does nothing once the namespace has gone, or is going.
func (c *controller) copyToNamespace(ctx context.Context, ledger *api.Ledger) error {
	body, err := json.Marshal(api.Usage{
		TypeMeta:   metav1.TypeMeta{APIVersion: api.Group + "/" + api.Version, Kind: "Usage"},
		ObjectMeta: metav1.ObjectMeta{Name: api.UsageName}, Status: ledger.Status,
	})
	if err != nil {
		return err
	}
	err = c.client.Patch(types.ApplyPatchType).Namespace(ledger.Name).Resource("usages").Name(api.UsageName).
		Param("fieldManager", borrow.ControllerName).Param("force", "true").Body(body).Do(ctx).Error()
	if apierrors.IsNotFound(err) || apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		return nil
	}
	return err
}

func (c *controller) remove(ctx context.Context, namespace string) error {
	for _, request := range []*rest.Request{
		c.client.Delete().Namespace(namespace).Resource("usages").Name(api.UsageName),
		c.client.Delete().Resource("ledgers").Name(namespace),
	} {
		if err := request.Do(ctx).Error(); err != nil && !apierrors.IsNotFound(err) {
			return err
		}
	}
	return nil
}
