package telemetry

import (
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/headroom-dev/headroom/agent/report"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/qos"
)

func TestProbesFollowTheLoop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var latest atomic.Pointer[report.Report]
		telemetry := New(latest.Load, nil)
		expect := func(live, ready int) {
			t.Helper()
			for path, want := range map[string]int{"/healthz": live, "/readyz": ready, "/metrics": http.StatusOK} {
				response := httptest.NewRecorder()
				request := httptest.NewRequestWithContext(t.Context(), http.MethodGet, path, nil)
				telemetry.Handler(nil, nil).ServeHTTP(response, request)
				if response.Code != want {
					t.Errorf("%s gave %d: %s", path, response.Code, response.Body)
				}
			}
		}
		expect(http.StatusOK, http.StatusServiceUnavailable)
		latest.Store(&report.Report{Snapshots: []*metrics.Snapshot{{}}, Decision: new(qos.Decision)})
		expect(http.StatusOK, http.StatusOK)
		time.Sleep(stallLimit + time.Second)
		expect(http.StatusServiceUnavailable, http.StatusServiceUnavailable)
	})
}
