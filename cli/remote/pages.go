package remote

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/pager"
)

// Each visits a list's objects page by page, so that only what the visitor keeps stays in memory.
func Each[T, L runtime.Object](
	ctx context.Context, list func(context.Context, metav1.ListOptions) (L, error), options metav1.ListOptions,
	visit func(T),
) error {
	pages := pager.New(func(ctx context.Context, page metav1.ListOptions) (runtime.Object, error) {
		return list(ctx, page)
	})
	pages.PageSize = 1000
	pages.PageBufferSize = 1
	return pages.EachListItemWithAlloc(ctx, options, func(object runtime.Object) error {
		visit(object.(T))
		return nil
	})
}

// Pods lists those of a namespace, or of all, that keep accepts.
func (c *Cluster) Pods(
	ctx context.Context, namespace string, options metav1.ListOptions, keep func(*corev1.Pod) bool,
) (kept []corev1.Pod, err error) {
	err = Each(ctx, c.CoreV1().Pods(namespace).List, options, func(pod *corev1.Pod) {
		if keep(pod) {
			pod.ManagedFields = nil
			kept = append(kept, *pod)
		}
	})
	return kept, err
}
