// Package latency reads the histograms that pods name in their latency targets, outside the loop.
package latency

import (
	"context"
	"net/http"
	"reflect"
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
	// Within startupTime, a pod that cannot be read is not reported.
	startupTime = 30 * time.Second
	// A pod whose page takes long to read waits pauseFactor times as long, which bounds what it costs both sides.
	pauseFactor = 10
)

// Reader follows each pod's histogram. It is safe for concurrent use.
type Reader struct {
	client *http.Client

	mu   sync.Mutex
	pods map[types.UID]*follower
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
		if f == nil || !reflect.DeepEqual(f.unread.Target, pod.Overrides.LatencyTarget) {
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
		if f.unread.Span > 0 {
			f.unread.Last = f.unread.Histogram
			f.unread.LastSpan = f.unread.Span
		}
		all[uid] = f.unread
		f.unread.Histogram = nil
		f.unread.Span = 0
	}
	return all
}

func (r *Reader) read(ctx context.Context, pod *workload.Pod, f *follower, hasBatchWork bool) {
	if !pause.For(ctx, delay) || !r.begin(f) {
		return
	}
	started := time.Now()
	target := pod.Overrides.LatencyTarget
	var read totals
	address, err := pod.Listening.Endpoint(target.Port)
	if err == nil {
		read, err = scrape(ctx, r.client, address, target)
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	f.busy = false
	f.dueAt = started.Add(min(pauseFactor*time.Since(started), idleInterval))
	if err == nil {
		f.add(read, started, time.Since(started))
	} else {
		f.fail(err, started, time.Since(pod.Started) < startupTime || pod.Starting || !pod.EndsBy.IsZero())
	}
	isLearning := err == nil && !f.counts.isTrusted()
	if !hasBatchWork && !isLearning || f.unread.Problem != "" {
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
