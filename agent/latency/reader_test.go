package latency

import (
	"io"
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics"
)

// slowPod answers every request after this long, with no network.
type slowPod time.Duration

func (p slowPod) RoundTrip(*http.Request) (*http.Response, error) {
	time.Sleep(time.Duration(p))
	return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader(example))}, nil
}

func TestASlowPodIsReadLessOftenExceptInATrial(t *testing.T) {
	pod := &workload.Pod{Owner: workload.Owner{UID: "web"}}
	pod.Listening.IP = netip.MustParseAddr("192.0.2.1")
	annotations := map[string]string{api.LatencyTargetKey: "{metric: http_seconds, port: 80, target: 50ms}"}
	pod.Overrides, _ = pod.Overrides.Update(annotations)
	for subject, want := range map[types.UID]time.Duration{"": 5 * time.Second, "web": time.Second} {
		synctest.Test(t, func(t *testing.T) {
			r := &Reader{client: &http.Client{Transport: slowPod(450 * time.Millisecond)}}
			var last metrics.Latency
			for range 40 {
				if unread := r.Take()["web"]; unread.Span > 0 || unread.Problem != "" {
					last = unread
				}
				r.Submit(t.Context(), []*workload.Pod{pod}, true, subject)
				time.Sleep(time.Second)
			}
			time.Sleep(time.Second)
			if last.Span != want {
				t.Errorf("with the subject %q, the last reading is %+v, not of %v", subject, last, want)
			}
		})
	}
}
