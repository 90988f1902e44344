package e2e

import (
	"fmt"
	"math"
	"net/http"
	"strings"
	"testing"

	"github.com/headroom-dev/headroom/api"
)

func TestLimitsChangeLive(t *testing.T) {
	onBoth(t, func(e *env) {
		e.configure("cpu: {suppress: {waitPercent: 100}}")
		e.step("CPU and memory", cpuAndMemoryLimitsChangeLive)
		e.step("disks", diskLimitsChangeLive)
		e.expectUndisturbed(e.shapes()...)
	})
}

func cpuAndMemoryLimitsChangeLive(e *env) {
	pod := e.bestEffort
	e.mark(pod)
	e.Cleanup(func() {
		e.override(pod, api.LimitsKey, "")
		e.hold(pod, 0)
		e.control(pod, http.MethodPost, "/stream?mib=1")
	})
	name := e.node.Either("memory.limit_in_bytes", "memory.max")
	memoryMax := e.node.File(e.container(pod, "main"), name)
	unlimited := e.read(memoryMax)

	// The page cache must go for this limit to fit.
	e.hold(pod, 60)
	e.control(pod, http.MethodPost, "/stream?mib=100")
	e.override(pod, api.LimitsKey, "{cpu: 100m, memory: 128Mi}")
	e.awaitFile(memoryMax, fmt.Sprint(128*mib))
	e.awaitFile(e.node.File(pod.Cgroup, name), fmt.Sprint(128*mib))
	e.spin(1, pod)
	e.awaitUse(pod, 70, 120)

	e.override(pod, api.LimitsKey, "containers: {main: {cpu: 300m, memory: 40Mi}}")
	e.awaitEvent(pod.Name, "LimitRefused", "the memory limit is below current use")
	e.awaitUse(pod, 220, 340)
	if got := e.read(memoryMax); got != fmt.Sprint(128*mib) {
		e.Errorf("a refused limit changed the file to %s", got)
	}
	e.hold(pod, 0)
	e.awaitFile(memoryMax, fmt.Sprint(40*mib))

	e.override(pod, api.LimitsKey, "")
	e.awaitFile(memoryMax, unlimited)
	e.awaitFile(e.node.File(pod.Cgroup, name), unlimited)
	e.awaitFree(pod)
}

func diskLimitsChangeLive(e *env) {
	device := e.sh(`cd /sys/dev/block; d=$(stat -c %%Hd:%%Ld /var/lib/kubelet); ` +
		`[ ! -e $d ] || echo /dev/$(basename $(readlink $d))`)
	throttleFiles := e.node.Either("/sys/fs/cgroup/blkio/kubepods/blkio.throttle.*", "/sys/fs/cgroup/kubepods*/io.max")
	_, err := e.node.Sh(e.ctx, "ls "+throttleFiles)
	if !e.node.Guest() && (device == "" || err != nil) {
		e.Skip("this machine's lab folder is not on a block device that can be throttled")
	}
	pod := e.burstable
	e.Cleanup(func() { e.override(pod, api.LimitsKey, "") })
	file := e.node.File(pod.Cgroup, "io.max")
	if !e.node.V2 {
		file = e.node.File(e.container(pod, "main"), "blkio.throttle.write_*_device")
	}
	limit := func(disk, inFile string) {
		e.Helper()
		e.override(pod, api.LimitsKey, "disks: [{"+disk+"}]")
		e.await(func() error {
			got := e.sh("cat %s", file)
			return unless(strings.Contains(got, inFile), "%s holds %q", file, got)
		})
	}
	awaitRate := func(bytesPerSecond float64) {
		e.Helper()
		e.await(func() error {
			rate := e.control(pod, http.MethodPost, "/direct?seconds=3")
			return unless(math.Abs(rate/bytesPerSecond-1) <= 0.1,
				"it writes %.0f bytes a second, not %.0f", rate, bytesPerSecond)
		})
	}
	limit("volume: data, writeBytesPerSecond: 1Mi", fmt.Sprint(mib))
	limit("volume: data, writeBytesPerSecond: 2Mi", fmt.Sprint(2*mib))
	awaitRate(2 * mib)
	limit("device: "+device+", writeIOPS: 20", e.node.Either(" 20", "wiops=20"))
	awaitRate(20 * 64 << 10)

	e.override(pod, api.LimitsKey, "")
	e.await(func() error { return unless(e.sh("cat %s", file) == "", "%s is not empty", file) })
	e.await(func() error {
		rate := e.control(pod, http.MethodPost, "/direct?seconds=1")
		return unless(rate > 3*mib, "released, it writes %.0f bytes a second", rate)
	})
}
