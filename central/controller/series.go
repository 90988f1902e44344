package controller

import (
	"context"
	"log/slog"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"k8s.io/client-go/kubernetes"

	"github.com/headroom-dev/headroom/internal/scrape"
)

// Series are the controller's. Those that name namespaces go only to a caller who may read all pods' metrics.
type Series struct{ Public, ByNamespace *prometheus.Registry }

// NewSeries has none yet.
func NewSeries() Series { return Series{prometheus.NewRegistry(), prometheus.NewRegistry()} }

// Handler serves them.
func (s Series) Handler(client kubernetes.Interface) http.Handler {
	post := func(ctx context.Context, path string, body []byte) ([]byte, error) {
		return client.Discovery().RESTClient().Post().AbsPath(path).SetHeader("Accept", "application/json").
			SetHeader("Content-Type", "application/json").Body(body).MaxRetries(0).DoRaw(ctx)
	}
	gate := scrape.NewGate(scrape.Reviewer{Post: post}.MayRead, slog.Default())
	return http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		all := prometheus.Gatherers{s.Public}
		if gate.Check(request, "") == scrape.Granted {
			all = append(all, s.ByNamespace)
		}
		promhttp.HandlerFor(all, promhttp.HandlerOpts{}).ServeHTTP(w, request)
	})
}
