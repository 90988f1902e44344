package inprocess

import (
	"reflect"
	"testing"
	"time"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
)

// These tests hold that CPU Suppress limits batch work only, for a reason, and leaves nothing behind.

// shapes is an unmarked pod of each Kubernetes QoS class.
type shapes struct{ guaranteed, burstable, bestEffort *pod }

func (s shapes) all() []*pod { return []*pod{s.guaranteed, s.burstable, s.bestEffort} }

func (n *node) runShapes() shapes {
	s := shapes{
		guaranteed: n.create(podSpec{name: "guaranteed", limits: "cpu=200m memory=64Mi"}),
		burstable:  n.create(podSpec{name: "burstable", requests: "cpu=600m"}),
		bestEffort: n.create(podSpec{name: "best-effort"}),
	}
	n.run(time.Second)
	return s
}

// expectConfined is for shapes that are batch work, under a fixedBudget by cpuset.
func (n *node) expectConfined(s shapes) {
	n.Helper()
	for _, dir := range []string{s.guaranteed.dir, s.burstable.dir} {
		n.expectFile(dir, "cpu.weight", "1")
	}
	n.expectHeld(s.all()...)
	if cpus := n.kernel.cpus(s.burstable); cpus.Size() != 1 {
		n.Errorf("batch work may run on CPUs %v", cpus)
	}
}

func TestOwnThrottlingIsNotInterference(t *testing.T) {
	simulate(t, func(n *node) {
		n.configure("cpu: {suppress: {method: quota}}")
		n.start()
		s := n.runShapes()
		// Batch work crowds the node first, so it would be blamed for any waiting.
		s.bestEffort.wantsCPU = 3500
		n.mark(api.ClassBatch, s.bestEffort)
		s.guaranteed.wantsCPU = 1000
		n.run(10 * time.Second)
		n.expectFree(s.bestEffort)
		n.expectNoRecord(nil, plan.ActionSet, `"measured":"waited`)

		n.awaitNextReport()
		use := n.api.report.Pods[s.guaranteed.object.UID]
		if use.ThrottledPercent == nil || *use.ThrottledPercent <= 50 {
			n.Errorf("the pod is not reported as throttled: %+v", use)
		}
	})
}

func TestCeilingIsSharedByWeightAndDemand(t *testing.T) {
	simulate(t, func(n *node) {
		n.configure(fixedBudget(api.MethodQuota))
		n.start()
		s := n.runShapes()
		heavy := s.burstable
		light := s.guaranteed
		heavy.wantsCPU = 1000
		light.wantsCPU = 1000
		n.mark(api.ClassBatch, heavy, light)
		n.expectHeld(heavy, light)
		n.expectUse(heavy, 140, 160)
		n.expectUse(light, 40, 60)

		heavy.wantsCPU = 0
		n.run(3 * time.Second)
		n.expectUse(light, 170, 200)
	})
}

func TestCeilingByCPUSet(t *testing.T) {
	simulate(t, func(n *node) {
		n.configure("cpu: {suppress: {thresholdPercent: 50, minPercent: 50, method: cpuset}}")
		n.start()
		p := n.runPod(podSpec{name: "job", class: api.ClassBatch, wantsCPU: 3000})
		n.expectUse(p, 2000, 2000)
		if cpus := n.kernel.cpus(p); cpus.Size() != 2 {
			n.Errorf("batch work may run on CPUs %v", cpus)
		}
		n.expectFile(p.dir, "cpu.max", noLimit)

		n.reconfigure("cpu: {suppress: {enabled: false}}")
		n.expectFile(p.dir, "cpuset.cpus", "")
		n.expectFree(p)
	})
}

func TestOffMeansRestored(t *testing.T) {
	simulate(t, func(n *node) {
		n.configure(fixedBudget(api.MethodCPUSet))
		n.start()
		s := n.runShapes()
		for _, p := range s.all() {
			p.wantsCPU = 1000
		}
		n.mark(api.ClassBatch, s.all()...)
		n.expectConfined(s)
		n.expectFile(burstableDir, "cpu.weight", "1")
		n.mark("", s.all()...)
		n.expectRestored()
		n.expectFree(s.burstable)

		n.mark(api.ClassBatch, s.all()...)
		n.expectConfined(s)
		n.reconfigure("mode: observe\n" + fixedBudget(api.MethodCPUSet))
		n.expectRestored()
		n.expectRecord(s.burstable, plan.ActionObserve, "the node's CPU use has a ceiling")
		n.awaitState(api.FeatureCPUSuppress, api.StateObserving, "batch work is limited to")
		n.expectFree(s.burstable)
	})
}

func TestKillLosesNothing(t *testing.T) {
	simulate(t, func(n *node) {
		n.configure(fixedBudget(api.MethodCPUSet))
		n.start()
		s := n.runShapes()
		n.runIdle(2 * time.Minute)
		s.burstable.wantsCPU = 1000
		n.mark(api.ClassBatch, s.all()...)

		// From here on, only the state folder knows the configuration in force.
		n.reconfigure("cpu: {suppress: {treshold: 65}}")
		before := n.api.report
		if before.Config.Error == "" {
			n.Fatalf("no error is reported: %+v", before.Config)
		}
		records := n.records()
		n.each = func() { n.expectConfined(s) }
		n.kill()
		n.run(time.Second)
		n.start()
		n.each = func() {}

		after := n.api.report
		if !after.UpdateTime.After(n.agentSince) || after.Config != before.Config {
			n.Errorf("at %v, the configuration went from %+v to %+v", after.UpdateTime, before.Config, after.Config)
		}
		day := func(s api.NodeMetricStatus) int32 { return s.Node.Windows[2].Samples }
		if day(before) == 0 || day(after) < day(before) {
			n.Errorf("the history went from %d samples to %d", day(before), day(after))
		}
		if now := n.records(); len(now) < len(records) || !reflect.DeepEqual(now[:len(records)], records) {
			n.Error("decision records were lost")
		}
		n.expectNoRecord(nil, plan.ActionRelease, `"policy":"CPUSuppress"`)

		n.reconfigure("mode: observe")
		n.expectRestored()
	})
}

func TestUnmarkedBestEffortIsNeverBatch(t *testing.T) {
	simulate(t, func(n *node) {
		n.configure(fixedBudget(api.MethodAuto))
		n.start()
		s := n.runShapes()
		unmarked := n.runPod(podSpec{name: "unmarked", wantsCPU: 1000})
		s.bestEffort.wantsCPU = 1000
		n.mark(api.ClassBatch, s.bestEffort)
		n.expectHeld(s.bestEffort)
		n.expectFree(unmarked)
		n.awaitClass(unmarked, api.ClassNone)
		n.awaitClass(s.bestEffort, api.ClassBatch)
		n.expectRestored(s.bestEffort)
	})
}
