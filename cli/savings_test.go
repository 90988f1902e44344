package cli

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/cli/remote"
	"github.com/headroom-dev/headroom/cli/savings"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics/health"
)

// pools builds a fleet of idle nodes with 10 CPUs each.
type pools struct {
	*testing.T
	*savings.Fleet
}

func newPools(t *testing.T) pools {
	return pools{t, &savings.Fleet{Histories: map[string]health.Summary{}, Namespaces: map[string]*corev1.Namespace{}}}
}

// add takes the YAML of the nodes' spec, and of each of their pods.
func (f pools) add(pool string, count int, spec string, pods ...string) {
	f.Helper()
	for i := range count {
		node := parsed[corev1.Node](f.T, fmt.Sprintf(`{spec: {%s},
			status: {allocatable: {cpu: 10, memory: 64Gi, pods: 110}},
			metadata: {name: %s-%d, labels: {eks.amazonaws.com/nodegroup: %[2]s, zone: z%[3]d}}}`, spec, pool, i))
		report := parsed[api.NodeMetricStatus](f.T, fmt.Sprintf(`{updateTime: %q,
			lending: {cpu: {capacity: 10, margin: 1, lendable: 9}, memory: {capacity: 64Gi}}}`,
			time.Now().Format(time.RFC3339)))
		f.Nodes = append(f.Nodes, remote.Node{Node: node, Report: report})
		for _, text := range pods {
			pod := parsed[corev1.Pod](f.T, text)
			pod.Spec.NodeName = node.Name
			f.Add(pod)
		}
	}
}

func (f pools) expect(wants ...string) savings.Estimate {
	f.Helper()
	e, err := savings.Of(f.Fleet, savings.Options{Prices: map[string]float64{"": 1}})
	if err != nil {
		f.Fatal(err)
	}
	var s screen
	drawSavings(&s, e, false)
	for _, want := range wants {
		if !strings.Contains(s.String(), want) {
			f.Errorf("it lacks %q:\n%s", want, s.String())
		}
	}
	return e
}

func servicePod(cpus int, spec string) string {
	return fmt.Sprintf(`{metadata: {namespace: shop,
		ownerReferences: [{kind: ReplicaSet, name: web, controller: true}]},
		spec: {containers: [{resources: {requests: {cpu: %d}}}], %s}}`, cpus, spec)
}

func buildPod(cpus int, spec string) string {
	return fmt.Sprintf(`{metadata: {namespace: ci},
		spec: {restartPolicy: Never, containers: [{resources: {requests: {cpu: %d}}}], %s}}`, cpus, spec)
}

func TestBatchWorkCrossesPoolsWhereItMay(t *testing.T) {
	const taint = "taints: [{key: dedicated, value: web, effect: NoSchedule}]"
	const tolerates = "tolerations: [{operator: Exists}]"
	for want, specs := range map[string][2]string{
		"would free 2 of 6 nodes, which cost 1,460": {"", ""},
		"would free 2 of 6":                         {taint, tolerates},
		"Another 2 could go, but for batch work's lack of a toleration for dedicated=web:NoSchedule": {taint, ""},
	} {
		f := newPools(t)
		f.add("web", 4, specs[0], servicePod(9, tolerates+", nodeSelector: {eks.amazonaws.com/nodegroup: web}"))
		f.add("ci", 2, "", buildPod(5, specs[1]), buildPod(5, specs[1]))
		f.expect(want)
	}
	f := newPools(t)
	f.add("web", 4, "", servicePod(9, ""))
	f.add("ci", 2, "", buildPod(10, ""))
	f.expect("because most batch work fits no offer")
}

func TestSavingsCountWhatTheAutoscalerWouldRemove(t *testing.T) {
	const threshold = "--scale-down-utilization-threshold"
	const volume = "volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]"
	for _, c := range []struct {
		flags      remote.Flags
		spec, want string
	}{
		{nil, "", "Another 3 could go, but for cluster-autoscaler's " + threshold + "=0.5."},
		{remote.Flags{threshold + "=0.95"}, "", "would free 3 of 10"},
		{
			remote.Flags{threshold, "0.95"}, "volumes: [{name: a, emptyDir: {}}]",
			"of cluster-autoscaler's --skip-nodes-with-local-storage",
		},
		{nil, "volumes: [{name: a, emptyDir: {}}]", "=0.5 and cluster-autoscaler's --skip-nodes-with-local-storage"},
		{remote.Flags{threshold + "=0.95"}, volume, "no node of this fleet, because the services'"},
		{
			remote.Flags{threshold + "=0.95"},
			"topologySpreadConstraints: [{topologyKey: zone, whenUnsatisfiable: DoNotSchedule}]",
			"no node of this fleet, because the services'",
		},
	} {
		f := newPools(t)
		f.HasClusterAutoscaler = true
		f.AutoscalerFlags = c.flags
		f.Volumes = map[string]*corev1.NodeSelector{"shop/data": {}}
		f.add("all", 10, "", servicePod(3, c.spec), servicePod(3, c.spec), buildPod(3, ""))
		f.expect(c.want)
	}
}

func TestSavingsGoByTheBusiestHour(t *testing.T) {
	f := newPools(t)
	f.add("web", 4, "", servicePod(10, ""))
	f.add("ci", 2, "")
	f.expect("because no batch work", "Tighter packing alone would free another 2")
	for _, n := range f.Nodes[4:] {
		night := health.Hour{Start: time.Now().Add(-9 * time.Hour)}
		night.Batch = map[string]health.Demand{"ci": {Pods: 2, Request: workload.Amount{CPU: 10_000}}}
		f.Histories[n.Name] = health.Summary{Hours: []health.Hour{night}}
	}
	if e := f.expect("would free 2 of 6", "in its busiest hour"); e.RemovableAnyway != 0 {
		t.Errorf("%d nodes could go anyway", e.RemovableAnyway)
	}
}

func TestANamespaceThatBorrowsIsNoneToStartWith(t *testing.T) {
	f := newPools(t)
	f.Namespaces["ci"] = new(corev1.Namespace)
	f.Namespaces["ci"].Labels = map[string]string{api.BorrowKey: "true"}
	f.add("all", 1, "", buildPod(1, ""))
	e := f.expect("because there is only one.", "As they are, the nodes could lend 9.0")
	if len(e.Namespaces) > 0 {
		t.Errorf("it advises %+v", e.Namespaces)
	}
}

func TestTopSaysWhyANodeOffersLessThanItCould(t *testing.T) {
	f := newPools(t)
	f.add("all", 1, "")
	f.Nodes[0].Report.Config.Mode = api.ModeObserve
	var s screen
	drawNodes(&s, []nodeUse{useOf(f.Nodes[0], time.Hour)}, false)
	if !strings.Contains(s.String(), "it could lend 9000m,0Mi, but its mode is observe") {
		t.Error(s.String())
	}
}
