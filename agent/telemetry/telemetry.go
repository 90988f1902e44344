// Package telemetry serves the agent's probes and its Prometheus series.
// Those about a pod go only to a caller that may read pods' metrics.
package telemetry

import (
	"cmp"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"github.com/headroom-dev/headroom/agent/report"
	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/usage"
	"github.com/headroom-dev/headroom/metrics/harm"
	"github.com/headroom-dev/headroom/metrics/health"
)

// Telemetry holds the agent's Prometheus series and its liveness. It is safe for concurrent use.
type Telemetry struct {
	latest    func() *report.Report
	lastAlive atomic.Pointer[time.Time]
	// registry has the series that anyone may read, and podSeries those about pods.
	registry, podSeries *prometheus.Registry

	decisions             *prometheus.CounterVec
	incidents, badSeconds *prometheus.CounterVec
	dropped               prometheus.Counter
	published             prometheus.Gauge
	tickDuration          *prometheus.HistogramVec
	nriReplyDuration      prometheus.Histogram
}

// New returns a Telemetry. latest returns the last full tick's report, or nil before the first.
func New(latest func() *report.Report, served func() map[health.Pod]health.Use) *Telemetry {
	t := &Telemetry{
		latest:    latest,
		registry:  prometheus.NewRegistry(),
		podSeries: prometheus.NewRegistry(),
		decisions: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "headroom_decisions_total",
			Help: "Decision records, by policy and action. The action repair counts drift.",
		}, []string{"policy", "action"}),
		incidents: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "headroom_service_incidents_total",
			Help: "Incidents of protected pods, by their likely cause.",
		}, []string{"cause"}),
		badSeconds: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "headroom_service_bad_seconds_total",
			Help: "Seconds in which a protected pod suffered, summed over the pods.",
		}, []string{"symptom", "cause"}),
		dropped: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "headroom_decisions_dropped_total",
			Help: "Decision records lost because the disk or the log could not keep up.",
		}),
		published: prometheus.NewGauge(prometheus.GaugeOpts{
			Name: "headroom_report_timestamp_seconds",
			Help: "When the NodeMetric was last published, and 0 until it has been.",
		}),
		tickDuration: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name:    "headroom_pass_duration_seconds",
			Help:    "Time taken by a tick of the loop, full or fast.",
			Buckets: prometheus.ExponentialBuckets(0.00025, 4, 7),
		}, []string{"kind"}),
		nriReplyDuration: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name:    "headroom_nri_reply_duration_seconds",
			Help:    "Time for which a starting container waits for the agent.",
			Buckets: []float64{0.0005, 0.001, 0.002, 0.003, 0.004, 0.005, 0.01, 0.02, 0.05, 0.1},
		}),
	}
	t.podSeries.MustRegister(newGauges(latest, declarePods, collectPods),
		newGauges(latest, declareRequests, func(_ *report.Report, emit emitter) { collectRequests(served(), emit) }))
	t.podSeries.MustRegister(usage.Series(func() usage.Counters {
		return cmp.Or(latest(), new(report.Report)).Meter.Counters
	}))
	t.registry.MustRegister(newGauges(latest, declareNode, collectNode),
		t.decisions, t.dropped, t.published, t.tickDuration, t.nriReplyDuration, t.incidents, t.badSeconds,
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), collectors.NewGoCollector())
	// Start these at 0: Prometheus sees no increase in a series whose first sample is already 1.
	t.decisions.WithLabelValues(string(api.FeatureEviction), string(plan.ActionEvict))
	t.decisions.WithLabelValues(string(api.FeatureEviction), string(plan.ActionBlocked))
	for _, cause := range harm.Causes() {
		t.incidents.WithLabelValues(string(cause))
	}
	for _, symptom := range harm.Symptoms() {
		t.badSeconds.WithLabelValues(string(symptom), string(harm.Batch))
	}
	t.Alive()
	return t
}

// Alive tells the liveness probe that the loop is not stuck.
func (t *Telemetry) Alive() { t.lastAlive.Store(new(time.Now())) }

// TickEnded records the duration of a tick, and marks the loop as alive.
func (t *Telemetry) TickEnded(started time.Time, full bool) {
	kind := "fast"
	if full {
		kind = "full"
	}
	t.tickDuration.WithLabelValues(kind).Observe(time.Since(started).Seconds())
	t.Alive()
}

// NRIReplied records how long a reply to the runtime took.
func (t *Telemetry) NRIReplied(asked time.Time) {
	t.nriReplyDuration.Observe(time.Since(asked).Seconds())
}

// Published notes that the NodeMetric has been written.
func (t *Telemetry) Published() { t.published.SetToCurrentTime() }

// Recorded counts a decision record, and whether it had to be dropped.
func (t *Telemetry) Recorded(record plan.Record, dropped bool) {
	t.decisions.WithLabelValues(string(record.Policy), string(record.Action)).Inc()
	if dropped {
		t.dropped.Inc()
	}
}
