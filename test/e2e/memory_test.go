package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"path"
	"strconv"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/test/cluster"
)

// shrink takes all but some MiB of the guest's memory, until the test ends. Filling all of it would take minutes.
func (e *env) shrink(leave int) {
	e.Helper()
	e.Cleanup(func() { e.sh("umount /run/ballast") })
	e.sh("sync; echo 1 >/proc/sys/vm/drop_caches; " +
		"mkdir -p /run/ballast; mount -t tmpfs -o size=100%% none /run/ballast")
	e.sh("fallocate -l %dM /run/ballast/file", e.meminfo("MemAvailable")-leave)
}

func TestMemory(t *testing.T) {
	on(t, "guest", func(e *env) {
		idle := []string{"-spin=0"}
		e.configure("")
		reader := cluster.Workload{Name: "reader", MemoryRequest: "300Mi", Data: true, Args: idle}
		leaker := cluster.Workload{Name: "leaker", Class: api.ClassBatch, Data: true, Args: idle}
		pods := e.startAll(reader.Manifest(e.node), leaker.Manifest(e.node))
		e.step("protection reaches every ancestor", protectionReachesEveryAncestor)
		e.step("nothing hangs at memory.high", nothingHangsAtMemoryHigh)
		e.settle("mode: observe")
		e.shrink(room)
		e.step("reclaim comes before the kernel's", func(e *env) { reclaimComesBeforeTheKernels(e, pods[1]) })
		e.step("a job is parked in zram", func(e *env) { aJobIsParkedAndResumed(e, pods[0], pods[1], false) })
		e.step("a service keeps its page cache", func(e *env) { serviceKeepsItsPageCache(e, pods[0], pods[1]) })
	})
}

// room is the MiB that TestMemory leaves available.
const room = 1000

func serviceKeepsItsPageCache(e *env, service, leaker *cluster.Pod) {
	const cache = 250
	kept := func() float64 { return e.control(service, http.MethodGet, "/cache") }
	stream := func() float64 {
		e.control(service, http.MethodPost, "/cache?mib=%d", cache)
		e.control(leaker, http.MethodPost, "/stream?mib=%d", room+cache)
		return kept()
	}
	e.settle("mode: observe")
	e.markAs("latency", service)
	e.mark(e.bestEffort)

	// The control shows that the workload does threaten the cache. Its leak stops short, or it would kill the cast.
	streamed := stream()
	e.control(service, http.MethodPost, "/cache?mib=%d", cache)
	e.hold(leaker, room-cache*3/4)
	leaked := kept()
	e.hold(leaker, 0)
	e.control(leaker, http.MethodPost, "/stream?mib=1")
	e.Logf("a stock node keeps %.1f%% of the service's cache beside the stream, and %.1f%% beside the leak",
		streamed, leaked)
	if max(streamed, leaked) >= 95 {
		e.Fatal("the workload does not threaten the cache")
	}

	// CPU Suppress would slow the stream, since everything waits on an emulated node.
	e.configure(unsuppressed)
	e.awaitRecord(leaker, "set", "the memory that the node can spare")
	streamed = stream()
	e.expectUndisturbed(leaker)
	if _, err := leaker.Control(e.ctx, http.MethodPost, "/hold?mib=8000"); err == nil {
		e.Error("the leak came to twice the node's memory")
	}
	e.awaitEvent(leaker.Name, "Evicted", "must go, and this pod frees")
	e.awaitGone(leaker)
	leaked = kept()
	e.Logf("with the agent it keeps %.1f%% and %.1f%%", streamed, leaked)
	if min(streamed, leaked) < 95 {
		e.Error("the service lost its cache")
	}
	e.awaitFeature(api.FeatureEviction, api.StateActive, "nothing calls for an eviction")
	e.expectUndisturbed(append(e.shapes(), service, e.service, e.proxy)...)
	if n := e.countRecords("evict"); n != 1 {
		e.Errorf("%d pods were evicted", n)
	}
}

func (e *env) awaitProtection(minMiB, lowMiB int, cgroups ...string) {
	e.Helper()
	for _, cgroup := range cgroups {
		e.awaitFile(e.node.File(cgroup, "memory.min"), fmt.Sprint(minMiB*mib))
		e.awaitFile(e.node.File(cgroup, "memory.low"), fmt.Sprint(lowMiB*mib))
	}
}

func protectionReachesEveryAncestor(e *env) {
	// The service requests 256Mi.
	e.markAs("latency", e.service)
	container, root := e.container(e.service, "main"), parent(e.service)
	e.awaitProtection(128, 256, container, e.service.Cgroup, root)

	// This is how the kubelet's own MemoryQoS reaches a slice. The higher value stands, and outlasts ours.
	slice := path.Base(e.service.Cgroup)
	e.sh("systemctl set-property --runtime %s MemoryMin=200M MemoryLow=100M", slice)
	e.Cleanup(func() { e.sh("systemctl set-property --runtime %s MemoryMin=0 MemoryLow=0", slice) })
	e.awaitProtection(200, 256, e.service.Cgroup)
	e.configure("memory: {qos: {enabled: false}}")
	e.awaitProtection(0, 0, container, root)
	e.awaitProtection(200, 100, e.service.Cgroup)
}

// tierMemory has the next kubelet protect the memory that pods request, until the test ends.
// It returns a Guaranteed and a Burstable service for kubeletsOwnProtectionStands.
func (e *env) tierMemory() []*corev1.Pod {
	e.Helper()
	kubelet := e.kubectl("get", "node", e.node.Name, "-o=jsonpath={.status.nodeInfo.kubeletVersion}")
	if !e.node.V2 || version.MustParse(kubelet).Minor() < 37 {
		return nil
	}
	e.sh("echo 'memoryReservationPolicy: TieredReservation' >>/var/lib/lab/kubelet.yaml")
	e.Cleanup(func() {
		e.sh("sed -i /^memoryReservationPolicy/d /var/lib/lab/kubelet.yaml")
		e.restart("kubelet")
	})
	return []*corev1.Pod{
		cluster.Workload{Name: "tier-min", Class: api.ClassLatency, Request: "100m", Limit: "100m"}.Manifest(e.node),
		cluster.Workload{Name: "tier-low", Class: api.ClassLatency, MemoryRequest: "200Mi"}.Manifest(e.node),
	}
}

// The kubelet gives a Guaranteed pod's request as memory.min, and a Burstable one's as memory.low.
func kubeletsOwnProtectionStands(e *env, guaranteed, burstable *cluster.Pod) {
	expect := func(pod *cluster.Pod, minMiB, lowMiB int) {
		e.Helper()
		e.awaitProtection(minMiB, lowMiB, e.container(pod, "main"), pod.Cgroup)
	}
	e.configure("")
	expect(guaranteed, 256, 256)
	expect(burstable, 100, 200)
	e.configure("memory: {qos: {minPercent: 25, lowPercent: 50}}")
	expect(guaranteed, 256, 128)
	expect(burstable, 50, 200)
	e.configure("mode: observe")
	expect(guaranteed, 256, 0)
	expect(burstable, 0, 200)
	e.await(func() error {
		sum, err := strconv.Atoi(e.read(e.node.File(parent(burstable), "memory.low")))
		return errors.Join(err, unless(sum >= 200*mib, "the parent has lost the kubelet's protection, and has %d", sum))
	})
}

func nothingHangsAtMemoryHigh(e *env) {
	config := fmt.Sprintf("\neviction: {enabled: false}\n"+
		"memory: {qos: {thresholdPercent: %.1f, stallTimeout: 5s}}", e.memoryPercent(50))
	e.configure(unsuppressed + config)
	e.mark(e.bestEffort)
	high := e.node.File(e.bestEffort.Cgroup, "memory.high")
	e.await(func() error { return unless(e.read(high) != "max", "there is no memory.high") })
	e.Cleanup(func() { e.hold(e.bestEffort, 0) })
	e.hold(e.bestEffort, 300)
	e.awaitEvent(e.bestEffort.Name, "Adjusted", "stuck at memory.high")
	e.expectUndisturbed(e.bestEffort)
}

func reclaimComesBeforeTheKernels(e *env, pod *cluster.Pod) {
	e.settle(unsuppressed + "\nmemory: {qos: {freePercent: 0}}")
	e.control(pod, http.MethodPost, "/cache?mib=400")
	e.Cleanup(func() { e.control(pod, http.MethodPost, "/cache?mib=1") })
	kernels := func() string {
		return e.sh("grep -E '^(pgscan_kswapd|allocstall_normal|allocstall_movable) ' /proc/vmstat")
	}
	before := kernels()
	if cached := e.control(pod, http.MethodGet, "/cache"); cached < 95 {
		e.Fatalf("with reclaim off, the pod has %.0f%% of its cache", cached)
	}
	percent := 100*(e.meminfo("MemFree")+200)/e.meminfo("MemTotal") + 1
	e.configure(fmt.Sprintf("memory: {qos: {freePercent: %d}}", percent))
	e.awaitRecord(pod, "reclaim", "free memory is low")
	e.await(func() error {
		cached := e.control(pod, http.MethodGet, "/cache")
		free := e.meminfo("MemFree")
		return unless(cached < 70 && free > e.meminfo("MemTotal")*percent/100,
			"the pod has %.0f%% of its cache, and %d MiB are free", cached, free)
	})
	if after := kernels(); after != before {
		e.Errorf("the kernel reclaimed by itself:\n%s\n%s", before, after)
	}
}
