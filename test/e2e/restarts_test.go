package e2e

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/cpuset"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/test/cluster"
)

// everything turns on what is off by default, and gives batch work limits that need no harm first.
const everything = statedLink + `
cpu: {burst: {busyPercent: 100, startCredit: 10m}}
lending: {newPodAge: 0s, memory: {rule: usage}}
gpu: {devicePlugin: true}
`

// busyNode has a pod for every feature. The cast's service is pinned, its Guaranteed pod bursts, and its
// Burstable pod is batch work that spins.
type busyNode struct {
	*env
	borrower    *cluster.Pod
	own, shared cpuset.CPUSet
}

// TestRestartsWithEveryFeatureOn restarts the agent in both ways, the runtime and the kubelet, and reloads systemd.
func TestRestartsWithEveryFeatureOn(t *testing.T) {
	onGuest(t, func(e *env) {
		stock := e.stockFiles()
		unshaped := e.shaping(e.burstable)
		n := newBusyNode(e)
		n.awaitEverything()
		weight := e.node.WeightFile(e.burstable.Cgroup)
		stopPins := e.watchGaps(n.cpuSet(e.container(e.service, "main")), n.cpuSet(e.proxy.Cgroup))

		e.step("the agent", func(e *env) {
			stop := e.watchGaps(weight, n.borrowersLimit())
			e.killAgent()
			e.upgradeAgent()
			n.awaitEverything()
			e.must(unless(stop() == 0, "a limit lapsed"))
			e.expectNoRelease(
				api.FeatureCPUSuppress, api.FeatureNetworkQoS, api.FeatureDiskLimits, api.FeatureCPUPinning)
		})
		e.step("other writers", limitsSurviveOtherWriters)
		if e.Failed() {
			return
		}

		tiered := e.tierMemory()
		e.disableNRI()
		e.restart("kubelet")
		kubelet := e.kubeletID()
		// A kubelet that has run a new pod has passed its start-up, where a refused write is fatal.
		spec := cluster.Workload{Name: "unaided", Class: api.ClassBatch, Request: "100m", Args: []string{"-spin=0"}}
		late := e.startAll(append(tiered, spec.Manifest(e.node))...)
		unaided := late[len(tiered)]
		e.awaitFile(e.node.WeightFile(unaided.Cgroup), e.lowestWeight())
		e.awaitShaped(unaided)
		n.awaitEverything()
		e.must(unless(e.kubeletID() == kubelet, "the kubelet exited after its restart"))
		e.must(unless(stopPins() == 0, "a pin lapsed"))
		e.expectUndisturbed(append(e.shapes(), e.service, e.proxy, n.borrower)...)
		if e.node.Guest() {
			// A new kubelet can hear of the loss only if the plugin has registered again.
			e.setGPUs("lost")
			e.awaitGPUs(3)
			e.awaitFeature(api.FeatureGPU, api.StateActive, "GPU-00000011 is unfit: GPU is lost")
			// Nothing from here on may wait for the driver.
			e.setGPUs("hang")
			e.jumpClock(func() { e.awaitHeld(e.burstable, n.borrower) })
		}
		if len(tiered) > 0 {
			e.step("the kubelet's own protection stands", func(e *env) {
				kubeletsOwnProtectionStands(e, late[0], late[1])
			})
		}

		e.configure("mode: observe")
		e.awaitFiles(stock)
		e.await(func() error { return unless(e.shaping(e.burstable) == unshaped, "%s", e.shaping(e.burstable)) })
		e.awaitFree(e.burstable)
		e.awaitFile(n.borrowersLimit(), fmt.Sprint(96*mib))
	})
}

func newBusyNode(e *env) busyNode {
	e.Helper()
	if e.node.Guest() {
		e.installGPUs()
		e.override(e.burstable, api.LimitsKey, "disks: [{device: /dev/vda, writeBytesPerSecond: 8Mi}]")
		e.Cleanup(func() { e.override(e.burstable, api.LimitsKey, "") })
	}
	e.farClient()
	e.configure(everything + fixed(api.MethodQuota))
	// Earlier tests have used up the CPU that could be lent.
	manifest := e.borrower("lasting", "-spin=0")
	delete(manifest.Spec.Containers[0].Resources.Limits, api.BatchCPU)
	e.createUntilAdmitted(manifest)
	n := busyNode{env: e, borrower: e.start(manifest)}
	e.markAs("pinned", e.service)
	e.markAs("latency", e.guaranteed)
	e.mark(e.burstable)
	e.spin(1, e.burstable)
	n.own, n.shared = e.awaitPin(e.service)
	e.must(unless(n.own.Intersection(n.shared).IsEmpty(), "%v is pinned, and %v shared", n.own, n.shared))
	return n
}

// createUntilAdmitted creates a borrower under the name that start gives it, and again if the kubelet refuses it.
// The emulated kubelet can hear of a new offer later than the scheduler.
func (e *env) createUntilAdmitted(manifest *corev1.Pod) {
	e.Helper()
	manifest = manifest.DeepCopy()
	manifest.Name += "-" + e.node.Name
	e.await(func() error {
		pod, err := cluster.Get[corev1.Pod](e.ctx, e.cluster, cluster.PodPath(manifest))
		switch {
		case err != nil:
			return errors.Join(err, e.cluster.Create(e.ctx, path.Dir(cluster.PodPath(manifest)), manifest))
		case pod.Status.Phase == corev1.PodFailed:
			return errors.Join(errors.New(pod.Status.Message), e.cluster.Delete(e.ctx, cluster.PodPath(manifest)))
		}
		return unless(len(pod.Status.ContainerStatuses) > 0, "%s has not been admitted", pod.Name)
	})
}

func (n busyNode) cpuSet(cgroup string) string {
	return n.node.File(cgroup, n.node.Either("cpuset.effective_cpus", "cpuset.cpus.effective"))
}

func (n busyNode) borrowersLimit() string {
	return n.node.File(n.borrower.Cgroup, n.node.Either("memory.limit_in_bytes", "memory.max"))
}

func (n busyNode) awaitEverything() {
	n.Helper()
	n.awaitFile(n.node.WeightFile(n.burstable.Cgroup), n.lowestWeight())
	n.awaitHeld(n.burstable, n.borrower)
	n.awaitShaped(n.burstable)
	n.awaitCPUs(n.own, n.service)
	n.awaitCPUs(n.shared, n.proxy)
	n.awaitFile(n.node.QuotaFile(n.container(n.service, "main")), n.noQuota())
	n.awaitFile(n.node.QuotaFile(n.container(n.guaranteed, "main")), n.quota(600))
	n.awaitFile(n.borrowersLimit(), fmt.Sprint(96*mib))
	if n.node.Guest() {
		n.awaitFile(n.node.File(n.container(n.service, "main"), "memory.low"), fmt.Sprint(256*mib))
		n.awaitFile(n.node.File(n.service.Cgroup, "memory.low"), fmt.Sprint(256*mib))
		n.await(func() error {
			limits := n.read(n.node.File(n.burstable.Cgroup, "io.max"))
			return unless(regexp.MustCompile(`wbps=\d`).MatchString(limits), "io.max holds %q", limits)
		})
		n.awaitGPUs(4)
	}
}

// The kubelet rewrites the burstable parent's weight each minute and for each new pod. systemd rewrites every file of
// every unit when it reloads.
func limitsSurviveOtherWriters(e *env) {
	batch := e.burstable
	quota := e.node.QuotaFile(batch.Cgroup)
	e.awaitFile(e.node.WeightFile(parent(batch)), e.node.Either("25", "1")) // The agent's own 25m.
	stop := e.watchGaps(e.node.WeightFile(batch.Cgroup), e.node.WeightFile(parent(batch)))
	weights, quotas := e.repairs(api.FeatureCPUQoS), e.repairs(api.FeatureCPUSuppress)
	if e.node.Guest() {
		e.sh("systemctl daemon-reload")
	} else {
		e.sh("echo '%s' >%s", e.noQuota(), quota)
		e.start(cluster.Workload{Name: "newcomer"}.Manifest(e.node))
	}
	e.await(func() error {
		repaired := e.repairs(api.FeatureCPUQoS) > weights &&
			e.repairs(api.FeatureCPUSuppress) > quotas
		return unless(repaired, "the weight or the quota has not been repaired")
	})
	e.awaitHeld(batch)
	gap := stop()
	e.Logf("the longest gap was %v", gap)
	if gap >= time.Second {
		e.Errorf("a limit was off for %v", gap)
	}
}

func (e *env) kubeletID() string {
	if e.node.Guest() {
		return e.sh("systemctl show kubelet --property=MainPID")
	}
	return e.read("/var/lib/lab/kubelet.pid")
}

// expectNoRelease fails if one of the policies has lifted a limit from one of the test's pods.
func (e *env) expectNoRelease(policies ...api.FeatureName) {
	e.Helper()
	for _, record := range e.records() {
		by := func(policy api.FeatureName) bool { return strings.Contains(record, `"policy":"`+string(policy)+`"`) }
		ofTheTest := strings.Contains(record, `"namespace":"default"`)
		if ofTheTest && strings.Contains(record, `"action":"release"`) && slices.ContainsFunc(policies, by) {
			e.Errorf("a limit lapsed: %s", record)
		}
	}
}
