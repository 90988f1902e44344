package report

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"time"
	"unicode"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/metrics"
)

const (
	// usualInterval is the time between an unchanged node's reports, give or take a tenth.
	usualInterval = time.Minute
	// perNode stretches that in a large cluster, so that the API server gets about 14 such reports a second.
	perNode = 72 * time.Millisecond
	// mostPerInterval protects the API server from a node whose use never settles.
	mostPerInterval = 15
	// significantChange is the change in CPU or memory use, as a share of the node, that triggers a publish.
	significantChange = 0.05
	// A change in CPU use must also exceed noiseFactor times the median of the last noiseSamples changes.
	noiseFactor  = 4
	noiseSamples = 12
)

// Interval is about how long an unchanged node goes without a report, in a cluster of so many nodes.
func Interval(nodes int, s api.ReportSettings) time.Duration {
	return max(usualInterval, min(time.Duration(nodes)*perNode, s.MaxInterval)).Round(time.Second)
}

// schedule decides which reports are published.
type schedule struct {
	// nodes is the size of the cluster.
	nodes     int
	published *Report
	// The next publish is no sooner than earliest, and is forced at heartbeatAt.
	earliest, heartbeatAt time.Time
	retry                 wait.Backoff
	noise                 noise
}

func (s *schedule) interval(r *Report) time.Duration {
	return Interval(s.nodes, r.Decision.Settings.Report)
}

func (s *schedule) due(r *Report, newNode bool) bool {
	now := r.Snapshot().Time
	s.noise.add(r)
	// Someone is waiting to see that a new configuration has arrived.
	if s.published != nil && s.published.Config != r.Config {
		return true
	}
	if now.Before(s.earliest) {
		return false
	}
	return s.published == nil || newNode || !now.Before(s.heartbeatAt) || changed(s.published, r, s.noise.median)
}

func (s *schedule) tried(r *Report, ok bool) {
	now := r.Snapshot().Time
	if ok {
		interval := s.interval(r)
		s.earliest = now.Add(interval / mostPerInterval)
		// A change is followed up soon, since a new pod's use is trusted only from its second minute.
		if s.published == nil || changed(s.published, r, s.noise.median) {
			interval = usualInterval
		}
		s.heartbeatAt = now.Add(wait.Jitter(interval*9/10, 2.0/9))
		s.published = r
		s.retry = wait.Backoff{}
		return
	}
	s.retry = cmp.Or(s.retry, wait.Backoff{Duration: time.Second, Factor: 2, Jitter: 0.5, Steps: 4})
	s.earliest = now.Add(s.retry.Step())
	s.published = nil
}

// changed reports whether two reports differ enough to publish before the next heartbeat.
func changed(old, r *Report, noise api.Millicores) bool {
	before := old.Snapshot()
	now := r.Snapshot()
	sameFeature := func(a, b api.Feature) bool {
		// Ignore the numbers in a reason, which change all the time.
		words := func(s string) []string { return strings.FieldsFunc(s, unicode.IsDigit) }
		return a.Name == b.Name && a.State == b.State && slices.Equal(words(a.Reason), words(b.Reason))
	}
	samePod := func(a, b metrics.PodSample) bool {
		return a.Owner == b.Owner && a.Class == b.Class && a.CPU.OK == b.CPU.OK
	}
	cpu, memory := largestChange(old, r)
	return old.Decision.Offer.Advertised() != r.Decision.Offer.Advertised() ||
		!slices.EqualFunc(old.Features, r.Features, sameFeature) ||
		!slices.EqualFunc(before.Pods, now.Pods, samePod) ||
		!timesTheSamePods(before, now) ||
		!before.Topology.CPUs.Equals(now.Topology.CPUs) ||
		cpu > max(significantChange*now.Topology.Capacity(), noiseFactor*noise) ||
		float64(memory) > significantChange*float64(now.MemoryCapacity.Value)
}

// largestChange returns the largest change in use of the node or of any class. A metric that appears or
// disappears forces a publish.
func largestChange(old, r *Report) (cpu api.Millicores, memory api.Bytes) {
	compare := func(a, b metrics.Reading) {
		cpu = max(cpu, a.CPU.Value-b.CPU.Value, b.CPU.Value-a.CPU.Value)
		memory = max(memory, a.Memory.Value-b.Memory.Value, b.Memory.Value-a.Memory.Value)
		if a.CPU.OK != b.CPU.OK {
			cpu = api.Millicores(math.Inf(1))
		}
	}
	compare(old.Node(), r.Node())
	for _, class := range api.Classes() {
		a, _ := old.Class(class)
		b, _ := r.Class(class)
		compare(a, b)
	}
	return cpu, memory
}

// noise tracks how much CPU use usually changes from one mean to the next. On a small, full node the kubelet's
// housekeeping alone would count as a significant change every few seconds.
type noise struct {
	last    *Report
	changes [noiseSamples]api.Millicores
	// median is that of changes. Unlike a mean, it is not raised by one or two real steps.
	median api.Millicores
}

func (n *noise) add(r *Report) {
	if n.last != nil {
		if r.Snapshot().Time.Sub(n.last.Snapshot().Time).Round(time.Second) < averagedTicks*time.Second {
			return
		}
		copy(n.changes[1:], n.changes[:])
		n.changes[0], _ = largestChange(n.last, r)
		sorted := n.changes
		slices.Sort(sorted[:])
		n.median = sorted[noiseSamples/2]
	}
	n.last = r
}
