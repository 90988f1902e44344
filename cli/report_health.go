package cli

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/headroom-dev/headroom/metrics/harm"
	"github.com/headroom-dev/headroom/metrics/health"
)

// reportIncidents is how many incidents the page lists.
const reportIncidents = 15

// pageHealth is what slowed the fleet's services in the last day.
type pageHealth struct {
	Nodes int
	// Undisturbed is the share of the services' time with no harm that is blamed on batch work.
	Undisturbed string
	// BatchHours is the CPU time that batch work has had.
	BatchHours string
	// HurtPods counts the pods with an incident that is blamed on batch work.
	HurtPods int
	Charts   []chart
}

type pageIncident struct {
	health.Incident
	Node string
}

// healthOf is nil if no node has a history.
func healthOf(histories map[string]health.Summary, now time.Time) *pageHealth {
	start := now.Truncate(time.Hour).Add(-health.Span)
	byBatch := chartSeries{Name: "batch work", Class: "hurt"}
	byLimit := chartSeries{Name: "their own limits", Class: "own"}
	byOthers := chartSeries{Name: "other causes", Class: "other"}
	services := chartSeries{Name: "services and the system", Class: "other"}
	batch := chartSeries{Name: "batch work", Class: "batch"}
	lendable := chartSeries{Name: "could be lent", Class: "level", outline: true}

	h := &pageHealth{Nodes: len(histories)}
	var serviceSeconds, hurtSeconds, batchHours float64
	hurtPods := map[string]bool{}
	for _, node := range slices.Sorted(maps.Keys(histories)) {
		for _, hour := range histories[node].Hours {
			i := int(hour.Start.Sub(start) / time.Hour)
			if i < 0 || i >= chartHours {
				continue
			}
			for cause, seconds := range hour.BadSeconds {
				series := map[harm.Cause]*chartSeries{harm.Batch: &byBatch, harm.OwnLimit: &byLimit}[cause]
				if series == nil {
					series = &byOthers
				}
				series.values[i] += float64(seconds) / 60
			}
			services.values[i] += float64(max(0, hour.CPU-hour.BatchCPU)) / 1000
			batch.values[i] += float64(hour.BatchCPU) / 1000
			lendable.values[i] += float64(hour.Lendable) / 1000
			serviceSeconds += float64(hour.ServiceSeconds)
			hurtSeconds += float64(hour.BadSeconds[harm.Batch])
			batchHours += float64(hour.BatchCPU) / 1000 * float64(hour.Seconds) / time.Hour.Seconds()
		}
		for _, incident := range histories[node].Incidents {
			if incident.Causes[harm.Batch] > 0 {
				hurtPods[incident.Pod.PodName()] = true
			}
		}
	}
	if serviceSeconds == 0 {
		return nil
	}
	// Rounding must not turn some harm into 100%.
	h.Undisturbed = fmt.Sprintf("%.5g%%", float64(int(1e5*(1-hurtSeconds/serviceSeconds)))/1000)
	h.BatchHours = rough(batchHours)
	h.HurtPods = len(hurtPods)
	h.Charts = []chart{
		newChart("When services suffered, and from what", "pod-minutes an hour", start, 1, byBatch, byLimit, byOthers),
		newChart("CPU in use", "CPUs", start, 1, services, batch, lendable),
	}
	return h
}

// incidentsOf leaves out pods that only ran into their own limits, as builds do all day.
func incidentsOf(histories map[string]health.Summary) (all []pageIncident) {
	for _, node := range slices.Sorted(maps.Keys(histories)) {
		for _, incident := range histories[node].Incidents {
			if incident.Cause != harm.OwnLimit || incident.Causes[harm.Batch] > 0 {
				all = append(all, pageIncident{incident, node})
			}
		}
	}
	slices.SortStableFunc(all, func(a, b pageIncident) int { return health.WorstFirst(a.Incident, b.Incident) })
	return all[:min(len(all), reportIncidents)]
}
