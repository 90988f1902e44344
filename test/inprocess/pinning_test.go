package inprocess

import (
	"cmp"
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/cpuset"

	"github.com/headroom-dev/headroom/api"
)

// These tests hold that a pinned pod has its CPUs to itself, and that the NodeTopology says so.

const onlineFile = "sys/devices/system/cpu/online"

// showTwoSockets gives the node two sockets, each a NUMA node and an L3 domain with two cores of two threads.
// The stand-in kernel still shares out 4 CPUs, so this is for idle pods.
func (n *node) showTwoSockets() {
	sockets := []string{"0-3", "4-7"}
	for cpu := range 8 {
		dir := fmt.Sprint("sys/devices/system/cpu/cpu", cpu)
		n.tree.Write(dir+"/topology/thread_siblings_list", fmt.Sprint(cpu&^1, "-", cpu|1))
		n.tree.Write(dir+"/topology/physical_package_id", fmt.Sprint(cpu/4))
		n.tree.Write(dir+"/cache/index3/level", "3")
		n.tree.Write(dir+"/cache/index3/shared_cpu_list", sockets[cpu/4])
	}
	n.showNUMA(4000*mi, 4000*mi)
	for id, cpus := range sockets {
		n.tree.Write(fmt.Sprintf("sys/devices/system/node/node%d/cpulist", id), cpus)
	}
	n.showOnline("0-7")
	n.api.node.Status.Capacity[corev1.ResourceCPU] = resource.MustParse("8")
	n.api.node.Status.Allocatable[corev1.ResourceCPU] = resource.MustParse("8")
}

func (n *node) showOnline(cpus string) {
	n.tree.Write(onlineFile, cpus)
	for _, dir := range []string{rootDir, podsDir, burstableDir, bestEffortDir} {
		n.kernel.show(dir, "cpuset.cpus.effective", cpus)
	}
}

// allowedCPUs is the nearest cpuset that is written, or else every CPU that is online.
func (n *node) allowedCPUs(p *pod) cpuset.CPUSet {
	n.Helper()
	const name = "cpuset.cpus"
	k := n.kernel
	set, err := cpuset.Parse(cmp.Or(k.read(p.containerDir(), name), k.read(p.dir, name), k.read(".", onlineFile)))
	n.must(err)
	return set
}

func (n *node) expectCPUs(want string, pods ...*pod) {
	n.Helper()
	for _, p := range pods {
		if got := n.allowedCPUs(p).String(); got != want {
			n.Errorf("%s may run on CPUs %s, not %s", p.name, got, want)
		}
	}
}

func (n *node) awaitTopology(what string, done func(api.NodeTopologyStatus) bool) {
	n.Helper()
	n.await("a NodeTopology with "+what, reportTakes, func() bool { return done(n.api.topology) })
}

func TestPinningARunningPodAndLettingItGo(t *testing.T) {
	simulate(t, func(n *node) {
		n.start()
		s := n.runShapes()
		service := n.runPod(podSpec{name: "service", limits: "cpu=1 memory=256Mi"})
		n.mark(api.ClassBatch, s.bestEffort)
		n.mark(api.ClassPinned, service)
		n.awaitTopology("its pin", func(t api.NodeTopologyStatus) bool {
			return len(t.Pins) == 1 && t.Pins[0].UID == service.object.UID
		})
		shared := n.api.topology.Shared
		n.expectCPUs(n.api.topology.Pins[0].CPUs, service)
		n.expectCPUs(shared, s.guaranteed, s.burstable)
		n.expectCPUs("0-3", s.bestEffort)
		own := n.allowedCPUs(service)
		if others := n.allowedCPUs(s.burstable); own.Size() != 1 || others.Size() != 3 || own.IsSubsetOf(others) {
			n.Errorf("%v is pinned, and %v shared", own, others)
		}
		for _, dir := range service.levels() {
			n.expectFile(dir, "cpu.max", noLimit)
		}

		n.mark(api.ClassExclusive, service)
		n.expectCPUs(shared, s.bestEffort)
		n.mark("", service, s.bestEffort)
		n.expectRestored()
	})
}

func TestExclusivePodHasANUMANodeToItself(t *testing.T) {
	simulate(t, func(n *node) {
		n.showTwoSockets()
		n.configure("cpu: {pinning: {reservedCPUs: 0, wholeL3: true, bindMemory: true}}")
		n.start()
		s := n.runShapes()
		n.mark(api.ClassBatch, s.bestEffort)
		p := n.runPod(podSpec{
			name: "exclusive", class: api.ClassExclusive, limits: "cpu=4 memory=256Mi",
			edit: annotated(api.PinningKey, "wholeL3: false"),
		})
		n.expectEvent("exclusive", "Pinned", "to 4-7")
		n.expectFile(p.containerDir(), "cpu.max", noLimit)

		// No whole domain is left for this one, so it shares.
		greedy := n.runPod(podSpec{name: "greedy", class: api.ClassPinned, requests: "cpu=1"})
		n.expectEvent("greedy", "PinningRefused", "the most that is free in whole L3 domains is 0")
		others := append(s.all(), greedy, n.runPod(podSpec{name: "latecomer", class: api.ClassBatch}))
		n.each = func() {
			n.expectCPUs("4-7", p)
			n.expectFile(p.containerDir(), "cpuset.mems", "1")
			n.expectCPUs("0-3", others...)
		}
		n.mark("", greedy)

		// Chosen afresh, it would now be on the first node.
		n.reconfigure(bindMemory)
		n.kill()
		n.start()
		n.awaitTopology("the split", func(t api.NodeTopologyStatus) bool {
			split := t.Shared == "0-3" && t.NUMANodes[0].Free == "0-3" && t.NUMANodes[1].Free == ""
			return t.UpdateTime.After(n.agentSince) && split && t.Pins[0].MemoryNodes == "1"
		})

		n.each = func() {}
		n.delete(p)
		n.awaitTopology("no pin", func(t api.NodeTopologyStatus) bool { return t.Free == "0-7" && len(t.Pins) == 0 })
		n.expectCPUs("0-7", others...)
	})
}

func TestPinningThroughHotPlugAndResize(t *testing.T) {
	simulate(t, func(n *node) {
		n.showTwoSockets()
		n.start()
		other := n.runPod(podSpec{name: "other"})
		p := n.runPod(podSpec{name: "exclusive", class: api.ClassExclusive, limits: "cpu=2 memory=256Mi"})
		n.expectCPUs("0-1", p)
		n.expectCPUs("2-7", other)

		n.showOnline("0,2-7")
		n.awaitTopology("a core of one thread", func(t api.NodeTopologyStatus) bool { return t.Cores[0].CPUs == "0" })
		n.expectCPUs("2-3", p)
		n.expectCPUs("0,4-7", other)
		n.showOnline("0-7")
		n.run(2 * time.Second)
		n.expectCPUs("2-3", p)
		n.expectCPUs("0-1,4-7", other)

		n.resize(p, "", "cpu=4 memory=256Mi")
		n.run(resizeTakes + 2*time.Second)
		n.expectCPUs("0-3", p)
		n.expectFile(p.dir, "cpu.max", noLimit)
		n.mark("", p)
		n.expectQuota(p.dir, 4000)
		n.expectRestored()
	})
}
