package qos

import (
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/topology"
)

func always(p api.Percent) func(api.Millicores) api.Percent {
	return func(api.Millicores) api.Percent { return p }
}

// hurtAbove is a service that starves while batch work uses more than an amount.
func hurtAbove(amount api.Millicores) func(api.Millicores) api.Percent {
	return func(batch api.Millicores) api.Percent {
		if batch > amount {
			return 100
		}
		return 2
	}
}

func TestNoLimitWithoutEvidence(t *testing.T) {
	for name, disturb := range map[string]func(*node){
		"a little waiting": func(n *node) { n.waits = always(15) },
		"a blip": func(n *node) {
			n.waits = always(100)
			n.run(200 * time.Millisecond)
			n.waits = always(3)
		},
		"its own limit": func(n *node) {
			n.waits = always(80)
			n.throttled = true
		},
		"the agent's waiting": func(n *node) {
			n.waits = always(80)
			n.snapshot.Pods[0].Self = true
		},
		"feedback turned off": func(n *node) {
			n.waits = always(100)
			n.settings.CPU.Suppress.WaitPercent = 100
		},
	} {
		n := newNode(t, 2, 1)
		n.service = 600
		n.run(2 * time.Second)
		disturb(n)
		for range 100 {
			n.run(tick)
			n.expectBatch(1400, 1400, "with "+name)
		}
	}
}

func TestAStarvedPodGetsACutAtOnce(t *testing.T) {
	n := newNode(t, 2, 1)
	n.service = 600
	n.run(2 * time.Second)
	n.waits = hurtAbove(400)
	n.run(time.Second)
	n.expectBatch(100, 400, "a second into the interference")
	const wantInReason = "service waited 100% of the time; threshold 20%"
	if reason := n.decision.Features[2].Reason; !strings.Contains(reason, wantInReason) {
		t.Errorf("the reason is %q", reason)
	}

	hurt := 0
	for range 600 {
		n.run(tick)
		if n.batch > 400 {
			hurt++
		}
	}
	if hurt > 60 {
		t.Errorf("probing hurt the service in %d of 600 ticks", hurt)
	}

	n.waits = always(2)
	n.run(2 * time.Minute)
	if n.quota() != 0 {
		t.Errorf("the quota is still %v", n.quota())
	}
}

func TestWaitingThatCutsCannotCure(t *testing.T) {
	n := newNode(t, 2, 1)
	n.service = 600
	n.waits = always(60)
	lowest := api.Millicores(2000)
	for range 400 {
		n.run(tick)
		lowest = min(lowest, n.batch)
	}
	if lowest < 100 || lowest > 200 {
		t.Errorf("batch work went down to %v; its floor is 100m", lowest)
	}
	n.expectBatch(1400, 1400, "once the waiting is known to be the service's own")
}

func TestCeilingHoldsOnEveryShape(t *testing.T) {
	for _, shape := range [][2]int{{2, 1}, {4, 1}, {4, 2}, {64, 1}, {48, 2}} {
		for _, method := range []api.Method{api.MethodAuto, api.MethodQuota, api.MethodCPUSet} {
			n := newNode(t, shape[0], shape[1])
			capacity := n.snapshot.Topology.Capacity()
			n.settings.CPU.Suppress.ThresholdPercent = 65
			n.settings.CPU.Suppress.Method = method
			n.service = capacity * 0.15
			n.run(3 * time.Second)
			low := capacity * 0.47
			if method == api.MethodCPUSet {
				low -= api.Millicores(1000 * shape[1])
			}
			n.expectBatch(low, capacity*0.5, string(method)+" under steady load")
			wantConfined := method == api.MethodCPUSet || method == api.MethodAuto && shape[0] >= 4
			if confined := !n.cpus().IsEmpty(); confined != wantConfined {
				t.Errorf("%s on %v: the CPUs are %q", method, shape, n.cpus())
			}

			// The step comes just before a full tick, whose second hardly shows it.
			n.run(800 * time.Millisecond)
			n.service = capacity * 0.65
			n.run(tick)
			for range 20 {
				n.run(tick)
				n.expectBatch(capacity*0.01, capacity*0.05, string(method)+" after a step")
			}
		}
	}
}

func TestSteadyCeilingIsNotRewritten(t *testing.T) {
	n := newNode(t, 2, 1)
	n.service = 600
	n.settings.CPU.Suppress.ThresholdPercent = 65
	n.run(2 * time.Second)
	for i := range 10 {
		n.service = 570 + api.Millicores(i%3)*30
		n.run(time.Second)
		if n.quota() != 700 {
			t.Fatalf("jitter moved the quota to %v", n.quota())
		}
	}
}

func TestWholeCoresAwayFromTheService(t *testing.T) {
	n := newNode(t, 4, 2)
	expect := func(cpus, when string) {
		t.Helper()
		if n.cpus().String() != cpus || n.quota() != 0 {
			t.Errorf("%s, batch work has CPUs %q and quota %v, not %q", when, n.cpus(), n.quota(), cpus)
		}
	}
	n.service = 50
	n.run(2 * time.Second)
	expect("", "beside an idle service")
	n.service = 700
	n.serviceCPU = 7
	n.run(time.Second)
	expect("0-2,4-6", "beside a service on CPU 7")
	n.serviceCPU = 1
	n.run(5 * time.Second)
	expect("0,2-4,6-7", "once the service has moved to CPU 1")
	n.service = 7000
	n.run(time.Second)
	expect("2,6", "beside a service that wants every core")
	n.service = 0
	n.run(3 * time.Second)
	expect("2,6", "just after the peak")
	n.run(2 * time.Minute)
	expect("", "long after the peak")

	n.service = 700
	n.snapshot.CPUSets.UnavailableReason = "the policy is static"
	n.run(time.Second)
	expect("", "under a static CPU manager")
	if reason := n.decision.Features[2].Reason; !strings.Contains(reason, "the policy is static") {
		t.Errorf("the reason is %q", reason)
	}
}

func TestLimitsOutliveARestartButNotObserveMode(t *testing.T) {
	n := newNode(t, 2, 1)
	n.service = 600
	n.waits = hurtAbove(400)
	n.run(2 * time.Second)
	quota := n.quota()
	n.engine = restarted(n.decision)
	n.snapshot.Node.CPU = metrics.Maybe[api.Millicores]{}
	n.run(tick)
	if !slices.Contains(n.decision.Plan.KeepPrevious, api.FeatureCPUSuppress) {
		t.Error("with no reading, the limits are not held")
	}
	n.run(time.Second)
	if n.quota() == 0 || n.quota() > quota+100 {
		t.Errorf("a restart moved the quota from %v to %v", quota, n.quota())
	}

	n.settings.Mode = api.ModeObserve
	n.run(2 * time.Second)
	if n.quota() != 100 || !reflect.DeepEqual(n.decision.Saved, Saved{}) ||
		n.decision.Features[2].State != api.StateObserving {
		t.Errorf("observing gave %+v", n.decision)
	}
	n.settings.Mode = api.ModeEnforce
	n.waits = always(0)
	n.run(tick)
	if n.quota() != 0 {
		t.Errorf("an observed quota of %v was enforced", n.quota())
	}
}

func TestStartingPodGetsItsQuotaAtContainerStart(t *testing.T) {
	n := newNode(t, 2, 1)
	n.service = 600
	n.settings.CPU.Suppress.ThresholdPercent = 65
	n.snapshot.Pods[1].Starting = true
	n.run(2 * time.Second)
	if n.quota() != 0 {
		t.Errorf("the runtime would set the pod up under a quota of %v", n.quota())
	}
	atStart := n.decision.OnContainerStart(n.snapshot.Pods[1], nil).Settings
	if !slices.ContainsFunc(atStart, func(s plan.Setting) bool { return s.Value == plan.Quota(350) }) {
		t.Errorf("at container start it gets %v", atStart)
	}
}

func TestAFullSharedPoolBringsACutOnAHalfIdleMachine(t *testing.T) {
	n := newNode(t, 64, 1)
	exclusive := pod("exclusive", api.ClassExclusive, corev1.PodQOSGuaranteed, 48_000)
	exclusive.Containers = []workload.ContainerSpec{{Name: "main", Request: 48_000}}
	n.snapshot.Pods = append(n.snapshot.Pods, exclusive)
	n.snapshot.Topology.Nodes = []topology.Node{{CPUs: n.snapshot.Topology.CPUs}}
	n.snapshot.Topology.Places = slices.Repeat([]topology.Place{{L3: topology.Unknown}}, 64)
	n.engine = pinningEngine(&n.snapshot, nil)
	n.exclusive = 48_000
	n.service = 8000
	n.waits = func(batch api.Millicores) api.Percent { return api.Percent(max(0, batch-2000) / 100) }
	n.run(2 * time.Second)
	n.expectBatch(800, 4000, "once the service has waited")
}
