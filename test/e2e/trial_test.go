package e2e

import (
	"os"
	"testing"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/test/cluster"
)

// unprotected lets batch work do harm that a trial or a target can find.
const unprotected = "cpu: {qos: {enabled: false}, tail: {enabled: false}, suppress: {waitPercent: 100}}\n"

// startRivals starts a service, and a batch pod that takes the CPUs from it.
func (e *env) startRivals() (service, batch *cluster.Pod) {
	e.Helper()
	e.configure(unprotected)
	pods := e.startAll(
		cluster.Workload{Name: "measured", Request: "10m", Args: []string{"-serve=1"}}.Manifest(e.node),
		batchPod("hog", "").Manifest(e.node))
	e.spin(4*e.node.CPUs, pods[1])
	return pods[0], pods[1]
}

func TestTrial(t *testing.T) {
	on(t, "host", func(e *env) {
		service, batch := e.startRivals()
		e.says("headroom trial pod "+service.Name+" --duration 28s --turn 2s",
			"Verdict: Harm", "waiting in each second", "Culprit: default/"+batch.Name)

		// Each of these ends a trial during a turn in which the pod is held.
		interrupt := func(command *os.Process) { e.must(command.Signal(os.Interrupt)) }
		for _, end := range []func(*os.Process){interrupt, func(*os.Process) { e.killAgent() }} {
			command := e.cluster.Command(e.ctx, "headroom", "trial", "pod", service.Name, "--duration=10m", "--turn=4s")
			e.must(command.Start())
			e.awaitQuota(batch, 20)
			end(command.Process)
			e.must(unless(command.Wait() != nil, "a trial that was cut short has succeeded"))
			e.awaitFeature(api.FeatureTrial, api.StateActive, "no trial is running")
			e.awaitFile(e.node.QuotaFile(batch.Cgroup), e.noQuota())
		}
		e.says("kubectl get trials", "No resources found")
		e.configure("mode: observe")
		e.refuses("headroom trial pod "+service.Name, "mode is observe")
	})
}
