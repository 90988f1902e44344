// Package work is the loop of every controller: informers put keys on a workqueue, and a worker syncs each.
package work

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"
)

// Pause gathers a burst of changes into one sync, for a key that many objects share.
const Pause = time.Second

// Queue holds the keys to sync.
type Queue[K comparable] struct {
	workqueue.TypedRateLimitingInterface[K]
	name string
}

// NewQueue shuts down when ctx ends. name is for the log.
func NewQueue[K comparable](ctx context.Context, name string) Queue[K] {
	backoff := workqueue.NewTypedItemExponentialFailureRateLimiter[K](50*time.Millisecond, time.Minute)
	q := Queue[K]{workqueue.NewTypedRateLimitingQueue(backoff), name}
	context.AfterFunc(ctx, q.ShutDown)
	return q
}

// Run syncs one key at a time until the queue shuts down. A key that fails is tried again.
func (q Queue[K]) Run(ctx context.Context, sync func(context.Context, K) error) {
	for {
		key, shutDown := q.Get()
		if shutDown {
			return
		}
		syncing, cancel := context.WithTimeout(ctx, 5*time.Minute)
		err := sync(syncing, key)
		cancel()
		if err == nil {
			q.Forget(key)
		} else {
			q.AddRateLimited(key)
		}
		// An object that has gone or changed is no fault: the cache is about to show that.
		if err != nil && ctx.Err() == nil && !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
			klog.ErrorS(err, "A sync failed, and will be tried again", "controller", q.name, "key", key)
		}
		q.Done(key)
	}
}

// Handler calls changed with an object before and after each change. One of them is nil when it comes or goes.
func Handler[T any](changed func(before, after *T)) cache.ResourceEventHandler {
	return cache.ResourceEventHandlerFuncs{
		AddFunc:    func(after any) { changed(nil, after.(*T)) },
		UpdateFunc: func(before, after any) { changed(before.(*T), after.(*T)) },
		DeleteFunc: func(before any) {
			if last, missed := before.(cache.DeletedFinalStateUnknown); missed {
				before = last.Obj
			}
			if gone, known := before.(*T); known {
				changed(gone, nil)
			}
		},
	}
}

// Touched calls its argument with each version of an object that has changed.
func Touched[T any](touched func(*T)) cache.ResourceEventHandler {
	return Handler(func(before, after *T) {
		for _, version := range []*T{before, after} {
			if version != nil {
				touched(version)
			}
		}
	})
}

// ByIndex lists the objects that have a value in an index.
func ByIndex[T any](indexer cache.Indexer, index, value string) (found []*T) {
	objects, _ := indexer.ByIndex(index, value)
	for _, object := range objects {
		found = append(found, object.(*T))
	}
	return found
}
