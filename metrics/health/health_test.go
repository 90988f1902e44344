package health

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/cpuset"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/metrics/harm"
	"github.com/headroom-dev/headroom/topology"
)

// node has 4 CPUs, a service, and pods whose use a test sets.
type node struct {
	*testing.T
	metrics.Snapshot
	service  *metrics.PodSample
	limiting []api.FeatureName
	detector harm.Detector
	findings harm.Findings
	watcher  Watcher
	writer   Writer
	alarms   []Alarm
}

func newNode(t *testing.T) *node {
	t.Helper()
	n := &node{T: t, writer: Writer{Dir: t.TempDir()}}
	n.Time = time.Date(2026, 3, 5, 14, 0, 0, 0, time.UTC)
	n.Topology = topology.Topology{CPUs: cpuset.New(0, 1, 2, 3)}
	n.MemoryCapacity = metrics.Some[api.Bytes](8 << 30)
	n.Pods = make([]metrics.PodSample, 0, 128)
	n.service = n.add("shop", "web", api.ClassNone)
	n.service.CPU.Value = 500
	return n
}

func (n *node) add(namespace, name string, class api.Class) *metrics.PodSample {
	owner := workload.Owner{UID: types.UID(name + "-uid"), Namespace: namespace, Name: name}
	pod := metrics.PodSample{Pod: &workload.Pod{Owner: owner, Class: class, Workload: workload.Name("Pod/" + name)}}
	pod.Cgroup = workload.CgroupPath(name)
	pod.CPU.OK = true
	pod.CPUPressure = metrics.Some[api.Percent](1)
	pod.Throttled.OK = true
	pod.MemoryPressure.OK = true
	pod.IOPressure.OK = true
	n.Pods = append(n.Pods, pod)
	return &n.Pods[len(n.Pods)-1]
}

func (n *node) run(span, step time.Duration) {
	n.Helper()
	for end := n.Time.Add(span); n.Time.Before(end); n.Time = n.Time.Add(step) {
		if n.watcher.IsOver(n.Time) {
			if err := n.writer.Append(n.watcher.EndMinute()); err != nil {
				n.Fatal(err)
			}
		}
		n.Node.CPU = metrics.Some[api.Millicores](50)
		for i := range n.Pods {
			n.Node.CPU.Value += n.Pods[i].CPU.Value
		}
		second := Second{Snapshot: &n.Snapshot, Signals: n.detector.Step(&n.Snapshot, n.findings)}
		for _, policy := range n.limiting {
			second.Limits = append(second.Limits, plan.Limit{Policy: policy})
		}
		alarms, _ := n.watcher.Add(second)
		n.alarms = append(n.alarms, alarms...)
	}
}

func (n *node) seconds(count int) { n.run(time.Duration(count)*time.Second, time.Second) }

func (n *node) source() Source { return Source{Dir: n.writer.Dir, Current: n.watcher.Current()} }

func (n *node) account() Account {
	n.Helper()
	q := Question{Namespace: "shop", Name: "web", From: n.Time.Add(-Span), To: n.Time}
	a, err := n.source().Account(q, n.Time)
	if err != nil {
		n.Fatal(err)
	}
	return a
}

func (n *node) onlyIncident() Incident {
	n.Helper()
	all := n.account().Incidents
	if len(all) != 1 || len(n.alarms) != 1 {
		n.Fatalf("got the incidents %+v and the alarms %+v", all, n.alarms)
	}
	return all[0]
}

func writes(pod *metrics.PodSample, disk plan.Disk, rate plan.Rate) {
	pod.DiskUse.Written = metrics.Some(rate * plan.MiBPerSecond)
	pod.DiskTraffic = []metrics.DiskTraffic{{Disk: disk, Write: metrics.Flow{Bytes: rate * plan.MiBPerSecond}}}
}

func TestTheCulpritIsNamedAfterItIsGone(t *testing.T) {
	for symptom, c := range map[harm.Symptom]struct {
		// use sets a batch pod's, and suffer the service's level.
		use    func(pod *metrics.PodSample, amount float64)
		suffer func(pod *metrics.PodSample, level float64)
		by     api.FeatureName
	}{
		harm.CPUWait: {
			func(p *metrics.PodSample, amount float64) { p.CPU.Value = api.Millicores(50 * amount) },
			func(p *metrics.PodSample, level float64) { p.CPUPressure.Value = api.Percent(level) },
			api.FeatureCPUSuppress,
		},
		harm.DiskStall: {
			func(p *metrics.PodSample, amount float64) { writes(p, "8:0", plan.Rate(amount)) },
			func(p *metrics.PodSample, level float64) { p.IOPressure.Value = api.Percent(level) },
			api.FeatureDiskQoS,
		},
		harm.NetworkDelay: {
			func(p *metrics.PodSample, amount float64) {
				p.Network.OffNode[0] = plan.Rate(amount) * plan.MbitPerSecond
			},
			func(p *metrics.PodSample, ms float64) {
				p.Network.RoundTrips.Mean = time.Duration(ms) * time.Millisecond
			},
			api.FeatureNetworkQoS,
		},
	} {
		n := newNode(t)
		n.Link[0] = metrics.Some(100 * plan.MbitPerSecond)
		writes(n.service, "8:0", 1)
		local := n.add("shop", "cache", api.ClassNone)
		local.Network.OffNode[0] = 5000 * plan.MbitPerSecond
		// The innocent pod is the busier of the two throughout.
		c.use(n.add("ci", "innocent", api.ClassBatch), 35)
		c.suffer(n.service, 1)
		n.seconds(118)
		c.use(n.add("ci", "culprit", api.ClassBatch), 30)
		c.suffer(n.service, 40)
		n.seconds(5)
		n.limiting = []api.FeatureName{api.FeatureCPUQoS, c.by}
		c.suffer(n.service, 2)
		n.seconds(30)
		n.Pods = n.Pods[:3]
		n.limiting = nil
		n.seconds(600)

		in := n.onlyIncident()
		if in.Symptom != symptom || in.Cause != harm.Batch || in.Seconds != 5 || in.Level < 38 || in.Usual > 1 ||
			in.Suspects[0].Pod.Name != "culprit" || in.Suspects[0].Share < 80 || in.Start.Minute() != 1 {
			t.Errorf("%s: got %+v", symptom, in)
		}
		if r := in.Response; r == nil || !r.Helped || len(r.Policies) != 1 || r.Policies[0] != c.by {
			t.Errorf("%s: the response is %+v", symptom, r)
		}
		a := n.account().For("shop")
		if text := fmt.Sprint(a); strings.Contains(text, "culprit") || strings.Contains(text, "innocent") {
			t.Errorf("%s: the owner sees %s", symptom, text)
		}
	}
}

func TestBriefSevereHarmOutweighsLongMildHarm(t *testing.T) {
	n := newNode(t)
	n.service.Class = api.ClassLatency
	n.seconds(30)
	n.add("ci", "mild", api.ClassBatch).CPU.Value = 1500
	n.service.CPUPressure.Value = 5
	n.seconds(10)
	n.add("ci", "severe", api.ClassBatch).CPU.Value = 1900
	n.service.CPUPressure.Value = 80
	n.seconds(3)
	n.Pods = n.Pods[:1]
	n.service.CPUPressure.Value = 1
	n.seconds(30)
	if in := n.onlyIncident(); in.Seconds != 13 || in.Suspects[0].Pod.Name != "severe" {
		t.Errorf("got %+v", in)
	}
}

func TestOtherCausesAreNotBlamedOnBusyBatchWork(t *testing.T) {
	for name, c := range map[string]struct {
		trouble func(*node)
		want    harm.Cause
	}{
		"a CPU limit": {func(n *node) {
			n.service.Throttled.Value = 80
			n.service.CPUPressure.Value = 50
		}, harm.OwnLimit},
		"a memory limit": {func(n *node) {
			n.service.MemoryLimit = 1 << 30
			n.service.MemoryStat.Used = 1 << 30
			n.service.MemoryPressure.Value = 30
		}, harm.OwnLimit},
		"steal time": {func(n *node) {
			n.Stolen = metrics.Some[api.Percent](20)
			n.service.CPUPressure.Value = 30
		}, harm.Hypervisor},
		"another service": {func(n *node) {
			n.add("shop", "search", api.ClassNone).CPU.Value = 2800
			n.service.CPUPressure.Value = 30
		}, harm.OtherServices},
		"a disk of its own": {func(n *node) {
			writes(n.service, "8:16", 50)
			n.service.IOPressure.Value = 60
		}, harm.Itself},
	} {
		n := newNode(t)
		batch := n.add("ci", "build", api.ClassBatch)
		batch.CPU.Value = 600
		writes(batch, "8:0", 100)
		writes(n.service, "8:16", 1)
		n.seconds(60)
		c.trouble(n)
		n.seconds(90)
		if in := n.onlyIncident(); in.Cause != c.want {
			t.Errorf("%s: got %+v", name, in)
		}
	}
}

func TestALimitThatDidNotHelpIsSaidSo(t *testing.T) {
	n := newNode(t)
	n.add("ci", "build", api.ClassBatch).CPU.Value = 2000
	n.seconds(30)
	n.service.CPUPressure.Value = 40
	n.limiting = []api.FeatureName{api.FeatureCPUSuppress}
	n.seconds(400)
	if r := n.onlyIncident().Response; r == nil || r.Helped {
		t.Errorf("the response is %+v", r)
	}
}

func TestABadSecondNowAndThenIsNoIncident(t *testing.T) {
	n := newNode(t)
	n.add("ci", "build", api.ClassBatch).CPU.Value = 3000
	for range 100 {
		n.service.CPUPressure.Value = 1
		n.seconds(6)
		n.service.CPUPressure.Value = 40
		n.seconds(1)
	}
	if a := n.account(); len(a.Incidents)+len(n.alarms) > 0 || len(a.Busy) != 1 {
		t.Errorf("got %+v", a)
	}
}

// missTarget has a tenth of the service's requests miss its target.
func (n *node) missTarget() {
	target := &api.LatencyTarget{Percentile: 99, Target: time.Millisecond}
	n.service.Overrides.LatencyTarget = target
	n.Latencies = map[types.UID]metrics.Latency{n.service.Owner.UID: {
		Target:    target,
		Histogram: metrics.Histogram{{UpTo: time.Millisecond, Count: 90}, {UpTo: metrics.NoBound, Count: 100}},
	}}
}

func TestAMissedTargetIsAnIncidentUntilItIsRemoved(t *testing.T) {
	n := newNode(t)
	n.missTarget()
	n.seconds(10)
	n.service.Overrides.LatencyTarget = nil
	n.seconds(10)
	in := n.onlyIncident()
	if in.Symptom != harm.TargetMissed || in.Seconds != 10 || in.Level != 10 || in.Cause != harm.Itself {
		t.Errorf("got %+v", in)
	}
}

func TestAMissedTargetIsBlamedOnQuietBatchWork(t *testing.T) {
	for name, reason := range map[string]func(*node, *metrics.PodSample){
		"it is busy on the link": func(n *node, batch *metrics.PodSample) {
			n.Link[0] = metrics.Some(6 * plan.MbitPerSecond)
			batch.Network.OffNode[0] = 6 * plan.MbitPerSecond
		},
		"limiting it has helped": func(n *node, _ *metrics.PodSample) {
			n.findings = harm.Findings{{Pod: n.service.Owner.UID, Symptom: harm.TargetMissed}: harm.Helped}
		},
	} {
		n := newNode(t)
		n.missTarget()
		batch := n.add("ci", "upload", api.ClassBatch)
		batch.CPU.Value = 150
		reason(n, batch)
		n.seconds(10)
		if in := n.onlyIncident(); in.Cause != harm.Batch || len(in.Suspects) != 1 {
			t.Errorf("%s: got %+v", name, in)
		}
	}
}

// holds has the service wait behind a pod for a share of the time.
func (n *node) holds(holder *metrics.PodSample, share api.Percent) {
	n.service.RunQueue.Pods[holder.Cgroup] = share
}

func TestTheHolderOfTheCPUIsBlamedAndNoBusierPod(t *testing.T) {
	for name, c := range map[string]struct {
		trouble func(*node)
		want    harm.Cause
		suspect string
	}{
		"1% behind batch work": {func(n *node) {
			n.holds(n.add("ci", "culprit", api.ClassBatch), 1)
		}, harm.Batch, "culprit"},
		"another service": {func(n *node) {
			n.holds(n.add("shop", "db", api.ClassNone), 9)
		}, harm.OtherServices, "db"},
		"a daemon":      {func(n *node) { n.service.RunQueue.Daemons = 9 }, harm.Daemons, ""},
		"its own limit": {func(n *node) { n.service.RunQueue.OwnLimit = 9 }, harm.OwnLimit, ""},
		"mostly its own limit": {func(n *node) {
			n.service.Throttled.Value = 80
			n.service.RunQueue.OwnLimit = 50
			n.holds(&n.Pods[1], 3)
		}, harm.OwnLimit, ""},
		"its own threads": {func(n *node) { n.holds(n.service, 40) }, harm.Itself, ""},
		"steal time": {func(n *node) {
			n.Stolen = metrics.Some[api.Percent](10)
			n.holds(&n.Pods[1], 9)
		}, harm.Hypervisor, ""},
	} {
		n := newNode(t)
		n.service.Class = api.ClassLatency
		n.service.RunQueue = metrics.RunQueue{Known: true, Daemons: 1, Pods: map[workload.CgroupPath]api.Percent{}}
		n.holds(n.service, 12)
		n.add("ci", "innocent", api.ClassBatch).CPU.Value = 3000
		n.seconds(60)
		c.trouble(n)
		n.seconds(10)
		in := n.onlyIncident()
		if in.Cause != c.want || n.alarms[0].Suspect.Name != c.suspect || len(in.Suspects) > 1 {
			t.Errorf("%s: got %+v", name, in)
		}
	}
}

func TestTheHistoryIsBoundedAndOutlivesACrash(t *testing.T) {
	n := newNode(t)
	for i := range 4 {
		n.add("shop", fmt.Sprint("idle-", i), api.ClassLatency).Memory = metrics.Some[api.Bytes](100 << 20)
	}
	n.run(30*time.Hour+30*time.Minute, time.Minute)
	paths, _ := files(n.writer.Dir)
	last := paths[len(paths)-1]
	whole, err := os.ReadFile(last)
	if err == nil {
		err = os.WriteFile(last, append(whole, `{"version":1,"sta`...), 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
	// The next agent gives the pods other numbers.
	n.watcher = Watcher{lastNumber: 2}
	n.writer = Writer{Dir: n.writer.Dir}
	n.run(10*time.Minute, time.Minute)

	summary, err := n.source().Summary(n.Time)
	a := n.account()
	if err != nil || len(paths) != keptFiles || a.Minutes != 24*60-1 || len(a.Timeline) > mostSteps+1 {
		t.Errorf("%d files hold %d minutes, in %d steps: %v", len(paths), a.Minutes, len(a.Timeline), err)
	}
	web := summary.Workloads[len(summary.Workloads)-1]
	if web.Mean.CPU != 500 || web.High != (workload.Amount{CPU: 500}) || summary.Workloads[0].High.Memory != 100<<20 {
		t.Errorf("the workloads are %+v", summary.Workloads)
	}
}

func TestFormatOneOpens(t *testing.T) {
	const stored = `
{"version":1,"start":"2026-03-05T14:05:00Z","seconds":60,"node":{"cpu":3000,"batchCPU":2400},"introduced":[` +
		`{"n":1,"uid":"a","namespace":"shop","name":"web","class":"latency","workload":"Deployment/web"},` +
		`{"n":2,"uid":"b","namespace":"ci","name":"build","class":"batch","workload":"Job/build"}],"pods":[` +
		`{"n":1,"c":500,"m":64,"l":{"cpu":4.5},"harms":[{"symptom":"cpu","bad":{"seconds":4,"sum":160},` +
		`"causes":{"batch":4},"usual":1,"blame":{"2":20},"limited":{"seconds":10,"sum":20},"by":["CPUSuppress"]}]},` +
		`{"n":2,"c":2400,"d":1048576,"t":125000}]}
`
	n := newNode(t)
	n.Time = n.Time.Add(time.Hour)
	if err := os.WriteFile(filepath.Join(n.writer.Dir, "minutes-2026-03-05T14"), []byte(stored), 0o600); err != nil {
		t.Fatal(err)
	}
	a := n.account()
	in := a.Incidents[0]
	want := Busy{workload.Owner{UID: "b", Namespace: "ci", Name: "build"}, 2400, plan.MiBPerSecond, plan.MbitPerSecond}
	if in.Level != 40 || in.Suspects[0].Pod.Name != "build" || !in.Response.Helped || a.Busy[0] != want {
		t.Errorf("got %+v", a)
	}
}
