package fallback

import (
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/headroom-dev/headroom/api"
)

func TestOnlyConvertedPodsWithNoNodeArePending(t *testing.T) {
	pods := cache.NewStore(cache.MetaNamespaceKeyFunc)
	add := func(name, node, annotation string, waited time.Duration) {
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{annotation: ""}}}
		pod.Spec.NodeName = node
		pod.Status.Conditions = []corev1.PodCondition{{
			Type: corev1.PodScheduled, Reason: corev1.PodReasonUnschedulable,
			LastTransitionTime: metav1.NewTime(time.Now().Add(-waited)),
		}}
		trimmed, _ := trim(pod)
		_ = pods.Add(trimmed)
	}
	add("waits", "", api.OriginalRequestsKey, time.Hour)
	add("bound", "node", api.OriginalRequestsKey, 9*time.Hour)
	add("ordinary", "", "other", 9*time.Hour)
	registry := prometheus.NewRegistry()
	registerPending(registry, pods)
	series, err := registry.Gather()
	value := func(i int) float64 { return series[i].GetMetric()[0].GetGauge().GetValue() }
	if err != nil || value(0) != 1 || value(1) < 3600 || value(1) > 2*3600 {
		t.Errorf("got %v, %v", series, err)
	}
}
