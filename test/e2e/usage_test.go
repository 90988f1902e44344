package e2e

import (
	"encoding/json"
	"fmt"
	"math"
	"strconv"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/cli/usage"
	"github.com/headroom-dev/headroom/internal/borrow"
	"github.com/headroom-dev/headroom/internal/decisions"
	"github.com/headroom-dev/headroom/test/cluster"
	"github.com/headroom-dev/headroom/test/fleet"
)

func (e *env) awaitUsage(namespace string, check func(usage.Figures) bool) (total usage.Figures) {
	e.Helper()
	e.await(func() error {
		out, err := e.cluster.Command(e.ctx, "headroom", "usage", "--namespace", namespace, "--output=json").Output()
		var statement usage.Statement
		if err == nil {
			err = json.Unmarshal(out, &statement)
		}
		total = statement.Total
		return unless(err == nil && check(total), "the usage is %s: %v", out, err)
	})
	return total
}

func theLedgerOutlastsANode(e *env) {
	f := e.lendingFleet()
	counter := api.UsageCounter{ID: f.Name, Since: time.Now().Unix()}
	for _, hours := range []int64{1, 3} {
		counter.CPUMilliseconds = hours * 3600_000
		e.must(f.Report(e.ctx, f.Nodes[0], fleet.Load{Usage: map[string]api.UsageCounter{f.Name: counter}}))
	}
	e.kubectl("delete", "nodemetric", f.Nodes[0])
	e.apply(f.Name, barePod("build", waitFor("2s"), onFleet(f, "Never", 2)))
	e.awaitPod(f.Name, "lends its room", lendsRoom)
	e.kubectl("delete", "pod", "build", "--namespace", f.Name, "--wait=false")
	e.awaitUsage(f.Name, func(u usage.Figures) bool { return u.CPUHours == 3 && u.Fallbacks == 1 && u.WaitedHours > 0 })

	e.kubectl("create", "rolebinding", "owner", "--clusterrole=headroom-owner", "--user="+f.Name, "-n", f.Name)
	e.says("headroom usage --cpu-price=2 --as="+f.Name+" -n "+f.Name, f.Name+" 3.00", "6.00")
	e.says("headroom report --as="+f.Name+" -n "+f.Name, "has used 3.00 CPU-hours")
	e.refuses("headroom usage --as="+f.Name+" -n labelled", "forbidden")
}

// The test stands in for the agent, which sends the Event.
func aJobEvictedTwiceIsOrdinary(e *env) {
	f := e.lendingFleet()
	e.simulateNodes(f, amount(1000, 1024), time.Hour)
	e.apply(f.Name, jobManifest("job", "", "backoffLimit: 0,", onFleet(f, "Never", 1)))
	var last corev1.Pod
	for i := range 2 {
		last = *e.awaitPod(f.Name, "borrows", func(pod *corev1.Pod) bool {
			return runsOnLentCapacity(pod) && pod.UID != last.UID
		})
		e.apply(f.Name, fmt.Sprintf(`{apiVersion: v1, kind: Event, metadata: {name: e%d, annotations: {%s: %q}},
			reason: Evicted, source: {component: headroom-agent}, message: after a while,
			involvedObject: {kind: Pod, namespace: %s, name: %s, uid: %q}}`,
			i, decisions.ControllerKey, borrow.JobOf(&last).UID, f.Name, last.Name, last.UID))
		e.evict(&last)
	}
	e.awaitPod(f.Name, "is ordinary", func(pod *corev1.Pod) bool {
		return pod.Annotations[api.NotBorrowingKey] == borrow.JobFellBack && pod.Spec.NodeName != ""
	})
	e.says("headroom explain job "+f.Name+"/job", "0 failed", "evicted 2 times", last.Name+": after a while")
}

// TestTheLedger compares it with a real borrower's cgroup.
func TestTheLedger(t *testing.T) {
	if !long() {
		t.Skip("slow: run with LONG=1")
	}
	onNewest(t, func(e *env) {
		e.awaitRoom()
		e.team("metered", borrowLabel)
		e.Cleanup(func() { e.kubectl("delete", "namespace", "metered") })
		manifest := e.borrower("job", "-spin=1", "-hold=60")
		manifest.Namespace = "metered"
		pod := e.start(manifest)
		read := func(script string, args ...any) float64 {
			n, err := strconv.ParseFloat(e.sh(script, args...), 64)
			e.must(err)
			return n
		}
		const field = "$(grep '^%s ' %s | cut -d' ' -f2)"
		workingSet := func() float64 {
			return read("echo $(( $(<%s) - "+field+" ))",
				e.node.File(pod.Cgroup, e.node.Either("memory.usage_in_bytes", "memory.current")),
				e.node.Either("total_inactive_file", "inactive_file"), e.node.File(pod.Cgroup, "memory.stat"))
		}
		grown := func() {
			before := e.awaitUsage("metered", func(usage.Figures) bool { return true })
			e.awaitUsage("metered", func(u usage.Figures) bool { return u.CPUHours > before.CPUHours })
		}
		began := time.Now()
		grown()
		e.killAgent()
		grown()
		e.kubectl("delete", "pod", "-n", cluster.Namespace, "--selector=app.kubernetes.io/name="+borrow.ControllerName)
		e.upgradeAgent()
		// A pod's last second may not be read, which is over 2% of a shorter life.
		for time.Since(began) < 2*time.Minute {
			grown()
		}

		gibHours := workingSet() / (1 << 30) * time.Since(began).Hours()
		used := time.Duration(read(e.node.Either("echo $(<%s)", "read -r _ us <%s; echo ${us}000"),
			e.node.File(pod.Cgroup, e.node.Either("cpuacct.usage", "cpu.stat"))))
		e.must(pod.Delete(e.ctx))
		e.Logf("the cgroup has %.6f CPU-hours and %.6f GiB-hours", used.Hours(), gibHours)
		isNear := func(got, want float64) bool { return math.Abs(got/want-1) <= 0.02 }
		got := e.awaitUsage("metered", func(u usage.Figures) bool {
			return isNear(u.CPUHours, used.Hours()) && isNear(u.GiBHours, gibHours)
		})
		e.Logf("the ledger has %.4f of the cgroup's CPU time, and %.4f of its memory",
			got.CPUHours/used.Hours(), got.GiBHours/gibHours)
	})
}
