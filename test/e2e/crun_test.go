package e2e

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/test/cluster"
)

// crun keeps a container's processes, and a second copy of its limits, one cgroup further down.
func TestUnderCrun(t *testing.T) {
	on(t, "guest", func(e *env) {
		class := e.file("{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: crun}, handler: crun}")
		e.kubectl("apply", "--filename", class)
		e.Cleanup(func() { e.kubectl("delete", "--filename", class) })
		const config = "cpu: {suppress: {enabled: false}, burst: {credit: 1h, startCredit: 1h, busyPercent: 100}}\n"
		e.configure(config)
		manifests := []*corev1.Pod{
			cluster.Workload{
				Name:    "crun-bursty",
				Class:   api.ClassLatency,
				Request: "50m",
				Limit:   "150m",
				Args:    []string{"-spin=0"},
			}.Manifest(e.node),
			cluster.Workload{
				Name:  "crun-capped",
				Class: api.ClassBatch,
				Args:  []string{"-show=/sys/fs/cgroup/cpu.max,/sys/fs/cgroup/memory.max"},
			}.Manifest(e.node),
		}
		manifests[1].Annotations[api.LimitsKey] = "{cpu: 500m, memory: 96Mi}"
		for _, m := range manifests {
			m.Spec.RuntimeClassName = new("crun")
		}
		pods := e.startAll(manifests...)
		bursty, capped := pods[0], pods[1]
		inner := e.node.QuotaFile(e.container(bursty, "main") + "/container")

		seen := e.awaitLog(capped.Name, "main")
		if want := fmt.Sprintf("%s\n%d", e.quota(500), 96*mib); seen != want {
			e.Errorf("from inside, the limits were %q", seen)
		}
		e.spin(1, bursty)
		e.awaitUse(bursty, 250, 500)

		e.configure(config + "mode: observe")
		e.awaitFile(inner, e.quota(150))
		e.awaitUse(bursty, 100, 180)
		e.awaitReport(func(s api.NodeMetricStatus) error {
			throttled := s.Pods[bursty.UID].ThrottledPercent
			return unless(throttled != nil && *throttled > 20, "its throttling is not seen: %+v", s.Pods[bursty.UID])
		})
	})
}
