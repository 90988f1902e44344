package inprocess

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/headroom-dev/headroom/api"
)

// pageFunc writes a page. all is the requests so far, none of them slow, and readings is the pages so far.
type pageFunc func(w http.ResponseWriter, all, readings int)

// buckets writes a series whose quick requests took under 10 ms, and the others under 50 ms.
func buckets(labels string, quick, all int) string {
	return fmt.Sprintf("m_bucket{%sle=\"0.01\"} %d\nm_bucket{%[1]sle=\"0.02\"} %[2]d\n"+
		"m_bucket{%[1]sle=\"0.05\"} %[3]d\nm_bucket{%[1]sle=\"+Inf\"} %[3]d\n", labels, quick, all)
}

func write(w http.ResponseWriter, parts ...string) { _, _ = w.Write([]byte(strings.Join(parts, ""))) }

func TestAServiceThatMeetsItsTargetLimitsNothing(t *testing.T) {
	const target = "{metric: m, port: 8080, target: 20ms%s}"
	var routes strings.Builder
	for i := range 24 * 69 {
		fmt.Fprintf(&routes, "m_bucket{uri=\"/%0200d\",le=\"%d\"} 1\n", i/69, i%69)
	}
	filler := strings.Repeat("other_total "+strings.Repeat("1", 10_000)+"\n", 370)
	for name, c := range map[string]struct {
		keys string
		page pageFunc
		// ignored is the reason, if the target cannot be used.
		ignored string
	}{
		"a slow page that counts itself": {page: func(w http.ResponseWriter, all, readings int) {
			time.Sleep(30 * time.Millisecond)
			write(w, buckets("", all, all+readings))
		}},
		"series with different bounds": {page: func(w http.ResponseWriter, all, _ int) {
			write(w, buckets(`a="1",`, all, all), strings.Replace(buckets(`a="2",`, all, all), "0.01", "0.015", 1))
		}},
		"series with no bound in common": {page: func(w http.ResponseWriter, all, _ int) {
			write(w, buckets(`a="1",`, all, all), strings.ReplaceAll(buckets(`a="2",`, all, all), "0.0", "0.00"))
		}, ignored: "have different bounds"},
		"one route of many": {keys: ", labels: {uri: '/cart/{id}'}", page: func(w http.ResponseWriter, all, _ int) {
			write(w, routes.String(), buckets(`uri="/cart/{id}",`, all, all))
		}},
		"a large page":   {page: func(w http.ResponseWriter, all, _ int) { write(w, filler, buckets("", all, all)) }},
		"no request yet": {page: func(w http.ResponseWriter, _, _ int) { write(w, "# TYPE m histogram\n") }},
		"gzip": {page: func(w http.ResponseWriter, all, _ int) {
			w.Header().Set("Content-Encoding", "gzip")
			zipped := gzip.NewWriter(w)
			_, _ = zipped.Write([]byte(buckets("", all, all)))
			_ = zipped.Close()
		}},
		"several processes": {page: func(w http.ResponseWriter, all, readings int) {
			write(w, buckets("", all+readings%2*5000, all+readings%2*6000))
		}, ignored: "several processes"},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(n *node) {
				n.addClients()
				started := time.Now()
				readings := 0
				n.clients.serve = func(*pod, http.Handler) http.Handler {
					return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
						c.page(w, int(120*time.Since(started).Seconds()), readings)
						readings++
					})
				}
				r := n.startRivals("", lightService(), quietJob("build"))
				r.batch.wantsCPU = 1500
				n.annotate(r.service, api.LatencyTargetKey, fmt.Sprintf(target, c.keys))
				n.runIdle(30 * time.Second)
				events := strings.Join(n.events("service"), "\n")
				if strings.Contains(events, "Ignored") != (c.ignored != "") || !strings.Contains(events, c.ignored) ||
					strings.Contains(events, "Slowed") || readings < 3 {
					n.Errorf("after %d readings, its Events are:\n%s", readings, events)
				}
				if limits := n.recordsOf(r.batch, api.FeatureCPUSuppress, "set"); len(limits) > 0 {
					n.Errorf("batch work was limited: %+v", limits)
				}
			})
		})
	}
}

// publishedEvery serves a copy of a page that is renewed only so often.
func publishedEvery(interval time.Duration) func(*pod, http.Handler) http.Handler {
	return func(_ *pod, page http.Handler) http.Handler {
		var published time.Time
		var text *bytes.Buffer
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if now := time.Now().Truncate(interval); !now.Equal(published) {
				recorder := httptest.NewRecorder()
				page.ServeHTTP(recorder, r)
				published = now
				text = recorder.Body
			}
			_, _ = w.Write(text.Bytes())
		})
	}
}

func TestAHistogramThatIsPublishedEveryFiveSecondsSteersToo(t *testing.T) {
	simulate(t, func(n *node) {
		n.addClients()
		n.clients.serve = publishedEvery(5 * time.Second)
		r := n.takeTheCPUs()
		r.setTarget(10 * time.Millisecond)
		r.expectSettled("within the target", 5*time.Minute, func(b beside) bool { return b.p95 < 10*time.Millisecond })
		if got := r.measure(); got.cpu < 0.3*nodeCPU {
			n.Errorf("batch work gets too little: %v", got)
		}
	})
}

func TestAStalledServiceKeepsBatchWorkDown(t *testing.T) {
	simulate(t, func(n *node) {
		n.takeTheCPUs().expectHeldInAStall(func(r rivals) {
			r.setTarget(10 * time.Millisecond)
			// It waits for memory, which is the kernel's sign of a stall.
			n.kernel.devices = append(n.kernel.devices, func(_ []*pod, span time.Duration) {
				if r.service.answersNothing {
					r.service.memoryStall += span
				}
			})
		})
	})
}

func (r rivals) expectHeldInAStall(setTarget func(rivals)) {
	r.Helper()
	setTarget(r)
	r.run(30 * time.Second)
	before := r.batch.gets
	r.service.answersNothing = true
	r.run(20 * time.Second)
	if r.batch.gets >= before || before > 0.8*nodeCPU {
		r.Errorf("batch work went from %v to %v", before, r.batch.gets)
	}
}
