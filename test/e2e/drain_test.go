package e2e

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/test/cluster"
)

// The agent must be quicker than a real kubelet, which the in-process tests can only assume.
func TestADrainStartsNoWaitingPod(t *testing.T) {
	if !long() {
		t.Skip("it waits for a new node's first offer; set LONG=1")
	}
	on(t, "host", func(e *env) {
		const running, waiting = 8, 12
		e.awaitRoom()
		var manifests []*corev1.Pod
		for i := range running + waiting {
			m := e.borrower(fmt.Sprint("queued", i))
			m.Spec.RestartPolicy = corev1.RestartPolicyNever
			lent := corev1.ResourceList{
				api.BatchCPU:    resource.MustParse("40"),
				api.BatchMemory: resource.MustParse("30Mi"),
			}
			m.Spec.Containers[0].Resources = corev1.ResourceRequirements{Requests: lent, Limits: lent}
			manifests = append(manifests, m)
		}
		pods := e.startAll(manifests[:running]...)
		left := int64(running)
		awaitOffer := func() {
			e.Helper()
			e.awaitLent(func(l corev1.ResourceList) bool { return l.Name(api.BatchCPU, "").Value() <= 40*left })
		}
		e.configure("mode: drain")
		awaitOffer()
		for _, m := range manifests[running:] {
			e.must(e.cluster.Create(e.ctx, "/api/v1/namespaces/"+m.Namespace+"/pods", m))
			e.Cleanup(func() { e.must(e.cluster.Delete(e.ctx, cluster.PodPath(m))) })
			e.awaitEvent(m.Name, "FailedScheduling", "Insufficient "+api.BatchCPU)
		}

		for i, pod := range pods {
			if i == running/2 {
				e.restart("kubelet")
				// A kubelet that has run a new pod has admitted the old ones again.
				e.start(cluster.Workload{Name: "witness"}.Manifest(e.node))
				e.expectUndisturbed(pods[i:]...)
			}
			if i%2 == 0 {
				e.signal(e.pod(pod), "KILL")
				e.await(func() error { return unless(e.pod(pod).Status.Phase == corev1.PodFailed, "it runs") })
			} else {
				e.must(pod.Delete(e.ctx))
			}
			for _, m := range manifests[running:] {
				now, err := cluster.Get[corev1.Pod](e.ctx, e.cluster, cluster.PodPath(m))
				e.must(err)
				e.must(unless(now.Spec.NodeName == "", "%s was bound as %s ended", m.Name, pod.Name))
			}
			left--
			awaitOffer()
		}
	})
}
