package e2e

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/test/cluster"
)

const standIn = "/usr/lib/x86_64-linux-gnu/libnvidia-ml.so.999.0"

// installGPUs puts the stand-in for NVML on the guest.
// Slots 2 and 3 are real PCI devices, which can be given a NUMA node.
func (e *env) installGPUs() {
	e.Helper()
	// The agent looks for a driver at once only when the feature is turned on.
	e.settle("gpu: {enabled: false}")
	built := e.TempDir() + "/nvml.so"
	_, err := cluster.Run(e.ctx, "gcc", "-shared", "-fPIC", "-s", "-o", built, e.cluster.Source+"/gpu/testdata/nvml.c")
	e.must(err)
	const nodes = "/sys/bus/pci/devices/0000:00:0[23].0/numa_node"
	e.Cleanup(func() {
		e.sh("rm -rf %s* /dev/nvidia* /var/lib/kubelet/plugins/gpu.nvidia.com; echo -1 | tee %s", standIn, nodes)
		e.configure("gpu: {enabled: false}")
		e.awaitFeature(api.FeatureGPU, api.StateOff, "")
	})
	e.must(e.node.Put(e.ctx, built, standIn))
	e.sh("echo 1 | tee %s", nodes)
	e.sh("for n in 2 3 10 11; do mknod /dev/nvidia$n c 195 $n; done; mknod /dev/nvidiactl c 195 255")
	e.setGPUs("ok")
}

// setGPUs links slots 2 and 3 twice, 10 and 11 once, and 3 and 10 once. It sets the state of the last.
func (e *env) setGPUs(last string) {
	e.Helper()
	e.sh(`printf '2 ok 40 0 3 3\n10 ok 0 0 11 3\n3 ok 0 0 2 2 10\n11 %s 0 0 10\n' >%s.new; mv %[2]s.new %[2]s.conf`,
		last, standIn)
}

func (e *env) awaitGPUs(allocatable int64) {
	e.Helper()
	e.await(func() error {
		node, err := cluster.Get[corev1.Node](e.ctx, e.cluster, "/api/v1/nodes/"+e.node.Name)
		e.must(err)
		return unless(node.Status.Allocatable.Name(api.GPUResource, "").Value() == allocatable,
			"the Node has %v", node.Status.Allocatable)
	})
}

func (e *env) expectLinkedGPUs(pod *cluster.Pod) {
	e.Helper()
	procs := e.node.File(e.container(pod, "main"), "cgroup.procs")
	inside := e.sh("cd /proc/$(<%s)/root; echo dev/nvidia* usr/local/nvidia/*/*", procs)
	if inside != "dev/nvidia2 dev/nvidia3 dev/nvidiactl usr/local/nvidia/lib64/libnvidia-ml.so.1" {
		e.Errorf("the container has %s", inside)
	}
	e.awaitTopology(func(s api.NodeTopologyStatus) error {
		g := s.GPUs
		owned := len(g) == 4 && len(g[1].Owners) == 1 && g[1].Owners[0].Name == pod.Name
		return unless(owned && g[2].Free && g[0].Links[1].NVLinks == 2, "the GPUs are %+v", g)
	})
	e.awaitReport(func(s api.NodeMetricStatus) error {
		use := s.GPUs["GPU-00000002"]
		return unless(len(use.Windows) > 0 && use.Windows[0].P95 == 40, "the use is %+v", s.GPUs)
	})
}
