package qos

import (
	"maps"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/cgroup"
	"github.com/headroom-dev/headroom/metrics"
)

func values(settings []cgroup.Setting) map[cgroup.Path]cgroup.Value {
	all := map[cgroup.Path]cgroup.Value{}
	for _, s := range settings {
		all[s.Cgroup] = s.Value
	}
	return all
}

func TestWeights(t *testing.T) {
	running := pod("e", api.ClassBatch, corev1.PodQOSBestEffort, 0)
	running.Running = []metrics.ContainerSample{{}}
	s := &metrics.Snapshot{Layout: layout(cgroup.V2), Pods: []metrics.PodSample{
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
	d, _ := Decide(s, settings, State{})
	want := map[cgroup.Path]cgroup.Value{
		"/kubepods/burstable": cgroup.Weight(350), "/kubepods/burstable/podb": cgroup.Weight(0),
		"/kubepods/podg": cgroup.Weight(0),
	}
	if got := values(d.Plan.Settings); !maps.Equal(got, want) {
		t.Errorf("got %v", got)
	}
	if got, _ := d.Plan.Stock("/kubepods/burstable", cgroup.KnobWeight); got != cgroup.Weight(1250) {
		t.Errorf("the kubelet's weight for the parent is taken to be %v", got)
	}

	baseline := d.Baseline(pod("new", api.ClassBatch, corev1.PodQOSBurstable, 100), nil)
	want = map[cgroup.Path]cgroup.Value{"/kubepods/burstable": cgroup.Weight(350), "/kubepods/burstable/podnew": cgroup.Weight(0)}
	if got := values(baseline.Settings); !maps.Equal(got, want) {
		t.Errorf("the baseline is %v", got)
	}
	if got := d.Baseline(pod("new", api.ClassNone, corev1.PodQOSBurstable, 100), nil); len(got.Settings) != 0 {
		t.Errorf("a protected pod's baseline is %v", got.Settings)
	}

	settings.CPU.QoS.Enabled = false
	if d, _ := Decide(s, settings, State{}); len(d.Plan.Settings) != 0 || d.Features[0].State != api.StateOff {
		t.Errorf("turned off, it gave %+v", d)
	}
}

func TestShortSlicesAreForServicesThatShareCPUs(t *testing.T) {
	s := newScene(t)
	s.Layout.HasTimeSlices = true
	for _, class := range api.Classes() {
		s.add(string(class), class, corev1.PodQOSBurstable, metrics.ContainerSpec{Name: "main", ID: string(class)})
	}
	checks := 0
	for range 2 * threadCheckSeconds {
		s.run(1)
		var owners []string
		for _, setting := range s.decision.Plan.Settings {
			if setting.Value != cgroup.ShortSlices() {
				continue
			}
			owners = append(owners, setting.Owner.Name)
			if !setting.Unhurried {
				checks++
			}
		}
		if !slices.Equal(owners, []string{"pinned", "latency"}) {
			t.Fatalf("%v have short slices", owners)
		}
	}
	if checks != 4 {
		t.Errorf("two containers were checked %d times in two intervals", checks)
	}
	service := s.Pods[2]
	if got := values(s.decision.Baseline(service, nil).Settings); got[service.Running[0].Cgroup] != cgroup.ShortSlices() {
		t.Errorf("the baseline is %v", got)
	}

	s.Layout.HasTimeSlices = false
	s.run(1)
	s.expectNone(service.Running[0].Cgroup, cgroup.KnobTimeSlice)
	s.expectFeature(api.FeatureCPUQoS, api.StateActive, "the kernel cannot give services short time slices")

	s.Layout.HasTimeSlices, s.settings.CPU.QoS.ShortSlices = true, false
	s.run(1)
	s.expectNone(service.Running[0].Cgroup, cgroup.KnobTimeSlice)
}
