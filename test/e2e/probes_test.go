package e2e

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/test/cluster"
)

// Four spinning batch pods share 100m. The last has a probe as costly as starting Python, and a second's work to save.
func TestAPodAtTheFloorIsSlowNotDead(t *testing.T) {
	on(t, "host", func(e *env) {
		floor := 10 / float64(e.node.CPUs)
		e.configure(fmt.Sprintf("cpu: {suppress: {thresholdPercent: %g, minPercent: %[1]g, method: quota}}",
			max(1, floor)))
		manifest := cluster.Workload{
			Name:  "probed",
			Class: api.ClassBatch,
			Args:  []string{"-spin=1", "-save=1s"},
		}.Manifest(e.node)
		manifest.Finalizers = []string{"example.com/keep"}
		manifest.Spec.TerminationGracePeriodSeconds = new(int64(30))
		manifest.Spec.Containers[0].LivenessProbe = &corev1.Probe{
			ProbeHandler:  corev1.ProbeHandler{Exec: &corev1.ExecAction{Command: []string{"/workload", "-work=50ms"}}},
			PeriodSeconds: 2, FailureThreshold: 3,
		}
		e.mark(e.shapes()...)
		e.spin(1, e.shapes()...)
		pod := e.start(manifest)
		e.Cleanup(func() {
			e.must(e.cluster.Patch(e.ctx, cluster.PodPath(pod.Pod), `{"metadata":{"finalizers":null}}`))
		})

		const probes = 6
		e.await(func() error {
			e.expectUndisturbed(pod)
			seen := strings.Count(strings.Join(e.records(), "\n"), "an exec probe is running")
			return unless(seen >= probes || e.Failed(), "%d probes have been seen", seen)
		})
		// A busy machine may lose one or two. Failures with the same message share an Event.
		failed := 0
		about := "--field-selector=reason=Unhealthy,involvedObject.name=" + pod.Name
		for count := range strings.FieldsSeq(e.kubectl("get", "events", about, "--output=jsonpath={.items[*].count}")) {
			n, _ := strconv.Atoi(count)
			failed += n
		}
		if failed > 2 {
			e.Errorf("%d probes failed", failed)
		}
		if use := e.use(e.burstable)[0]; use > e.budget()/2 {
			e.Errorf("meanwhile another batch pod uses %v", use)
		}

		e.kubectl("delete", "pod", pod.Name, "--wait=false")
		e.await(func() error {
			return unless(e.pod(pod).Status.ContainerStatuses[0].State.Terminated != nil, "it has not ended")
		})
		if ended := e.pod(pod).Status.ContainerStatuses[0].State.Terminated; ended.ExitCode != 0 {
			e.Errorf("it did not save its work: %+v", ended)
		}
	})
}
