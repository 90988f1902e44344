package report

import (
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/cpuset"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/qos"
	"github.com/headroom-dev/headroom/topology"
)

// reportAt is from a node with 2 CPUs.
func reportAt(second int, used api.Millicores) *Report {
	return &Report{Decision: new(qos.Decision), Snapshots: []*metrics.Snapshot{{
		Time: time.Unix(1_800_000_000+int64(second), 0), Topology: topology.Topology{CPUs: cpuset.New(0, 1)},
		Node: metrics.Reading{CPU: metrics.Some(used)},
	}}}
}

// publications lists the seconds at which reports go out.
func publications(seconds int, at func(second int) *Report, succeed bool) (times []int) {
	var s schedule
	for second := range seconds {
		if r := at(second); s.due(r, false) {
			s.tried(r, succeed)
			times = append(times, second)
		}
	}
	return times
}

func TestQuietNodeReportsAboutOnceAMinute(t *testing.T) {
	times := publications(3600, func(second int) *Report {
		r := reportAt(second, api.Millicores(500+second%7*10))
		r.Features = []api.Feature{{Reason: "limited to " + api.Millicores(second).String()}}
		return r
	}, true)
	gaps := map[int]bool{}
	for i := 1; i < len(times); i++ {
		gaps[times[i]-times[i-1]] = true
		if gap := times[i] - times[i-1]; gap < 54 || gap > 66 {
			t.Errorf("a gap of %d s", gap)
		}
	}
	if len(gaps) < 3 {
		t.Errorf("the gaps have no jitter: %v", times)
	}
}

func TestALargeClusterReportsLessOftenUntilSomethingChanges(t *testing.T) {
	for _, c := range []struct {
		nodes int
		most  time.Duration
		want  float64
	}{{800, 6 * time.Minute, 60}, {2500, 6 * time.Minute, 180}, {9000, 6 * time.Minute, 360}, {9000, time.Minute, 60}} {
		const changeAt = 2000
		s := schedule{nodes: c.nodes}
		var times []int
		for second := range 3000 {
			r := reportAt(second, api.Millicores(500+500*(second/changeAt)))
			r.Decision.Settings.Report.MaxInterval = c.most
			if s.due(r, false) {
				s.tried(r, true)
				times = append(times, second)
			}
		}
		change := slices.IndexFunc(times, func(second int) bool { return second >= changeAt })
		for i := 2; i < change; i++ {
			if gap := float64(times[i] - times[i-1]); math.Abs(gap-c.want) > c.want/10 {
				t.Errorf("%+v has a gap of %g s", c, gap)
			}
		}
		if times[change] > changeAt+24 || times[change+1]-times[change] > 66 {
			t.Errorf("%+v: a change at %d s was published and followed up at %v", c, changeAt, times[change:])
		}
	}
}

func TestRealChangesGoOutWithinSeconds(t *testing.T) {
	for name, change := range map[string]func(*Report){
		"load":    func(r *Report) { r.Snapshot().Node.CPU.Value += 150 },
		"a pod":   func(r *Report) { r.Snapshot().Pods = []metrics.PodSample{{Pod: &workload.Pod{}}} },
		"a state": func(r *Report) { r.Features = []api.Feature{{State: api.StateFailing}} },
		"config":  func(r *Report) { r.Config.Error = "bad" },
	} {
		times := publications(30, func(second int) *Report {
			r := reportAt(second, 500)
			if second >= 1 {
				change(r)
			}
			return r
		}, true)
		if len(times) != 2 || times[1] > 5 {
			t.Errorf("a change of %s at 1 s was published at %v", name, times)
		}
	}
}

func TestANewConfigurationGoesOutAtOnce(t *testing.T) {
	times := publications(3, func(second int) *Report {
		r := reportAt(second, 500)
		r.Config.Revision = fmt.Sprint(min(second, 1))
		return r
	}, true)
	if !slices.Equal(times, []int{0, 1}) {
		t.Errorf("published at %v", times)
	}
}

func TestNoiseIsNoChange(t *testing.T) {
	const step = 600
	times := publications(step+10, func(second int) *Report {
		used := api.Millicores(300)
		if second%15 < 5 {
			used += 250
		}
		if second >= step {
			used += 1400
		}
		return reportAt(second, used)
	}, true)
	for i := 1; i < len(times); i++ {
		if times[i-1] > 60 && times[i] < step && times[i]-times[i-1] < 54 {
			t.Fatalf("noise was published: %v", times)
		}
	}
	if !slices.ContainsFunc(times, func(second int) bool { return second >= step && second <= step+4 }) {
		t.Errorf("a step at %d s was not published: %v", step, times)
	}
}

func TestStepsAreNoNoise(t *testing.T) {
	stepping := func(second int) *Report { return reportAt(second, api.Millicores(500+second/20%2*150)) }
	times := publications(120, stepping, true)
	if want := []int{0, 20, 40, 60, 80, 100}; !slices.Equal(times, want) {
		t.Errorf("published at %v, not %v", times, want)
	}
}

func TestFailedPublishingBacksOff(t *testing.T) {
	times := publications(300, func(second int) *Report { return reportAt(second, 500) }, false)
	if len(times) < 12 || len(times) > 25 {
		t.Errorf("it tried at %v", times)
	}
}

// With the histogram's 0.5%, this keeps published figures within 2%.
func TestQuantitiesRoundByUnderOnePercent(t *testing.T) {
	for value := 0.1; value < 1e7; value *= 1.037 {
		cpu := cpuQuantity(api.Millicores(value))
		memory := memoryQuantity(api.Bytes(value * 1e6))
		cpuError := math.Abs(cpu.AsApproximateFloat64()*1000/value - 1)
		memoryError := math.Abs(memory.AsApproximateFloat64()/1e6/value - 1)
		if cpuError > 0.01 || memoryError > 0.01 {
			t.Fatalf("%v became %v and %v", value, &cpu, &memory)
		}
	}
}

func TestAFullNodesReportStaysSmall(t *testing.T) {
	for _, pods := range []int{maxNamedPods, 250} {
		r := reportAt(0, 500)
		for i := range pods {
			owner := workload.Owner{
				UID:       types.UID(fmt.Sprintf("%036d", i)),
				Namespace: "team-payments",
				Name:      "checkout-frontend-7d9c6b5f48-x2k9p",
			}
			pod := &workload.Pod{Owner: owner, Class: api.ClassLatency}
			r.Snapshot().Pods = append(r.Snapshot().Pods, metrics.PodSample{Pod: pod, Reading: metrics.Reading{
				CPU:            metrics.Some[api.Millicores](12.345),
				Memory:         metrics.Some[api.Bytes](40_000 << 10),
				Throttled:      metrics.Some(api.Percent(i % 5 / 4)),
				CPUPressure:    metrics.Some[api.Percent](0.2),
				MemoryPressure: metrics.Some[api.Percent](0),
				IOPressure:     metrics.Some[api.Percent](0),
				DiskUse: metrics.DiskUse{
					Written: metrics.Some[plan.Rate](4096), Operations: metrics.Some[plan.Rate](1),
				},
				NetworkUse: metrics.NetworkUse{metrics.Some[plan.Rate](500), metrics.Some[plan.Rate](500)},
			}})
		}
		status := r.status(noHistory{}, nil)
		text, _ := json.Marshal(status.Pods)
		throttled := status.Pods[r.Snapshot().Pods[4].Owner.UID]
		if len(status.Pods) != pods || len(text) > 30<<10 ||
			throttled.ThrottledPercent == nil || (throttled.Name != "") != (pods == maxNamedPods) {
			t.Errorf("%d pods take %d bytes, and one is %+v", len(status.Pods), len(text), throttled)
		}
	}
}

type noHistory struct{}

func (noHistory) Windows(string, *metrics.Snapshot) []metrics.Window { return nil }
