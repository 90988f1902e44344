package telemetry

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/headroom-dev/headroom/agent/report"
	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/qos"
)

// gauges collects series that are read off the latest report.
type gauges struct {
	latest  func() *report.Report
	collect func(*report.Report, emitter)
	byName  map[string]*prometheus.Desc
}

type (
	declarer func(name, help string, labels ...string)
	emitter  func(name string, value float64, labels ...string)
)

const (
	cpuCapacity    = "headroom_node_cpu_capacity_cores"
	memoryCapacity = "headroom_node_memory_capacity_bytes"
	nodeCPU        = "headroom_node_cpu_usage_cores"
	nodeMemory     = "headroom_node_memory_working_set_bytes"
	classCPU       = "headroom_class_cpu_usage_cores"
	classMemory    = "headroom_class_memory_working_set_bytes"
	featureState   = "headroom_feature_state"
	configValid    = "headroom_config_valid"
)

func newGauges(latest func() *report.Report, declare func(declarer), collect func(*report.Report, emitter)) gauges {
	g := gauges{latest: latest, collect: collect, byName: map[string]*prometheus.Desc{}}
	declare(func(name, help string, labels ...string) {
		g.byName[name] = prometheus.NewDesc(name, help, labels, nil)
	})
	return g
}

func (g gauges) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range g.byName {
		out <- desc
	}
}

func (g gauges) Collect(out chan<- prometheus.Metric) {
	r := g.latest()
	if r == nil {
		return
	}
	g.collect(r, func(name string, value float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(g.byName[name], prometheus.GaugeValue, value, labels...)
	})
}

// declareNode declares the series that anyone may read. None may name a pod or a namespace.
func declareNode(declare declarer) {
	declare(cpuCapacity, "The node's online CPUs.")
	declare(memoryCapacity, "The node's memory.")
	declare(nodeCPU, "The node's CPU use.")
	declare(nodeMemory, "The node's working set.")
	declare(classCPU, "CPU use of a class's pods.", "class")
	declare(classMemory, "Working set of a class's pods.", "class")
	declare(featureState, "1 for the state that a feature is in.", "feature", "state")
	declare(configValid, "0 while the latest configuration is refused.")
	declareServices(declare)
	for _, series := range ioSeries() {
		declare(classPrefix+series.name, series.help+", for a class's pods.", "class")
	}
	for _, info := range qos.Policies() {
		for _, gauge := range info.Gauges {
			declare(gauge.Name, gauge.Help)
		}
	}
}

func collectNode(r *report.Report, emit emitter) {
	emitUse := func(cpu, memory string, use metrics.Reading, labels ...string) {
		if use.CPU.OK {
			emit(cpu, float64(use.CPU.Value)/1000, labels...)
		}
		if use.Memory.OK {
			emit(memory, float64(use.Memory.Value), labels...)
		}
	}
	emitUse(cpuCapacity, memoryCapacity, r.Capacity())
	emitUse(nodeCPU, nodeMemory, r.Node())
	for _, class := range api.Classes() {
		use, _ := r.Class(class)
		emitUse(classCPU, classMemory, use, string(class))
		collectClassIO(class, use, emit)
		collectClassWaits(class, use, emit)
	}
	collectServices(r, emit)
	for _, f := range r.Features {
		emit(featureState, 1, string(f.Name), string(f.State))
	}
	if r.Config.Error == "" {
		emit(configValid, 1)
	} else {
		emit(configValid, 0)
	}
	for _, gauge := range r.Decision.Gauges {
		emit(gauge.Name, gauge.Value)
	}
}
