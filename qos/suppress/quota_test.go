package suppress

import (
	"slices"
	"testing"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/cgroup"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics"
)

func batchPod() *metrics.PodSample {
	pod := &workload.Pod{Owner: workload.Owner{UID: "job"}, Class: api.ClassBatch, Request: 100}
	return &metrics.PodSample{Pod: pod, Cgroup: "/pod"}
}

func TestV1KeepsQuotasOffAPodWithLimits(t *testing.T) {
	limited := batchPod()
	limited.HasCPULimit = true
	idle := metrics.ContainerSample{Cgroup: "/idle", CPU: metrics.Some[api.Millicores](0)}
	limited.Running = []metrics.ContainerSample{idle, {Cgroup: "/busy"}}
	for version, want := range map[cgroup.Version][]quota{
		cgroup.V1: {
			{cgroup: "/idle", owner: limited.Owner, amount: 10},
			{cgroup: "/busy", owner: limited.Owner, amount: 490},
		},
		cgroup.V2: {{cgroup: limited.Cgroup, owner: limited.Owner, amount: 500}},
	} {
		got := divide(cgroup.Layout{Version: version}, 500, []*metrics.PodSample{limited})
		if !slices.Equal(got, want) {
			t.Errorf("v%d: got %v", version, got)
		}
	}
}

func TestAPodThatTheAPIShowsAsStartingIsLimitedOnceItWorks(t *testing.T) {
	for name, works := range map[string]func(*metrics.PodSample){
		"the runtime told of a container": func(p *metrics.PodSample) {
			p.Containers = []workload.ContainerSpec{{Name: "main", ID: "id"}}
		},
		"it has used too much CPU": func(p *metrics.PodSample) { p.CPUTotal.Used = setupCPU },
	} {
		starting := batchPod()
		starting.Starting = true
		works(starting)
		got := divide(cgroup.Layout{Version: cgroup.V2}, 500, []*metrics.PodSample{starting})
		if len(got) != 1 || got[0].amount != 500 {
			t.Errorf("%s, and the quotas are %v", name, got)
		}
	}
}
