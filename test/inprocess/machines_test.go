package inprocess

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/headroom-dev/headroom/api"
)

// These tests are of nodes unlike the lab's.

func TestCrunsSecondCopyOfTheLimits(t *testing.T) {
	simulate(t, func(n *node) {
		n.lendGenerously("")
		bursty := n.runPod(podSpec{name: "bursty", class: api.ClassLatency, limits: "cpu=200m", crun: true})
		pinned := n.runPod(podSpec{name: "pinned", class: api.ClassPinned, limits: "cpu=1", crun: true})
		borrower := n.runPod(podSpec{name: "borrower", limits: "batch-cpu=300 batch-memory=64Mi", crun: true})
		plain := n.runPod(podSpec{name: "plain", limits: "cpu=100m", wantsCPU: 1000, crun: true})

		bursty.wantsCPU = 600
		if use := n.meanUse(bursty, 7*time.Second); use < 590 {
			n.Errorf("in a burst it uses %v", use)
		}
		n.expectFile(pinned.innermostDir(), "cpu.max", noLimit)
		n.expectFile(borrower.innermostDir(), "cpu.max", "30000 100000")
		n.expectFile(borrower.innermostDir(), "memory.max", fmt.Sprint(int64(64*mi)))
		if throttled := n.api.report.Pods[plain.object.UID].ThrottledPercent; throttled == nil || *throttled < 50 {
			n.Errorf("its throttling is not seen: %+v", n.api.report.Pods[plain.object.UID])
		}
		n.kill()
		n.uninstall()
		for _, p := range n.pods {
			n.expectKubeletValues(p)
		}
	})
}

func TestHugePagesAndTheARCAreNotUse(t *testing.T) {
	simulate(t, func(n *node) {
		n.kernel.hugePages = 5000 * mi
		n.kernel.system = 4000 * mi
		arcstats := fmt.Sprintf("name type data\nc_min 4 %d\nsize 4 %d", 100*mi, 3100*mi)
		n.tree.Write("proc/spl/kstat/zfs/arcstats", arcstats)
		n.api.node.Status.Allocatable[corev1.ResourceMemory] = resource.MustParse("5000Mi")
		n.lendGenerously(unthrottled)
		// That is 80% of the 5,000 MiB that are left, less the 1,000 in use.
		if lent := n.api.offered().Memory; lent != 3000*mi {
			n.Errorf("the node lends %s", lent.Mi())
		}
		n.runPod(podSpec{name: "job", class: api.ClassBatch, wantsMemory: 900 * mi})
		n.run(10 * time.Second)
		n.expectEvicted()
	})
}

// showNUMA gives the node two NUMA nodes of two CPUs, each with so much memory free.
func (n *node) showNUMA(free ...api.Bytes) {
	for id, cpus := range []string{"0-1", "2-3"} {
		dir := fmt.Sprint("sys/devices/system/node/node", id)
		n.tree.Write(dir+"/cpulist", cpus)
		meminfo := fmt.Sprintf("Node %d MemTotal: %d kB\nNode %[1]d MemFree: %[3]d kB", id, 5000*mi>>10, free[id]>>10)
		n.tree.Write(dir+"/meminfo", meminfo)
	}
}

const bindMemory = "cpu: {pinning: {bindMemory: true}}"

func TestMemoryIsUnboundBeforeItsNUMANodeFills(t *testing.T) {
	simulate(t, func(n *node) {
		n.showNUMA(4000*mi, 4000*mi)
		n.configure(bindMemory)
		n.start()
		p := n.runPod(podSpec{
			name: "service", class: api.ClassPinned, limits: "cpu=1 memory=2000Mi", wantsMemory: 500 * mi,
		})
		if n.kernel.read(p.containerDir(), "cpuset.mems") == "" {
			n.Fatal("its memory is not bound")
		}
		cpus := n.kernel.cpus(p)
		n.showNUMA(1800*mi, 1800*mi)
		n.run(2 * time.Second)
		n.expectFile(p.containerDir(), "cpuset.mems", "")
		n.expectFile(p.containerDir(), "cpuset.cpus", cpus.String())
		n.awaitFeature(api.FeatureCPUPinning, "could not hold it: 1")
	})
}

func TestNoBindingThatCannotHoldThePod(t *testing.T) {
	for name, c := range map[string]struct {
		limits string
		files  map[string]string
	}{
		"it wants huge pages": {limits: "memory=100Mi hugepages-2Mi=100Mi"},
		"huge pages take the room": {limits: "memory=2000Mi", files: map[string]string{
			"sys/devices/system/node/node0/hugepages/hugepages-1048576kB/nr_hugepages": "4",
			"sys/devices/system/node/node1/hugepages/hugepages-2048kB/nr_hugepages":    "2000",
		}},
		"the kubelet binds memory": {limits: "memory=100Mi", files: map[string]string{
			"kubelet/memory_manager_state": `{"policyName":"Static"}`,
		}},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(n *node) {
				n.showNUMA(4000*mi, 4000*mi)
				n.configure(bindMemory)
				for name, text := range c.files {
					n.tree.Write(name, text)
				}
				n.start()
				p := n.runPod(podSpec{name: "service", class: api.ClassPinned, limits: "cpu=1 " + c.limits})
				n.expectFile(p.containerDir(), "cpuset.mems", "")
				if cpus := n.kernel.cpus(p); cpus.Size() != 1 {
					n.Errorf("its CPUs are %v", cpus)
				}
			})
		})
	}
}

func TestASandboxedPodIsRefusedWithTheReason(t *testing.T) {
	for _, runtimeClass := range []string{"gvisor", "untrusted"} {
		t.Run(runtimeClass, func(t *testing.T) {
			simulate(t, func(n *node) {
				n.start()
				sandboxed := func(p *corev1.Pod) { p.Spec.RuntimeClassName = &runtimeClass }
				pinned := n.runPod(podSpec{
					name: "pinned", class: api.ClassPinned, limits: "cpu=1", gVisor: true, edit: sandboxed,
				})
				n.runPod(podSpec{
					name: "bursty", class: api.ClassLatency, limits: "cpu=1", gVisor: true, edit: sandboxed,
				})
				n.run(10 * time.Second)
				n.expectEvent("pinned", "PinningRefused", "in a sandbox")
				n.expectEvent("bursty", "BurstRefused", "in a sandbox")
				n.expectKubeletValues(pinned)
			})
		})
	}
}

func TestAnotherRuntimeClassIsStillPinned(t *testing.T) {
	simulate(t, func(n *node) {
		n.start()
		nvidia := func(p *corev1.Pod) { p.Spec.RuntimeClassName = new("nvidia") }
		p := n.runPod(podSpec{name: "pinned", class: api.ClassPinned, limits: "cpu=1", edit: nvidia})
		n.kernel.reap(p.containerDir(), p.pid)
		n.run(10 * time.Second)
		if cpus := n.kernel.cpus(p); cpus.Size() != 1 {
			n.Errorf("between its container's runs, its CPUs are %v", cpus)
		}
	})
}

func TestOnlyCPUsThatBatchWorkCanReachAreLent(t *testing.T) {
	for name, arrange := range map[string]func(*node){
		"the static CPU manager": func(n *node) {
			n.tree.Write("kubelet/cpu_manager_state",
				`{"policyName":"static","defaultCpuSet":"0","entries":{"uid-1":{"main":"1-3"}}}`)
			n.create(podSpec{name: "service", limits: "cpu=3 memory=1Gi"})
		},
		"our own pins": func(n *node) {
			n.create(podSpec{name: "service", class: api.ClassExclusive, requests: "cpu=3"})
		},
		"isolcpus": func(n *node) { n.tree.Write("sys/devices/system/cpu/isolated", "1-3") },
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(n *node) {
				arrange(n)
				n.lendGenerously("")
				if lent := n.api.offered().CPU; lent != 950 {
					n.Errorf("with one CPU shared, the node lends %v", lent)
				}
			})
		})
	}
}

func TestPinsKeepOffCPUsThatOthersHaveSetAside(t *testing.T) {
	simulate(t, func(n *node) {
		n.tree.Write("sys/devices/system/cpu/isolated", "3")
		n.api.node.Annotations = map[string]string{
			"node.koordinator.sh/reservation": `{"reservedCPUs":"0-1","resources":{"memory":"1Gi"}}`,
		}
		n.start()
		p := n.runPod(podSpec{name: "service", class: api.ClassPinned, requests: "cpu=1"})
		other := n.runPod(podSpec{name: "other"})
		n.expectFile(p.containerDir(), "cpuset.cpus", "2")
		n.expectFile(other.dir, "cpuset.cpus", "0-1,3")
		n.expectEvent(nodeName, "InvalidAnnotation", "resources is ignored")
		if n.api.topology.Reserved != "0-1,3" {
			n.Errorf("the scheduler is told that %q are reserved", n.api.topology.Reserved)
		}
	})
}

func TestCPUsAreLeftToADRADriver(t *testing.T) {
	simulate(t, func(n *node) {
		n.tree.Write("kubelet/plugins_registry/dra.cpu-reg.sock", "")
		n.start()
		p := n.runPod(podSpec{name: "service", class: api.ClassPinned, requests: "cpu=1"})
		n.expectEvent("service", "PinningRefused", "dra-driver-cpu")
		n.expectKubeletValues(p)
	})
}

func TestTheDriverIsLetGoWhileTheGPUOperatorPauses(t *testing.T) {
	simulate(t, func(n *node) {
		n.start()
		for _, c := range [][2]string{
			{"paused-for-driver-upgrade", "GPU Operator has paused"},
			{"true", "no NVIDIA GPU"},
		} {
			n.api.change(func() {
				n.api.node.Labels = map[string]string{"nvidia.com/gpu.deploy.device-plugin": c[0]}
				n.api.put("nodes", n.api.node)
			})
			n.awaitFeature(api.FeatureGPU, c[1])
		}
	})
}

func TestAStaticPodWithAUIDOfItsOwnIsMeasured(t *testing.T) {
	simulate(t, func(n *node) {
		n.start()
		mirror := func(uid string) func(*corev1.Pod) {
			return func(p *corev1.Pod) { p.Annotations[corev1.MirrorPodAnnotationKey] = uid }
		}
		static := n.runPod(podSpec{name: "static", wantsCPU: 100, edit: mirror("11111111-2222-3333-4444-555555555555")})
		service := n.runPod(podSpec{name: "service", requests: "cpu=1"})

		impostor := newPod(podSpec{
			name: "impostor", class: api.ClassBatch, requests: "cpu=1", edit: mirror(string(service.object.UID)),
		}, 99)
		n.update(impostor, func(*corev1.Pod) {})
		n.run(10 * time.Second)
		n.expectKubeletValues(service)
		if use := n.api.report.Pods[static.object.UID]; !strings.HasPrefix(fmt.Sprint(use.CPU), "100m") {
			n.Errorf("the static pod is reported as %+v", use)
		}
	})
}
