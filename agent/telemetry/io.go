package telemetry

import (
	"cmp"
	"slices"

	"github.com/headroom-dev/headroom/agent/report"
	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/metrics"
)

const (
	classPrefix, podPrefix = "headroom_class_", "headroom_pod_"
	// mostPods bounds the series of each figure, which would otherwise grow with the cluster's pods.
	mostPods = 10
)

// ioFigure is a disk or network figure that has a series for each class, and for the busiest pods.
type ioFigure struct {
	name, help string
	value      func(metrics.Reading) (float64, bool)
}

func ioSeries() []ioFigure {
	rate := func(r metrics.Maybe[plan.Rate]) (float64, bool) { return float64(r.Value), r.OK }
	return []ioFigure{
		{"disk_read_bytes_per_second", "Bytes read from disks",
			func(r metrics.Reading) (float64, bool) { return rate(r.DiskUse.Read) }},
		{"disk_written_bytes_per_second", "Bytes written to disks",
			func(r metrics.Reading) (float64, bool) { return rate(r.DiskUse.Written) }},
		{"disk_operations_per_second", "Reads and writes on disks",
			func(r metrics.Reading) (float64, bool) { return rate(r.DiskUse.Operations) }},
		{"network_received_bytes_per_second", "Bytes received",
			func(r metrics.Reading) (float64, bool) { return rate(r.NetworkUse[plan.Inbound]) }},
		{"network_transmitted_bytes_per_second", "Bytes sent",
			func(r metrics.Reading) (float64, bool) { return rate(r.NetworkUse[plan.Outbound]) }},
		{"io_stall_ratio", "The highest share of time that a pod waits for disks",
			func(r metrics.Reading) (float64, bool) { return float64(r.IOPressure.Value) / 100, r.IOPressure.OK }},
	}
}

func collectClassIO(class api.Class, use metrics.Reading, emit emitter) {
	for _, series := range ioSeries() {
		if value, ok := series.value(use); ok {
			emit(classPrefix+series.name, value, string(class))
		}
	}
}

func declarePods(declare declarer) {
	for _, series := range ioSeries() {
		declare(podPrefix+series.name, series.help+", for the pods with the most.", "uid")
	}
}

func collectPods(r *report.Report, emit emitter) {
	pods := r.PodReadings()
	for _, series := range ioSeries() {
		size := func(pod report.PodReading) float64 {
			value, _ := series.value(pod.Reading)
			return value
		}
		slices.SortStableFunc(pods, func(a, b report.PodReading) int { return cmp.Compare(size(b), size(a)) })
		for _, pod := range pods[:min(len(pods), mostPods)] {
			if size(pod) > 0 {
				emit(podPrefix+series.name, size(pod), string(pod.Pod.Owner.UID))
			}
		}
	}
}
