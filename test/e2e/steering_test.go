package e2e

import (
	"os"
	"testing"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/test/cluster"
)

// The in-process tests have what targets and trials conclude. This shows that they reach a real pod and its cgroup.
func TestATargetAndATrialHoldBatchWork(t *testing.T) {
	onGuest(t, func(e *env) {
		// Nothing else holds batch work down.
		e.configure("cpu: {qos: {enabled: false}, tail: {enabled: false}, suppress: {waitPercent: 100}}")
		spec := cluster.Workload{Name: "measured", Request: "10m", Args: []string{"-serve=1", "-rate=100"}}
		service, batch := e.start(spec.Manifest(e.node)), e.burstable
		e.awaitListening(service)
		e.mark(batch)
		e.spin(e.node.CPUs, batch)
		quota := e.node.QuotaFile(batch.Cgroup)

		e.awaitReport(func(s api.NodeMetricStatus) error {
			use := s.Pods[batch.UID]
			return unless(use.Class == api.ClassBatch && use.CPU != nil && use.CPU.MilliValue() > 200, "it is %+v", use)
		})
		trial := e.cluster.Command(e.ctx, "headroom", "trial", "pod", service.Name, "--duration=10m", "--turn=2s")
		e.must(trial.Start())
		e.awaitRecord(batch, "set", `"policy":"Trial"`)
		e.await(func() error { return unless(e.read(quota) != e.noQuota(), "no turn holds the pod") })
		e.must(trial.Process.Signal(os.Interrupt))
		e.must(unless(trial.Wait() != nil, "a trial that was cut short has succeeded"))
		e.awaitFeature(api.FeatureTrial, api.StateActive, "no trial is running")
		e.awaitFile(quota, e.noQuota())
		e.says("kubectl get trials", "No resources found")

		// A request takes 2 ms of CPU, and longer where it waits behind batch work.
		const target = "{metric: request_duration_seconds, port: 8080, percentile: p95, target: 2500us}"
		e.override(service, api.LatencyTargetKey, target)
		e.awaitRecord(batch, "set", "about to miss its latency target")
		e.override(service, api.LatencyTargetKey, "")
		e.awaitFile(quota, e.noQuota())
	})
}
