package inprocess

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/headroom-dev/headroom/api"
)

// These tests hold that what the agent says is so, and is worth saying.

func TestAMemoryLimitWithNoUnitIsRefused(t *testing.T) {
	simulate(t, func(n *node) {
		n.lendGenerously("")
		p := n.runPod(podSpec{name: "job", limits: "batch-memory=64"})
		n.expectEvent("job", "LimitRefused", "counts bytes, so this limit is 64 bytes")
		n.expectFile(p.containerDir(), "memory.max", fmt.Sprint(int64(16*mi)))
	})
}

func TestALowerOrdinaryLimitIsNamed(t *testing.T) {
	simulate(t, func(n *node) {
		n.lendGenerously("")
		n.runPod(podSpec{name: "job", limits: "cpu=100m memory=128Mi batch-cpu=500 batch-memory=384Mi"})
		n.expectEvent("job", "LimitRefused", "memory limit of 128Mi, which a LimitRange may have added, holds it below")
		n.expectEvent("job", "LimitRefused", "cpu limit of 100m")
	})
}

func TestObserveModeClaimsNothingThatItDoesNotDo(t *testing.T) {
	simulate(t, func(n *node) {
		n.configure("mode: observe\nlending: {newPodAge: 0s}")
		n.start()
		n.runPod(podSpec{name: "service", class: api.ClassLatency, limits: "cpu=200m"})
		n.runIdle(time.Minute)
		n.await("a sum", 2*time.Minute, func() bool { return n.api.report.Lending != nil })
		n.awaitFeature(api.FeatureLending, "if enforced: the node lends")
		sum := n.api.report.Lending.Memory
		if sum.Lendable.IsZero() || !sum.Offered.IsZero() || n.api.offered().Memory > 0 {
			n.Errorf("the Node offers %+v, and the report has %+v", n.api.offered(), sum)
		}

		n.runPod(podSpec{name: "job", class: api.ClassBatch, wantsMemory: 300 * mi})
		n.kernel.system = 8900 * mi
		n.run(10 * time.Second)
		n.expectEvent("job", "WouldEvict", "")
		n.awaitFeature(api.FeatureEviction, "pods that would be evicted, or are ending: 1")

		n.kernel.system = 1000 * mi
		n.configure("")
		n.run(3 * time.Second)
		n.expectEvent("service", "Raised", "saved CPU credit")
	})
}

func TestAnUneventfulBatchPodGetsAtMostTwoEvents(t *testing.T) {
	simulate(t, func(n *node) {
		n.lendGenerously("")
		n.runPod(podSpec{name: "exclusive", class: api.ClassExclusive, requests: "cpu=1"})
		for _, w := range []podSpec{
			{name: "lent", limits: "batch-cpu=500 batch-memory=100Mi"},
			{name: "both", requests: "cpu=100m memory=10Mi", limits: "batch-cpu=500 batch-memory=100Mi", crun: true},
			{name: "guaranteed", class: api.ClassBatch, limits: "cpu=500m memory=100Mi"},
		} {
			w.wantsCPU = 400
			w.wantsMemory = 50 * mi
			w.exitTakes = 2 * time.Second
			p := n.runPod(w)
			n.run(20 * time.Second)
			n.delete(p)
			n.run(20 * time.Second)
			if events := n.events(w.name); len(events) == 0 || len(events) > 2 {
				n.Errorf("%s has %d Events: %q", w.name, len(events), events)
			}
		}
	})
}

func TestUsersTextCannotSteerATerminal(t *testing.T) {
	simulate(t, func(n *node) {
		n.start()
		n.configure(`"\e[2J\u202e": 1`)
		n.runPod(podSpec{name: "job", class: api.ClassBatch, edit: func(p *corev1.Pod) {
			p.Annotations[api.LimitsKey] = `disks: [{volume: "\e[2J\u202e", readIOPS: 10}]`
			p.Annotations[api.EvictionKey] = `{"\e[2J\u202e": 1}`
		}})
		n.awaitFeature(api.FeatureDiskLimits, `\x1b[2J\u202e`)
		n.expectEvent("job", "InvalidAnnotation", `\x1b[2J\u202e`)
		n.expectEvent("job", "LimitRefused", `\x1b[2J\u202e`)
		report, err := json.Marshal(n.api.report)
		n.must(err)
		all := fmt.Sprint(string(report), n.api.report.Config.Error, n.api.events, n.records())
		if strings.ContainsAny(all, "\x1b\u202e") {
			n.Errorf("it is in %q", all)
		}
	})
}
