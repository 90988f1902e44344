// Package latency reads the histograms that pods name in their latency targets, outside the loop.
package latency

import (
	"context"
	"net/http"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/headroom-dev/headroom/internal/pause"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics"
)

const (
	// delay puts each reading just before the next full tick.
	delay = 800 * time.Millisecond
	// idleInterval is the time between readings while there is no batch work to steer, or the pod cannot be read.
	idleInterval = 10 * time.Second
	// A pod is unreadable after failuresToReport failures in a row, unless it is still within startupTime.
	failuresToReport = 3
	startupTime      = 30 * time.Second
	// A pod whose page takes long to read waits pauseFactor times as long, which bounds what it costs both sides.
	pauseFactor = 10
)

// Reader follows each pod's histogram. It is safe for concurrent use.
type Reader struct {
	client *http.Client

	mu   sync.Mutex
	pods map[types.UID]*follower
}

type follower struct {
	// dueAt is when the next reading may start, and busy is set during one.
	dueAt    time.Time
	busy     bool
	inTrial  bool
	failures int
	totals   metrics.Histogram
	totalsAt time.Time
	// unread holds the samples that the loop has not read.
	unread metrics.Latency
}

// NewReader returns a Reader that follows no pod. With a nil transport it reaches pods over the network.
func NewReader(transport http.RoundTripper) *Reader {
	client := newClient()
	if transport != nil {
		client.Transport = transport
	}
	return &Reader{client: client}
}

// Submit starts the readings that are due, without blocking. It is called on each full tick. The subject of a trial
// is always due, since each turn needs a reading at both ends.
func (r *Reader) Submit(ctx context.Context, pods []*workload.Pod, hasBatchWork bool, subject types.UID) {
	r.mu.Lock()
	defer r.mu.Unlock()
	before := r.pods
	r.pods = nil
	for _, pod := range pods {
		if r.pods == nil {
			r.pods = map[types.UID]*follower{}
		}
		f := before[pod.Owner.UID]
		if f == nil {
			f = new(follower)
		}
		f.unread.Target = pod.Overrides.LatencyTarget
		r.pods[pod.Owner.UID] = f
		f.inTrial = pod.Owner.UID == subject
		if f.isDue(time.Now().Add(delay)) {
			go r.read(ctx, pod, f, hasBatchWork)
		}
	}
}

// Take returns each pod's requests since the last call.
func (r *Reader) Take() map[types.UID]metrics.Latency {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.pods) == 0 {
		return nil
	}
	all := make(map[types.UID]metrics.Latency, len(r.pods))
	for uid, f := range r.pods {
		all[uid] = f.unread
		f.unread = metrics.Latency{Target: f.unread.Target, Problem: f.unread.Problem}
	}
	return all
}

func (r *Reader) read(ctx context.Context, pod *workload.Pod, f *follower, hasBatchWork bool) {
	if !pause.For(ctx, delay) || !r.begin(f) {
		return
	}
	started := time.Now()
	target := pod.Overrides.LatencyTarget
	var totals metrics.Histogram
	address, err := pod.Listening.Endpoint(target.Port)
	if err == nil {
		totals, err = scrape(ctx, r.client, address, target)
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	f.busy = false
	f.dueAt = started.Add(min(pauseFactor*time.Since(started), idleInterval))
	if err == nil {
		f.add(totals, started)
	} else {
		f.fail(err, time.Since(pod.Started) < startupTime || pod.Starting || !pod.EndsBy.IsZero())
	}
	if !hasBatchWork || f.unread.Problem != "" {
		f.dueAt = started.Add(idleInterval)
	}
}

// begin asks again whether the reading is due, since an earlier one may have ended during the delay, or not yet.
func (r *Reader) begin(f *follower) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if f.busy || !f.isDue(time.Now()) {
		return false
	}
	f.busy = true
	return true
}

func (f *follower) isDue(at time.Time) bool { return f.inTrial || !at.Before(f.dueAt) }

func (f *follower) add(totals metrics.Histogram, at time.Time) {
	if added, ok := totals.Since(f.totals); ok {
		if f.unread.Span == 0 {
			f.unread.From = f.totalsAt
		}
		f.unread.Histogram = f.unread.Histogram.Plus(added)
		f.unread.Span = at.Sub(f.unread.From)
	}
	f.totals = totals
	f.totalsAt = at
	f.failures = 0
	f.unread.Problem = ""
}

// fail reports nothing for a pod that is starting or ending, but lets it count as having no requests.
func (f *follower) fail(err error, startsOrEnds bool) {
	f.failures++
	switch {
	case f.failures < failuresToReport:
	case startsOrEnds:
		f.unread.Span = time.Second
	default:
		f.unread.Problem = err.Error()
		f.totals = nil
	}
}
