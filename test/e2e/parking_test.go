package e2e

import (
	"net/http"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/test/cluster"
)

// A Job and a service of so many MiB do not both fit under the threshold of a node with room available.
const parkedJob, grownService = 300, 450

// addSwap lasts until the test ends.
func (e *env) addSwap(onDisk bool) {
	e.Helper()
	device, prepare := "/dev/zram0", "modprobe zram; echo 1 >/sys/block/zram0/reset; echo 1G >/sys/block/zram0/disksize"
	if onDisk {
		device = "/var/swap"
		prepare = "fallocate -l 1G /var/swap; chmod 600 /var/swap"
	}
	e.sh("%s; mkswap %s >/dev/null; swapon %[2]s", prepare, device)
	e.Cleanup(func() { e.sh("swapoff %s", device) })
	e.configure(unsuppressed)
	e.awaitFeature(api.FeatureParking, api.StateActive, "")
}

func (e *env) awaitPaused(pod *cluster.Pod, want string) {
	e.Helper()
	e.awaitFile(e.node.File(pod.Cgroup, "cgroup.freeze"), want)
}

// park has a job go over its memory without end, and a service grow into its room.
func (e *env) park(service, job *cluster.Pod) {
	e.Helper()
	e.hold(job, parkedJob)
	e.control(job, http.MethodPost, "/scan")
	e.hold(service, grownService)
	e.awaitPaused(job, "1")
}

func aJobIsParkedAndResumed(e *env, service, job *cluster.Pod, onDisk bool) {
	e.addSwap(onDisk)
	e.markAs("latency", service)
	e.control(service, http.MethodPost, "/cache?mib=50")
	e.park(service, job)
	e.awaitEvent(job.Name, "Parked", "services need the room")
	if kept := e.control(service, http.MethodGet, "/cache"); kept < 95 {
		e.Errorf("the service has kept %.0f%% of its cache", kept)
	}
	if swapped := e.read(e.node.File(service.Cgroup, "memory.swap.current")); swapped != "0" {
		e.Errorf("the service has %s bytes in swap", swapped)
	}
	e.Logf("the job has %s bytes in swap", e.read(e.node.File(job.Cgroup, "memory.swap.current")))

	e.hold(service, 0)
	e.awaitPaused(job, "0")
	e.control(job, http.MethodPost, "/verify")
	e.hold(job, 0)
	e.expectUndisturbed(append(e.shapes(), service, job, e.service, e.proxy)...)
}

// TestMemory parks a pod in zram.
func TestParking(t *testing.T) {
	if !long() {
		t.Skip("slow: run with LONG=1")
	}
	on(t, "guest", func(e *env) {
		idle := []string{"-spin=0"}
		job := func(name string) *corev1.Pod {
			pod := cluster.Workload{Name: name, Class: api.ClassBatch, Args: idle}.Manifest(e.node)
			pod.Spec.RestartPolicy = corev1.RestartPolicyNever
			return pod
		}
		web := cluster.Workload{Name: "web", MemoryRequest: "600Mi", Data: true, Args: idle}.Manifest(e.node)
		pods := e.startAll(web, job("ends"), job("deleted"), job("outlasts"))
		service := pods[0]
		e.shrink(room)
		e.step("on a disk", func(e *env) {
			aJobIsParkedAndResumed(e, service, pods[1], true)
			e.signal(e.pod(pods[1]), "TERM")
			e.awaitCondition(pods[1].Namespace, "jsonpath={.status.phase}=Succeeded", "pod/"+pods[1].Name)
			e.says("headroom explain pod "+pods[1].Name, "paused the pod", "resumed the pod")
		})
		e.step("a killed agent and a deleted pod", func(e *env) {
			e.addSwap(false)
			e.park(service, pods[2])
			e.skipOldRecords()
			e.killAgent()
			e.awaitRecord(pods[2], "release", "cgroup.freeze")
			e.awaitPaused(pods[2], "1")
			e.kubectl("delete", "pod", pods[2].Name, "--grace-period=600", "--timeout=2m")
			e.hold(service, 0)
		})
		e.step("an uninstall", func(e *env) {
			e.addSwap(false)
			e.park(service, pods[3])
			e.uninstall()
			e.awaitPaused(pods[3], "0")
			e.awaitFile(e.node.File(e.container(pods[3], "main"), "memory.swap.max"), "0")
			e.hold(service, 0)
			e.control(pods[3], http.MethodPost, "/verify")
		})
	})
}
