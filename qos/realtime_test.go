package qos

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics"
)

func newRealtimeScene(t *testing.T) *scene {
	t.Helper()
	s := newScene(t)
	s.Kernel.Realtime.Usable = true
	s.Kernel.Threads.TimeSlices = true
	s.Priorities = map[workload.CgroupPath]plan.PriorityUse{}
	return s
}

func (s *scene) realtime(name string, request api.Millicores) *metrics.PodSample {
	p := s.add(name, api.ClassRealtime, corev1.PodQOSBurstable, workload.ContainerSpec{Name: "main", Request: request})
	p.Request = request
	p.Created = s.Time
	return p
}

func (s *scene) priority(p *metrics.PodSample) (priority plan.Priority, granted bool) {
	claims := s.claims(p.Running[0].Cgroup, plan.KnobRealtimePriority)
	return priority, len(claims) == 1 && json.Unmarshal([]byte(claims[0].Text), &priority) == nil
}

// expectLatency checks that a pod is refused priority, is told why, and keeps what a latency pod gets.
func (s *scene) expectLatency(p *metrics.PodSample, why string) {
	s.Helper()
	s.expectNone(p.Running[0].Cgroup, plan.KnobRealtimePriority)
	s.expect(p.Running[0].Cgroup, plan.ShortSlices())
	told := func(r plan.Record) bool { return r.Owner == p.Owner && strings.Contains(r.Reason.Rule, why) }
	use := s.decision.Realtime[p.Owner.UID]
	if !slices.ContainsFunc(s.refusals, told) || !strings.Contains(use.Reason, why) {
		s.Errorf("%s is not told %q: %+v, %+v", p.Owner.Name, why, s.refusals, use)
	}
}

func TestRealtimeRequestsNeverAddUpToTheNode(t *testing.T) {
	s := newRealtimeScene(t)
	first, none := s.realtime("first", 2000), s.realtime("none", 0)
	s.run(1)
	// It is older, but the first keeps what it has.
	large, small := s.realtime("large", 1500), s.realtime("small", 1000)
	large.Created = first.Created.Add(-time.Hour)
	s.run(2)
	for _, p := range []*metrics.PodSample{first, small} {
		if got, _ := s.priority(p); got != (plan.Priority{Request: p.Request, Pool: 4000, ShortSlices: true}) {
			t.Errorf("%s has %+v", p.Owner.Name, got)
		}
	}
	s.expectLatency(large, "75% of its shared CPUs")
	s.expectLatency(none, "requests no CPU")

	first.Class = api.ClassLatency
	s.run(1)
	if _, granted := s.priority(large); !granted {
		t.Error("the room that was freed is not used")
	}
}

func TestARealtimePodIsLatencyWhereItCannotWork(t *testing.T) {
	s := newRealtimeScene(t)
	p := s.realtime("service", 500)
	s.Kernel.Realtime.Usable = false
	s.Kernel.Realtime.Found = "the kernel says no"
	s.run(1)
	s.expectLatency(p, "the kernel says no")
	s.expectFeature(api.FeatureRealtime, api.StateUnsupported, "the kernel says no")

	s.Kernel.Realtime.Usable = true
	s.settings.CPU.Realtime.Enabled = false
	s.run(1)
	s.expectLatency(p, "cpu.realtime.enabled is false")
}

func TestTheRealtimeBudgetIsHandedDownTheTree(t *testing.T) {
	s := newRealtimeScene(t)
	s.Kernel.Realtime.Budget = 900 * time.Millisecond
	a, b := s.realtime("a", 300), s.realtime("b", 100)
	s.run(1)
	for path, milliseconds := range map[workload.CgroupPath]time.Duration{
		"/kubepods": 900, "/kubepods/burstable": 900, a.Cgroup: 650, a.Cgroup + "/main": 650, b.Cgroup + "/main": 250,
	} {
		s.expect(path, plan.RealtimeBudget(milliseconds*time.Millisecond))
	}
	if got, _ := s.priority(b); got.Budget != 250*time.Millisecond {
		t.Errorf("the guard is told %+v", got)
	}
	s.Kernel.Realtime.Budget = 60 * time.Millisecond
	s.run(1)
	s.expectLatency(b, "real-time budget")
}

func TestARealtimePodIsToldWhatRequestItNeeds(t *testing.T) {
	s := newRealtimeScene(t)
	p := s.realtime("service", 500)
	expect := func(percent int32, needed, reason string) {
		t.Helper()
		use := s.decision.Realtime[p.Owner.UID]
		if use.PriorityPercent != percent || use.NeededCPU.String() != needed || !strings.Contains(use.Reason, reason) {
			t.Errorf("got %+v, not %d%%, %s and %q", use, percent, needed, reason)
		}
	}
	s.run(2)
	quiet := plan.PriorityUse{Span: time.Second, WithPriority: time.Second, Needed: 200}
	s.Priorities[p.Cgroup] = quiet
	s.run(30)
	expect(100, "200m", "")
	s.expectNone(p.Running[0].Cgroup, plan.KnobTimeSlice)

	s.Priorities[p.Cgroup] = plan.PriorityUse{Span: time.Second, Needed: 820}
	s.run(10)
	expect(75, "820m", "more CPU than it requests")
	if len(s.refusals) != 1 {
		t.Errorf("it was told %d times", len(s.refusals))
	}
	s.Priorities[p.Cgroup] = plan.PriorityUse{Span: time.Second, Needed: 900, FilledNode: true}
	s.run(10)
	expect(60, "<nil>", "too little for the rest of the node")
	s.Priorities[p.Cgroup] = quiet
	s.run(300)
	expect(100, "200m", "")
}

func TestARealtimePodThatSpinsKeepsToItsLimit(t *testing.T) {
	s := newRealtimeScene(t)
	p := s.realtime("service", 500)
	p.Limit, p.HasCPULimit, p.Running[0].Limit = 500, true, 500
	s.Priorities[p.Cgroup] = plan.PriorityUse{}
	s.run(60)
	if s.quota(p.Cgroup) <= p.Limit {
		t.Error("it cannot burst")
	}
	var used api.Millicores
	s.each = func() {
		p.CPU = metrics.Some(s.quota(p.Cgroup))
		p.Running[0].CPU = p.CPU
		used += p.CPU.Value
	}
	s.run(60)
	if used > 1.03*60*p.Limit {
		t.Errorf("in a minute it used %v on average", used/60)
	}
}

func TestABatchPodAtItsLimitGetsALongPeriodBesideAService(t *testing.T) {
	s := newScene(t)
	s.Kernel.RunQueue = true
	limited := func(name string, limit api.Millicores, timeout time.Duration) *metrics.PodSample {
		spec := workload.ContainerSpec{Name: "main", Limit: limit, Probes: workload.Probes{Timeout: timeout}}
		p := s.add(name, api.ClassBatch, corev1.PodQOSBurstable, spec)
		p.HasCPULimit = true
		p.Throttled = metrics.Some[api.Percent](100)
		return p
	}
	plain, probed := limited("plain", 500, 0), limited("probed", 500, time.Second)
	patient, large := limited("patient", 500, 3*time.Second), limited("large", 3000, time.Second)
	within := limited("within", 500, 0)
	within.Throttled = metrics.Some[api.Percent](0)
	s.run(1)
	s.expectNone(plain.Cgroup, plan.KnobPeriod)

	s.add("service", api.ClassLatency, corev1.PodQOSBurstable)
	plain.Throttled = metrics.Some[api.Percent](0)
	s.run(1)
	for p, period := range map[*metrics.PodSample]time.Duration{
		plain: plan.LongestPeriod, probed: plan.LongPeriod, patient: plan.LongestPeriod, large: plan.LongestPeriod,
	} {
		s.expect(p.Cgroup, plan.Period(period))
		s.expect(p.Running[0].Cgroup, plan.Period(period))
	}
	s.expectNone(within.Cgroup, plan.KnobPeriod)

	probed.ResizeAsked = true
	s.run(1)
	s.expectNone(probed.Cgroup, plan.KnobPeriod)
	s.settings.CPU.Suppress.ThresholdPercent = 20
	plain.CPU = metrics.Some[api.Millicores](500)
	s.run(2)
	s.expectNone(plain.Cgroup, plan.KnobPeriod)
}

func TestBatchThreadsAreIdleFromTheStartWhereWeightsAreNotEnough(t *testing.T) {
	for _, timeSlices := range []bool{false, true} {
		n := newTailNode(t, 2)
		n.snapshot.Kernel.Threads.TimeSlices = timeSlices
		n.run(2 * time.Second)
		if got := slices.Contains(n.inForce(), idleThreads); got == timeSlices {
			t.Errorf("with time slices %v, SCHED_IDLE is %v", timeSlices, got)
		}
	}
}
