package qos

import (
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

// step is one of TailLatency's, in their order.
type step int

const (
	idlePods step = iota
	idleThreads
	separateCPUs
	stepCount
)

func (s step) String() string {
	return []string{"cpu.idle on batch pods", "SCHED_IDLE on batch threads", "separate CPUs"}[s]
}

// newTailNode has a service of 600m beside greedy batch work, on a kernel that has every control.
func newTailNode(t *testing.T, cores int) *node {
	t.Helper()
	n := newNode(t, cores, 1)
	n.service = 600
	n.snapshot.Kernel.RunQueue = true
	n.snapshot.Kernel.Threads.Policies = true
	n.snapshot.Kernel.Threads.TimeSlices = true
	batch := &n.snapshot.Pods[1]
	batch.Running = []metrics.ContainerSample{
		{ContainerSpec: workload.ContainerSpec{Name: "main"}, Cgroup: batch.Cgroup + "/main"},
	}
	return n
}

// inForce goes by what the policies have claimed, not by their state. It is right after a full tick.
func (n *node) inForce() (steps []step) {
	for s, knob := range [stepCount]plan.Knob{plan.KnobIdle, plan.KnobThreadPolicy, plan.KnobCPUs} {
		if slices.ContainsFunc(n.claims, func(setting plan.Setting) bool { return setting.Value.Knob == knob }) {
			steps = append(steps, step(s))
		}
	}
	return steps
}

func (n *node) expectSteps(when string, want ...step) {
	n.t.Helper()
	if got := n.inForce(); !slices.Equal(got, want) {
		n.t.Errorf("%s, the steps are %v, not %v: %s", when, got, want, n.tailReason())
	}
}

func (n *node) tailFeature() api.Feature {
	i := slices.IndexFunc(n.decision.Features, func(f api.Feature) bool { return f.Name == api.FeatureTailLatency })
	return n.decision.Features[i]
}

func (n *node) tailReason() string { return n.tailFeature().Reason }

func (n *node) expectTailReason(part string) {
	n.t.Helper()
	if !strings.Contains(n.tailReason(), part) {
		n.t.Errorf("the reason is %q, without %q", n.tailReason(), part)
	}
}

// curedBy makes the service wake late unless a step is in force.
func (n *node) curedBy(cure step, late api.Percent) {
	n.late = func() api.Percent {
		if slices.Contains(n.inForce(), cure) {
			return 0.2
		}
		return late
	}
}

func (n *node) alwaysLate(late api.Percent) { n.late = func() api.Percent { return late } }

// secondsWith runs the node, and counts the seconds in which a step was in force.
func (n *node) secondsWith(s step, total time.Duration) (seconds int) {
	for range total / time.Second {
		n.run(time.Second)
		if slices.Contains(n.inForce(), s) {
			seconds++
		}
	}
	return seconds
}

func TestOnlyTheStepThatHelpsIsKept(t *testing.T) {
	for cure := range stepCount {
		n := newTailNode(t, 2)
		// This is far too little for the feedback controller's 20%.
		n.curedBy(cure, 6)
		n.run(25 * time.Second)
		n.expectSteps("once each step has had its trial", cure)
		if cure == separateCPUs {
			n.expectTailReason("tried without effect: cpu.idle on batch pods, SCHED_IDLE on batch threads")
			const story = "a protected pod waited for a CPU; SCHED_IDLE on batch threads and cpu.idle on batch pods " +
				"did not help; a limit on the CPU has helped (service waited for a CPU 6.0% of the time above its " +
				"usual level, and then 0.2%; threshold 5.0%)"
			if reason := n.decision.Features[2].Reason; !strings.HasSuffix(reason, story) {
				t.Errorf("the reason is %q", reason)
			}
			n.expectBatch(1000, 1000, "on separate CPUs")
		} else {
			n.expectTailReason(cure.String() + " has helped (service waited for a CPU 6.0% of the time")
			n.expectBatch(1400, 1400, "under a free step")
		}
	}
}

func TestStepsThatDoNotHelpAreTriedAndUndone(t *testing.T) {
	n := newTailNode(t, 2)
	n.settings.CPU.Suppress.WholeCores = false
	n.alwaysLate(30)
	var rules []string
	for range 30 {
		n.run(time.Second)
		for _, setting := range n.claims {
			if !strings.Contains(setting.Reason.Rule, "trying ") {
				continue
			}
			onBatch := setting.Owner.UID == n.snapshot.Pods[1].Owner.UID
			if !onBatch || !strings.HasPrefix(setting.Reason.Measured, "waited for a CPU ") {
				t.Fatalf("it claims %+v", setting)
			}
			if !slices.Contains(rules, setting.Reason.Rule) {
				rules = append(rules, setting.Reason.Rule)
			}
		}
	}
	want := []string{"trying cpu.idle", "trying SCHED_IDLE", "trying a limit on the CPU"}
	if !slices.EqualFunc(rules, want, strings.Contains) {
		t.Errorf("the rules were %q", rules)
	}
	n.expectSteps("once each step has failed")
	n.expectTailReason("tried without effect: cpu.idle on batch pods, SCHED_IDLE on batch threads")
	if f := n.tailFeature(); f.State != api.StateActive {
		t.Errorf("the feature is %+v", f)
	}
}

func TestNoStepWithoutEvidence(t *testing.T) {
	for name, arrange := range map[string]func(*node){
		"prompt wake-ups":   func(n *node) { n.alwaysLate(0.4) },
		"its own limit":     func(n *node) { n.throttled = true },
		"the agent's own":   func(n *node) { n.snapshot.Pods[0].Self = true },
		"stolen time":       func(n *node) { n.snapshot.Stolen = metrics.Some[api.Percent](5) },
		"no busy batch pod": func(n *node) { n.service = 1950 },
		"the feature off":   func(n *node) { n.settings.CPU.Tail.Enabled = false },
		"a blip every 5 s": func(n *node) {
			n.late = func() api.Percent {
				if (n.ticks-1)/10%5 == 0 {
					return 50
				}
				return 0
			}
		},
	} {
		n := newTailNode(t, 2)
		n.alwaysLate(10)
		arrange(n)
		for range 30 {
			n.run(time.Second)
			n.expectSteps("with " + name)
		}
	}
}

func TestUnmarkedPodsCountOnlyWhereNoServiceIsMarked(t *testing.T) {
	n := newTailNode(t, 2)
	n.snapshot.Pods[0].Class = api.ClassNone
	n.snapshot.Pods = append(n.snapshot.Pods, pod("redis", api.ClassLatency, corev1.PodQOSBurstable, 100))
	n.curedBy(idlePods, 10)
	n.run(10 * time.Second)
	n.expectSteps("beside a marked service")
	n.snapshot.Pods = n.snapshot.Pods[:2]
	n.run(10 * time.Second)
	n.expectSteps("with no marked service", idlePods)
}

func TestCostlyStepTakesStrongerEvidence(t *testing.T) {
	n := newTailNode(t, 2)
	n.curedBy(separateCPUs, 2)
	if seconds := n.secondsWith(separateCPUs, 5*time.Minute); seconds > 0 {
		t.Errorf("batch work lost CPUs for %d s", seconds)
	}
}

func TestIdleThreadsStandInForIdlePods(t *testing.T) {
	n := newTailNode(t, 2)
	n.snapshot.Pods[0].StatusFromCgroup = true
	n.curedBy(idleThreads, 2)
	n.run(10 * time.Second)
	n.expectSteps("where cpu.idle is not safe", idleThreads)
	n.expectTailReason("threshold 0.5%); cpu.idle is not used")
}

func TestLatenessThatNothingCuresCostsBatchWorkLittle(t *testing.T) {
	n := newTailNode(t, 2)
	n.alwaysLate(30)
	if seconds := n.secondsWith(separateCPUs, time.Hour); seconds == 0 || seconds > 35 {
		t.Errorf("separate CPUs were tried for %d s of an hour", seconds)
	}
}

func TestStepIsHeldWhileNeededAndThenGivenBack(t *testing.T) {
	for _, cure := range []step{idlePods, separateCPUs} {
		n := newTailNode(t, 2)
		n.curedBy(cure, 10)
		if seconds := n.secondsWith(cure, time.Hour); seconds < 3400 {
			t.Errorf("%s was in force for only %d s of an hour", cure.String(), seconds)
		}
		n.alwaysLate(0)
		longestHold := map[step]time.Duration{idlePods: 30 * time.Minute, separateCPUs: 100 * time.Second}[cure]
		n.run(longestHold + 5*time.Second)
		n.expectSteps("once the service needs none")
	}
}

func TestStepOutlastsAPauseOfBatchWorkButNotItsEnd(t *testing.T) {
	n := newTailNode(t, 2)
	n.curedBy(idlePods, 10)
	n.run(10 * time.Second)
	n.service = 2000
	n.run(time.Minute)
	n.expectSteps("after a pause", idlePods)
	n.run(10 * time.Minute)
	n.expectSteps("long after batch work was busy")
}

func TestSettingsAndKernelRuleStepsOut(t *testing.T) {
	for name, c := range map[string]struct {
		arrange func(*node)
		out     step
	}{
		"no cpu.idle":             {func(n *node) { n.snapshot.Kernel.CgroupFiles.Delete("cpu.idle") }, idlePods},
		"a kubelet that reads it": {func(n *node) { n.snapshot.Pods[0].StatusFromCgroup = true }, idlePods},
		"CPU QoS off":             {func(n *node) { n.settings.CPU.QoS.Enabled = false }, idlePods},
		"idleThreads: false":      {func(n *node) { n.settings.CPU.Tail.IdleThreads = false }, idleThreads},
		"separateCPUs: false":     {func(n *node) { n.settings.CPU.Tail.SeparateCPUs = false }, separateCPUs},
		"CPU Suppress off":        {func(n *node) { n.settings.CPU.Suppress.Enabled = false }, separateCPUs},
		"waitPercent: 100":        {func(n *node) { n.settings.CPU.Suppress.WaitPercent = 100 }, separateCPUs},
		"method: quota":           {func(n *node) { n.settings.CPU.Suppress.Method = api.MethodQuota }, separateCPUs},
		"a static CPU manager": {func(n *node) {
			n.snapshot.CPUSets.UnavailableReason = "the policy is static"
		}, separateCPUs},
	} {
		n := newTailNode(t, 2)
		n.curedBy(c.out, 10)
		n.run(25 * time.Second)
		n.expectSteps("before "+name, c.out)
		c.arrange(n)
		if seconds := n.secondsWith(c.out, 3*time.Minute); seconds > 0 {
			t.Errorf("with %s, %s was in force for %d s", name, c.out.String(), seconds)
		}
	}
}

func TestSeparateCPUsFollowTheServicesLoad(t *testing.T) {
	n := newTailNode(t, 8)
	n.curedBy(separateCPUs, 10)
	n.run(25 * time.Second)
	n.expectBatch(7000, 7000, "beside a service of 600m")
	n.service = 3000
	n.run(2 * time.Second)
	n.expectBatch(4000, 4000, "beside a service of 3 CPUs")
}

func TestIdleIsLiftedForAResizeAndWhenTheAgentStops(t *testing.T) {
	n := newTailNode(t, 2)
	n.curedBy(idlePods, 10)
	n.run(10 * time.Second)
	if slices.Contains(n.decision.Shutdown(n.snapshot.Time).KeepPrevious, api.FeatureTailLatency) {
		t.Error("a stopping agent leaves cpu.idle, which would block every resize")
	}
	n.snapshot.Pods[1].ResizeAsked = true
	n.snapshot.Changed = true
	n.run(tick)
	n.expectSteps("on the first pass after a resize is asked for")
	n.snapshot.Pods[1].ResizeAsked = false
	n.run(tick)
	n.expectSteps("after the resize", idlePods)
}

func TestStepsOutliveARestartAndReachNewContainers(t *testing.T) {
	n := newTailNode(t, 2)
	n.curedBy(idleThreads, 10)
	n.run(20 * time.Second)
	n.engine = restarted(n.decision)
	n.run(time.Second)
	n.expectSteps("after a restart", idleThreads)
	atStart := n.decision.OnContainerStart(n.snapshot.Pods[1], nil).Settings
	if !slices.ContainsFunc(atStart, func(s plan.Setting) bool { return s.Value == plan.IdleThreads() }) {
		t.Errorf("at container start it gets %v", atStart)
	}
}

func TestStolenTimeDoesNotCutBatchWork(t *testing.T) {
	n := newNode(t, 2, 1)
	n.service = 600
	n.waits = always(50)
	n.snapshot.Stolen = metrics.Some[api.Percent](25)
	for range 100 {
		n.run(tick)
		n.expectBatch(1400, 1400, "on a starved virtual machine")
	}
}

func TestAStepThatOnlySeemedToHelpIsUndone(t *testing.T) {
	n := newTailNode(t, 2)
	n.curedBy(idlePods, 6)
	n.run(10 * time.Second)
	n.expectSteps("during a lull", idlePods)
	n.curedBy(separateCPUs, 6)
	n.run(20 * time.Second)
	n.expectSteps("once the lateness is back", separateCPUs)
}

func TestAFreeStepThatOnceSeemedNoHelpTakesThePlaceOfSeparateCPUs(t *testing.T) {
	n := newTailNode(t, 2)
	n.curedBy(separateCPUs, 6)
	n.run(25 * time.Second)
	n.expectSteps("at first", separateCPUs)
	n.late = func() api.Percent {
		if steps := n.inForce(); slices.Contains(steps, idlePods) || slices.Contains(steps, separateCPUs) {
			return 0.2
		}
		return 6
	}
	n.run(2 * time.Minute)
	n.expectSteps("after two lifts", idlePods)
	n.expectTailReason("cpu.idle on batch pods has taken the place of a limit on the CPU")
	n.expectBatch(1400, 1400, "under a free step")
}
