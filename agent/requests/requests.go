// Package requests serves what people ask of this node's agent through the API server: trials, and the history of
// one pod. Each is an object in the pod's namespace, so Kubernetes RBAC decides who may ask.
package requests

import (
	"cmp"
	"context"
	"encoding/json"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/headroom-dev/headroom/agent/kube"
	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/mailbox"
	"github.com/headroom-dev/headroom/internal/pause"
)

const (
	// pace is the least time between two turns, which bounds what a flood of requests costs the node.
	pace = time.Second
	// A namespace whose turn has failed gets no other for retryAfter.
	retryAfter = 10 * time.Second
	// forgetTurnAfter outlasts a namespace's requests, or it could get to the front by making them anew.
	forgetTurnAfter = 10 * time.Minute
)

type object interface {
	metav1.Object
	runtime.Object
}

// server is the work on one kind of request.
type server[T object] struct {
	// waiting picks those that need some work now.
	waiting func(all []T) []T
	// serve does a bounded part of that work. It gets one namespace's requests, the oldest first.
	serve func(ctx context.Context, waiting []T) error
}

// inbox follows the objects of one kind that name this node, and has their namespaces take turns.
type inbox[T object] struct {
	client   *kube.Client
	resource string
	log      *slog.Logger
	mirror   *kube.Mirror
	changes  chan struct{}
	// dueAt is when each namespace that was served lately may have its next turn.
	dueAt map[string]time.Time
}

// newInbox keeps what trim leaves of each object.
func newInbox[T object](
	client *kube.Client, kind T, resource, node string, trim func(T) runtime.Object, log *slog.Logger,
) *inbox[T] {
	in := &inbox[T]{
		client: client, resource: resource, log: log, changes: make(chan struct{}, 1), dueAt: map[string]time.Time{},
	}
	onThisNode := fields.OneTermEqualSelector("spec.nodeName", node)
	changed := func() { mailbox.TrySend(in.changes, struct{}{}) }
	in.mirror = kube.Watch(client.Headroom, kind, resource, "", onThisNode, trim, changed)
	return in
}

// trimMeta leaves out the parts that a tenant can make as large as it likes.
func trimMeta(m metav1.ObjectMeta) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Namespace: m.Namespace, Name: m.Name, UID: m.UID, ResourceVersion: m.ResourceVersion,
		CreationTimestamp: m.CreationTimestamp, DeletionTimestamp: m.DeletionTimestamp,
	}
}

// run gives out turns until ctx ends.
func (in *inbox[T]) run(ctx context.Context, s server[T]) {
	var watching sync.WaitGroup
	defer watching.Wait()
	watching.Go(func() { in.mirror.Run(ctx, func() bool { return false }) })
	for ctx.Err() == nil {
		all := in.list()
		in.giveTurn(ctx, s, s.waiting(all))
		if len(all) > 0 {
			pause.For(ctx, pace)
			continue
		}
		select {
		case <-ctx.Done():
		case <-in.changes:
		}
	}
}

// list leaves out the objects that are being deleted.
func (in *inbox[T]) list() (all []T) {
	for _, stored := range in.mirror.List() {
		if request, ok := stored.(T); ok && request.GetDeletionTimestamp() == nil {
			all = append(all, request)
		}
	}
	return all
}

// giveTurn serves the namespace that has been due for longest.
func (in *inbox[T]) giveTurn(ctx context.Context, s server[T], waiting []T) {
	maps.DeleteFunc(in.dueAt, func(_ string, due time.Time) bool { return time.Since(due) > forgetTurnAfter })
	if len(waiting) == 0 {
		return
	}
	byTurn := func(a, b T) int { return in.dueAt[a.GetNamespace()].Compare(in.dueAt[b.GetNamespace()]) }
	namespace := slices.MinFunc(waiting, byTurn).GetNamespace()
	if time.Now().Before(in.dueAt[namespace]) {
		return
	}
	own := slices.DeleteFunc(waiting, func(request T) bool { return request.GetNamespace() != namespace })
	slices.SortFunc(own, func(a, b T) int {
		byAge := a.GetCreationTimestamp().Compare(b.GetCreationTimestamp().Time)
		return cmp.Or(byAge, cmp.Compare(a.GetUID(), b.GetUID()))
	})
	err := s.serve(ctx, own)
	in.dueAt[namespace] = time.Now()
	if err != nil && ctx.Err() == nil {
		in.log.Warn("cannot serve a request", "resource", in.resource, "namespace", namespace, "error", err)
		in.dueAt[namespace] = time.Now().Add(retryAfter)
	}
}

// setStatus does nothing if the object is gone. With the UID in it, the patch cannot reach a namesake.
func setStatus[T object, S api.TrialStatus | api.HistoryRequestStatus](
	ctx context.Context, in *inbox[T], request T, status S,
) error {
	patch, err := json.Marshal(struct {
		Metadata metav1.ObjectMeta `json:"metadata"`
		Status   S                 `json:"status"`
	}{metav1.ObjectMeta{UID: request.GetUID()}, status})
	if err != nil {
		return err
	}
	err = in.client.Headroom.Patch(types.MergePatchType).
		Namespace(request.GetNamespace()).Resource(in.resource).Name(request.GetName()).SubResource("status").
		Body(patch).Timeout(kube.RequestTimeout).Do(ctx).Error()
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// remove does nothing if the object is gone, or a namesake has its place.
func (in *inbox[T]) remove(ctx context.Context, request T) error {
	err := in.client.Headroom.Delete().
		Namespace(request.GetNamespace()).Resource(in.resource).Name(request.GetName()).
		Body(metav1.NewPreconditionDeleteOptions(string(request.GetUID()))).
		Timeout(kube.RequestTimeout).Do(ctx).Error()
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
		return nil
	}
	return err
}
