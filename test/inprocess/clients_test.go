package inprocess

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/headroom-dev/headroom/agent"
)

// A request takes requestCPU of CPU time, and up to longestCPUWait more in a pod that gets no CPU.
const requestCPU, longestCPUWait = 2 * time.Millisecond, 50 * time.Millisecond

// clients send requests to the pods that serve some. Each of those has a histogram of them on port 8080.
type clients struct {
	pages      http.ServeMux
	histograms map[*pod]prometheus.Histogram
	random     *rand.Rand
	// observed is told of each request.
	observed func(*pod, time.Duration)
	// serve wraps each pod's page.
	serve func(*pod, http.Handler) http.Handler
}

// addClients must come before the agent starts, and after any disk or link.
func (n *node) addClients() {
	if n.clients != nil {
		return
	}
	c := &clients{
		histograms: map[*pod]prometheus.Histogram{}, random: rand.New(rand.NewPCG(1, 1)),
		observed: func(*pod, time.Duration) {}, serve: func(_ *pod, page http.Handler) http.Handler { return page },
	}
	n.clients = c
	n.kernel.devices = append(n.kernel.devices, c.advance)
	n.adapt = append(n.adapt, func(o *agent.Options) { o.StandIns.Scrapes = c })
}

func (c *clients) RoundTrip(r *http.Request) (*http.Response, error) { return answer(&c.pages, r), nil }

func answer(handler http.Handler, r *http.Request) *http.Response {
	recorder := httptest.NewRecorder()
	handler.ServeHTTP(recorder, r)
	return recorder.Result()
}

func (c *clients) advance(pods []*pod, span time.Duration) {
	for _, p := range pods {
		if p.serves > 0 && c.histograms[p] == nil {
			c.listen(p)
		}
		if !p.running || p.answersNothing {
			continue
		}
		for range int(p.serves * span.Seconds()) {
			latency := time.Duration(float64(p.meanLatency()) * (0.75 + c.random.Float64()/2))
			p.latencies = append(p.latencies, latency)
			c.histograms[p].Observe(latency.Seconds())
			c.observed(p, latency)
		}
	}
}

func (c *clients) listen(p *pod) {
	c.histograms[p] = prometheus.NewHistogram(prometheus.HistogramOpts{
		Name: "request_duration_seconds", Buckets: append([]float64{0.001, 0.0025}, prometheus.DefBuckets...),
	})
	registry := prometheus.NewRegistry()
	registry.MustRegister(c.histograms[p])
	p.object.Status.PodIP = fmt.Sprint("10.244.0.", len(c.histograms))
	c.pages.Handle(p.object.Status.PodIP+"/metrics", c.serve(p, promhttp.HandlerFor(registry, promhttp.HandlerOpts{})))
}

// meanLatency has a request wait for a CPU, then for one sync and for one call, if the pod makes any.
func (p *pod) meanLatency() time.Duration {
	latency := requestCPU + time.Duration(float64(longestCPUWait)*float64(1-p.gets/p.wantsCPU))
	if p.syncs > 0 {
		latency += p.diskWait
	}
	if p.calls > 0 {
		latency += p.roundTrip
	}
	return latency
}
