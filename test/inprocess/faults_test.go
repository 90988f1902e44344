package inprocess

import (
	"context"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/headroom-dev/headroom/agent"
	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
)

// These tests hold that through each fault, limits and pins stay and no pod is evicted,
// and that everything is restored afterwards.

// looseAtMost is how long a running agent may take to limit a batch pod.
const looseAtMost = 2 * time.Second

// loadedNode has batch work of every shape under a fixedBudget, beside an exclusive service.
type loadedNode struct {
	*node
	shapes
	user              *user
	service, unmarked *pod
	// boundedAt is when each batch pod last was limited, or had no agent to limit it.
	boundedAt map[*pod]time.Time
}

// loadNode starts no agent.
func loadNode(n *node) *loadedNode {
	n.configure(fixedBudget(api.MethodQuota))
	l := &loadedNode{node: n, user: n.addUser(), boundedAt: map[*pod]time.Time{}}
	l.service = n.create(podSpec{name: "service", class: api.ClassExclusive, limits: "cpu=1 memory=256Mi"})
	l.unmarked = n.create(podSpec{name: "unmarked"})
	l.shapes = n.runShapes()
	l.burstable.wantsCPU = 1000
	l.burstable.wantsMemory = 1000 * mi
	n.mark(api.ClassBatch, l.all()...)
	n.each = l.check
	return l
}

func (l *loadedNode) check() {
	var pinned []int
	for _, p := range l.pods {
		if !p.running {
			continue
		}
		class := api.Class(p.object.Annotations[api.ClassKey])
		if cpus := l.allowedCPUs(p); (class == api.ClassPinned || class == api.ClassExclusive) && cpus.Size() == 1 {
			if slices.Contains(pinned, cpus.List()[0]) {
				l.Fatalf("CPU %v is pinned twice", cpus)
			}
			pinned = append(pinned, cpus.List()...)
		}
		if class != api.ClassBatch || l.stopAgent == nil || l.isLimited(p) || l.boundedAt[p].IsZero() {
			l.boundedAt[p] = time.Now()
		}
		if time.Since(l.boundedAt[p]) > looseAtMost {
			l.Fatalf("%s runs unlimited beside an agent that started %v ago", p.name, time.Since(l.agentSince))
		}
	}
}

func (l *loadedNode) isLimited(p *pod) bool {
	return l.kernel.read(p.dir, "cpu.weight") == "1" && !math.IsInf(float64(l.kernel.cpuLimit(p)), 1)
}

// expectSuppressed allows for a budget that is a share of the CPUs that are online and not pinned.
func (l *loadedNode) expectSuppressed(pods ...*pod) {
	l.Helper()
	for _, p := range pods {
		if p.gets < 10 || p.gets > 150 {
			l.Errorf("%s uses %v", p.name, p.gets)
		}
	}
}

// churn starts a batch pod and two others, and deletes them.
func (l *loadedNode) churn() {
	l.Helper()
	name := func(prefix string) string { return fmt.Sprint(prefix, l.serial) }
	job := l.create(podSpec{name: name("job"), class: api.ClassBatch, requests: "cpu=55m", wantsCPU: 1000})
	bursty := l.create(podSpec{
		name: name("bursty"), class: api.ClassLatency, requests: "memory=32Mi", limits: "cpu=200m",
	})
	pinned := l.create(podSpec{name: name("pinned"), class: api.ClassPinned, limits: "cpu=1"})
	l.run(looseAtMost + time.Second)
	l.expectSuppressed(job, l.burstable)
	l.expectQuota(bursty.containerDir(), 600)
	if cpus := l.allowedCPUs(pinned); cpus.Size() != 1 {
		l.Errorf("%s may run on CPUs %v", pinned.name, cpus)
	}
	for _, p := range []*pod{job, bursty, pinned} {
		l.expectUndisturbed(p)
		l.delete(p)
	}
	l.run(3 * time.Second)
}

// expectInOrder checks all that must hold after a fault, and ends in observe mode.
func (l *loadedNode) expectInOrder() {
	l.Helper()
	l.churn()
	l.expectSuppressed(l.burstable)
	own := l.allowedCPUs(l.service)
	for _, p := range append(l.all(), l.unmarked) {
		if others := l.allowedCPUs(p); own.Size() != 1 || own.IsSubsetOf(others) {
			l.Errorf("the service has CPUs %v, and %s has %v", own, p.name, others)
		}
	}
	l.expectUndisturbed(append(l.all(), l.service, l.unmarked)...)
	l.expectEvicted()
	l.expectNoRecord(nil, plan.ActionEvict, "")

	l.each = func() {}
	l.reconfigure("mode: observe")
	l.expectRestored()
}

func (l *loadedNode) expectFreshReport() {
	l.Helper()
	if at := l.api.report.UpdateTime; !at.After(l.agentSince) || at.After(time.Now()) {
		l.Errorf("at %v, the report is of %v", time.Now(), at)
	}
}

func TestFaults(t *testing.T) {
	for name, inject := range map[string]func(*loadedNode){
		"api-away":        apiAway,
		"reboot":          reboot,
		"garbled-state":   garbledState,
		"garbled-journal": garbledJournal,
		"objects-deleted": objectsDeleted,
		"two-agents":      twoAgents,
		"cpu-offline":     cpuOffline,
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(n *node) {
				l := loadNode(n)
				l.start()
				l.churn()
				inject(l)
				l.expectInOrder()
			})
		})
	}
}

// apiAway has memory run short, and recover, while no eviction can be made. In a second outage,
// another writer undoes a limit, and the agent restarts.
func apiAway(l *loadedNode) {
	l.api.setAway(true)
	l.unmarked.wantsMemory = 7100 * mi
	l.run(10 * time.Second)
	l.expectIn(l.user.series(), `headroom_feature_state\{feature="Eviction",state="Failing"\} 1`)
	l.unmarked.wantsMemory = 0
	l.run(10 * time.Second)

	// An eviction that was not made must not be made late.
	l.api.setAway(false)
	l.awaitState(api.FeatureEviction, api.StateActive, "nothing calls for an eviction")
	l.run(10 * time.Second)
	l.expectEvicted()

	l.api.setAway(true)
	l.kernel.write(l.burstable.dir, "cpu.max", noLimit)
	l.run(looseAtMost)
	l.expectRecord(l.burstable, plan.ActionRepair, "cpu.max")
	l.kill()
	l.start()
	l.run(20 * time.Second)
	l.expectSuppressed(l.burstable)

	// Until it has the pods, only a cgroup's extended attributes could tell this agent what to repair.
	l.kernel.write(l.burstable.dir, "cpu.max", noLimit)
	l.api.setAway(false)
	l.awaitNextReport()
	l.expectFreshReport()
}

// reboot leaves the state folder, and makes every cgroup anew. One pod comes back with another size,
// so whatever the journal has of it is wrong.
func reboot(l *loadedNode) {
	l.kill()
	l.resize(l.burstable, "cpu=900m", "")
	l.run(2 * resizeTakes)
	l.tree.Write("proc/sys/kernel/random/boot_id", "another boot")
	for _, dir := range []string{podsDir, burstableDir, bestEffortDir} {
		l.kernel.makeCgroup(dir)
	}
	for _, p := range l.pods {
		l.tree.Remove(fmt.Sprint("proc/", p.pid))
		l.kernel.removeCgroup(p.dir)
		l.kernel.makeCgroup(p.dir)
		p.counters = counters{throttled: map[string]int64{}}
		p.pid += 10
		p.running = false
	}
	l.stopKubelet()
	l.startKubelet()
	l.run(time.Second)
	l.expectRestored()
	const weight = `"file":"cpu.weight"`
	firstWrites := len(l.findRecords(l.guaranteed, plan.ActionSet, weight))
	l.start()
	l.expectFreshReport()
	if len(l.findRecords(l.guaranteed, plan.ActionSet, weight)) == firstWrites {
		l.Error("it took the new cgroups for those in its journal")
	}
}

func (l *loadedNode) garble(files map[string]string) {
	l.Helper()
	for name, text := range files {
		l.must(os.WriteFile(filepath.Join(l.options().StateDir, name), []byte(text), 0o600))
	}
	l.start()
	l.expectFreshReport()
	for name, text := range files {
		l.tree.Expect("state/"+name+".unreadable", text)
	}
}

// garbledState also unmarks a pod meanwhile, so that no policy leads the new agent to its files.
func garbledState(l *loadedNode) {
	l.kill()
	l.annotate(l.guaranteed, api.ClassKey, "")
	l.garble(map[string]string{
		"limits.json": "", "pins.json": "{\"ver\xd3\x00}", "config.json": "\x00}",
		"peaks.json": "{", "pods.json": `{"v`, "history-node": "\x9f\x00}",
	})
	l.expectFile(l.guaranteed.dir, "cpu.weight", weightOf(200))
	l.mark(api.ClassBatch, l.guaranteed)
}

// garbledJournal leaves no journal at all, since plain files lack the copy that a cgroup holds in its extended
// attributes. Without either, a service's raised values would pass for the kubelet's, so it has none meanwhile.
func garbledJournal(l *loadedNode) {
	l.mark("", l.service)
	l.kill()
	l.garble(map[string]string{"journal.json": `{"version":`})
	l.mark(api.ClassExclusive, l.service)
}

func objectsDeleted(l *loadedNode) {
	l.api.change(func() { delete(l.api.owners, "nodemetrics") })
	l.awaitNextReport()

	l.api.change(func() { l.api.remove("nodes", nodeName) })
	l.run(2 * time.Second)
	l.api.node = newAPIServer().node
	l.updateNode(func(object *corev1.Node) { object.UID = "another-node-uid" })
	for _, resource := range []string{"nodemetrics", "nodetopologies"} {
		l.await("a new owner of "+resource, reportTakes, func() bool { return l.ownedByTheNode(resource) })
	}
}

func twoAgents(l *loadedNode) {
	refusals := map[string]string{"state": "another agent holds", "second": "another agent manages the pods"}
	for dir, refusal := range refusals {
		second := l.options()
		second.StateDir = filepath.Join(l.tree.Root, dir)
		ctx, cancel := context.WithTimeout(l.Context(), 2*time.Second)
		done := make(chan error, 1)
		go func() { done <- agent.Run(ctx, second) }()
		l.run(3 * time.Second)
		cancel()
		if err := <-done; err == nil || !strings.Contains(err.Error(), refusal) {
			l.Errorf("with the state folder %s, a second agent ended with: %v", dir, err)
		}
	}
}

// cpuOffline takes the service's own CPU, for good.
func cpuOffline(l *loadedNode) {
	lost := l.allowedCPUs(l.service)
	l.showOnline(l.allowedCPUs(l.unmarked).String())
	l.run(2 * time.Second)
	if now := l.allowedCPUs(l.service); now.Size() != 1 || now.Equals(lost) {
		l.Errorf("CPU %v is offline, and the service has %v", lost, now)
	}
}

// The fake clock cannot be set under a running agent. It starts anew in each bubble, so the second
// agent finds what the first left behind a day later.
func TestAClockThatIsSetBackBetweenTwoAgents(t *testing.T) {
	t.Parallel()
	state := t.TempDir()
	var left map[string][]byte
	inBubble(t, func(n *node) {
		n.wait(25 * time.Hour)
		l := loadNode(n)
		l.start()
		l.churn()
		left = l.leftBehind()
		l.stop()
		l.must(os.CopyFS(state, os.DirFS(l.options().StateDir)))
	})
	inBubble(t, func(n *node) {
		l := loadNode(n)
		l.must(os.CopyFS(l.options().StateDir, os.DirFS(state)))
		l.putBack(left)
		l.start()
		l.expectFreshReport()
		l.expectInOrder()
	})
}
