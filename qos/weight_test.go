package qos

import (
	"maps"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/cgroup"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/qos/policy"
)

func values(settings []plan.Setting) map[workload.CgroupPath]plan.Value {
	all := map[workload.CgroupPath]plan.Value{}
	for _, s := range settings {
		all[s.Cgroup] = s.Value
	}
	return all
}

func TestWeights(t *testing.T) {
	running := pod("e", api.ClassBatch, corev1.PodQOSBestEffort, 0)
	running.Running = []metrics.ContainerSample{{}}
	kernel := metrics.Kernel{CgroupFiles: sets.New("cpu.weight")}
	s := &metrics.Snapshot{Kernel: kernel, Layout: layout(cgroup.V2), Pods: []metrics.PodSample{
		pod("service", api.ClassLatency, corev1.PodQOSBurstable, 300),
		pod("unmarked", api.ClassNone, corev1.PodQOSBurstable, 50),
		pod("proxy", api.ClassNone, corev1.PodQOSBestEffort, 0),
		pod("database", api.ClassPinned, corev1.PodQOSGuaranteed, 2000),
		pod("b", api.ClassBatch, corev1.PodQOSBurstable, 900),
		pod("g", api.ClassBatch, corev1.PodQOSGuaranteed, 1000),
		pod("starting", api.ClassBatch, corev1.PodQOSBestEffort, 0),
		running,
	}}
	settings := api.DefaultSettings()
	d := New(Start{}).Decide(s, settings)
	want := map[workload.CgroupPath]plan.Value{
		"/kubepods/burstable": plan.Weight(350), "/kubepods/burstable/podb": plan.Weight(0),
		"/kubepods/podg": plan.Weight(0),
	}
	if got := values(d.Plan.Settings); !maps.Equal(got, want) {
		t.Errorf("got %v", got)
	}
	if got, _ := d.Plan.KubeletValue("/kubepods/burstable", plan.KnobWeight); got != plan.Weight(1250) {
		t.Errorf("the kubelet's weight for the parent is taken to be %v", got)
	}

	atStart := d.OnContainerStart(pod("new", api.ClassBatch, corev1.PodQOSBurstable, 100), nil)
	want = map[workload.CgroupPath]plan.Value{
		"/kubepods/burstable":        plan.Weight(350),
		"/kubepods/burstable/podnew": plan.Weight(0),
	}
	if got := values(atStart.Settings); !maps.Equal(got, want) {
		t.Errorf("at container start it gets %v", got)
	}
	if got := d.OnContainerStart(pod("new", api.ClassNone, corev1.PodQOSBurstable, 100), nil); len(got.Settings) != 0 {
		t.Errorf("a protected pod's baseline is %v", got.Settings)
	}

	settings.CPU.QoS.Enabled = false
	if d := New(Start{}).Decide(s, settings); len(d.Plan.Settings) != 0 || d.Features[0].State != api.StateOff {
		t.Errorf("turned off, it gave %+v", d)
	}
}

func TestShortSlicesAreForServicesThatShareCPUs(t *testing.T) {
	s := newScene(t)
	s.Kernel.Threads.TimeSlices = true
	for _, class := range api.Classes() {
		s.add(string(class), class, corev1.PodQOSBurstable, workload.ContainerSpec{Name: "main", ID: string(class)})
	}
	checks := 0
	for range 2 * policy.ThreadCheckSeconds {
		s.run(1)
		var owners []string
		for _, setting := range s.decision.Plan.Settings {
			if setting.Value != plan.ShortSlices() {
				continue
			}
			owners = append(owners, setting.Owner.Name)
			if !setting.SkipDriftCheck {
				checks++
			}
		}
		if !slices.Equal(owners, []string{"pinned", "realtime", "latency"}) {
			t.Fatalf("%v have short slices", owners)
		}
	}
	if checks != 6 {
		t.Errorf("two containers were checked %d times in two intervals", checks)
	}
	service := s.Pods[2]
	atStart := s.decision.OnContainerStart(service, nil)
	if got := values(atStart.Settings); got[service.Running[0].Cgroup] != plan.ShortSlices() {
		t.Errorf("at container start it gets %v", got)
	}

	s.Kernel.Threads.TimeSlices = false
	s.run(1)
	s.expectNone(service.Running[0].Cgroup, plan.KnobTimeSlice)
	s.expectFeature(api.FeatureCPUQoS, api.StateActive, "the kernel cannot give services short time slices")

	s.Kernel.Threads.TimeSlices = true
	s.settings.CPU.QoS.ShortSlices = false
	s.run(1)
	s.expectNone(service.Running[0].Cgroup, plan.KnobTimeSlice)
}

func TestTheAgentWeighsWhatItDoesNotRequest(t *testing.T) {
	for name, c := range map[string]struct {
		class            api.Class
		statusFromCgroup bool
		requested        api.Millicores
		weighted         bool
	}{
		"beside a marked pod":                        {class: api.ClassLatency, requested: 2000, weighted: true},
		"beside none":                                {class: api.ClassNone, requested: 2000},
		"where the weight counts as a request":       {api.ClassLatency, true, 1900, true},
		"where that request would overfill the node": {api.ClassLatency, true, 1990, false},
	} {
		agent := pod("agent", api.ClassNone, corev1.PodQOSBurstable, 0)
		agent.Self = true
		agent.StatusFromCgroup = c.statusFromCgroup
		s := &metrics.Snapshot{
			Kernel:      metrics.Kernel{CgroupFiles: sets.New("cpu.weight")},
			Layout:      layout(cgroup.V2),
			Allocatable: workload.Amount{CPU: 2000},
			Pods:        []metrics.PodSample{agent, pod("other", c.class, corev1.PodQOSBurstable, c.requested)},
		}
		got := values(New(Start{}).Decide(s, api.DefaultSettings()).Plan.Settings)[agent.Cgroup]
		if (got == plan.Weight(25).AsFloor()) != c.weighted {
			t.Errorf("%s, it gets %v", name, got)
		}
	}
}
