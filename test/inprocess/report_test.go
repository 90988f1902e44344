package inprocess

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/headroom-dev/headroom/api"
)

// These tests hold that the NodeMetric exists, and that its figures are right.

func (n *node) ownedByTheNode(resource string) bool {
	owners := n.api.owners[resource]
	return len(owners) == 1 && owners[0].UID == n.api.node.UID
}

func TestNodeMetric(t *testing.T) {
	simulate(t, func(n *node) {
		n.start()
		// A static pod's cgroup is not named after the UID that the API shows.
		static := n.runPod(podSpec{
			name: "static", requests: "cpu=100m", limits: "cpu=300m", wantsCPU: 1000, wantsMemory: 500 * mi,
			edit: annotated(corev1.MirrorPodAnnotationKey, "0123456789abcdef0123456789abcdef"),
		})
		n.each = func() { n.kernel.cpuUsed += tick / 10 }
		n.run(20 * time.Second)
		n.api.change(func() { delete(n.api.owners, "nodemetrics") })
		n.awaitNextReport()
		if !n.ownedByTheNode("nodemetrics") {
			n.Errorf("its owners are %+v", n.api.owners)
		}

		report := n.api.report
		use := report.Pods[static.object.UID]
		if use.CPU == nil || use.CPU.MilliValue() != 300 || use.CPUPressurePercent == nil {
			n.Errorf("the static pod is reported as %+v", use)
		}
		columns := api.Summary{
			CPU: "400m", CPUPercent: "10%", Memory: "1500Mi", MemoryPercent: "15%", BatchCPU: "0m",
			Lent: report.Summary.Lent, Status: "Enforcing",
		}
		if report.Summary != columns {
			n.Errorf("kubectl would print %+v", report.Summary)
		}
		if windows := report.Node.Windows; len(windows) != 3 || len(windows[0].CPU.Histogram) != 10 {
			n.Errorf("its windows are %+v", windows)
		}
		if report.System.CPU.MilliValue() != 100 || !report.Capacity.CPU.Equal(*n.api.node.Status.Capacity.Cpu()) {
			n.Errorf("the system uses %v, of a capacity of %v", report.System.CPU, report.Capacity.CPU)
		}
		for _, name := range []api.FeatureName{
			api.FeatureMetrics, api.FeatureCPUQoS, api.FeatureCPUSuppress, api.FeatureStorage,
		} {
			n.awaitState(name, api.StateActive, "")
		}
	})
}

func TestTheTermsOfTheLendingSumAddUp(t *testing.T) {
	simulate(t, func(n *node) {
		n.api.node.Status.Allocatable = resourceList("cpu=3800m memory=8500Mi")
		n.create(podSpec{name: "service", requests: "cpu=700m memory=900Mi", wantsCPU: 333, wantsMemory: 411 * mi})
		n.start()
		n.awaitOffer()
		n.await("a sum", reportTakes, func() bool { return n.api.report.Lending != nil })
		for _, sum := range []api.LendingSum{n.api.report.Lending.CPU, n.api.report.Lending.Memory} {
			left := sum.Capacity.DeepCopy()
			for _, term := range []resource.Quantity{
				sum.Margin, sum.Predicted, sum.UnusedRequests, sum.UnusedReserved, sum.Lendable,
			} {
				left.Sub(term)
			}
			if !left.IsZero() || sum.Predicted.IsZero() || sum.UnusedRequests.IsZero() || sum.Lendable.IsZero() {
				n.Errorf("the terms do not add up: %+v", sum)
			}
		}
	})
}

func TestHugePagesAreNotUse(t *testing.T) {
	simulate(t, func(n *node) {
		// Counted as use, the huge pages would take the node over its threshold.
		n.kernel.hugePages = 6000 * mi
		n.kernel.system = 3000 * mi
		n.api.node.Status.Allocatable[corev1.ResourceMemory] = resource.MustParse("4000Mi")
		n.lendGenerously(unthrottled)
		p := n.runPod(podSpec{name: "job", class: api.ClassBatch, wantsMemory: 400 * mi})
		n.run(reportTakes)
		if capacity := n.api.report.Lending.Memory.Capacity; capacity.Value() != int64(4000*mi) {
			n.Errorf("the sum starts from %v", &capacity)
		}
		n.awaitState(api.FeatureEviction, api.StateActive, "nothing calls for an eviction")
		n.expectUndisturbed(p)
	})
}

func TestExplainGivesTheStateOfTailLatency(t *testing.T) {
	simulate(t, func(n *node) {
		u := n.addUser()
		n.start()
		n.runPod(burstingService())
		f := n.feature(api.FeatureTailLatency)
		if f.Reason == "" {
			n.Fatalf("it is reported as %+v", f)
		}
		u.says("headroom explain pod service", "TailLatency is "+string(f.State)+": "+f.Reason)
	})
}
