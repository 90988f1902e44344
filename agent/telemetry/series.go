package telemetry

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/sync/semaphore"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/headroom-dev/headroom/internal/scrape"
)

// seriesHandler serves the node's series to anyone, and adds those about pods if the gate allows it. A token that
// does not pass is no error, since alerts on the node must work while the API server is away. A series says why.
// A request for one namespace gets only the series about its pods.
func (t *Telemetry) seriesHandler(gate *scrape.Gate) http.Handler {
	// Each kind of caller has its own limit, so those with less right cannot take the turns of those with more.
	type caller struct {
		scrape.Access
		isTenant bool
	}
	const mostInFlight = 4
	turns := map[caller]*semaphore.Weighted{}
	for _, state := range scrape.Accesses() {
		turns[caller{state, false}] = semaphore.NewWeighted(mostInFlight)
		turns[caller{state, true}] = semaphore.NewWeighted(mostInFlight)
	}
	return http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		namespace := request.URL.Query().Get(namespaceLabel)
		if namespace != "" && len(validation.IsDNS1123Label(namespace)) > 0 {
			http.Error(w, "namespace is not the name of a namespace", http.StatusBadRequest)
			return
		}
		state := gate.Check(request, namespace)
		turn := turns[caller{state, namespace != ""}]
		if !turn.TryAcquire(1) {
			http.Error(w, "too many scrapes are under way", http.StatusServiceUnavailable)
			return
		}
		defer turn.Release(1)
		promhttp.HandlerFor(t.seriesFor(state, namespace), promhttp.HandlerOpts{}).ServeHTTP(w, request)
	})
}

func (t *Telemetry) seriesFor(state scrape.Access, namespace string) prometheus.Gatherers {
	told := prometheus.NewRegistry()
	told.MustRegister(prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name:        "headroom_scrape_access",
		Help:        "1, with whether this scrape was given the series about pods.",
		ConstLabels: prometheus.Labels{"state": string(state)},
	}, func() float64 { return 1 }))
	switch {
	case namespace == "" && state == scrape.Granted:
		return prometheus.Gatherers{told, t.registry, t.podSeries}
	case namespace == "":
		return prometheus.Gatherers{told, t.registry}
	case state == scrape.Granted:
		return prometheus.Gatherers{told, ofNamespace(t.podSeries, namespace)}
	}
	return prometheus.Gatherers{told}
}
