package placement

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/central/reports"
	"github.com/headroom-dev/headroom/test/schedtest"
)

// machine has two NUMA nodes, each with 8 GiB, four cores of two threads, and two linked GPUs.
type machine struct {
	api.NodeTopologyStatus
	pods []*corev1.Pod
}

func newMachine(changes ...func(*machine)) *machine {
	m := &machine{NodeTopologyStatus: api.NodeTopologyStatus{
		UpdateTime: metav1.Now(),
		Shared:     "0-15",
		Pinning:    &api.PinningOptions{Threads: api.ThreadsPack, BindMemory: true},
	}}
	for node, cpus := range []string{"0-7", "8-15"} {
		group := api.CPUGroup{ID: int32(node), CPUs: cpus}
		m.NUMANodes = append(m.NUMANodes, api.NUMANode{CPUGroup: group, Memory: resource.MustParse("8Gi")})
		m.L3Domains = append(m.L3Domains, api.L3Domain{CPUGroup: group})
	}
	for core := range int32(8) {
		cpus := fmt.Sprint(2*core, "-", 2*core+1)
		m.Cores = append(m.Cores, api.Core{ID: core, CPUs: cpus, NUMANode: core / 4, L3: new(core / 4)})
	}
	for i := range int32(4) {
		card := api.GPU{Free: true, PCIDevice: api.PCIDevice{NUMANode: new(i / 2)}, Links: make([]api.GPULink, 4)}
		card.Links[i^1].NVLinks = 2
		m.GPUs = append(m.GPUs, card)
	}
	for _, change := range changes {
		change(m)
	}
	return m
}

func pinned(name string, cpus int64, options string) *corev1.Pod {
	pod := schedtest.Pod(name, "", 1000*cpus, 1024)
	pod.Annotations[api.ClassKey] = "pinned"
	if options != "" {
		pod.Annotations[api.PinningKey] = options
	}
	return pod
}

func withGPUs(pod *corev1.Pod, name corev1.ResourceName, count int64) *corev1.Pod {
	limit := resource.NewQuantity(count, resource.DecimalSI)
	pod.Spec.Containers[0].Resources.Limits = corev1.ResourceList{name: *limit}
	return pod
}

// pin is in the report, and its pod is on the node unless it has left.
func pin(held string, cpus int64, left bool) func(*machine) {
	return func(m *machine) {
		m.Pins = append(m.Pins, api.Pin{UID: types.UID(held), Container: "main", CPUs: held, Held: held})
		if !left {
			m.pods = append(m.pods, pinned(held, cpus, ""))
		}
	}
}

func has(pods ...*corev1.Pod) func(*machine) {
	return func(m *machine) { m.pods = append(m.pods, pods...) }
}

func holds(card int, left bool) func(*machine) {
	return func(m *machine) {
		name := fmt.Sprint("holder-", card)
		m.GPUs[card].Free = false
		m.GPUs[card].Owners = []api.DeviceOwner{{Namespace: "default", Name: name}}
		if !left {
			m.pods = append(m.pods, withGPUs(schedtest.Pod(name, "", 100, 1), api.GPUResource, 1))
		}
	}
}

// try returns each machine's score or refusal, with semicolons between.
func try(t *testing.T, pod *corev1.Pod, machines ...*machine) string {
	p := &Plugin{store: new(reports.Store[reports.Topology]), namespaces: schedtest.Namespaces()}
	state := framework.NewCycleState()
	_, status := p.PreFilter(t.Context(), state, pod, nil)
	if status.IsSkip() && p.PreScore(t.Context(), state, pod, nil).IsSkip() {
		return "skipped"
	}
	outcomes := make([]string, len(machines))
	var scores fwk.NodeScoreList
	for i, m := range machines {
		info := framework.NewNodeInfo(m.pods...)
		info.SetNode(schedtest.Node(strconv.Itoa(i)))
		p.store.Set(strconv.Itoa(i), reports.DigestTopology(&api.NodeTopology{Status: m.NodeTopologyStatus}))
		outcomes[i] = p.Filter(t.Context(), state, pod, info).Message()
		if outcomes[i] == "" {
			score, _ := p.Score(t.Context(), state, pod, info)
			scores = append(scores, fwk.NodeScore{Name: strconv.Itoa(i), Score: score})
		}
	}
	p.NormalizeScore(t.Context(), state, pod, scores)
	for _, s := range scores {
		i, _ := strconv.Atoi(s.Name)
		outcomes[i] = strconv.FormatInt(s.Score, 10)
	}
	return strings.Join(outcomes, ";")
}

func TestPlacement(t *testing.T) {
	const refused, single = "node(s) could not pin the pod: ", "{singleNUMANode: true}"
	split := []func(*machine){pin("0-3", 4, false), pin("8-11", 4, false)}
	plain := func() *corev1.Pod { return schedtest.Pod("new", "", 100, 1) }
	for _, c := range []struct {
		name string
		pod  *corev1.Pod
		// The pod is tried on a machine with these changes, and on an empty one.
		changes []func(*machine)
		want    string
	}{
		{"an ordinary pod", plain(), nil, "skipped"},
		{"too small to pin", pinned("new", 0, ""), nil, "skipped"},
		{"opted out", pinned("new", 2, "off"), nil, "skipped"},
		{"one GPU", withGPUs(plain(), api.GPUResource, 1), nil, "skipped"},
		{"across NUMA nodes", pinned("new", 6, ""), split, "68;100"},
		{"fits the node but no NUMA node", pinned("new", 6, single), split, refused},
		{
			"the node's own option", pinned("new", 6, ""),
			append(split, func(m *machine) { m.Pinning.SingleNUMANode = true }), refused,
		},
		{
			"pods in flight", pinned("new", 6, single),
			[]func(*machine){has(pinned("a", 6, ""), pinned("b", 6, ""))}, refused,
		},
		{
			"pins whose pods have left", pinned("new", 6, single),
			[]func(*machine){pin("0-3", 4, true), pin("8-11", 4, false)}, "100;100",
		},
		{"reserved CPUs", pinned("new", 8, single), []func(*machine){func(m *machine) { m.Reserved = "0,8" }}, refused},
		{
			"the shared pool", pinned("new", 4, ""),
			[]func(*machine){
				has(schedtest.Pod("a", "", 9000, 1)),
				func(m *machine) { m.Pinning.Threads = api.ThreadsSpread },
			},
			refused + "it would leave 8000m for the other pods, which is too little;100",
		},
		{
			"a node that pins nothing", pinned("new", 2, ""),
			[]func(*machine){func(m *machine) { m.NoPinning = "the mode is observe" }}, "0;100",
		},
		{
			"a stale report", pinned("new", 6, single),
			append(split, func(m *machine) { m.UpdateTime.Time = time.Now().Add(-time.Hour) }), "0;100",
		},
		{
			"no linked pair", withGPUs(plain(), api.GPUResource, 2),
			[]func(*machine){holds(0, false), holds(2, false)}, "50;100",
		},
		{
			"a card whose pod has left", withGPUs(plain(), api.GPUResource, 2),
			[]func(*machine){holds(0, true), holds(2, false)}, "100;100",
		},
		{
			"GPUs in flight", withGPUs(plain(), api.GPUResource, 2),
			[]func(*machine){has(withGPUs(schedtest.Pod("a", "", 1, 1), api.GPUResource, 3))},
			"node(s) had 1 healthy GPUs free, not 2;100",
		},
		{"cards that may be shared", withGPUs(plain(), nvidiaGPU, 4), []func(*machine){holds(0, false)}, "0;100"},
		{
			"cards whose owners are unknown", withGPUs(plain(), api.GPUResource, 4),
			[]func(*machine){func(m *machine) { m.GPUs[0].Free = false }}, "0;100",
		},
		{
			"CPUs far from the GPUs", withGPUs(pinned("new", 2, ""), api.GPUResource, 2),
			[]func(*machine){holds(0, false), pin("8-15", 8, false)}, "75;100",
		},
	} {
		got := try(t, c.pod, newMachine(c.changes...), newMachine())
		if !strings.HasPrefix(got, c.want) || got != "skipped" && !strings.HasSuffix(got, ";100") {
			t.Errorf("%s: got %q, not %q", c.name, got, c.want)
		}
	}
}
