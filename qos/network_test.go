package qos

import (
	"encoding/json"
	"math"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/metrics"
)

const mbit = plan.MbitPerSecond

// link closes the loop around NetworkQoS. Its outbound queue adds 50 ms while it is full.
type link struct {
	*scene
	capacity plan.Rate
	redis    *metrics.PodSample
	// roundTrip is the service's with an empty queue. Zero makes it silent.
	roundTrip time.Duration
	wants     map[*metrics.PodSample]plan.Rate

	// These add up over the seconds since the last call of expectOver.
	delayed int
	moved   plan.Rate
}

func newLink(t *testing.T) *link {
	t.Helper()
	l := &link{scene: newScene(t), capacity: 200 * mbit, roundTrip: 2 * time.Millisecond}
	l.wants = map[*metrics.PodSample]plan.Rate{}
	l.redis = l.add("redis", api.ClassLatency, corev1.PodQOSBurstable)
	l.each = l.second
	l.run(5)
	return l
}

func (l *link) sender(name string, wants plan.Rate) *metrics.PodSample {
	pod := l.batch(name, 0, 0)
	pod.Network.Found = true
	l.wants[pod] = wants
	return pod
}

func (l *link) limit(pod *metrics.PodSample) plan.Rate {
	if l.decision == nil || len(l.claims(pod.Cgroup, plan.Outbound.Knob())) == 0 {
		return plan.Rate(math.Inf(1))
	}
	return plan.Rate(l.claims(pod.Cgroup, plan.Outbound.Knob())[0].Number)
}

func (l *link) second() {
	offers := func(pod *metrics.PodSample) plan.Rate {
		if l.settings.Mode == api.ModeObserve {
			return l.wants[pod]
		}
		return min(l.wants[pod], l.limit(pod))
	}
	offered := mbit
	for pod := range l.wants {
		offered += offers(pod)
	}
	for pod := range l.wants {
		pod.Network.OffNode[plan.Outbound] = offers(pod) * min(1, l.capacity/offered)
		l.moved += pod.Network.OffNode[plan.Outbound]
	}
	total := min(offered, l.capacity)
	l.Link = metrics.NetworkUse{metrics.Some(total / 40), metrics.Some(total)}
	l.redis.NetworkUse[plan.Outbound] = metrics.Some(mbit)
	l.redis.Network.RoundTrips.Mean = l.roundTrip
	if offered > l.capacity && l.roundTrip > 0 {
		l.redis.Network.RoundTrips.Mean += 50 * time.Millisecond
		l.delayed++
	}
}

func (l *link) expectOver(seconds, mostDelayed int, leastShare plan.Rate) {
	l.Helper()
	l.delayed = 0
	l.moved = 0
	l.run(seconds)
	if share := l.moved / plan.Rate(seconds) / l.capacity; l.delayed > mostDelayed || share < leastShare {
		l.Errorf("the service was delayed for %d of %d s, and batch work got %.2f of the link",
			l.delayed, seconds, share)
	}
}

func TestTheLinksCapacityIsFoundAndFollowed(t *testing.T) {
	l := newLink(t)
	pod := l.sender("flood", 1000*mbit)
	l.run(7)
	l.expectOver(60, 1, 0.8)
	l.expectFeature(api.FeatureNetworkQoS, api.StateActive, "batch work may use 179.")
	l.expectNone(pod.Cgroup, plan.Inbound.Knob())
	l.expectNone(l.redis.Cgroup, plan.Outbound.Knob())

	l.capacity = 100 * mbit
	l.run(7)
	l.expectOver(3600, 12, 0.8)

	l.capacity = 400 * mbit
	l.run(620)
	l.expectOver(60, 1, 0.8)

	l.wants[pod] = 0
	l.run(60)
	l.expectNone(pod.Cgroup, plan.Outbound.Knob())
}

func TestALinkThatNoServiceUsesIsNotLimited(t *testing.T) {
	l := newLink(t)
	pod := l.sender("flood", 1000*mbit)
	l.run(10)
	l.roundTrip = 0
	l.run(17)
	l.expectNone(pod.Cgroup, plan.Outbound.Knob())

	// The limit comes back with no new try.
	l.roundTrip = 2 * time.Millisecond
	l.expectOver(30, 2, 0.8)
}

func TestDelaysFromElsewhereCostBatchWorkLittle(t *testing.T) {
	l := newLink(t)
	pod := l.sender("steady", 100*mbit)
	l.run(10)
	l.roundTrip = 80 * time.Millisecond
	l.expectOver(3600, 0, 0.49)
	l.expectNone(pod.Cgroup, plan.Outbound.Knob())
}

func TestAChangeSoonAfterAnotherIsMetAsQuickly(t *testing.T) {
	for seconds := 12; seconds < 34; seconds++ {
		l := newLink(t)
		l.sender("flood", 1000*mbit)
		l.run(seconds)
		l.capacity = 100 * mbit
		l.expectOver(15, 4, 0.6)
	}
}

// stall delays the service's packets for a reason that is not on the node.
func (l *link) stall(seconds int) {
	l.roundTrip += 80 * time.Millisecond
	l.run(seconds)
	l.roundTrip -= 80 * time.Millisecond
}

func TestAShortStallBesideSteadyBatchWorkCausesNoCut(t *testing.T) {
	l := newLink(t)
	l.sender("steady", 100*mbit)
	l.run(60)
	l.stall(5)
	l.expectOver(60, 0, 0.499)
}

func TestTwoStallsDoNotHoldTheLinkForTenMinutes(t *testing.T) {
	l := newLink(t)
	pod := l.sender("steady", 100*mbit)
	l.run(60)
	for l.limit(pod) > 100*mbit {
		l.stall(1)
	}
	for l.limit(pod) < 100*mbit {
		l.run(1)
	}
	l.stall(1)
	if l.limit(pod) > 100*mbit {
		t.Fatal("the second stall did not bring the limit back")
	}
	l.run(60)
	l.expectNone(pod.Cgroup, plan.Outbound.Knob())
}

func TestAFloodsLimitDoesNotStayForTheUnevenJobAfterIt(t *testing.T) {
	l := newLink(t)
	pod := l.sender("job", 1000*mbit)
	l.run(120)
	for range 30 {
		l.wants[pod] = 60 * mbit
		l.run(2)
		l.wants[pod] = 190 * mbit
		l.run(1)
	}
	l.expectNone(pod.Cgroup, plan.Outbound.Knob())
}

func TestTheLinkIsSharedByDemand(t *testing.T) {
	l := newLink(t)
	small := l.sender("small", 20*mbit)
	first := l.sender("first", 1000*mbit)
	second := l.sender("second", 500*mbit)
	idle := l.sender("idle", 0)
	l.run(15)
	l.expectOver(30, 1, 0.78)
	if l.limit(small) < 20*mbit || l.limit(idle) < mbit || math.Abs(float64(l.limit(first)/l.limit(second))-1) > 0.1 {
		t.Errorf("the limits are %s for 20 Mbit/s, %s for none, and %s and %s for two floods",
			l.limit(small).Mbit(), l.limit(idle).Mbit(), l.limit(first).Mbit(), l.limit(second).Mbit())
	}
}

func TestAStatedLinkRateNeedsNoTrial(t *testing.T) {
	l := newLink(t)
	l.settings.Network.QoS.LinkRate = 200e6
	pod := l.sender("flood", 0)
	l.run(2)
	l.wants[pod] = 1000 * mbit
	l.expectOver(600, 0, 0.85)
}

func TestAStatedLinkRateHoldsUntilANewAgentHasSeenARoundTrip(t *testing.T) {
	l := newLink(t)
	l.settings.Network.QoS.LinkRate = 200e6
	pod := l.sender("flood", 1000*mbit)
	l.run(5)
	pod.Network.Limited[plan.Outbound] = true
	l.engine = restarted(l.decision)
	l.roundTrip = 0
	l.run(10)
	if limit := l.limit(pod); limit > 200*mbit {
		t.Errorf("the limit is %s", limit.Mbit())
	}
	l.run(10)
	l.expectNone(pod.Cgroup, plan.Outbound.Knob())
}

func TestALinkBudgetOutlivesARestart(t *testing.T) {
	l := newLink(t)
	pod := l.sender("flood", 1000*mbit)
	l.run(10)
	before := l.limit(pod)
	text, err := json.Marshal(l.decision.Saved)
	var saved Saved
	if err != nil || json.Unmarshal(text, &saved) != nil {
		t.Fatalf("%s: %v", text, err)
	}
	l.engine = New(Start{Saved: saved})
	l.each = func() {}
	l.run(2)
	if after := l.limit(pod); after != before {
		t.Errorf("the limit went from %s to %s", before.Mbit(), after.Mbit())
	}
}

func TestObservingALinkShowsTheLimitThatWouldHold(t *testing.T) {
	l := newLink(t)
	l.settings.Mode = api.ModeObserve
	l.sender("flood", 1000*mbit)
	l.run(30)
	l.expectFeature(api.FeatureNetworkQoS, api.StateObserving, "batch work may use 179.8 Mbit/s outbound")
}

func TestAHostNetworkBatchPodIsRefused(t *testing.T) {
	l := newLink(t)
	l.sender("flood", 1000*mbit)
	onHost := l.sender("on-host", 0)
	onHost.Network.OnHost = true
	l.run(10)
	l.expectNone(onHost.Cgroup, plan.Outbound.Knob())
	l.expectFeature(api.FeatureNetworkQoS, api.StateActive, "on-host: it has hostNetwork")
	if len(l.refusals) != 1 {
		t.Errorf("the refusals are %+v", l.refusals)
	}
}

func TestNetworkQoSNamesMissingModules(t *testing.T) {
	l := newLink(t)
	l.Kernel.MissingNetworkModules = []string{"ifb"}
	l.run(1)
	l.expectFeature(api.FeatureNetworkQoS, api.StateUnsupported, "the kernel lacks ifb")
}

// A server's round trips include the wait for its client's next request, which hides a short queue.
func TestPingsShowAQueueThatRoundTripsHide(t *testing.T) {
	l := newLink(t)
	l.each = func() {
		l.second()
		trips := &l.redis.Network.RoundTrips
		trips.Queue = metrics.Some((trips.Mean - l.roundTrip) / 5)
		trips.Mean = l.roundTrip
	}
	l.sender("flood", 1000*mbit)
	l.run(7)
	l.expectOver(60, 1, 0.8)

	l.settings.Network.QoS.Ping = false
	l.run(1)
	if l.decision.Ping {
		t.Error("it still asks for pings")
	}
}

func TestANewAgentKeepsNetworkLimitsUntilItHasRates(t *testing.T) {
	l := newLink(t)
	l.engine = restarted(l.decision)
	l.run(1)
	l.Full = false
	l.Changed = true
	l.run(1)
	if !slices.Contains(l.decision.Plan.KeepPrevious, api.FeatureNetworkQoS) {
		t.Error("a pod's change has released the last agent's limits")
	}
}
