package nri

import (
	"testing"
	"time"

	nriapi "github.com/containerd/nri/pkg/api"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/cpuset"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/enforce"
	"github.com/headroom-dev/headroom/internal/cgroup"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/qos"
	"github.com/headroom-dev/headroom/test/fixture"
	"github.com/headroom-dev/headroom/topology"
)

type onePod struct{ pod *workload.Pod }

func (c onePod) Pods() []*workload.Pod { return []*workload.Pod{c.pod} }

func (c onePod) ContainerStarted(uid, name, id string) *workload.Pod {
	if uid != c.pod.Key.UID {
		return nil
	}
	for i, container := range c.pod.Containers {
		if container.Name == name {
			c.pod.Containers[i].ID = id
		}
	}
	return c.pod
}

// No loop runs here, and the last decision has never seen the pod.
func TestAStartingContainerNeedsNoTick(t *testing.T) {
	for mode, want := range map[api.Mode][2]string{
		api.ModeEnforce: {"1", "80000 100000"},
		api.ModeObserve: {"39", "max 100000"},
	} {
		tree := fixture.New(t)
		tree.Write("kubepods/podjob/cpu.weight", "39")
		tree.Write("kubepods/podjob/cpu.max", "max 100000")
		layout := cgroup.Layout{Mount: tree.Root, Version: cgroup.V2, Pods: "/kubepods"}
		pod := &workload.Pod{
			Key:     workload.PodKey{UID: "job", QoS: corev1.PodQOSGuaranteed},
			Class:   api.ClassBatch,
			Request: 1000,
		}
		plugin := &Plugin{
			Cluster: onePod{pod}, Layout: layout, Reconciler: enforce.New(enforce.Journal{}, cgroup.NewBackend(layout)),
			Pins:   func(*workload.Pod, string) *plan.Pins { return nil },
			Record: func(...plan.Record) {}, Replied: func(time.Time) {}, Wake: func() {},
		}
		settings := api.DefaultSettings()
		settings.Mode = mode
		settings.CPU.Suppress.ThresholdPercent = 65
		decision := qos.New(qos.Start{}).Decide(&metrics.Snapshot{
			Kernel:   metrics.Kernel{CgroupFiles: sets.New("cpu.weight")},
			Layout:   layout,
			Topology: topology.Topology{CPUs: cpuset.New(0, 1)},
			Node:     metrics.Reading{CPU: metrics.Some[api.Millicores](500)},
		}, settings)
		plugin.Follow(decision)

		for _, uid := range []string{"unknown", "job"} {
			err := plugin.StartContainer(t.Context(), &nriapi.PodSandbox{Uid: uid}, &nriapi.Container{})
			if err != nil {
				t.Error(err)
			}
		}
		tree.Expect("kubepods/podjob/cpu.weight", want[0])
		tree.Expect("kubepods/podjob/cpu.max", want[1])
	}
}

func TestConnectingFindsContainersThatTheAPIHasMissed(t *testing.T) {
	pod := &workload.Pod{Key: workload.PodKey{UID: "uid"}, Containers: []workload.ContainerSpec{{Name: "app"}}}
	plugin := &Plugin{Cluster: onePod{pod}, Wake: func() {}}
	_, err := plugin.Synchronize(t.Context(), []*nriapi.PodSandbox{{Id: "sandbox", Uid: "uid"}}, []*nriapi.Container{
		{Id: "running", Name: "app", PodSandboxId: "sandbox", State: nriapi.ContainerState_CONTAINER_RUNNING},
		{Id: "ended", Name: "app", PodSandboxId: "sandbox", State: nriapi.ContainerState_CONTAINER_STOPPED},
	})
	if id := pod.Containers[0].ID; err != nil || id != "running" {
		t.Errorf("the container is %q: %v", id, err)
	}
}
