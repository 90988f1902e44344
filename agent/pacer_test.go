package agent

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// The clock in these tests is simulated.
func TestPacer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		wake := make(chan struct{}, 1)
		p, start := pacer{wake: wake}, time.Now()
		expect := func(busy bool, want ...string) {
			t.Helper()
			for _, w := range want {
				if now, full, _ := p.next(t.Context(), busy); fmt.Sprint(now.Sub(start), " ", full) != w {
					t.Fatalf("got a pass at %v (full: %t), not %s", now.Sub(start), full, w)
				}
			}
		}
		expect(false, "0s true", "1s true")
		wake <- struct{}{}
		expect(false, "1.1s false", "2s true")
		expect(true, "2.1s false", "2.2s false")
		time.Sleep(660 * time.Millisecond)
		expect(true, "2.86s false", "3s true")
		time.Sleep(10 * time.Second)
		expect(false, "13s true", "14s true")
	})
}

func TestProbesFollowTheLoop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var latest atomic.Pointer[report]
		telemetry := newTelemetry(&latest)
		expect := func(live, ready int) {
			t.Helper()
			for path, want := range map[string]int{"/healthz": live, "/readyz": ready, "/metrics": http.StatusOK} {
				response := httptest.NewRecorder()
				telemetry.handler().ServeHTTP(response, httptest.NewRequestWithContext(t.Context(), http.MethodGet, path, nil))
				if response.Code != want {
					t.Errorf("%s gave %d: %s", path, response.Code, response.Body)
				}
			}
		}
		expect(http.StatusOK, http.StatusServiceUnavailable)
		latest.Store(reportAt(0, 500))
		expect(http.StatusOK, http.StatusOK)
		time.Sleep(stallLimit + time.Second)
		expect(http.StatusServiceUnavailable, http.StatusServiceUnavailable)
	})
}
