package qos

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/cgroup"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/metrics"
)

func TestTheKubeletsCPUsLeaveOutAnOfflineCPUOnlyOnV1(t *testing.T) {
	job := pod("job", api.ClassBatch, corev1.PodQOSBurstable, 100)
	for version, want := range map[cgroup.Version]string{cgroup.V1: "0,2-3", cgroup.V2: ""} {
		s := &metrics.Snapshot{
			Layout:  layout(version),
			Pods:    []metrics.PodSample{job},
			CPUSets: metrics.CPUSets{Usable: set("0,2-3")},
		}
		if got, known := KubeletValues(s)(job.Cgroup, plan.KnobCPUs); !known || got != plan.CPUs(set(want)) {
			t.Errorf("on %v the stock set is %v, not %q", version, got, want)
		}
	}
}
