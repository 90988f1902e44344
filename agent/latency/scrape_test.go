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

const example = `# TYPE http_seconds histogram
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
	found, err := scrape(t.Context(), newClient(), address, overrides.LatencyTarget)
	var sum metrics.Histogram
	for _, series := range found.series {
		sum = sum.Plus(series)
	}
	return sum, err
}

func serve(text string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprint(w, text) }
}

func TestMatchingSeriesAreSummed(t *testing.T) {
	for _, text := range []string{example, strings.ReplaceAll(example, "\n", "\r\n")} {
		all, err := read(t, "target: 55ms", serve(text))
		if err != nil || all.Count() != 200 || all.Over(55*time.Millisecond) != 15 {
			t.Errorf("got %v, %v", all, err)
		}
	}
	one, err := read(t, "target: 55ms, labels: {path: /a}", serve(example))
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
		{target, endless, "over 32 MiB"},
		{target, stalls, "does not answer within 2s"},
		{target, serve(strings.Repeat(example, 5000)), "over 1 MiB"},
		{target, serve("# TYPE http_seconds summary"), "a summary cannot be used"},
		{target, serve("other_seconds 1"), "the name is wrong, or no request has come yet"},
		{target, serve(`http_seconds_bucket{le="1"} ` + secret), "not in Prometheus's text format"},
		{target, serve(`http_seconds_bucket{le="1"} NaN`), "is not valid"},
		{target, serve(`http_seconds_bucket{le="1"} 1`), "the bucket +Inf"},
		{"target: 1s", serve(example), "go from 10ms to 100ms"},
		{target + ", unit: milliseconds", serve(example), "go from 10µs to 100µs"},
		{target + ", labels: {path: /c}", serve(example), "has the labels"},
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
		listening := workload.Listening{
			IP: netip.MustParseAddr(ip), Ports: []workload.Port{{Name: "metrics", Number: 9090}},
		}
		if address, err := listening.Endpoint("metrics"); (err == nil && address.Port() == 9090) != allowed {
			t.Errorf("%s gives %v, %v", ip, address, err)
		}
	}
}

func TestCountsThatAreNotOneProcesssInventNoSlowRequest(t *testing.T) {
	// Each reading is of the quick requests, and then of all. None is slow in the time that they cover.
	for name, c := range map[string]struct {
		readings [][2]float64
		want     float64
	}{
		"a restart": {[][2]float64{
			{90, 100}, {100, 110}, {110, 120}, {120, 130}, {130, 140},
			{0, 0}, {1, 1}, {2, 2}, {3, 3}, {4, 4}, {5, 5}, {6, 6},
		}, 21},
		"two processes in turn": {[][2]float64{
			{10, 10}, {500, 600}, {20, 20}, {510, 610}, {30, 30}, {520, 620}, {40, 40}, {530, 630},
		}, 0},
		"two processes at random": {[][2]float64{
			{500, 600}, {10, 10}, {20, 20}, {30, 30}, {40, 40}, {510, 610}, {50, 50}, {60, 60}, {520, 620},
		}, 0},
	} {
		f := follower{unread: metrics.Latency{Target: &api.LatencyTarget{Target: time.Second}}}
		for i, r := range c.readings {
			h := metrics.Histogram{{UpTo: time.Second, Count: r[0]}, {UpTo: metrics.NoBound, Count: r[1]}}
			f.add(totals{series: map[string]metrics.Histogram{"": h}}, time.Unix(int64(i), 0), 0)
		}
		if got := f.unread.Histogram; got.Count() != c.want || got.Over(time.Second) > 0 {
			t.Errorf("%s gives %v", name, got)
		}
	}
}
