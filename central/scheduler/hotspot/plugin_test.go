package hotspot

import (
	"context"
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/tools/record"
	"sigs.k8s.io/descheduler/pkg/descheduler/evictions"
	frameworktypes "sigs.k8s.io/descheduler/pkg/framework/types"
	"sigs.k8s.io/yaml"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/central/reports"
	"github.com/headroom-dev/headroom/test/schedtest"
)

// scene is the nodes a, b and c, of 4 CPUs: hot above 3200m, and cool up to 2600m.
type scene struct {
	frameworktypes.Handle
	t         *testing.T
	args      *args
	client    *fake.Clientset
	informers informers.SharedInformerFactory
	nodes     []*corev1.Node
	pods      []*corev1.Pod
	reports   map[string]*schedtest.Report
	budgets   []*policyv1.PodDisruptionBudget
	// refuses names a pod that the API server will not evict.
	refuses string
	evicted []string
}

func newScene(t *testing.T) *scene {
	s := &scene{t: t, args: defaultArgs(), client: fake.NewClientset(), reports: map[string]*schedtest.Report{}}
	for _, name := range []string{"a", "b", "c"} {
		node := schedtest.Node(name)
		node.Labels = map[string]string{"host": name}
		s.nodes = append(s.nodes, node)
		s.reports[name] = &schedtest.Report{Made: time.Now(), Pods: map[types.UID]int64{}}
	}
	return s
}

func (s *scene) busy(node string, cpu int64) {
	s.reports[node].Sustained += cpu
	s.reports[node].Now += cpu
}

// add puts a pod on a node. Its workload is its name up to any hyphen.
func (s *scene) add(node, name string, cpu int64) *corev1.Pod {
	owner, _, _ := strings.Cut(name, "-")
	pod := schedtest.Running(schedtest.Pod(name, owner, 100, 100), time.Now().Add(-time.Hour))
	pod.Spec.NodeName = node
	pod.CreationTimestamp = metav1.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	s.pods = append(s.pods, pod)
	if node != "" {
		s.reports[node].Pods[pod.UID] = cpu
		s.busy(node, cpu)
	}
	return pod
}

func (s *scene) SharedInformerFactory() informers.SharedInformerFactory { return s.informers }
func (s *scene) Evictor() frameworktypes.Evictor                        { return s }
func (s *scene) Filter(pod *corev1.Pod) bool                            { return pod.Name != "protected" }
func (s *scene) PreEvictionFilter(*corev1.Pod) bool                     { return true }

func (s *scene) Evict(_ context.Context, pod *corev1.Pod, _ evictions.EvictOptions) error {
	if pod.Name == s.refuses {
		return errors.New("refused")
	}
	s.evicted = append(s.evicted, pod.Name)
	pod.DeletionTimestamp = new(metav1.Now())
	return nil
}

// cycle runs a new plugin, as after a restart, and returns what it evicts.
func (s *scene) cycle() (string, error) {
	s.evicted = nil
	s.informers = informers.NewSharedInformerFactory(s.client, 0)
	for _, pod := range s.pods {
		_ = s.informers.Core().V1().Pods().Informer().GetIndexer().Add(pod)
	}
	for _, node := range s.nodes {
		_ = s.informers.Core().V1().Nodes().Informer().GetIndexer().Add(node)
	}
	for _, budget := range s.budgets {
		_ = s.informers.Policy().V1().PodDisruptionBudgets().Informer().GetIndexer().Add(budget)
	}
	list := func(context.Context) (map[string]*reports.Metric, error) {
		all := map[string]*reports.Metric{}
		for node, report := range s.reports {
			all[node] = report.Digest()
		}
		return all, nil
	}
	j := &journal{client: s.client.CoreV1().ConfigMaps("ours")}
	err := newPlugin(s.args, s, s.client.CoreV1(), list, j, &record.FakeRecorder{}).balance(s.t.Context(), s.nodes)
	return strings.Join(s.evicted, " "), err
}

func (s *scene) expect(want string) {
	s.t.Helper()
	if got, err := s.cycle(); got != want || err != nil {
		s.t.Errorf("it evicted %q, not %q: %v", got, want, err)
	}
}

func (s *scene) budget(name string, allowed int32) {
	s.budgets = append(s.budgets, &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name},
		Spec:       policyv1.PodDisruptionBudgetSpec{Selector: app(name)},
		Status:     policyv1.PodDisruptionBudgetStatus{DisruptionsAllowed: allowed},
	})
}

func app(name string) *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: map[string]string{"app": name}}
}

func ready(pods ...*corev1.Pod) {
	for _, pod := range pods {
		pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
	}
}

func (s *scene) localVolume(pod *corev1.Pod, nodes ...string) {
	source := &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data"}
	pod.Spec.Volumes = []corev1.Volume{{VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: source}}}
	claim := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "data"}}
	claim.Spec.VolumeName = "local"
	volume := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "local"}}
	onNodes := []corev1.NodeSelectorRequirement{{Key: "host", Operator: corev1.NodeSelectorOpIn, Values: nodes}}
	volume.Spec.NodeAffinity = &corev1.VolumeNodeAffinity{
		Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: onNodes}}},
	}
	if err := errors.Join(s.client.Tracker().Add(claim), s.client.Tracker().Add(volume)); err != nil {
		s.t.Fatal(err)
	}
}

func (s *scene) remember(text string) {
	stored := &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: "ours", Name: journalName},
		Data:       map[string]string{journalKey: text},
	}
	if err := s.client.Tracker().Add(stored); err != nil {
		s.t.Fatal(err)
	}
}

func TestWhatGoes(t *testing.T) {
	old := time.Now().Add(-4 * time.Minute)
	// The node is 500m too hot.
	for _, c := range []struct {
		name   string
		change func(s *scene, medium *corev1.Pod)
		want   string
	}{
		{"the smallest that is enough", func(*scene, *corev1.Pod) {}, "medium"},
		{"a lower priority", func(_ *scene, p *corev1.Pod) { p.Spec.Priority = new(int32(1)) }, "large"},
		{"a lower class", func(_ *scene, p *corev1.Pod) { p.Annotations[api.ClassKey] = "latency" }, "large"},
		{"a lower deletion cost", func(_ *scene, p *corev1.Pod) {
			p.Annotations[corev1.PodDeletionCost] = "5"
		}, "large"},
		{"not a pinned pod", func(_ *scene, p *corev1.Pod) { p.Annotations[api.ClassKey] = "pinned" }, "large"},
		{"not a gang's member", func(_ *scene, p *corev1.Pod) {
			p.Labels["scheduling.x-k8s.io/pod-group"] = "job"
		}, "large"},
		{"not one that opts out", func(_ *scene, p *corev1.Pod) { p.Annotations[api.EvictionKey] = "off" }, "large"},
		{"nor one that tried to", func(_ *scene, p *corev1.Pod) { p.Annotations[api.EvictionKey] = "of" }, "large"},
		{"nor one that tells Koordinator so", func(_ *scene, p *corev1.Pod) {
			p.Annotations["scheduling.koordinator.sh/eviction-cost"] = "2147483647"
		}, "large"},
		{"nor one that tells the descheduler so", func(_ *scene, p *corev1.Pod) {
			p.Annotations["descheduler.alpha.kubernetes.io/prefer-no-eviction"] = ""
		}, "large"},
		{"nor its workload's only Ready pod", func(s *scene, p *corev1.Pod) {
			ready(p)
			s.add("b", "medium-2", 0)
		}, "large"},
		{"but one of two", func(s *scene, p *corev1.Pod) { ready(p, s.add("b", "medium-2", 0)) }, "medium"},
		{"not against a spread constraint", func(s *scene, p *corev1.Pod) {
			p.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{
				MaxSkew: 1, TopologyKey: "host", WhenUnsatisfiable: corev1.DoNotSchedule, LabelSelector: app("medium"),
			}}
			s.add("b", "medium-2", 0)
			s.add("c", "medium-3", 0)
		}, "large"},
		{"nor away from its affinity", func(_ *scene, p *corev1.Pod) {
			terms := []corev1.PodAffinityTerm{{TopologyKey: "host", LabelSelector: app("protected")}}
			p.Spec.Affinity = &corev1.Affinity{
				PodAffinity: &corev1.PodAffinity{RequiredDuringSchedulingIgnoredDuringExecution: terms},
			}
		}, "large"},
		{"nor to a port that is taken", func(s *scene, p *corev1.Pod) {
			for _, pod := range []*corev1.Pod{p, s.add("b", "medium-2", 0), s.add("c", "medium-3", 0)} {
				pod.Spec.Containers[0].Ports = []corev1.ContainerPort{{HostPort: 80}}
			}
		}, "large"},
		{"nor away from its volume", func(s *scene, p *corev1.Pod) { s.localVolume(p, "a") }, "large"},
		{"but with one that is in reach", func(s *scene, p *corev1.Pod) { s.localVolume(p, "a", "c") }, "medium"},
		{"not one with devices", func(_ *scene, p *corev1.Pod) {
			p.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "gpu"}}
		}, "large"},
		{"nor a bare pod", func(_ *scene, p *corev1.Pod) { p.OwnerReferences = nil }, "large"},
		{"nor one that is tied to the node", func(_ *scene, p *corev1.Pod) {
			p.Spec.NodeSelector = map[string]string{"only": "a"}
		}, "large"},
		{"nor one whose sibling waits", func(s *scene, _ *corev1.Pod) { s.add("", "medium-2", 0) }, "large"},
		{"nor one with no budget", func(s *scene, _ *corev1.Pod) { s.budget("medium", 0) }, "large"},
		{"another if one is refused", func(s *scene, _ *corev1.Pod) { s.refuses = "medium" }, "large"},
		{"two, if no node has room for one", func(s *scene, _ *corev1.Pod) {
			s.busy("b", 2250)
			s.busy("c", 2250)
		}, "tiny small"},
		{"none, if there is room for only one of those", func(s *scene, _ *corev1.Pod) {
			s.busy("b", 2250)
			s.busy("c", 2500)
		}, ""},
		{"none for batch work", func(s *scene, _ *corev1.Pod) {
			s.busy("a", -600)
			s.reports["a"].Batch = 900
		}, ""},
		{"none for a spike", func(s *scene, _ *corev1.Pod) { s.reports["a"].Sustained = 1000 }, ""},
		{"none once it has passed", func(s *scene, _ *corev1.Pod) { s.reports["a"].Now = 3000 }, ""},
		{"none on a short history", func(s *scene, _ *corev1.Pod) { s.reports["a"].Samples = 60 }, ""},
		{"none on a stale report", func(s *scene, _ *corev1.Pod) { s.reports["a"].Made = old }, ""},
		{"none to nodes with a stale report", func(s *scene, _ *corev1.Pod) {
			s.reports["b"].Made = old
			s.reports["c"].Made = old
		}, ""},
		{"none to nodes that are hot just now", func(s *scene, _ *corev1.Pod) {
			s.reports["b"].Now = 3000
			s.reports["c"].Now = 3000
		}, ""},
		{"none to nodes that are short of memory", func(s *scene, _ *corev1.Pod) {
			s.reports["b"].Memory = 13100
			s.reports["c"].Memory = 13100
		}, ""},
		{"for memory too", func(s *scene, _ *corev1.Pod) {
			s.busy("a", -600)
			s.reports["a"].Memory = 14800
		}, "tiny"},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := newScene(t)
			s.add("a", "protected", 1550)
			s.add("a", "large", 1000)
			s.add("a", "small", 300)
			s.add("a", "tiny", 250)
			c.change(s, s.add("a", "medium", 600))
			s.expect(c.want)
			// The report still shows the load of what has gone.
			s.expect("")
		})
	}
}

func TestCaps(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*scene)
		want   string
	}{
		"workload":   {func(s *scene) { s.args.MaxPerWorkload = 1 }, "web-1"},
		"node":       {func(s *scene) { s.args.MaxPerNode = 2 }, "web-1 web-2"},
		"cycle":      {func(s *scene) { s.args.MaxPerCycle = 2 }, "web-1 web-2"},
		"budget":     {func(s *scene) { s.budget("web", 2) }, "web-1 web-2"},
		"last Ready": {func(s *scene) { ready(s.pods[:2]...) }, "web-1 web-3 web-4"},
		"none":       {func(*scene) {}, "web-1 web-2 web-3"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			s.busy("a", 2800)
			for _, name := range []string{"web-1", "web-2", "web-3", "web-4"} {
				s.add("a", name, 300)
			}
			s.args.MaxPerNode = 9
			s.args.MaxPerWorkload = 9
			c.change(s)
			s.expect(c.want)
		})
	}
}

func TestTwoHotNodesShareOneDestination(t *testing.T) {
	s := newScene(t)
	for _, node := range []string{"a", "b"} {
		s.busy(node, 2000)
		s.add(node, node, 1500)
	}
	s.expect("b")
}

func TestNothingBounces(t *testing.T) {
	sample, err := os.ReadFile("testdata/moves-format1.json")
	if err != nil {
		t.Fatal(err)
	}
	// The sample says that a pod of web was moved off a.
	for name, c := range map[string]struct {
		replacementOn, oldOn, hot, full, want string
	}{
		"the replacement stays":           {"b", "c", "b", "", ""},
		"a workload that came back stays": {"a", "a", "a", "", ""},
		"none goes back":                  {"c", "b", "b", "c", ""},
		"an old pod may follow":           {"b", "a", "a", "", "web-old"},
	} {
		t.Run(name, func(t *testing.T) {
			for _, expired := range []bool{false, true} {
				s := newScene(t)
				replacement := s.add(c.replacementOn, "web-new", 500)
				replacement.CreationTimestamp = metav1.Date(2026, 1, 2, 3, 4, 6, 0, time.UTC)
				s.add(c.oldOn, "web-old", 500)
				s.busy(c.hot, 3500-s.reports[c.hot].Now)
				if c.full != "" {
					s.busy(c.full, 2000)
				}
				if !expired {
					s.remember(string(sample))
					s.expect(c.want)
					continue
				}
				s.remember(strings.Replace(string(sample), "2126", "2025", 1))
				if got, err := s.cycle(); got == "" {
					t.Errorf("after the cooldown it evicted nothing: %v", err)
				}
			}
		})
	}
}

func TestAnUnreadableJournalStopsEvictions(t *testing.T) {
	for text, want := range map[string]string{"{": "unexpected end", `{"version":2}`: "its version is 2"} {
		s := newScene(t)
		s.busy("a", 3000)
		s.add("a", "web", 500)
		s.remember(text)
		if got, err := s.cycle(); got != "" || err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: it evicted %q, %v", text, got, err)
		}
	}
}

func TestBadArgsNameTheirKey(t *testing.T) {
	defaults := defaultArgs()
	for text, want := range map[string]string{
		"{thresholds: {cpu: 60}}":   "targets.cpu must be set below thresholds.cpu, which is 60",
		"{targets: {memory: null}}": "targets.memory must be set",
		"{thresholds: {cpu: 180}}":  "thresholds.cpu: 180",
		"{maxPerNode: 0}":           "maxPerNode: 0",
		"{cooldown: 0s}":            "cooldown: 0s",
		"{window: 1h}":              "window: 1h",
	} {
		a := defaults.DeepCopyObject().(*args)
		err := errors.Join(yaml.UnmarshalStrict([]byte(text), a), a.validate())
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v", text, err)
		}
	}
	if err := defaults.validate(); err != nil {
		t.Errorf("the defaults gave %v", err)
	}
}
