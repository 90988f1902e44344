package telemetry

import (
	"cmp"

	"github.com/headroom-dev/headroom/agent/report"
	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/metrics/health"
)

const (
	classCPUWait     = "headroom_class_cpu_wait_ratio"
	classMemoryStall = "headroom_class_memory_stall_ratio"
	classThrottled   = "headroom_class_throttled_ratio"
	servicePods      = "headroom_service_pods"
	latencyTargets   = "headroom_latency_targets"
	nodeInfo         = "headroom_node_info"
)

func declareServices(declare declarer) {
	declare(classCPUWait, "The highest share of time that a pod of a class waits for a CPU.", "class")
	declare(classMemoryStall, "The highest share of time that a pod of a class waits for memory.", "class")
	declare(classThrottled, "The highest share of quota periods in which a pod of a class is throttled.", "class")
	declare(servicePods, "Protected pods on the node.")
	declare(latencyTargets, "Pods with a latency target, by how it stands.", "state")
	declare(nodeInfo, "1, with the node's pool in the configuration and its mode.", "pool", "mode")
}

func collectClassWaits(class api.Class, use metrics.Reading, emit emitter) {
	for name, share := range map[string]metrics.Maybe[api.Percent]{
		classCPUWait: use.CPUPressure, classMemoryStall: use.MemoryPressure, classThrottled: use.Throttled,
	} {
		if share.OK {
			emit(name, float64(share.Value)/100, string(class))
		}
	}
}

func collectServices(r *report.Report, emit emitter) {
	s := r.Snapshot()
	emit(servicePods, float64(len(s.Pods)-len(s.BatchPods())))
	counts := map[plan.TargetState]float64{}
	for _, state := range r.Decision.Targets {
		counts[state]++
	}
	for _, state := range plan.TargetStates() {
		emit(latencyTargets, counts[state], string(state))
	}
	emit(nodeInfo, 1, cmp.Or(r.Config.Pool, "(none)"), string(r.Config.Mode))
}

// Suffered counts the incidents that a second has started, and its bad seconds.
func (t *Telemetry) Suffered(alarms []health.Alarm, suffering []health.Suffering) {
	for _, alarm := range alarms {
		t.incidents.WithLabelValues(string(alarm.Cause)).Inc()
	}
	for _, s := range suffering {
		t.badSeconds.WithLabelValues(string(s.Symptom), string(s.Cause)).Inc()
	}
}
