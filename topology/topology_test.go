package topology

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/headroom-dev/headroom/internal/fixture"
)

func TestRefreshFollowsHotPlug(t *testing.T) {
	sys := fixture.New(t)
	// CPU 5 has no topology folder.
	for cpu, siblings := range []string{"0,2", "1,3", "0,2", "1,3", "4"} {
		sys.Write(fmt.Sprintf("devices/system/cpu/cpu%d/topology/thread_siblings_list", cpu), siblings)
	}
	var topology Topology
	for _, c := range []struct {
		online, cores string
		smt           bool
	}{{"0-5", "[0,2 1,3 4 5]", true}, {"1-4", "[1,3 2 4]", true}, {"0-1", "[0 1]", false}} {
		sys.Write("devices/system/cpu/online", c.online)
		var err error
		if topology, err = topology.Refresh(sys.Root); err != nil || fmt.Sprint(topology.Cores) != c.cores || topology.SMT() != c.smt {
			t.Errorf("CPUs %s gave cores %v, %v", c.online, topology.Cores, err)
		}
	}
	sys.Write("devices/system/cpu/online", "many")
	if kept, err := topology.Refresh(sys.Root); err == nil || kept.Capacity() != 2000 {
		t.Errorf("a garbled list gave %v, %v", kept, err)
	}
}

// The snapshots' names give their counts.
func TestRealMachines(t *testing.T) {
	data := os.Getenv("HEADROOM_TEST_DATA")
	if data == "" {
		t.Skip("HEADROOM_TEST_DATA is not set")
	}
	for _, c := range []struct {
		name        string
		cpus, cores int
	}{{"20em64t-hybrid-1p6c2t+2ca4co1t", 20, 14}, {"32intel64-2p8co2t+8ve", 32, 16}, {"128arm-2pa2n8cluster4co", 128, 128}} {
		dir := t.TempDir()
		tar := exec.CommandContext(t.Context(), "tar", "-C", dir, "--strip-components=1", "-xf", filepath.Join(data, "machines", c.name+".tar.bz2"))
		if out, err := tar.CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
		got, err := Topology{}.Refresh(filepath.Join(dir, "sys"))
		if err != nil || got.CPUs.Size() != c.cpus || len(got.Cores) != c.cores {
			t.Errorf("%s has %d CPUs in %d cores, %v", c.name, got.CPUs.Size(), len(got.Cores), err)
		}
	}
}
