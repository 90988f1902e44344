package telemetry

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/headroom-dev/headroom/agent/report"
	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/metrics/health"
	"github.com/headroom-dev/headroom/qos"
)

// These are the gate's.
const (
	granted, anonymous, refused, unchecked = "granted", "anonymous", "refused", "unchecked"

	grantedFor, refusedFor, reviewTimeout = 5 * time.Minute, 30 * time.Second, 2 * time.Second
	nodeReviews, nodeReviewEvery          = 30, 30 * time.Second
	addressReviews, addressReviewEvery    = 10, 2 * time.Minute
)

// port is an agent's handler, with one busy pod and an API server that knows the token "reader".
type port struct {
	*testing.T
	handler       http.Handler
	reviews       atomic.Int32
	away, revoked bool
}

func onPort(t *testing.T, test func(*port)) {
	synctest.Test(t, func(t *testing.T) {
		pod := metrics.PodSample{Pod: &workload.Pod{Owner: workload.Owner{UID: "uid-of-ledger"}}}
		pod.CPU = metrics.Maybe[api.Millicores]{Value: 100, OK: true}
		pod.NetworkUse[plan.Outbound] = metrics.Maybe[plan.Rate]{Value: 1000, OK: true}
		snapshot := &metrics.Snapshot{Pods: []metrics.PodSample{pod}}
		latest := &report.Report{Snapshots: []*metrics.Snapshot{snapshot}, Decision: new(qos.Decision)}
		p := &port{T: t}
		var minute health.Minute
		for _, namespace := range []string{"shop", "bank"} {
			owner := workload.Owner{Namespace: namespace, Name: "pod-of-" + namespace}
			minute.Introduced = append(minute.Introduced, health.Pod{Owner: owner})
			minute.Pods = append(minute.Pods, health.Use{Requests: &health.Requests{PerSecond: 5}})
		}
		served := func() map[health.Pod]health.Use { return health.LatestServed(minute) }
		series := New(func() *report.Report { return latest }, served)
		p.handler = series.Handler(p.review, slog.New(slog.DiscardHandler))
		test(p)
	})
}

func (p *port) review(ctx context.Context, token, namespace string) (bool, error) {
	p.reviews.Add(1)
	if p.away {
		<-ctx.Done()
		return false, ctx.Err()
	}
	time.Sleep(time.Millisecond)
	return token == "reader" && !p.revoked || token == "owner" && namespace == "shop", nil
}

func (p *port) scrape(from, authorization string) string {
	return p.get("/metrics", from, authorization)
}

func (p *port) get(path, from, authorization string) string {
	request := httptest.NewRequestWithContext(p.Context(), http.MethodGet, path, nil)
	request.RemoteAddr = from + ":4000"
	request.Header.Set("Authorization", authorization)
	response := httptest.NewRecorder()
	p.handler.ServeHTTP(response, request)
	return response.Body.String()
}

func (p *port) expect(authorization string, want string) {
	p.Helper()
	text := p.scrape("prometheus", authorization)
	told := strings.Contains(text, fmt.Sprintf("headroom_scrape_access{state=%q} 1", want))
	hasNode := strings.Contains(text, "headroom_service_pods 1")
	hasPod := strings.Contains(text, "uid-of-ledger")
	if !told || !hasNode || hasPod != (want == granted) {
		p.Errorf("%q: told %s: %t, the node's series: %t, the pod's: %t", authorization, want, told, hasNode, hasPod)
	}
}

func (p *port) expectReviews(most int32) {
	p.Helper()
	if n := p.reviews.Swap(0); n > most {
		p.Errorf("%d reviews, and at most %d are due", n, most)
	}
}

func TestSeriesAboutPodsTakeARight(t *testing.T) {
	onPort(t, func(p *port) {
		for _, authorization := range []string{"", "Bearer", "Bearer  ", "Basic reader", "reader"} {
			p.expect(authorization, anonymous)
		}
		p.expectReviews(0)
		p.expect("Bearer reader", granted)
		p.expect("bearer reader", granted)
		p.expect("Bearer tenant", refused)
		p.expect("Bearer tenant", refused)
		p.expect("", anonymous)
		p.expectReviews(2)

		p.revoked = true
		time.Sleep(grantedFor)
		p.expect("Bearer reader", refused)
	})
}

func TestScrapesAtOneMomentShareAReview(t *testing.T) {
	onPort(t, func(p *port) {
		var scraping sync.WaitGroup
		for range 3 {
			scraping.Go(func() { p.expect("Bearer reader", granted) })
		}
		scraping.Wait()
		p.expectReviews(1)
	})
}

func TestTheNodesSeriesOutlastTheAPIServer(t *testing.T) {
	onPort(t, func(p *port) {
		p.expect("Bearer reader", granted)
		p.away = true
		time.Sleep(grantedFor)
		started := time.Now()
		p.expect("Bearer reader", unchecked)
		p.expect("Bearer reader", unchecked)
		if waited := time.Since(started); waited > reviewTimeout {
			p.Errorf("two scrapes took %v", waited)
		}
		p.away = false
		time.Sleep(refusedFor)
		p.expect("Bearer reader", granted)
	})
}

func TestManyTokensReachNeitherTheAPIServerNorPrometheus(t *testing.T) {
	const span = 2 * grantedFor
	send := func(p *port, addresses int) {
		for i := range int(span / (2 * time.Second)) {
			p.scrape(fmt.Sprint("pod-", i%addresses), fmt.Sprint("Bearer ", time.Now().UnixNano()))
			time.Sleep(2 * time.Second)
		}
	}
	onPort(t, func(p *port) {
		send(p, 1)
		p.expectReviews(addressReviews + int32(span/addressReviewEvery))
		p.expect("Bearer reader", granted)
		p.expectReviews(1)

		send(p, 1000)
		p.expectReviews(nodeReviews + int32(span/nodeReviewEvery))
		// This takes the node's last review, if one is left.
		p.scrape("other", "Bearer other")
		p.expect("Bearer new", unchecked)
		p.expect("Bearer reader", granted)
	})
}

func TestAnOwnerGetsOnlyItsOwnPodsSeries(t *testing.T) {
	onPort(t, func(p *port) {
		for _, c := range []struct{ token, query, want string }{
			{"owner", "?namespace=shop", "shop"},
			{"owner", "?namespace=bank", ""},
			{"owner", "", ""},
			{"reader", "", "bank shop ledger"},
			{"", "?namespace=shop", ""},
		} {
			text := p.get("/metrics"+c.query, "prometheus", "Bearer "+c.token)
			for _, name := range []string{"shop", "bank", "ledger"} {
				if strings.Contains(text, "-of-"+name) != strings.Contains(c.want, name) {
					t.Errorf("%+v is wrong about %s:\n%s", c, name, text)
				}
			}
		}
	})
}
