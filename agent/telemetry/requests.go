package telemetry

import (
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"

	"github.com/headroom-dev/headroom/internal/plaintext"
	"github.com/headroom-dev/headroom/metrics/health"
)

const (
	podRequests  = "headroom_pod_requests_per_second"
	podLatency   = "headroom_pod_request_latency_seconds"
	podTarget    = "headroom_pod_latency_target_seconds"
	podTargetMet = "headroom_pod_latency_target_met"
	podWait      = "headroom_pod_run_queue_delay_seconds"

	namespaceLabel = "namespace"
)

func declareRequests(declare declarer) {
	pod := []string{namespaceLabel, "pod", "workload"}
	withQuantile := append(slices.Clone(pod), "quantile")
	declare(podRequests, "A marked service's requests in the last whole minute.", pod...)
	declare(podLatency, "Their latency.", withQuantile...)
	declare(podTarget, "Its latency target.", pod...)
	declare(podTargetMet, "1 if that minute met the target, and otherwise 0.", pod...)
	declare(podWait, "How long its threads waited for a CPU each time, in that minute.", withQuantile...)
}

func collectRequests(served map[health.Pod]health.Use, emit emitter) {
	for pod, use := range served {
		emitFor := func(name string, value float64, quantile ...string) {
			labels := []string{pod.Namespace, pod.Name, plaintext.Line(string(pod.Workload))}
			emit(name, value, append(labels, quantile...)...)
		}
		r := use.Requests
		if use.WaitP99 > 0 {
			emitFor(podWait, use.WaitP99.Duration().Seconds(), "0.99")
		}
		emitFor(podRequests, float64(r.PerSecond))
		if r.P99 > 0 {
			emitFor(podLatency, r.P50.Duration().Seconds(), "0.5")
			emitFor(podLatency, r.P99.Duration().Seconds(), "0.99")
		}
		if r.Target.Under > 0 {
			emitFor(podTarget, r.Target.Under.Duration().Seconds())
			emitFor(podTargetMet, map[bool]float64{true: 0, false: 1}[r.Missed])
		}
	}
}

// ofNamespace leaves only the series that have a namespace's label.
func ofNamespace(all prometheus.Gatherer, namespace string) prometheus.Gatherer {
	isOwn := func(l *dto.LabelPair) bool { return l.GetName() == namespaceLabel && l.GetValue() == namespace }
	return prometheus.GathererFunc(func() ([]*dto.MetricFamily, error) {
		families, err := all.Gather()
		for _, family := range families {
			family.Metric = slices.DeleteFunc(family.Metric, func(m *dto.Metric) bool {
				return !slices.ContainsFunc(m.GetLabel(), isOwn)
			})
		}
		return slices.DeleteFunc(families, func(f *dto.MetricFamily) bool { return len(f.GetMetric()) == 0 }), err
	})
}
