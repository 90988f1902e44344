package qos

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics"
)

// bursting adds a new pod with a limit of 300m, which uses what it wants within its quotas.
func (s *scene) bursting(wants func() api.Millicores) (p *metrics.PodSample, used *[]api.Millicores) {
	app := workload.ContainerSpec{Name: "app", Limit: 300, Started: s.Time}
	p = s.add("service", api.ClassLatency, corev1.PodQOSBurstable, app)
	p.Limit = 300
	p.HasCPULimit = true
	p.Started = s.Time
	used = new([]api.Millicores)
	s.each = func() {
		p.CPU.Value = min(wants(), max(300, min(s.quota(p.Cgroup), s.quota(p.Running[0].Cgroup))))
		p.Running[0].CPU = p.CPU
		*used = append(*used, p.CPU.Value)
	}
	return p, used
}

func sum(seconds []api.Millicores) (total api.Millicores) {
	for _, second := range seconds {
		total += second
	}
	return total
}

func TestASpinnerSpendsItsCreditOnce(t *testing.T) {
	s := newScene(t)
	// Kernels deliver a little under the quota, which earns a trickle of credit.
	_, used := s.bursting(func() api.Millicores { return 0.98 * max(300, s.quota(s.Pods[0].Cgroup)) })
	s.run(200)
	s.engine = restarted(s.decision)
	s.run(200)
	if first := sum((*used)[1:11]) / 10; first < 850 {
		t.Errorf("it started with %v", first)
	}
	for rest := (*used)[30:]; len(rest) >= 60; rest = rest[1:] {
		if minute := sum(rest[:60]) / 60; minute > 1.03*300 {
			t.Fatalf("%d s before the end, a minute averages %v", len(rest), minute)
		}
	}
}

func TestAnyLoadAveragesNoMoreThanItsLimitAndCredit(t *testing.T) {
	for seed := range uint64(20) {
		s := newScene(t)
		random := rand.New(rand.NewPCG(seed, 0))
		var wants api.Millicores
		_, used := s.bursting(func() api.Millicores {
			if random.IntN(20) == 0 {
				wants = api.Millicores(random.IntN(2) * random.IntN(2000))
			}
			return wants
		})
		s.run(600)
		var over api.Millicores
		for _, second := range *used {
			over = max(0, over+second-300)
			if over > 30*300+1 || second > 900 {
				t.Fatalf("seed %d: it used %v, and is %v-seconds over its limit", seed, second, over)
			}
		}
	}
}

func TestTheQuotaIsRaisedAheadOfTheSpike(t *testing.T) {
	s := newScene(t)
	p, _ := s.bursting(func() api.Millicores { return 100 })
	s.settings.CPU.Burst.KernelBurst = true
	s.override(p, api.CPUBurstKey, "{startCredit: 0s, ceilingPercent: 200}")
	s.run(1)
	s.expect(p.Cgroup, plan.Quota(300).AsFloor())
	s.run(5)
	s.expect(p.Cgroup, plan.PodBurstQuota(600), plan.KernelBurst(300))
	s.expect(p.Running[0].Cgroup, plan.Quota(600).AsFloor(), plan.KernelBurst(300))

	p.Resizing = true
	p.NextLimit = 1000
	s.run(1)
	s.expect(p.Cgroup, plan.PodBurstQuota(1000))
	s.expectNone(p.Cgroup, plan.KnobBurst)
	s.expectNone(p.Running[0].Cgroup, plan.KnobQuota)

	p.Resizing = false
	p.Class = api.ClassNone
	s.run(1)
	s.expectNone(p.Cgroup, plan.KnobQuota)
}

func TestBurstBacksOffForServicesButNotForBatchWork(t *testing.T) {
	s := newScene(t)
	p, _ := s.bursting(func() api.Millicores { return 0 })
	batch := s.batch("batch", 0, 0)
	for _, c := range []struct {
		system, batch api.Millicores
		seconds       int
		want          api.Millicores
	}{{100, 3900, 10, 900}, {3900, 0, 2, 900}, {3900, 0, 1, 300}, {3000, 0, 10, 300}, {2800, 0, 3, 900}} {
		s.system.CPU = c.system
		batch.CPU.Value = c.batch
		s.run(c.seconds)
		s.expect(p.Running[0].Cgroup, plan.Quota(c.want).AsFloor())
	}

	// Turning the rule off waits for no calm.
	s.system.CPU = 3900
	s.run(3)
	s.expect(p.Running[0].Cgroup, plan.Quota(300).AsFloor())
	s.settings.CPU.Burst.BusyPercent = 100
	s.run(1)
	s.expect(p.Running[0].Cgroup, plan.Quota(900).AsFloor())
}

func TestContainersShareThePodsOwnLimit(t *testing.T) {
	s := newScene(t)
	p := s.add("service", api.ClassLatency, corev1.PodQOSBurstable,
		workload.ContainerSpec{Name: "a"}, workload.ContainerSpec{Name: "b"})
	p.Limit = 500
	p.HasCPULimit = true
	// Each stays under the limit that it inherits, but together they do not.
	p.CPU.Value = 800
	p.Running[0].CPU.Value = 400
	p.Running[1].CPU.Value = 400
	s.run(60)
	for _, path := range []workload.CgroupPath{p.Cgroup, p.Running[0].Cgroup} {
		s.expect(path, plan.Quota(500).AsFloor())
	}

	// A container that starts now must fit under the quota that stands.
	starting := *p
	starting.Running = []metrics.ContainerSample{
		{ContainerSpec: workload.ContainerSpec{Name: "c", Started: s.Time}, Cgroup: "/c"},
	}
	if got := values(s.decision.OnContainerStart(starting, nil).Settings)["/c"]; got != plan.Quota(500).AsFloor() {
		t.Errorf("it starts with %+v", got)
	}
}

func TestFastTicksHoldTheSlowPolicies(t *testing.T) {
	s := newScene(t)
	s.bursting(func() api.Millicores { return 0 })
	s.run(1)
	s.Full = false
	fast := s.engine.Decide(&s.Snapshot, s.settings)
	skipped := slices.Contains(fast.Plan.NotRunThisTick, api.FeatureCPUBurst)
	if len(fast.Plan.Settings) > 0 || !skipped || !slices.Equal(fast.Features, s.decision.Features) {
		t.Errorf("a fast pass gave %+v", fast)
	}
	s.Changed = true
	if changed := s.engine.Decide(&s.Snapshot, s.settings); len(changed.Plan.Settings) != 2 {
		t.Errorf("a pass after a change gave %+v", changed.Plan)
	}
	hold := fast.Shutdown(time.Time{}).KeepPrevious
	keeps := func(name api.FeatureName) bool { return slices.Contains(hold, name) }
	if keeps(api.FeatureCPUBurst) || keeps(api.FeatureMemoryThrottle) || !keeps(api.FeatureLimits) {
		t.Errorf("a stopping agent holds %v", hold)
	}
}
