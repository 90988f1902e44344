package reports

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
)

// syncTimeout is how long startup waits for the reports before it goes on without them.
const syncTimeout = 2 * time.Minute

// Store holds each node's latest digest. The zero value is empty and ready.
type Store[D Digest] struct {
	mu      sync.RWMutex
	digests map[string]*D
	version atomic.Uint64
}

// Get returns nil if the node has no usable report.
func (s *Store[D]) Get(node string) *D {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.digests[node]
}

// Set stores a node's digest, or removes it if digest is nil.
func (s *Store[D]) Set(node string, digest *D) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.digests == nil {
		s.digests = map[string]*D{}
	}
	s.digests[node] = digest
	if digest == nil {
		delete(s.digests, node)
	}
	s.version.Add(1)
}

// Version rises with every change.
func (s *Store[D]) Version() uint64 { return s.version.Load() }

// Watch keeps a store up to date until ctx ends. It returns once the store has synced, so that a restarted scheduler
// places no pods without reports. It also returns if the sync fails, so that a missing CRD or RBAC permission does not
// stop scheduling, and then keeps retrying in the background.
func (s *Source[D]) Watch(ctx context.Context) *Store[D] {
	store := new(Store[D])
	listWatch := &cache.ListWatch{ListWithContextFunc: s.page, WatchFuncWithContext: s.listWatch.WatchWithContext}
	informer := cache.NewSharedInformer(listWatch, s.kind, 0)
	update := func(node string, digest *D) {
		store.Set(node, digest)
		if s.Changed != nil {
			s.Changed(node, digest)
		}
	}
	set := func(object any) {
		d := object.(*digested[D])
		update(d.Name, d.digest)
		klog.V(4).InfoS("Report received", "resource", s.resource, "node", d.Name,
			"resourceVersion", d.ResourceVersion, "usable", d.digest != nil)
	}
	var failed atomic.Bool
	// These three fail only on an informer that has been started.
	_ = informer.SetTransform(func(object any) (any, error) { return s.trim(object.(runtime.Object)), nil })
	_ = informer.SetWatchErrorHandlerWithContext(func(ctx context.Context, r *cache.Reflector, err error) {
		failed.Store(true)
		cache.DefaultWatchErrorHandler(ctx, r, err)
	})
	handler, _ := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    set,
		UpdateFunc: func(_, object any) { set(object) },
		DeleteFunc: func(object any) {
			if name, err := cache.DeletionHandlingMetaNamespaceKeyFunc(object); err == nil {
				update(name, nil)
			}
		},
	})
	go informer.RunWithContext(ctx)

	_ = wait.PollUntilContextTimeout(ctx, 50*time.Millisecond, syncTimeout, true, func(context.Context) (bool, error) {
		return handler.HasSynced() || failed.Load(), nil
	})
	if !handler.HasSynced() {
		klog.InfoS("Going on without reports until they can be read", "resource", s.resource)
	}
	return store
}
