package e2e

import (
	"fmt"
	"slices"
	"strings"

	"github.com/headroom-dev/headroom/internal/borrow"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/test/fleet"
)

// Above 100 nodes the scheduler looks at a sample, which would mostly miss the one reserved node.
func poolsFillAndEmptyInOrder(j job) {
	j = j.on(300, 4)
	j.must(fleet.Each(j.f.Nodes[3:], func(node string) error {
		return j.f.Label(j.ctx, node, map[string]string{"pool": "spot"})
	}))
	j.label("pool", "reserved", "on-demand", "other")
	// The first pool is also the busiest.
	j.report(j.f, 60, 40)
	pools := func(want string) { j.shows("resourcepolicy/render", ".status.pods", want) }
	j.example("pools")
	pools("[3,0,0]")
	j.scale("render", 9)
	pools("[4,2,3]")
	j.ready("render")
	j.await(func() error {
		const output = `--output=jsonpath={.items[*].metadata.annotations.controller\.kubernetes\.io/pod-deletion-cost}`
		costs := strings.Fields(j.k("get", "pods", output))
		return unless(len(costs) == 9, "the costs are %v", costs)
	})
	j.shows("deployment/render", ".status.readyReplicas", "9")
	j.scale("render", 5)
	pools("[4,1,0]")
	j.scale("render", 3)
	pools("[3,0,0]")

	j.k("patch", "resourcepolicy/render", "--type=json", "--patch", `[{"op":"remove","path":"/spec/units/2"}]`)
	pools("[3,0]")
	j.scale("render", 7)
	j.stands("render", 6, 1, "1 node(s) were in the pool on-demand, which has its 2 pods")

	j.k("delete", "resourcepolicy/render")
	j.bound("render", 7)
	j.await(func() error {
		left := j.k("get", "pods", "--output=jsonpath={.items[*].metadata.annotations}")
		return unless(left == "", "the pods keep %s", left)
	})
}

func gangInPools(j job) {
	j = j.on(2, 8)
	j.label("pool", "first", "second")
	j.apply(`---
{apiVersion: scheduling.alibabacloud.com/v1alpha1, kind: ResourcePolicy, metadata: {name: all},
 spec: {units: [{nodeSelector: {pool: first}, max: 3}, {nodeSelector: {pool: second}, max: 2}]}}`)
	j.shows("resourcepolicy/all", ".status.pods", "[0,0]")
	j.create(j.pods("six", 6, 1, gangOf("six", 6)...), j.pods("four", 4, 1, gangOf("four", 4)...))
	j.spread("four", "3 1")
	j.stands("six", 0, 6, "were in the pool pool=second")
}

func dependenciesGoFirst(j job) {
	j = j.on(1, 4)
	j.example("dependencies")
	j.bound("db", 1)
	j.stands("migrate", 0, 1, "waits for deployment/db")
	j.ready("db")
	j.bound("migrate", 1)
	j.await(func() error {
		reasons := fmt.Sprint(j.refusals("shop"))
		return unless(strings.Contains(reasons, "waits for job/migrate (it has not completed)"),
			"the shop says %s", reasons)
	})
	j.succeed(j.named("migrate"))
	j.bound("shop", 1)

	for name, after := range map[string]string{"a": "b", "b": "c", "c": "a"} {
		pod := j.pods(name, 1, 0.1, "headroom.dev/after=deployment/"+after)[0]
		pod.Name = name
		j.must(j.f.Deploy(j.ctx, pod, 1))
	}
	j.stands("a", 0, 1, "a cycle: deployment/b -> deployment/c -> deployment/a -> deployment/b")
	j.stands("c", 0, 1, "a cycle: deployment/a -> deployment/b -> deployment/c -> deployment/a")
}

func disk(free string, busy int32) []api.DiskUse {
	return []api.DiskUse{{
		Device:      "/dev/vda",
		Mounts:      []string{"/"},
		Kubelet:     true,
		Size:        resource.MustParse("100Gi"),
		Free:        resource.MustParse(free),
		BusyPercent: &busy,
	}}
}

// Each node takes two pods, and the nearer it is to the first, the higher its load.
func podsGoToTheirData(j job) {
	j = j.on(5, 2)
	j.label(zoneKey, "a", "a", "a", "a", "b")
	j.label(rackKey, "1", "1", "1", "2", "1")
	for i, percent := range []api.Percent{60, 90, 20, 10, 0} {
		load := fleet.Load{System: amount(percent.Of(j.f.Size.CPU), 100), Disks: disk("50Gi", 0)}
		j.reportLoad(j.f, j.f.Nodes[i], load)
	}
	j.k(append([]string{"cordon"}, j.f.Nodes[1:]...)...)
	j.example("locality")
	j.spread("store", "1 0 0 0 0")
	j.uncordon(j.f)
	j.ready("store")
	j.spread("reader", "1 0 2 0 0")
	j.scale("reader", 6)
	j.spread("reader", "1 2 2 1 0")
	j.scale("reader", 8)
	j.spread("reader", "1 2 2 2 1")
	j.scale("reader", 0)
	j.bound("reader", 0)

	j.Cleanup(func() { j.kubectl("delete", "persistentvolume", j.f.Name, "--wait=false") })
	j.apply(`---
{apiVersion: v1, kind: PersistentVolume, metadata: {name: %s},
 spec: {accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}, local: {path: /data},
 nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [
  {key: kubernetes.io/hostname, operator: In, values: [%s]}]}]}}}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: shard},
 spec: {volumeName: %[1]s, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`,
		j.f.Name, j.f.Nodes[1])
	j.shows("pvc/shard", ".status.phase", "Bound")
	claim := j.pods("claim", 1, 1, "headroom.dev/data={claims: [shard]}")
	lost := j.pods("lost", 1, 1, "headroom.dev/data={pods: [nobody]}")
	j.create(claim, lost)
	j.spread("claim", "0 1 0 0 0")
	j.bound("lost", 1)
	j.awaitEvent("lost-0", "DataNotFound", "the pod nobody")
}

// The node with the quiet disk and NIC has a little more CPU load.
func disksAndNetworkCount(j job) {
	j = j.on(3, 16)
	report := func(node int, cpu api.Millicores, free string, busy int32, traffic string) {
		nic := api.NICUse{Name: "eth0", Received: resource.MustParse(traffic), SpeedMbps: 1000}
		j.reportLoad(j.f, j.f.Nodes[node], fleet.Load{
			System:  amount(cpu, 100),
			Disks:   disk(free, busy),
			Network: []api.NICUse{nic},
		})
	}
	report(0, 1000, "80Gi", 95, "1M")
	report(1, 1000, "80Gi", 5, "120M")
	report(2, 1300, "70Gi", 5, "1M")
	// Once this is refused everywhere, the scheduler has the reports.
	const space = "headroom.dev/local-space="
	j.await(func() error {
		j.remove("mounted")
		j.create(j.pods("mounted", 1, 0.01, space+"/mnt/data=90Gi"))
		pods, err := j.f.Settle(j.ctx, 1)
		j.must(err)
		return unless(pods[0].Spec.NodeName == "", "the pod went to %s", pods[0].Spec.NodeName)
	})
	j.stands("mounted", 0, 1, "3 node(s) had under 90Gi of local space free at /mnt/data")
	j.create(j.pods("plain", 3, 0.01))
	j.spread("plain", "0 0 3")

	// No report shows what the new pods will write.
	j.create(j.pods("scratch", 3, 0.01, space+"75Gi"))
	j.spread("scratch", "1 1 0")
	j.stands("scratch", 2, 1, "3 node(s) had under 75Gi of local space free for the kubelet")
	report(2, 1300, "76Gi", 5, "1M")
	j.spread("scratch", "1 1 1")
}

func labelsFollowReports(j job) {
	j = j.on(3, 4)
	rules := "nodeLabels: [{name: rdt, field: rdt}, {name: nvlink, field: nvLinks}, " +
		"{name: hot, field: cpuPercent, above: 80, until: 60, for: 2s}]"
	configure := func(text string) {
		_, err := j.cluster.SetConfig(j.ctx, text)
		j.must(err)
	}
	configure(rules)
	labelled := func(name string, nodes ...string) {
		j.Helper()
		j.await(func() error {
			selector := "--selector=fleet=" + j.f.Name + "," + api.NodeLabelPrefix + name + "=true"
			names := j.kubectl("get", "nodes", selector, "--output=jsonpath={.items[*].metadata.name}")
			got := strings.Fields(names)
			return unless(slices.Equal(got, nodes), "%v are %s, not %v", got, name, nodes)
		})
	}
	for i, node := range j.f.Nodes {
		status := api.NodeTopologyStatus{
			Shared: "0",
			RDT:    i == 0,
			Hardware: api.Hardware{
				NUMANodes: []api.NUMANode{{CPUGroup: api.CPUGroup{CPUs: "0"}}},
				Cores:     []api.Core{{CPUs: "0"}},
			},
		}
		status.GPUs = []api.GPU{
			{Links: []api.GPULink{{}, {NVLinks: int32(i / 2)}}},
			{Links: []api.GPULink{{NVLinks: int32(i / 2)}, {}}},
		}
		j.must(j.f.Describe(j.ctx, node, status))
	}
	labelled("rdt", j.f.Nodes[0])
	labelled("nvlink", j.f.Nodes[2])

	// A pod of the cluster's own scheduler follows the label.
	pod := j.pods("follower", 1, 1)
	pod[0].Spec.SchedulerName, pod[0].Spec.NodeSelector[api.NodeLabelPrefix+"hot"] = corev1.DefaultSchedulerName, "true"
	j.create(pod)
	j.stands("follower", 0, 1, "didn't match")
	j.report(j.f, 70, 90, 10)
	j.spread("follower", "0 1 0")
	j.awaitEvent(j.f.Nodes[1], "LabelChanged", "set node.headroom.dev/hot: cpuPercent is 90")

	// Between the bounds, each node stays as it is. The third shows that the time has passed.
	j.report(j.f, 70, 70, 90)
	labelled("hot", j.f.Nodes[1], j.f.Nodes[2])
	j.report(j.f, 70, 50, 90)
	labelled("hot", j.f.Nodes[2])

	// A mistake leaves the rules in force.
	configure("nodeLabels: [{name: hot, field: cpu}]")
	j.awaitLogged(borrow.ControllerName, "nodeLabels[0].field")
	j.report(j.f, 90, 50, 90)
	labelled("hot", j.f.Nodes[0], j.f.Nodes[2])
	configure("")
	labelled("hot")
	labelled("rdt")
}
