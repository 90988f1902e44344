package metrics

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/cgroup"
	"github.com/headroom-dev/headroom/internal/workload"
)

func TestStolenTime(t *testing.T) {
	for _, version := range []cgroup.Version{cgroup.V1, cgroup.V2} {
		h := newHost(t, version)
		pods := []*workload.Pod{
			{Key: workload.PodKey{UID: "s", QoS: corev1.PodQOSGuaranteed}, Class: api.ClassLatency},
			{Key: workload.PodKey{UID: "b", QoS: corev1.PodQOSBestEffort}, Class: api.ClassBatch},
		}
		var s *Snapshot
		for second := range 5 {
			h.set("/", counters{cpu: 1500 * second})
			h.set("/kubepods/pods", counters{cpu: 400 * second})
			h.set("/kubepods/besteffort/podb", counters{cpu: 1000 * second})
			h.Write("proc/stat", fmt.Sprintf("cpu  1 2 3 4 5 6 7 %d 0 0\ncpu0 1 2 3 4 5 6 7 8 0 0", 6*second))
			s = h.sampler.Sample(start().Add(time.Duration(second)*time.Second), pods, workload.Amount{}, true)
		}
		if s.Stolen != Some[api.Percent](3) {
			t.Errorf("v%d: 60 ms a second on 2 CPUs gave %+v", version, s.Stolen)
		}
	}
}

func TestGarbledStealIsAbsent(t *testing.T) {
	for _, text := range []string{
		"", "cpu 1 2 3", "cpu 1 2 3 4 5 6 7 -8", "cpu 1 2 3 4 5 6 7 99999999999999999", "intr 1 2 3 4 5 6 7 8",
	} {
		if got := parseSteal([]byte(text)); got.OK {
			t.Errorf("%q gave %v", text, got.Value)
		}
	}
}

func TestResizeIsSeenBeforeTheKubeletTakesItUp(t *testing.T) {
	requests := func(cpu, memory string) corev1.ResourceRequirements {
		return corev1.ResourceRequirements{
			Requests: corev1.ResourceList{"cpu": resource.MustParse(cpu), "memory": resource.MustParse(memory)},
		}
	}
	for name, c := range map[string]struct {
		spec, granted corev1.ResourceRequirements
		want          bool
	}{
		"no change":                  {requests("1", "1Gi"), requests("1000m", "1024Mi"), false},
		"a request below the least":  {requests("1m", "1Gi"), requests("2m", "1Gi"), false},
		"a new CPU request":          {requests("2", "1Gi"), requests("1", "1Gi"), true},
		"a new memory request alone": {requests("1", "2Gi"), requests("1", "1Gi"), true},
	} {
		running := corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}
		status := corev1.ContainerStatus{Name: "main", State: running, Resources: &c.granted}
		var pod workload.Pod
		pod.ReadResources(&corev1.Pod{
			Spec:   corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Resources: c.spec}}},
			Status: corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{status}},
		})
		if pod.ResizeAsked != c.want {
			t.Errorf("%s gave %t", name, pod.ResizeAsked)
		}
	}
}
