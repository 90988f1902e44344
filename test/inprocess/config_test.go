package inprocess

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/koordinator"
)

// These tests hold that the agent follows the configuration and the pods' classes, and says what it cannot use.

func TestBadConfigKeepsTheLastGoodOne(t *testing.T) {
	simulate(t, func(n *node) {
		n.configure(fixedBudget(api.MethodQuota))
		n.start()
		p := n.runPod(podSpec{name: "job", class: api.ClassBatch, wantsCPU: 1000})

		n.reconfigure("mode: observe\ncpu:\n  suppress:\n    tresholdPercent: 65\n")
		const complaint = "line 4: cpu.suppress.tresholdPercent: unknown key (did you mean thresholdPercent?)"
		n.expectEvent(api.ConfigMapName, "InvalidConfig", complaint)
		n.awaitStatus("Enforcing,BadConfig")
		if !strings.Contains(n.api.report.Config.Error, complaint) {
			n.Errorf("it reports %+v", n.api.report.Config)
		}
		n.expectHeld(p)
	})
}

func TestNodePoolFollowsTheNodesLabels(t *testing.T) {
	simulate(t, func(n *node) {
		n.configure("nodes: [{name: canary, selector: {matchLabels: {pool: canary}}, mode: observe}]")
		n.start()
		p := n.runPod(podSpec{name: "job", class: api.ClassBatch, requests: "cpu=600m"})
		n.expectFile(p.dir, "cpu.weight", "1")

		n.updateNode(func(object *corev1.Node) { object.Labels = map[string]string{"pool": "canary"} })
		n.run(2 * time.Second)
		n.expectRestored()
		if config := n.api.report.Config; config.Pool != "canary" || config.Mode != api.ModeObserve {
			n.Errorf("it reports %+v", config)
		}
	})
}

func TestNamespaceDefaultAndEvents(t *testing.T) {
	simulate(t, func(n *node) {
		label := func(labels map[string]string) {
			namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "jobs", Labels: labels}}
			n.api.change(func() { n.api.put("namespaces", namespace) })
		}
		label(nil)
		n.configure("mode: observe")
		n.start()
		plain := n.runPod(podSpec{name: "plain", namespace: "jobs", requests: "cpu=80m"})
		misspelt := n.runPod(podSpec{name: "misspelt", namespace: "jobs", requests: "cpu=80m", class: "latancy"})
		n.expectEvent("misspelt", "InvalidAnnotation",
			`"latancy" is not one of exclusive, pinned, realtime, latency, none, batch (did you mean latency?)`)

		label(map[string]string{api.ClassKey: "batch"})
		n.run(2 * time.Second)
		n.expectEvent("plain", "WouldLimit", "batch work yields the CPU")
		n.reconfigure("")
		n.expectFile(plain.dir, "cpu.weight", "1")
		n.expectEvent("plain", "Limited", "CPU weight lowered from that of a request of about 90m to the lowest")
		n.expectKubeletValues(misspelt)

		n.mark(api.ClassNone, plain)
		n.expectEvent("plain", "Released", "it is no longer needed")
	})
}

func TestClassesCanBeKeptToNamespaces(t *testing.T) {
	simulate(t, func(n *node) {
		u := n.addUser()
		n.configure(`classes: {latency: {namespaces: ["prod-*"]}}`)
		n.start()
		p := n.runPod(burstingService())
		n.expectEvent(p.name, "InvalidAnnotation",
			"the namespace default is not in the configuration's classes.latency.namespaces; the pod's class is none")
		n.awaitClass(p, api.ClassNone)
		u.says("headroom top pods service", "service none")
		n.expectKubeletValues(p)

		n.reconfigure(`classes: {latency: {namespaces: ["prod-*", "def*"]}}`)
		n.await("a burst", 10*time.Second, func() bool { return n.kernel.cpuLimit(p) == 600 })
	})
}

func (n *node) configText(values []api.ConfigValue) string {
	config := map[string]any{}
	for _, v := range values {
		var value any
		n.must(json.Unmarshal([]byte(v.JSON), &value))
		n.must(unstructured.SetNestedField(config, value, strings.Split(v.Key, ".")...))
	}
	text, err := json.Marshal(config)
	n.must(err)
	return string(text)
}

func TestKoordinatorWorkloadsRunUnchanged(t *testing.T) {
	const burstKey = "koordinator.sh/cpuBurst"
	simulate(t, func(n *node) {
		imported, err := koordinator.Import(map[string]string{
			"resource-threshold-config": `{"clusterStrategy": {"enable": true, "cpuSuppressPolicy": "cfsQuota",
				"cpuSuppressThresholdPercent": 5, "cpuSuppressMinPercent": 5}}`,
			"cpu-burst-config": `{"clusterStrategy": {"sharePoolThresholdPercent": 100}}`,
		})
		n.must(err)
		n.configure(n.configText(imported.Values))
		n.start()
		job := n.runPod(podSpec{name: "job", wantsCPU: 2000, edit: func(p *corev1.Pod) {
			p.Labels = map[string]string{"koordinator.sh/qosClass": "BE"}
		}})
		service := n.runPod(podSpec{
			name: "service", requests: "cpu=50m", limits: "cpu=100m",
			edit: annotated(burstKey, `{"policy": "cfsQuotaBurstOnly", "cfsQuotaBurstPercent": 200}`),
		})
		n.expectHeld(job)
		n.expectQuota(service.containerDir(), 200)

		n.mark(api.ClassNone, job)
		n.expectFree(job)
		n.override(service, burstKey, "{policy: auto}")
		n.expectEvent("service", "InvalidAnnotation", burstKey+" is ignored")
	})
}
