package telemetry

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// seriesHandler serves the node's series to anyone, and adds those about pods if the gate allows it. A token that
// does not pass is no error, since alerts on the node must work while the API server is away. A series says why.
func (t *Telemetry) seriesHandler(gate *gate) http.Handler {
	// Each has its own limit, so callers with no right cannot take the turns of those that have it.
	handlers := map[access]http.Handler{}
	for _, state := range accesses() {
		told := prometheus.NewRegistry()
		told.MustRegister(prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name:        "headroom_scrape_access",
			Help:        "1, with whether this scrape was given the series about pods.",
			ConstLabels: prometheus.Labels{"state": string(state)},
		}, func() float64 { return 1 }))
		series := prometheus.Gatherers{t.registry, told}
		if state == granted {
			series = append(series, t.podSeries)
		}
		handlers[state] = promhttp.HandlerFor(series, promhttp.HandlerOpts{MaxRequestsInFlight: 4})
	}
	return http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		handlers[gate.check(request)].ServeHTTP(w, request)
	})
}
