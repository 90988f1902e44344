package inprocess

import (
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/headroom-dev/headroom/api"
)

func annotated(key, value string) func(*corev1.Pod) {
	return func(p *corev1.Pod) { p.Annotations[key] = value }
}

func TestAnOverrideGivesNoMoreThanTheNodesSettings(t *testing.T) {
	for key, value := range map[string]string{
		api.CPUBurstKey:           "{ceilingPercent: 1000, credit: 1h, startCredit: 1h}",
		"koordinator.sh/cpuBurst": `{"policy": "cfsQuotaBurstOnly", "cfsQuotaBurstPercent": 1000}`,
	} {
		t.Run(key, func(t *testing.T) {
			simulate(t, func(n *node) {
				n.start()
				plain := n.runPod(podSpec{name: "plain", class: api.ClassLatency, limits: "cpu=50m"})
				greedy := n.runPod(podSpec{
					name: "greedy", class: api.ClassLatency, limits: "cpu=50m", edit: annotated(key, value),
				})
				for _, p := range []*pod{plain, greedy} {
					n.expectFile(p.containerDir(), "cpu.max", "15000 100000")
				}
				n.expectEvent("greedy", "OverrideCapped", "cpu.burst.ceilingPercent is 300%, not 1000%")
				isCapped := func(event string) bool { return strings.HasPrefix(event, "OverrideCapped") }
				if slices.ContainsFunc(n.events("plain"), isCapped) {
					n.Errorf("the Events are %q", n.events("plain"))
				}

				n.configure("cpu: {burst: {ceilingPercent: 500}}")
				n.run(3 * time.Second)
				n.expectFile(greedy.containerDir(), "cpu.max", "25000 100000")
				n.expectEvent("greedy", "OverrideCapped", "is 500%, not 1000%")
			})
		})
	}
}

func TestABatchPodCannotOptOutOfWhatProtectsOthers(t *testing.T) {
	simulate(t, func(n *node) {
		n.configure("classes: {none: {namespaces: [default]}}")
		n.start()
		p := n.runPod(podSpec{name: "job", namespace: "jobs", wantsMemory: 1000 * mi, edit: func(p *corev1.Pod) {
			p.Annotations[api.MemoryQoSKey] = "off"
			p.Annotations[api.EvictionKey] = "off"
		}})
		if n.kernel.read(p.dir, "memory.high") == "max" {
			n.Error("it is not throttled")
		}
		n.expectEvent("job", "OverrideCapped", "memory.qos.enabled is true, not false")
		n.kernel.system = 8100 * mi
		n.run(10 * time.Second)
		n.expectEvicted("job")
	})
}

func TestTheLastGoodOverrideOutlastsARestart(t *testing.T) {
	simulate(t, func(n *node) {
		n.configure(unthrottled)
		n.start()
		p := n.runPod(podSpec{
			name: "job", class: api.ClassBatch, wantsMemory: 1000 * mi, edit: annotated(api.EvictionKey, "off"),
		})
		n.annotate(p, api.EvictionKey, "of")
		for range 2 {
			n.run(3 * time.Second)
			n.stop()
			n.start()
		}
		n.kernel.system = 8100 * mi
		n.run(10 * time.Second)
		n.expectEvicted()
	})
}
