package load

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/central/reports"
	"github.com/headroom-dev/headroom/test/schedtest"
)

type scene struct {
	*testing.T
	*Plugin
	nodes []fwk.NodeInfo
	time  time.Time
}

func newScene(t *testing.T, text string, loads ...schedtest.Report) *scene {
	t.Helper()
	a, err := parseArgs(&runtime.Unknown{Raw: []byte(text)})
	if err != nil {
		t.Fatal(err)
	}
	namespaces := schedtest.Namespaces(&corev1.Namespace{
		ObjectMeta: metav1.ObjectMeta{Name: "ci", Labels: map[string]string{api.ClassKey: "batch"}},
	})
	s := &scene{T: t, time: time.Unix(1e9, 0)}
	s.Plugin = &Plugin{args: a, now: func() time.Time { return s.time }, loadCache: loadCache{
		Estimator: Estimator{Signal: a.Signal, Siblings: Siblings{}, Namespaces: namespaces},
		store:     new(reports.Store[reports.Metric]),
	}}
	for i, load := range loads {
		info := framework.NewNodeInfo()
		info.SetNode(schedtest.Node(strconv.Itoa(i)))
		s.nodes = append(s.nodes, info)
		s.report(i, load)
	}
	return s
}

func (s *scene) report(node int, r schedtest.Report) {
	r.Made = cmp.Or(r.Made, s.time)
	s.loadCache.store.Set(strconv.Itoa(node), r.Digest())
}

func (s *scene) bind(node int, pod *corev1.Pod) { s.nodes[node].(*framework.NodeInfo).AddPod(pod) }

// try returns each node's score, or -1 with the reasons for a refusal.
func (s *scene) try(pod *corev1.Pod) (scores []int64, reasons string) {
	state := framework.NewCycleState()
	_, pre := s.PreFilter(s.Context(), state, pod, s.nodes)
	var list fwk.NodeScoreList
	scores = slices.Repeat([]int64{-1}, len(s.nodes))
	for i, node := range s.nodes {
		if status := s.Filter(s.Context(), state, pod, node); !pre.IsSkip() && status != nil {
			reasons += status.Message() + ";"
			continue
		}
		score, _ := s.Score(s.Context(), state, pod, node)
		list = append(list, fwk.NodeScore{Name: strconv.Itoa(i), Score: score})
	}
	s.NormalizeScore(s.Context(), state, pod, list)
	for _, score := range list {
		i, _ := strconv.Atoi(score.Name)
		scores[i] = score.Score
		if score.Score < 0 || score.Score > 100 {
			s.Fatalf("node %d scores %d", i, score.Score)
		}
	}
	return scores, reasons
}

func (s *scene) expect(pod *corev1.Pod, best int) {
	s.Helper()
	scores, reasons := s.try(pod)
	if slices.Index(scores, 100) != best || best >= 0 && slices.Contains(scores[best+1:], 100) {
		s.Errorf("%s: the scores are %v, and node %d alone should lead: %s", pod.Name, scores, best, reasons)
	}
}

func (s *scene) cpu(node int) string {
	s.loadCache.update(s.nodes, s.time)
	return s.loadCache.get(s.nodes[node]).protected.CPU.String()
}

func TestBadArgsNameTheirKey(t *testing.T) {
	for text, want := range map[string]string{
		"{thresholds: {cpu: 101}}":   "thresholds.cpu: 101 is not between 0 and 100",
		"{thresholds: {memory: -1}}": "thresholds.memory: -1",
		"{thresholds: {disk: 5}}":    `unknown field "disk"`,
		"{threshold: {cpu: 5}}":      `unknown field "threshold"`,
		"{weights: {cpu: 0}}":        "weights.cpu: 0 is not between 1 and 100",
		"{statistic: p75}":           `statistic: "p75" is not one of avg`,
		"{window: 10m}":              "window: 10m0s is not one of 5m",
		"{maxReportAge: 30s}":        "maxReportAge: 30s is under",
		"{onStale: ignore}":          `onStale: "ignore" is not one of avoid, reject`,
	} {
		_, err := parseArgs(&runtime.Unknown{Raw: []byte(text)})
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v", text, err)
		}
	}
}

func TestThresholds(t *testing.T) {
	s := newScene(t, "{thresholds: {cpu: 50, memory: 50}, statistic: p95}",
		schedtest.Report{Sustained: 1500}, schedtest.Report{Sustained: 1510}, schedtest.Report{Memory: 8 << 10})
	pod := schedtest.Pod("web", "", 500, 512)
	scores, reasons := s.try(pod)
	want := "node(s) would reach 51% CPU (p95 over 5m, with 500m for this pod) against a threshold of 50%;" +
		"node(s) would reach 54% memory (p95 over 5m, with 512Mi for this pod) against a threshold of 50%;"
	if !slices.Equal(scores, []int64{100, -1, -1}) || reasons != want {
		t.Errorf("got %v: %s", scores, reasons)
	}
	// A nominated pod is added to a copy of the node.
	state := framework.NewCycleState()
	nominated := s.nodes[0].Snapshot().(*framework.NodeInfo)
	nominated.AddPod(schedtest.Pod("nominated", "", 100, 1))
	s.PreFilter(t.Context(), state, pod, s.nodes)
	if s.Filter(t.Context(), state, pod, nominated) == nil || s.Filter(t.Context(), state, pod, s.nodes[0]) != nil {
		t.Error("a nominated pod does not count, or goes on counting")
	}
	pod.OwnerReferences = []metav1.OwnerReference{{Kind: "DaemonSet", Controller: new(true)}}
	if scores, _ := s.try(pod); slices.Contains(scores, -1) {
		t.Errorf("a DaemonSet's pod got %v", scores)
	}
}

func TestWeights(t *testing.T) {
	for text, best := range map[string]int{"{weights: {cpu: 3}}": 1, "{weights: {memory: 3}}": 0} {
		s := newScene(t, text, schedtest.Report{Sustained: 2000}, schedtest.Report{Memory: 8 << 10})
		s.expect(schedtest.Pod(text, "", 100, 400), best)
	}
}

func TestBatchUseScaresOffOnlyBatchPods(t *testing.T) {
	s := newScene(t, "{thresholds: {cpu: 70}}",
		schedtest.Report{Sustained: 200, Batch: 3800}, schedtest.Report{Sustained: 1000})
	queued := schedtest.Pod("queued", "", 3000, 1)
	queued.Annotations[api.ClassKey] = "batch"
	s.bind(0, queued)
	s.expect(schedtest.Pod("service", "", 500, 1), 0)

	byNamespace := schedtest.Pod("by namespace", "", 500, 1)
	borrower := schedtest.Pod("borrower", "", 0, 0)
	byNamespace.Namespace = "ci"
	borrower.Spec.Containers[0].Resources.Requests[api.BatchCPU] = resource.MustParse("1500")
	s.expect(byNamespace, 1)
	s.expect(borrower, 1)
	borrower.Spec.Containers[0].Resources.Requests[api.BatchCPU] = resource.MustParse("2000")
	s.expect(borrower, -1)
}

func TestAPodCountsUntilTheWindowShowsIt(t *testing.T) {
	for _, c := range []struct {
		name, statistic string
		ran             time.Duration
		use, sustained  int64
		want            string
	}{
		{"not started", "avg", -1, -1, 0, "1000m"},
		{"started since the report", "avg", 5 * time.Second, -1, 0, "1000m"},
		{"warming up", "avg", 30 * time.Second, 100, 10, "1000m"},
		{"above its request at once", "avg", 30 * time.Second, 2000, 200, "2000m"},
		{"in half the window", "avg", 150 * time.Second, 400, 200, "400m"},
		{"in too little of it for the median", "p50", 2 * time.Minute, 400, 0, "400m"},
		{"in enough of it for the p95", "p95", 2 * time.Minute, 400, 400, "400m"},
		{"in all of it", "avg", time.Hour, 900, 400, "400m"},
		{"old, and not listed", "avg", time.Hour, -1, 400, "400m"},
	} {
		report := schedtest.Report{Sustained: c.sustained}
		if c.use >= 0 {
			report.Pods = map[types.UID]int64{"pod": c.use}
		}
		s := newScene(t, "{statistic: "+c.statistic+"}", report)
		pod := schedtest.Pod("pod", "", 1000, 1)
		if c.ran >= 0 {
			schedtest.Running(pod, s.time.Add(-c.ran))
		}
		s.bind(0, pod)
		if s.cpu(0) != c.want {
			t.Errorf("%s: the node is at %s, not %s", c.name, s.cpu(0), c.want)
		}
	}
}

func TestSiblingsBeatRequests(t *testing.T) {
	replica := func(name, hash string) *corev1.Pod {
		pod := schedtest.Pod(name, "web-"+hash, 2000, 1)
		pod.Labels["pod-template-hash"] = hash
		return pod
	}
	measured := schedtest.Report{Pods: map[types.UID]int64{"a": 100, "b": 300, "young": 3000}}
	s := newScene(t, "", measured, schedtest.Report{}, schedtest.Report{})
	s.bind(0, schedtest.Running(replica("a", "old"), s.time.Add(-time.Hour)))
	s.bind(0, schedtest.Running(replica("b", "old"), s.time.Add(-time.Hour)))
	s.bind(0, schedtest.Running(replica("young", "old"), s.time.Add(-time.Second)))
	s.bind(1, replica("c", "new"))
	if got := s.cpu(1); got != "200m" {
		t.Errorf("a rollout's first pod counts as %s", got)
	}
	s.bind(2, replica("d", "new"))
	s.nodes = s.nodes[1:]
	if got := s.cpu(1); got != "2000m" || len(s.loadCache.Siblings) != 0 {
		t.Errorf("with the siblings' node gone, a pod counts as %s", got)
	}
}

func TestStaleReports(t *testing.T) {
	pod := schedtest.Pod("web", "", 100, 1)
	hot := schedtest.Report{Sustained: 4000}
	s := newScene(t, "{thresholds: {cpu: 65}}",
		hot, schedtest.Report{Sustained: 2000}, schedtest.Report{Sustained: 2400})
	s.loadCache.store.Set("0", nil)
	if scores, _ := s.try(pod); scores[0] < 0 || scores[0] >= scores[2] {
		t.Errorf("a node with no report should pass, and come last: %v", scores)
	}

	s = newScene(t, "{thresholds: {cpu: 65}, onStale: reject}", hot, hot, hot)
	s.loadCache.store.Set("0", nil)
	if _, reasons := s.try(pod); !strings.HasPrefix(reasons, "node(s) had no NodeMetric from the last 3m0s;") {
		t.Errorf("got %s", reasons)
	}
	// In an outage, requests decide.
	s.bind(0, schedtest.Pod("a", "", 1000, 1))
	s.bind(2, schedtest.Pod("b", "", 500, 1))
	s.time = s.time.Add(4 * time.Minute)
	s.expect(pod, 1)
}

func TestTypeAwareness(t *testing.T) {
	// The first node has most CPU left, and the second most memory. The third is the emptiest by far, and has more
	// memory left.
	loads := []schedtest.Report{
		{Sustained: 1600, Memory: 10 << 10},
		{Sustained: 2400, Memory: 6 << 10},
		{Sustained: 200},
	}
	compute := schedtest.Pod("compute", "", 500, 256)
	memory := schedtest.Pod("memory", "", 100, 2048)
	newScene(t, "", loads...).expect(compute, 2)
	s := newScene(t, "{typeAware: true, thresholds: {cpu: 90}}", loads...)
	if scores, _ := s.try(compute); !slices.Equal(scores, []int64{100, 0, 0}) {
		t.Errorf("the compute pod got %v", scores)
	}
	if scores, _ := s.try(memory); scores[0] != 0 || scores[1] < 50 || scores[2] != 100 {
		t.Errorf("the memory pod got %v", scores)
	}
	// This changes the first node's type, and no node is left of the pod's.
	s.bind(0, schedtest.Pod("new", "", 1200, 1))
	s.expect(compute, 2)
}

func TestShapeRewardsFitAndPunishesOutliers(t *testing.T) {
	s := newScene(t, "{typeAware: true}",
		schedtest.Report{Sustained: 1000, Memory: 5 << 10},
		schedtest.Report{Sustained: 1000, Memory: 8 << 10},
		schedtest.Report{Sustained: 1000, Memory: 15 << 10},
	)
	state := framework.NewCycleState()
	s.PreFilter(t.Context(), state, schedtest.Pod("compute", "", 500, 256), s.nodes)
	c, _ := cycleOf(state)
	var merits []float64
	for _, node := range s.nodes {
		merit, _ := c.shape.rate(s.loadCache.get(node), 0)
		merits = append(merits, merit)
	}
	// The last node has the best shape, but its memory is far above the mean.
	if merits[1] <= merits[0] || merits[2] >= merits[0] {
		t.Errorf("the merits are %v", merits)
	}
}

func TestALargeClusterCountsPodsBetweenUpdates(t *testing.T) {
	s := newScene(t, "{thresholds: {cpu: 50}}", make([]schedtest.Report, 2*smallCluster)...)
	pod := schedtest.Pod("web", "", 1500, 1)
	s.try(pod)
	s.bind(0, pod)
	s.report(1, schedtest.Report{Sustained: 4000})
	if scores, _ := s.try(pod); scores[0] != -1 {
		t.Errorf("a node that has just got a pod scores %d", scores[0])
	}
	s.time = s.time.Add(20 * time.Millisecond)
	if scores, _ := s.try(pod); !slices.Equal(scores[:3], []int64{-1, -1, 100}) {
		t.Errorf("after the update, the scores are %v", scores[:3])
	}
}

func TestLoadCacheAgreesWithAFreshOneUnderChurn(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	s := newScene(t, "", make([]schedtest.Report, 6)...)
	all := s.nodes
	for step := range 2000 {
		i := random.IntN(len(all))
		pods := PodsOf(all[i])
		switch random.IntN(5) {
		case 0:
			pod := schedtest.Pod(strconv.Itoa(step), fmt.Sprint("set-", random.IntN(4)), 100, 100)
			all[i].(*framework.NodeInfo).AddPod(schedtest.Running(pod, s.time.Add(-time.Minute)))
		case 1:
			if len(pods) > 0 {
				_ = all[i].RemovePod(klog.Background(), pods[0])
			}
		case 2:
			report := schedtest.Report{Sustained: random.Int64N(4000), Pods: map[types.UID]int64{}}
			for _, pod := range pods {
				report.Pods[pod.UID] = random.Int64N(500)
			}
			s.report(i, report)
		case 3:
			s.time = s.time.Add(20 * time.Second)
		default:
			s.nodes = slices.Concat(all[i:], all[:random.IntN(i+1)])
		}
		fresh := loadCache{Estimator: s.loadCache.Estimator, store: s.loadCache.store}
		fresh.Siblings = Siblings{}
		s.loadCache.update(s.nodes, s.time)
		fresh.update(s.nodes, s.time)
		for workload, want := range fresh.Siblings {
			got := s.loadCache.Siblings[workload]
			if got.pods != want.pods || got.sum.CPU.String() != want.sum.CPU.String() {
				t.Fatalf("step %d: %v has %v, not %v", step, workload, got, want)
			}
		}
		for _, node := range s.nodes {
			got := s.loadCache.get(node)
			want := fresh.get(node)
			if got.fresh != want.fresh || got.requested != want.requested {
				t.Fatalf("step %d: a node is %+v, not %+v", step, got, want)
			}
		}
		if len(fresh.Siblings) != len(s.loadCache.Siblings) || fresh.reporting != s.loadCache.reporting {
			t.Fatalf("step %d: %d workloads and %d reports, not %d and %d",
				step, len(s.loadCache.Siblings), s.loadCache.reporting, len(fresh.Siblings), fresh.reporting)
		}
	}
}

func TestAThresholdSaysThatItGetsNoNodeAndCanYield(t *testing.T) {
	for text, c := range map[string]struct{ refused, advised bool }{
		"{thresholds: {cpu: 50}}":                     {true, true},
		"{thresholds: {cpu: 50}, thresholdWait: 10m}": {true, false},
		"{thresholds: {cpu: 50}, thresholdWait: 4m}":  {false, false},
	} {
		s := newScene(t, text, schedtest.Report{Sustained: 3000, Now: 3000})
		pod := schedtest.Pod("pod", "", 100, 100)
		pod.CreationTimestamp = metav1.NewTime(s.time.Add(-5 * time.Minute))
		state := framework.NewCycleState()
		_, pre := s.PreFilter(t.Context(), state, pod, s.nodes)
		refused := !pre.IsSkip() && !s.Filter(t.Context(), state, pod, s.nodes[0]).IsSuccess()
		_, advice := s.PostFilter(t.Context(), state, pod, nil)
		if refused != c.refused || strings.Contains(advice.Message(), "autoscalers add no node") != c.advised {
			t.Errorf("%s: refused is %t, with the advice %q", text, refused, advice.Message())
		}
	}
}
