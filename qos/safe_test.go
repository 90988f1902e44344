package qos

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics"
)

// watchedFor gives the scene's node a history of steady CPU use, which ended a little while ago.
func (s *scene) watchedFor(d time.Duration) {
	var peaks []metrics.Peak
	for age := d; age > 10*time.Minute; age -= 5 * time.Minute {
		peaks = append(peaks, metrics.Peak{Start: s.Time.Add(-age), Amount: workload.Amount{CPU: 600}})
	}
	s.engine = New(Start{Peaks: peaks})
}

func TestRequestedMemoryIsLentOnlyAfterADaysPeak(t *testing.T) {
	for watched, memory := range map[time.Duration]api.Bytes{0: 4000, 12 * time.Hour: 4000, 24 * time.Hour: 6000} {
		s, _ := lender(t)
		s.watchedFor(watched)
		s.run(120)
		if got := s.decision.Offer.Amount; got.Memory != memory*mi || got.CPU < 3000 {
			t.Errorf("after %v the offer is %v and %s", watched, got.CPU, got.Memory.Mi())
		}
	}
}

func TestObserveModeSendsNothingToPods(t *testing.T) {
	l := newLink(t)
	l.sender("upload", 500*mbit)
	l.override(l.redis, api.LatencyTargetKey, "{port: 9121, metric: latency_seconds, target: 5ms}")
	for mode, sends := range map[api.Mode]bool{api.ModeEnforce: true, api.ModeObserve: false} {
		l.settings.Mode = mode
		l.run(2)
		if d := l.decision; d.Ping != sends || (len(d.Scrape) > 0) != sends || (len(d.Targets) > 0) != sends {
			t.Errorf("in %s, pings: %t, histograms read: %d", mode, d.Ping, len(d.Scrape))
		}
	}
}

func TestObserveModeLimitsABorrowerAsItStarts(t *testing.T) {
	s := newScene(t)
	s.settings.Mode = api.ModeObserve
	s.run(1)
	p := s.add("job", api.ClassBatch, corev1.PodQOSBestEffort, borrowing("app", workload.Regular, 500, 200))
	p.Borrowed = p.Containers[0].Borrowed
	for _, setting := range s.decision.OnContainerStart(*p, nil).Settings {
		if setting.Value == plan.MemoryMax(200*mi) {
			return
		}
	}
	t.Error("it starts with no memory limit")
}
