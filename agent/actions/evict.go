package actions

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/headroom-dev/headroom/agent/kube"
	"github.com/headroom-dev/headroom/internal/mailbox"
	"github.com/headroom-dev/headroom/internal/plan"
)

// maxEvictionAge is how long the measurements that justified an eviction stay valid.
const maxEvictionAge = 5 * time.Second

var errStale = errors.New("the API server is too slow: the readings behind an eviction went stale")

// Evictor sends evictions to the API server, one at a time.
type Evictor struct {
	client     *kube.Client
	advertiser *Advertiser
	record     func(...plan.Record)
	queue      chan plan.Eviction
	outcomes   chan plan.Outcome
}

// NewEvictor returns an Evictor. Before each eviction, it has advertiser subtract the victim's request from
// what the Node advertises.
func NewEvictor(client *kube.Client, advertiser *Advertiser, record func(...plan.Record)) *Evictor {
	// This is the highest allowed value of eviction.maxPerMinute.
	const maxEvictions = 1000
	return &Evictor{
		client: client, advertiser: advertiser, record: record,
		queue: make(chan plan.Eviction, maxEvictions), outcomes: make(chan plan.Outcome, maxEvictions),
	}
}

// Submit queues evictions without blocking.
func (ev *Evictor) Submit(evictions []plan.Eviction) {
	for _, e := range evictions {
		mailbox.TrySend(ev.queue, e)
	}
}

// Outcomes returns the results of the evictions that have finished since the last call.
func (ev *Evictor) Outcomes() (outcomes []plan.Outcome) {
	for len(ev.outcomes) > 0 {
		outcomes = append(outcomes, <-ev.outcomes)
	}
	return outcomes
}

// Run sends the queued evictions until ctx ends.
func (ev *Evictor) Run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case e := <-ev.queue:
			err := ev.evictOne(ctx, e)
			mailbox.TrySend(ev.outcomes, ev.recordOutcome(e, err))
		}
	}
}

// evictOne first makes a dry run with the resourceVersion that the policy saw as a precondition. That protects
// a pod which has since changed its class or opted out, even if the watch lags. The real request has no such
// precondition: the API server spends the disruption budget before it checks the version, and takes two
// minutes to restore the budget.
func (ev *Evictor) evictOne(ctx context.Context, e plan.Eviction) error {
	if time.Since(e.Time) >= maxEvictionAge {
		return errStale
	}
	dryRun := metav1.DeleteOptions{
		DryRun:        []string{metav1.DryRunAll},
		Preconditions: &metav1.Preconditions{UID: &e.Owner.UID, ResourceVersion: &e.Version},
	}
	if err := ev.post(ctx, e, dryRun); err != nil {
		return err
	}
	undo := ev.advertiser.withhold(ctx, e.Owner.UID)
	err := errStale
	if time.Since(e.Time) < maxEvictionAge {
		err = ev.post(ctx, e, metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &e.Owner.UID}})
	}
	if err != nil {
		undo()
	}
	return err
}

func (ev *Evictor) post(ctx context.Context, e plan.Eviction, options metav1.DeleteOptions) error {
	// A grace period of zero would remove the Pod object while its memory is still in use.
	options.GracePeriodSeconds = new(max(1, int64(e.Grace/time.Second)))
	body, err := json.Marshal(policyv1.Eviction{
		TypeMeta:      metav1.TypeMeta{APIVersion: "policy/v1", Kind: "Eviction"},
		ObjectMeta:    metav1.ObjectMeta{Namespace: e.Owner.Namespace, Name: e.Owner.Name},
		DeleteOptions: &options,
	})
	if err != nil {
		return err
	}
	request := ev.client.Urgent.Post().
		Namespace(e.Owner.Namespace).Resource("pods").Name(e.Owner.Name).SubResource("eviction")
	// Admission webhooks learn of a dry run only from the query.
	for _, value := range options.DryRun {
		request.Param("dryRun", value)
	}
	return request.SetHeader("Content-Type", "application/json").Body(body).
		MaxRetries(0).Timeout(kube.RequestTimeout).Do(ctx).Error()
}

// recordOutcome classifies the API server's answer to an eviction, and records it if the pod was evicted or
// the eviction was denied.
func (ev *Evictor) recordOutcome(e plan.Eviction, err error) plan.Outcome {
	o := plan.Outcome{Eviction: e, Time: time.Now(), Err: err}
	record := e.Record(time.Now(), plan.ActionEvict)
	budget, hasBudget := apierrors.StatusCause(err, policyv1.DisruptionBudgetCause)
	switch {
	case err == nil:
	case hasBudget:
		o.Answer = plan.BlockedByBudget
		record.Action = plan.ActionBlocked
		record.Error = budget.Message
	case isRefusal(err):
		o.Answer = plan.Refused
		record.Action = plan.ActionBlocked
		record.Error = err.Error()
	// The pod has changed or gone since the policy chose it. The next tick decides again.
	case apierrors.IsConflict(err), apierrors.IsNotFound(err):
		o.Answer = plan.Outdated
		return o
	default:
		o.Answer = plan.Unanswered
		o.Err = fmt.Errorf("evicting %s: %w", e.Owner.PodName(), err)
		return o
	}
	ev.record(record)
	return o
}

// isRefusal reports whether err is a denial specific to this pod, so that another pod may still be evicted. A
// pod with two PodDisruptionBudgets gives 500, and an admission policy or a webhook may deny with any code.
func isRefusal(err error) bool {
	answer, answered := errors.AsType[*apierrors.StatusError](err)
	if !answered {
		return false
	}
	switch code := answer.Status().Code; code {
	case http.StatusUnauthorized, http.StatusNotFound, http.StatusRequestTimeout, http.StatusConflict,
		http.StatusTooManyRequests:
	default:
		if code <= http.StatusInternalServerError {
			return true
		}
	}
	return strings.Contains(answer.Error(), " denied ")
}
