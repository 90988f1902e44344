package realtime

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/threads"
	"github.com/headroom-dev/headroom/internal/workload"
)

// node has 2 CPUs, and pods that use what a test says.
type node struct {
	accounts
	use map[workload.CgroupPath]api.Millicores
}

func newNode(requests map[workload.CgroupPath]api.Millicores) *node {
	n := &node{use: map[workload.CgroupPath]api.Millicores{}}
	for pod, request := range requests {
		n.grant(pod+"/main", plan.Priority{Request: request, Pool: 2000})
	}
	return n
}

func (n *node) step() {
	n.charge(pollInterval, func(path workload.CgroupPath) (time.Duration, bool) {
		return n.use[path].Over(pollInterval), n.use[path] >= 0
	})
}

func (n *node) run(span time.Duration) {
	for range span / pollInterval {
		n.step()
	}
}

func (n *node) levelOf(container workload.CgroupPath) threads.Level {
	for _, pod := range n.pods {
		for _, c := range pod.containers {
			if c.cgroup == container {
				return n.level(pod, c)
			}
		}
	}
	panic("no such container")
}

// until returns how long it takes for the pod /a to have priority, or to have none, and gives up after ten minutes.
func (n *node) until(priority bool) (took time.Duration) {
	for ; took < 10*time.Minute && (n.levelOf("/a/main") != threads.NoLevel) != priority; took += pollInterval {
		n.step()
	}
	return took
}

func TestPriorityHoldsWithinTheRequestAndItsAllowance(t *testing.T) {
	n := newNode(map[workload.CgroupPath]api.Millicores{"/a": 500})
	n.use["/a"] = 500
	n.run(time.Minute)
	n.use["/a"] = 1000
	if took := n.until(false); took < 500*time.Millisecond || took > 500*time.Millisecond+pollInterval {
		t.Errorf("at twice its request it kept priority for %v", took)
	}
	use := n.takeUses()["/a"]
	if use.WithPriority != use.Span || use.FilledNode {
		t.Errorf("until then the guard saw %+v", use)
	}
	n.use["/a"] = 100
	if took := n.until(true); took < firstPenalty || took > firstPenalty+pollInterval {
		t.Errorf("it had priority again after %v", took)
	}
}

func TestAPodThatSpinsStallsTheNodeOnceAndBriefly(t *testing.T) {
	for _, request := range []api.Millicores{10, 500, 1500} {
		n := newNode(map[workload.CgroupPath]api.Millicores{"/a": request})
		n.run(time.Minute)
		n.use["/a"] = 2000
		if took := n.until(false); took > longestFill+pollInterval {
			t.Errorf("with a request of %v it filled the node for %v", request, took)
		}
		// Its limit is its request, and the kernel is a little strict.
		n.use["/a"] = request * 0.99
		if took := n.until(true); took < 10*time.Minute {
			t.Errorf("with a request of %v it had priority again after %v", request, took)
		}
	}
}

func TestOnlyThePodThatFillsTheNodeLosesPriority(t *testing.T) {
	n := newNode(map[workload.CgroupPath]api.Millicores{"/a": 1000, "/b": 100})
	n.use["/a"], n.use["/b"] = 1880, 120
	n.until(false)
	uses := n.takeUses()
	if n.levelOf("/b/main") == threads.NoLevel || uses["/b"].FilledNode || !uses["/a"].FilledNode {
		t.Errorf("the guard saw %+v", uses)
	}
}

func TestThePenaltyGrowsWhileAPodKeepsLosingPriority(t *testing.T) {
	n := newNode(map[workload.CgroupPath]api.Millicores{"/a": 500})
	penalty := func() time.Duration {
		n.use["/a"] = 2000
		n.until(false)
		n.use["/a"] = 0
		return n.until(true).Truncate(time.Second)
	}
	for _, seconds := range []time.Duration{1, 2, 4, 8, 16, 32, 32} {
		if got := penalty(); got != seconds*time.Second {
			t.Fatalf("the penalty is %v, not %d s", got, seconds)
		}
	}
	n.run(2 * forgiveAfter)
	if got := penalty(); got != firstPenalty {
		t.Errorf("after a quiet spell the penalty is %v", got)
	}
}

func TestAPodThatBurstsRunsBelowTheOthers(t *testing.T) {
	n := newNode(map[workload.CgroupPath]api.Millicores{"/a": 500, "/b": 500, "/steady": 200})
	burst := func(pod workload.CgroupPath) {
		n.use[pod] = 1900
		n.step()
		n.use[pod] = 0
		n.run(time.Second)
	}
	burst("/a")
	burst("/b")
	a, b, steady := n.levelOf("/a/main"), n.levelOf("/b/main"), n.levelOf("/steady/main")
	if b == threads.NoLevel || b >= a || a >= steady {
		t.Errorf("the levels are %d, %d and %d", a, b, steady)
	}
	burst("/a")
	if n.levelOf("/a/main") >= n.levelOf("/b/main") {
		t.Error("the last to burst is not the lowest")
	}
}

func TestAPodWhoseUseIsUnknownHasNoPriority(t *testing.T) {
	n := newNode(map[workload.CgroupPath]api.Millicores{"/a": 500})
	n.use["/a"] = -1
	if took := n.until(false); took > pollInterval {
		t.Errorf("it kept priority for %v", took)
	}
}

func TestAContainerLosesPriorityBeforeTheKernelStopsIt(t *testing.T) {
	n := newNode(nil)
	n.grant("/a/main", plan.Priority{Request: 1000, Pool: 2000, Budget: 100 * time.Millisecond})
	n.grant("/a/other", plan.Priority{Request: 1000, Pool: 2000, Budget: 800 * time.Millisecond})
	n.use["/a"], n.use["/a/main"] = 1000, 1000
	if took := n.until(false); took > 100*time.Millisecond-pollInterval {
		t.Errorf("with a budget of 100 ms it ran for %v", took)
	}
	if n.levelOf("/a/other") == threads.NoLevel || !n.takeUses()["/a"].ReachedBudget {
		t.Error("the other container lost its priority, or the cause was not noted")
	}
}

func TestTheNeededRequestWouldHaveKeptPriority(t *testing.T) {
	for seed := range uint64(20) {
		replay := func(request api.Millicores) plan.PriorityUse {
			n := newNode(map[workload.CgroupPath]api.Millicores{"/a": request})
			random := rand.New(rand.NewPCG(seed, 0))
			for range 100 {
				n.use["/a"] = api.Millicores(random.IntN(50 * int(seed+1)))
				n.run(time.Duration(random.IntN(1000)) * time.Millisecond)
			}
			return n.takeUses()["/a"]
		}
		needed := replay(10).Needed
		if use := replay(needed); use.WithPriority != use.Span {
			t.Errorf("seed %d: with the needed %v, the guard saw %+v", seed, needed, use)
		}
		if use := replay(min(needed*0.8, needed-20)); needed > 20 && use.WithPriority == use.Span {
			t.Errorf("seed %d: much less than %v is enough", seed, needed)
		}
	}
}

// The poller decides nothing until a threshold is passed, so no level may fall before that.
func TestNoLevelFallsWithinTheThresholds(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	n := newNode(map[workload.CgroupPath]api.Millicores{"/a": 300})
	n.grant("/b/main", plan.Priority{Request: 400, Pool: 2000, Budget: 300 * time.Millisecond})
	levels := func() [2]threads.Level { return [2]threads.Level{n.levelOf("/a/main"), n.levelOf("/b/main")} }
	falls := 0
	for range 5000 {
		thresholds := n.thresholds()
		busiest := 1 + random.IntN(1100)
		for i, passed := 0, false; i < mostIntervals && !passed; i++ {
			crowded := n.crowdedUse(pollInterval)
			for path, limit := range thresholds {
				n.use[path] = api.Millicores(random.IntN(busiest))
				used := n.use[path].Over(pollInterval)
				limit.use -= used
				thresholds[path] = limit
				if limit.crowds {
					crowded -= used
				}
				passed = passed || limit.use <= 0 || crowded <= 0
			}
			before := levels()
			n.step()
			if after := levels(); after[0] < before[0] || after[1] < before[1] {
				falls++
				if !passed {
					t.Fatalf("the levels fell from %v to %v within %+v", before, after, thresholds)
				}
			} else if after != before {
				break
			}
		}
	}
	if falls < 10 {
		t.Errorf("only %d levels fell", falls)
	}
}

func TestTheKernelMustThrottle(t *testing.T) {
	old, fairServer := threads.Support{Policies: true}, threads.Support{Policies: true, TimeSlices: true}
	for _, c := range []struct {
		runtime int64
		kernel  threads.Support
		want    bool
	}{{950_000, old, true}, {1e6, old, false}, {1e6, fairServer, true}, {-1, fairServer, false}, {0, old, false}} {
		if got := throttles(c.runtime, 1e6, c.kernel); got != c.want {
			t.Errorf("%+v gives %v", c, got)
		}
	}
}
