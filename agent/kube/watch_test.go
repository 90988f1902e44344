package kube

import (
	"context"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	kubewatch "k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
)

func TestOnlyAnUrgentWatchPressesAServerThatIsAway(t *testing.T) {
	forbidden := apierrors.NewForbidden(corev1.Resource("pods"), "", syscall.EPERM)
	for _, c := range []struct {
		err            error
		synced, urgent bool
		least, most    int32
	}{
		{syscall.ECONNREFUSED, true, false, 1, 30},
		{syscall.ECONNREFUSED, false, false, 600, 1200},
		{syscall.ECONNREFUSED, true, true, 600, 1200},
		{syscall.EHOSTUNREACH, true, true, 600, 1200},
		{forbidden, false, true, 1, 11},
	} {
		synctest.Test(t, func(t *testing.T) {
			var tries atomic.Int32
			m := &Mirror{kind: &corev1.Pod{}, source: &cache.ListWatch{
				ListWithContextFunc: func(context.Context, metav1.ListOptions) (runtime.Object, error) {
					return nil, c.err
				},
				WatchFuncWithContext: func(context.Context, metav1.ListOptions) (kubewatch.Interface, error) {
					tries.Add(1)
					return nil, c.err
				},
			}}
			m.synced.Store(c.synced)
			ctx, stop := context.WithCancel(klog.NewContext(t.Context(), klog.Logger{}))
			defer stop()
			go m.Run(ctx, func() bool { return c.urgent })
			time.Sleep(5 * time.Minute)
			tries.Store(0)
			time.Sleep(5 * time.Minute)
			if n := tries.Load(); n < c.least || n > c.most {
				t.Errorf("%v, synced %t, urgent %t: %d tries in five minutes", c.err, c.synced, c.urgent, n)
			}
		})
	}
}
