package latency

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics"
)

const page = `# TYPE http_seconds histogram
http_seconds_bucket{path="/a",le="0.01"} 80
http_seconds_bucket{path="/a",le="0.1"} 90 # {trace_id="1"} 0.05
http_seconds_bucket{path="/a",le="+Inf"} 100
http_seconds_bucket{le="0.01",path="/b"} 1e2
http_seconds_bucket{le="0.1",path="/b"} 100 1700000000000
http_seconds_bucket{le="+Inf",path="/b"} 100
not a metric
`

func read(t *testing.T, keys string, handler http.HandlerFunc) (metrics.Histogram, error) {
	t.Helper()
	annotation := "{metric: http_seconds, port: 80, " + keys + "}"
	overrides, err := (api.Overrides{}).Update(map[string]string{api.LatencyTargetKey: annotation})
	if err != nil {
		t.Fatal(err)
	}
	server := httptest.NewServer(handler)
	defer server.Close()
	address := netip.MustParseAddrPort(server.Listener.Addr().String())
	return scrape(t.Context(), newClient(), address, overrides.LatencyTarget)
}

func serve(text string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprint(w, text) }
}

func TestMatchingSeriesAreSummed(t *testing.T) {
	for _, text := range []string{page, strings.ReplaceAll(page, "\n", "\r\n")} {
		all, err := read(t, "target: 55ms", serve(text))
		if err != nil || all.Count() != 200 || all.Over(55*time.Millisecond) != 15 {
			t.Errorf("got %v, %v", all, err)
		}
	}
	one, err := read(t, "target: 55ms, labels: {path: /a}", serve(page))
	if err != nil || one.Percentile(85) != 55*time.Millisecond || one.Percentile(99) != 100*time.Millisecond {
		t.Errorf("got %v, %v", one, err)
	}
}

func TestWhatCannotBeReadIsNamed(t *testing.T) {
	const target, secret = "target: 50ms", "s3cret"
	redirect := func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/elsewhere" {
			t.Error("a redirect was followed")
		}
		http.Redirect(w, r, "/elsewhere", http.StatusFound)
	}
	endless := func(w http.ResponseWriter, _ *http.Request) {
		for err := error(nil); err == nil; {
			_, err = fmt.Fprintln(w, strings.Repeat("x", 1000))
		}
	}
	stalls := func(w http.ResponseWriter, r *http.Request) {
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	}
	for _, c := range []struct {
		keys    string
		handler http.HandlerFunc
		want    string
	}{
		{target, redirect, "status 302"},
		{target, endless, "over 2 MiB"},
		{target, stalls, "does not answer within 2s"},
		{target, serve(strings.Repeat(page, 2000)), "over 256 KiB"},
		{target, serve(`http_seconds{quantile="0.99"} 1`), "a summary or a native histogram"},
		{target, serve(`http_seconds_bucket{le="1"} ` + secret), "not in Prometheus's text format"},
		{target, serve(`http_seconds_bucket{le="1"} NaN`), "is not valid"},
		{target, serve(`http_seconds_bucket{le="1"} 1`), "the bucket +Inf"},
		{"target: 1s", serve(page), "go from 10ms to 100ms"},
		{target + ", unit: milliseconds", serve(page), "go from 10µs to 100µs"},
		{target + ", labels: {path: /c}", serve(page), "has the labels"},
	} {
		_, err := read(t, c.keys, c.handler)
		if text := fmt.Sprint(err); !strings.Contains(text, c.want) || strings.Contains(text, secret) {
			t.Errorf("got %v, not %q", err, c.want)
		}
	}
}

func TestOnlyAPodsOwnKindOfAddressIsUsed(t *testing.T) {
	for ip, allowed := range map[string]bool{
		"10.0.0.7": true, "fd00::7": true, "127.0.0.1": false, "169.254.0.7": false, "0.0.0.0": false, "::1": false,
	} {
		listening := workload.Listening{IP: netip.MustParseAddr(ip), Ports: map[string]int32{"metrics": 9090}}
		if address, err := listening.Endpoint("metrics"); (err == nil && address.Port() == 9090) != allowed {
			t.Errorf("%s gives %v, %v", ip, address, err)
		}
	}
}

func TestARestartedProgramAddsNoRequests(t *testing.T) {
	var f follower
	for i, count := range []float64{100, 130, 5, 25} {
		f.add(metrics.Histogram{{UpTo: metrics.NoBound, Count: count}}, time.Unix(int64(i), 0))
	}
	if got := f.unread.Histogram.Count(); got != 50 {
		t.Errorf("got %v requests", got)
	}
}
