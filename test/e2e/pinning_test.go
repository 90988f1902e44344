package e2e

import (
	"net/http"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/cpuset"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/test/cluster"
)

// ownSets makes a container on the guest first print its CPUs, its memory's nodes and its quota.
const ownSets = "-show=/sys/fs/cgroup/cpuset.cpus.effective,/sys/fs/cgroup/cpuset.mems.effective,/sys/fs/cgroup/cpu.max"

func (e *env) set(list string) cpuset.CPUSet {
	e.Helper()
	set, err := cpuset.Parse(strings.TrimSpace(list))
	e.must(err)
	return set
}

// awaitCPUs waits until each pod finds, from inside, that it may run on just these CPUs.
func (e *env) awaitCPUs(want cpuset.CPUSet, pods ...*cluster.Pod) {
	e.Helper()
	for _, pod := range pods {
		e.await(func() error {
			got, err := pod.Control(e.ctx, http.MethodGet, "/cpus")
			return unless(err == nil && e.set(got).Equals(want),
				"%s may run on %s, not %v (%v)", pod.Name, got, want, err)
		})
	}
}

func (e *env) awaitTopology(check func(api.NodeTopologyStatus) error) (status api.NodeTopologyStatus) {
	e.Helper()
	e.await(func() error {
		objectPath := "/apis/headroom.dev/v1alpha1/nodetopologies/" + e.node.Name
		object, err := cluster.Get[api.NodeTopology](e.ctx, e.cluster, objectPath)
		if err != nil {
			return err
		}
		status = object.Status
		return check(status)
	})
	return status
}

// awaitPin waits until the report has a pod's pin as the only one, and returns it with the shared pool.
func (e *env) awaitPin(pod *cluster.Pod) (own, shared cpuset.CPUSet) {
	e.Helper()
	s := e.awaitTopology(func(s api.NodeTopologyStatus) error {
		return unless(len(s.Pins) == 1 && s.Pins[0].UID == pod.UID, "the pins are %+v", s.Pins)
	})
	return e.set(s.Pins[0].CPUs), e.set(s.Shared)
}

func TestPinning(t *testing.T) {
	on(t, "guest", func(e *env) {
		e.step("a running pod is pinned through hot-plug", pinningThroughHotPlug)
		e.step("a pod gets linked GPUs and their NUMA node", podGetsGPUsAndTheirNUMANode)
	})
}

func pinningThroughHotPlug(e *env) {
	e.configure(unsuppressed)
	e.markAs("exclusive", e.service)
	e.awaitCPUs(e.set("0-1"), e.service)
	e.awaitCPUs(e.set("2-7"), e.proxy)

	plug := func(online int) { e.sh("echo %d >/sys/devices/system/cpu/cpu1/online", online) }
	e.Cleanup(func() { plug(1) })
	plug(0)
	e.awaitFile(e.node.File(e.container(e.service, "main"), "cpuset.cpus"), "0")
	e.awaitTopology(func(s api.NodeTopologyStatus) error {
		return unless(s.Cores[0].CPUs == "0", "the cores are %+v", s.Cores)
	})
	plug(1)
	e.awaitTopology(func(s api.NodeTopologyStatus) error {
		return unless(s.Cores[0].CPUs == "0-1", "the cores are %+v", s.Cores)
	})
	e.awaitCPUs(e.set("2-7"), e.proxy)
	e.annotate("", e.service)
	e.awaitCPUs(e.set("0-7"), append(e.shapes(), e.service, e.proxy)...)
}

// Without its GPUs, the pod would be on the first NUMA node.
func podGetsGPUsAndTheirNUMANode(e *env) {
	e.installGPUs()
	e.configure("cpu: {suppress: {enabled: false}, pinning: {bindMemory: true}}\ngpu: {devicePlugin: true}")
	e.awaitFeature(api.FeatureNRI, api.StateActive, "")
	e.awaitGPUs(4)
	e.mark(e.bestEffort)
	spec := cluster.Workload{Name: "trainer", Class: api.ClassExclusive, Request: "4", Limit: "4"}
	spec.Args = []string{ownSets}
	manifest := spec.Manifest(e.node)
	manifest.Spec.Containers[0].Resources.Limits[api.GPUResource] = resource.MustParse("2")
	pod := e.start(manifest)
	if printed := e.awaitLog(pod.Name, "main"); printed != "4-7\n1\nmax 100000" {
		e.Errorf("it started with %q", printed)
	}
	others := append(e.shapes(), e.service, e.proxy)
	e.awaitCPUs(e.set("0-3"), others...)
	latecomer := cluster.Workload{Name: "latecomer", Class: api.ClassBatch, Args: []string{ownSets}}
	late := e.start(latecomer.Manifest(e.node))
	if printed := e.awaitLog(late.Name, "main"); !strings.HasPrefix(printed, "0-3\n") {
		e.Errorf("a later pod started with %q", printed)
	}
	e.expectLinkedGPUs(pod)
	e.awaitTopology(func(s api.NodeTopologyStatus) error {
		split := s.Shared == "0-3" && s.NUMANodes[1].Free == "" && s.NUMANodes[0].Free == "0-3"
		return unless(split && s.Pins[0].MemoryNodes == "1", "the report is %+v", s)
	})

	e.must(pod.Delete(e.ctx))
	e.awaitCPUs(e.set("0-7"), append(others, late)...)
	e.sh("mkdir -p /var/lib/kubelet/plugins/gpu.nvidia.com; touch /var/lib/kubelet/plugins/gpu.nvidia.com/dra.sock")
	e.awaitFeature(api.FeatureGPUPlugin, api.StateFailing, "hands out the same cards")
	e.awaitGPUs(0)
}
