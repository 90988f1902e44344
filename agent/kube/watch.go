package kube

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/headroom-dev/headroom/internal/pause"
)

// The retry delay starts at firstRetry and doubles retrySteps times, to about half a minute. Jitter can double
// it again.
const (
	firstRetry = 250 * time.Millisecond
	retrySteps = 7
)

// Mirror is a store that follows the API server. It uses a bare reflector, because an informer's backoff
// cannot be interrupted.
type Mirror struct {
	cache.Store
	source  cache.ListerWatcher
	kind    runtime.Object
	trim    cache.TransformFunc
	changed func()
	synced  atomic.Bool
}

// Watch mirrors the matching objects, each cut down by trim, and calls changed after every change.
func Watch[T runtime.Object](
	client cache.Getter, kind T, resource, namespace string, match fields.Selector,
	trim func(T) runtime.Object, changed func(),
) *Mirror {
	m := &Mirror{source: cache.NewListWatchFromClient(client, resource, namespace, match), kind: kind, changed: changed}
	m.trim = func(object any) (any, error) {
		if typed, ok := object.(T); ok {
			return trim(typed), nil
		}
		return object, nil
	}
	m.Store = cache.NewStore(cache.MetaNamespaceKeyFunc, cache.WithTransformer(m.trim))
	return m
}

// Run lists and watches until ctx ends. It backs off while the API server is unreachable, unless it has yet to
// list anything or urgent returns true. So the few nodes that need the API server notice at once when it is back.
func (m *Mirror) Run(ctx context.Context, urgent func() bool) {
	backOff := func(d time.Duration) {
		end := time.Now().Add(d)
		for pause.For(ctx, wait.Jitter(firstRetry, 1)) {
			if !time.Now().Before(end) || !m.Synced() || urgent() {
				return
			}
		}
	}
	options := cache.ReflectorOptions{Clock: backoffClock{backOff: backOff}}
	reflector := cache.NewReflectorWithOptions(m.source, m.kind, m, options)
	refusals := 0
	for failures := 0; ctx.Err() == nil; failures++ {
		started := time.Now()
		err := reflector.ListAndWatchWithContext(ctx)
		if err != nil && ctx.Err() == nil {
			klog.FromContext(ctx).Error(err, "cannot watch the API server", "type", reflector.TypeDescription())
		}
		if time.Since(started) > time.Minute {
			failures = 0
			refusals = 0
		}
		// If the server answered with an error, wait out the full backoff, even if urgent.
		if refusal := new(apierrors.StatusError); errors.As(err, &refusal) {
			pause.For(ctx, retryAfter(refusals))
			refusals++
		} else {
			backOff(retryAfter(failures))
		}
	}
}

func retryAfter(failures int) time.Duration {
	return wait.Jitter(firstRetry<<min(failures, retrySteps), 1)
}

// backoffClock replaces the reflector's own waits between attempts with backOff.
type backoffClock struct {
	clock.RealClock
	backOff func(time.Duration)
}

func (c backoffClock) After(d time.Duration) <-chan time.Time {
	over := make(chan time.Time, 1)
	go func() {
		c.backOff(d)
		over <- time.Now()
	}()
	return over
}

// Synced reports whether the first listing has arrived.
func (m *Mirror) Synced() bool { return m.synced.Load() }

// Add implements cache.Store for the reflector.
func (m *Mirror) Add(object any) error { return m.Update(object) }

// Update implements cache.Store for the reflector.
func (m *Mirror) Update(object any) error { return m.notify(m.Store.Update(object)) }

// Delete implements cache.Store for the reflector.
func (m *Mirror) Delete(object any) error { return m.notify(m.Store.Delete(object)) }

// Replace implements cache.Store for the reflector.
func (m *Mirror) Replace(objects []any, version string) error {
	err := m.notify(m.Store.Replace(objects, version))
	// Notify both before and after setting synced: whoever sees synced must also see the change, and whoever waits
	// for synced must be woken.
	m.synced.Store(true)
	return m.notify(err)
}

// Transformer lets the reflector trim a first listing as it streams in.
func (m *Mirror) Transformer() cache.TransformFunc { return m.trim }

func (m *Mirror) notify(err error) error {
	m.changed()
	return err
}

// Named selects one object.
func Named(name string) fields.Selector { return fields.OneTermEqualSelector("metadata.name", name) }

// Lookup returns the object with a key, or nil if the store has none.
func Lookup[T runtime.Object](store cache.Store, key string) T {
	object, _, _ := store.GetByKey(key)
	typed, _ := object.(T)
	return typed
}
