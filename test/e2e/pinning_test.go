package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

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

func TestExclusivePodHasANUMANodeToItself(t *testing.T) {
	on(t, "guest", func(e *env) {
		e.configure("cpu: {suppress: {enabled: false}, pinning: {reservedCPUs: 0, wholeL3: true}}")
		e.awaitFeature(api.FeatureNRI, api.StateActive, "")
		e.mark(e.bestEffort)
		manifest := cluster.Workload{
			Name:    "exclusive",
			Class:   api.ClassExclusive,
			Request: "4",
			Limit:   "4",
			Args:    []string{ownSets},
		}.Manifest(e.node)
		manifest.Annotations[api.PinningKey] = "wholeL3: false"
		pod := e.start(manifest)
		if printed := e.awaitLog(pod.Name, "main"); printed != "4-7\n1\nmax 100000" {
			e.Errorf("it started with %q", printed)
		}
		e.awaitEvent(pod.Name, "Pinned", "to 4-7")
		others := append(e.shapes(), e.service, e.proxy)
		e.awaitCPUs(e.set("0-3"), others...)

		// No whole domain is left for this one, so it shares.
		greedy := cluster.Workload{
			Name:    "greedy",
			Class:   api.ClassPinned,
			Request: "1",
			Args:    []string{ownSets},
		}.Manifest(e.node)
		latecomer := cluster.Workload{Name: "latecomer", Class: api.ClassBatch, Args: []string{ownSets}}
		late := e.startAll(greedy, latecomer.Manifest(e.node))
		for _, p := range late {
			if printed := e.awaitLog(p.Name, "main"); !strings.HasPrefix(printed, "0-3\n") {
				e.Errorf("%s started with %q", p.Name, printed)
			}
		}
		e.awaitEvent(greedy.Name, "PinningRefused", "the most that is free in whole L3 domains is 0")
		e.annotate("", late[0])

		// Chosen afresh, it would now be on the first node.
		e.configure(unsuppressed)
		stop := e.watchGaps(
			e.node.File(e.container(pod, "main"), "cpuset.cpus.effective"),
			e.node.File(e.proxy.Cgroup, "cpuset.cpus.effective"),
		)
		e.signal(new(e.agent()), "KILL")
		e.restarts++
		e.await(func() error { return e.node.AgentRestarts(e.ctx, e.restarts) })
		e.restart("containerd")
		e.restart("kubelet")
		e.sh("systemctl daemon-reload")
		e.configure(unsuppressed + " # after the restarts")
		e.awaitFeature(api.FeatureNRI, api.StateActive, "")
		if gap := stop(); gap != 0 {
			e.Errorf("a set lapsed for %v", gap)
		}
		e.awaitCPUs(e.set("4-7"), pod)
		e.awaitTopology(func(s api.NodeTopologyStatus) error {
			split := s.Shared == "0-3" && s.NUMANodes[1].Free == "" && s.NUMANodes[0].Free == "0-3"
			return unless(split && s.Pins[0].MemoryNodes == "1", "the report is %+v", s)
		})

		e.must(pod.Delete(e.ctx))
		e.awaitCPUs(e.set("0-7"), append(others, late...)...)
		e.awaitTopology(func(s api.NodeTopologyStatus) error {
			return unless(s.Free == "0-7" && len(s.Pins) == 0, "the report is %+v", s)
		})
	})
}

func TestPinningARunningPodAndLettingItGo(t *testing.T) {
	onHostUnlessLong(t, func(e *env) {
		e.configure(unsuppressed)
		machine := e.awaitTopology(func(api.NodeTopologyStatus) error { return nil })
		if len(machine.Cores) < 2 {
			e.Skip("this machine has one core")
		}
		all := e.set(machine.Shared)
		stock := e.cpuFiles()
		e.mark(e.bestEffort)
		e.markAs("pinned", e.service)
		own, shared := e.awaitPin(e.service)
		e.awaitCPUs(own, e.service)
		e.awaitCPUs(shared, e.proxy, e.guaranteed)
		e.awaitCPUs(all, e.bestEffort)
		e.awaitFile(e.node.QuotaFile(e.service.Cgroup), e.noQuota())
		e.awaitFile(e.node.QuotaFile(e.container(e.service, "main")), e.noQuota())
		if !own.Intersection(shared).IsEmpty() {
			e.Errorf("%v is pinned, and %v shared", own, shared)
		}

		e.annotate("exclusive", e.service)
		e.awaitCPUs(shared, e.bestEffort)
		e.annotate("", e.service, e.bestEffort)
		e.awaitCPUs(all, e.service, e.proxy, e.bestEffort)
		e.awaitFiles(stock)
	})
}

func TestPinningWithoutNRIThroughHotPlugAndResize(t *testing.T) {
	on(t, "guest", func(e *env) {
		e.configure("")
		e.disableNRI()
		pod := e.start(cluster.Workload{
			Name:    "unaided",
			Class:   api.ClassExclusive,
			Request: "2",
			Limit:   "2",
			Args:    []string{"-spin=0"},
		}.Manifest(e.node))
		e.awaitCPUs(e.set("0-1"), pod)
		e.awaitCPUs(e.set("2-7"), e.proxy)

		plug := func(online int) { e.sh("echo %d >/sys/devices/system/cpu/cpu1/online", online) }
		e.Cleanup(func() { plug(1) })
		plug(0)
		e.awaitCPUs(e.set("2-3"), pod)
		e.awaitCPUs(e.set("0,4-7"), e.proxy)
		e.awaitTopology(func(s api.NodeTopologyStatus) error {
			return unless(s.Cores[0].CPUs == "0", "the cores are %+v", s.Cores)
		})
		plug(1)
		e.awaitCPUs(e.set("0-1,4-7"), e.proxy)

		const resize = `{"spec":{"containers":[{"name":"main",` +
			`"resources":{"requests":{"cpu":"4"},"limits":{"cpu":"4"}}}]}}`
		e.must(e.cluster.Patch(e.ctx, cluster.PodPath(pod.Pod)+"/resize", resize))
		e.awaitCPUs(e.set("0-3"), pod)
		e.awaitFile(e.node.QuotaFile(pod.Cgroup), e.noQuota())
		e.annotate("", pod)
		e.awaitQuota(pod, 4000)
		e.awaitCPUs(e.set("0-7"), append(e.shapes(), e.service, e.proxy, pod)...)
	})
}

func TestGuestTopologyMatchesItsFlags(t *testing.T) {
	on(t, "guest", func(e *env) {
		e.configure("topology: {nodeResourceTopology: true}")
		s := e.awaitTopology(func(s api.NodeTopologyStatus) error {
			return unless(s.Summary == "2 sockets, 2 NUMA nodes, 2 L3 domains, 4 cores, 8 CPUs",
				"the guest has %s", s.Summary)
		})
		for i, core := range s.Cores {
			half := int32(i / 2)
			if core.CPUs != fmt.Sprint(2*i, "-", 2*i+1) || core.Socket != half || core.NUMANode != half ||
				*core.L3 != s.L3Domains[half].ID {
				e.Errorf("core %d is %+v", i, core)
			}
		}
		node := s.NUMANodes[1]
		size := node.Memory.Value()
		if fmt.Sprint(node.Distances) != "[20 10]" || size < 1900*mib || size > 2048*mib {
			e.Errorf("the second node is %+v", node)
		}
		if len(s.NICs) != 1 || s.NICs[0].Name != "eth0" || s.NICs[0].Address == "" {
			e.Errorf("the NICs are %+v", s.NICs)
		}

		e.awaitFeature(api.FeatureTopology, api.StateFailing, "is its CRD installed")
		module, err := cluster.Run(e.ctx, "go", "-C", e.cluster.Source, "list", "-m", "-e", "-f", "{{.Dir}}",
			"github.com/k8stopologyawareschedwg/noderesourcetopology-api")
		e.must(err)
		e.kubectl("apply", "-f", module+"/manifests/crd.yaml")
		zones := func(want string) {
			e.Helper()
			e.await(func() error {
				got, err := cluster.Run(e.ctx,
					"kubectl", "get", "noderesourcetopologies", "guest", "--ignore-not-found",
					"-o", "jsonpath={.zones[*].name} {.zones[*].resources[0].available} {.zones[0].costs[*].value}")
				return unless(err == nil && got == want, "the zones are %q (%v)", got, err)
			})
		}
		zones("node-0 node-1 4 4 10 20")
		e.configure("")
		zones("")
	})
}
