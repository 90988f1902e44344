package telemetry

import (
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/headroom-dev/headroom/internal/scrape"
)

// stallLimit is how long the loop may go without a tick before it counts as stuck.
const stallLimit = 15 * time.Second

// Handler serves /healthz, /readyz and /metrics. Both probes fail if the loop is stuck. An agent that is
// waiting for the API server is live, since a restart would not help, but it is not ready.
func (t *Telemetry) Handler(review scrape.Review, log *slog.Logger) http.Handler {
	probe := func(needsReport bool) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			switch stalledFor := time.Since(*t.lastAlive.Load()); {
			case stalledFor > stallLimit:
				message := fmt.Sprintf("the loop has not run for %v", stalledFor.Round(time.Second))
				http.Error(w, message, http.StatusServiceUnavailable)
			case needsReport && t.latest() == nil:
				http.Error(w, "the loop has not started; the log says what it waits for", http.StatusServiceUnavailable)
			default:
				_, _ = fmt.Fprintln(w, "ok")
			}
		}
	}
	mux := http.NewServeMux()
	mux.Handle("GET /healthz", probe(false))
	mux.Handle("GET /readyz", probe(true))
	mux.Handle("GET /metrics", t.seriesHandler(scrape.NewGate(review, log)))
	return mux
}
