package fallback

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/headroom-dev/headroom/internal/borrow"
)

// registerPending adds the series about the converted pods that no scheduler can place.
func registerPending(registry prometheus.Registerer, pods cache.Store) {
	pending := func() (count int, longest time.Duration) {
		for _, object := range pods.List() {
			pod, ok := object.(*corev1.Pod)
			if !ok || !borrow.Converted(pod) {
				continue
			}
			if since, waits := borrow.UnschedulableSince(pod); waits {
				count++
				longest = max(longest, time.Since(since))
			}
		}
		return count, longest
	}
	registry.MustRegister(
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "headroom_pending_borrowers",
			Help: "Pods that were moved to lent capacity, and that no node has room for.",
		}, func() float64 {
			count, _ := pending()
			return float64(count)
		}),
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "headroom_pending_borrowers_longest_wait_seconds",
			Help: "How long the oldest of those has waited.",
		}, func() float64 {
			_, longest := pending()
			return longest.Seconds()
		}),
	)
}
