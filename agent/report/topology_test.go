package report

import (
	"fmt"
	"testing"
	"time"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/cgroup"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/qos"
	"github.com/headroom-dev/headroom/test/fixture"
	"github.com/headroom-dev/headroom/topology"
)

func TestTheStaticCPUManagersPinsAreReported(t *testing.T) {
	tree := fixture.New(t)
	tree.Write("sys/devices/system/cpu/online", "0-3")
	tree.Write("kubepods/cpuset.cpus.effective", "0-3")
	tree.Write("cpu_manager_state",
		`{"policyName":"static","defaultCpuSet":"0,3","entries":{"uid":{"app":"1-2"}},"checksum":1}`)
	host := metrics.Host{Proc: tree.Root, Sys: tree.Root + "/sys", KubeletDir: tree.Root}
	sampler, err := metrics.NewSampler(host, cgroup.Layout{Mount: tree.Root, Version: cgroup.V2, Pods: "/kubepods"})
	if err != nil {
		t.Fatal(err)
	}
	pod := &workload.Pod{Owner: workload.Owner{Namespace: "default", Name: "db"}, Key: workload.PodKey{UID: "uid"}}
	r := &Report{
		Snapshots: []*metrics.Snapshot{sampler.Sample(time.Now(), []*workload.Pod{pod}, workload.Amount{}, true)},
		Decision:  &qos.Decision{Settings: api.DefaultSettings()},
	}
	s := r.topology(topology.Devices{})
	const want = `[{uid default db app  1-2 1-2 }] 0,3 0,3 the kubelet's CPU manager policy is "static"`
	if got := fmt.Sprint(s.Pins, " ", s.Shared, " ", s.NUMANodes[0].Free, " ", s.NoPinning); got != want {
		t.Errorf("got %s", got)
	}
}
