package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/test/fakeresctrl"
)

// The agent runs as a plain process here, on real pods, with a sysfs whose resctrl is the stand-in.
func TestRDTOnAStandIn(t *testing.T) {
	on(t, "host", func(e *env) {
		sys := e.TempDir()
		for _, name := range []string{"/devices", "/bus", "/class"} {
			e.must(os.Symlink("/sys"+name, sys+name))
		}
		kernel := fakeresctrl.Mount(e, sys+"/fs/resctrl", fakeresctrl.Machine{
			Domains: []int{0, 2}, Ways: 12, LeastWays: 1, CLOSIDs: 4, Bandwidth: fakeresctrl.Intel, Monitoring: true,
		})
		e.must(os.WriteFile("/run/lab-mounts", []byte("resctrl "+kernel.Dir+" resctrl rw 0 0\n"), 0o600))
		e.withoutAgent()
		e.Cleanup(e.withAgent)
		agent := exec.Command("headroom-agent", "--node-name=host", "--sys-root="+sys, "--listen=127.0.0.1:0")
		e.must(agent.Start())
		e.Cleanup(func() {
			e.must(agent.Process.Signal(os.Interrupt))
			e.must(agent.Wait())
		})

		e.mark(e.bestEffort)
		e.markAs("latency", e.service)
		e.configure("rdt: {enabled: true}")
		words := func(file string) []string {
			data, _ := os.ReadFile(file)
			return strings.Fields(string(data))
		}
		containers := map[string]string{
			"batch":   e.container(e.bestEffort, "main"),
			"latency": e.container(e.service, "main"),
			"none":    e.container(e.proxy, "main"),
		}
		for class, cgroup := range containers {
			e.await(func() error {
				in := words(kernel.Dir + "/headroom-" + class + "/tasks")
				threads := words(path.Dir(e.node.WeightFile(cgroup)) + e.node.Either("/tasks", "/cgroup.threads"))
				missing := slices.ContainsFunc(threads, func(id string) bool { return !slices.Contains(in, id) })
				return unless(len(threads) > 1 && !missing, "%s has %v of %v", class, in, threads)
			})
		}

		// Batch work floods the second domain, where the service is active too. Nothing shows that it suffers.
		var moved int
		kernel.SetCounter("headroom-batch", 2, "llc_occupancy", fmt.Sprint(mib))
		e.awaitReport(func(s api.NodeMetricStatus) error {
			moved++
			kernel.SetCounter("headroom-batch", 2, "mbm_total_bytes", fmt.Sprint(moved*20e9))
			kernel.SetCounter("headroom-latency", 2, "mbm_total_bytes", fmt.Sprint(moved*1e9))
			got := strings.Join(words(kernel.Dir+"/headroom-batch/schemata"), "")
			batch := s.Classes[api.ClassBatch]
			reported := batch.L3Occupancy != nil && batch.L3Occupancy.Value() == mib &&
				batch.MemoryBandwidth != nil && batch.MemoryBandwidth.Value() > 0
			return unless(got == "L3:0=0007;2=0007MB:0=100;2=100" && reported,
				"batch work has %s, and its report %+v", got, batch)
		})

		e.configure("")
		e.await(func() error {
			return unless(len(words(kernel.Dir+"/headroom-batch/schemata")) == 0, "the group is still there")
		})
		if refused := kernel.Refusals(); len(refused) > 0 {
			e.Errorf("the kernel would have refused %q", refused)
		}
	})
}
