package usage

import "github.com/prometheus/client_golang/prometheus"

// Series is a Prometheus collector. Its function returns a copy of the counters.
type Series func() Counters

// Describe leaves the collector unchecked.
func (Series) Describe(chan<- *prometheus.Desc) {}

// Collect starts from zero in each process. A crash can set a stored counter back a little, which Prometheus would
// take for a reset, and then count all of it again.
func (read Series) Collect(out chan<- prometheus.Metric) {
	for namespace, c := range read() {
		emit := func(name, help string, value float64) {
			desc := prometheus.NewDesc("headroom_usage_"+name+"_total", help, []string{"namespace"}, nil)
			out <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, value, namespace)
		}
		t := c.Less(c.inherited)
		emit("cpu_seconds", "CPU time used on lent capacity.", float64(t.CPUMilliseconds)/1000)
		emit("memory_byte_seconds", "Working set on lent capacity, over time.", float64(t.MemoryMiBSeconds)*(1<<20))
		emit("waited_seconds", "Time in which borrowers found no node.", float64(t.WaitedSeconds))
		emit("evictions", "Batch pods that an agent has evicted.", float64(t.Evictions))
		emit("lost_cpu_seconds", "CPU time that those pods had used.", float64(t.LostCPUMilliseconds)/1000)
		emit("parked_seconds", "Time in which batch pods were paused.", float64(t.ParkedSeconds))
		emit("fallbacks", "Pods and Jobs that fell back to ordinary capacity.", float64(t.Fallbacks))
	}
}
