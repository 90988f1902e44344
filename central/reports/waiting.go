package reports

import (
	"context"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
)

const (
	// In a large cluster some report is always changing, so a pod's retries back off up to maxBackoff.
	initialBackoff, maxBackoff = time.Second, 30 * time.Second
	// A report can go stale without any event, so a pod is retried after idleRetry even if nothing has changed.
	idleRetry = time.Minute
)

// Waiting holds the pods that were rejected because of a report, to retry them when any report changes. The scheduler
// could watch the reports for that itself, but it would keep a second, full copy of each. The zero value is ready to
// use.
type Waiting struct {
	mu   sync.Mutex
	pods map[types.UID]waiter
}

type waiter struct {
	// pod is nil once it has been sent back to the queue.
	pod     *corev1.Pod
	version uint64
	since   time.Time
	backoff time.Duration
}

// Add records that the pod was rejected on the basis of the given version of the store.
func (w *Waiting) Add(pod *corev1.Pod, version uint64, now time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.pods == nil {
		w.pods = map[types.UID]waiter{}
	}
	w.pods[pod.UID] = waiter{pod, version, now, min(max(initialBackoff, 2*w.pods[pod.UID].backoff), maxBackoff)}
}

// Remove forgets a pod that has found a node.
func (w *Waiting) Remove(pod *corev1.Pod) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.pods, pod.UID)
}

// Due returns the pods to retry. A pod is returned once for each call to Add.
func (w *Waiting) Due(version uint64, now time.Time) map[string]*corev1.Pod {
	w.mu.Lock()
	defer w.mu.Unlock()
	due := map[string]*corev1.Pod{}
	for uid, waiter := range w.pods {
		switch waited := now.Sub(waiter.since); {
		case waiter.pod == nil && waited >= 2*idleRetry:
			delete(w.pods, uid)
		case waiter.pod != nil && (waited >= idleRetry || waited >= waiter.backoff && version != waiter.version):
			due[string(uid)] = waiter.pod
			waiter.pod = nil
			w.pods[uid] = waiter
		}
	}
	return due
}

// Run sends pods back to the scheduler's queue until ctx ends.
func (w *Waiting) Run(ctx context.Context, version func() uint64, activate func(klog.Logger, map[string]*corev1.Pod)) {
	ticker := time.NewTicker(initialBackoff / 2)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case now := <-ticker.C:
			if due := w.Due(version(), now); len(due) > 0 {
				activate(klog.FromContext(ctx), due)
			}
		}
	}
}
