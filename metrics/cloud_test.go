package metrics

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/test/fixture"
)

func symlink(t *testing.T, tree fixture.Tree, target, name string) {
	t.Helper()
	tree.Write(filepath.Dir(name)+"/.keep", "")
	if err := os.Symlink(target, filepath.Join(tree.Root, name)); err != nil {
		t.Fatal(err)
	}
}

func TestAVirtualFunctionIsCountedOnce(t *testing.T) {
	for master, want := range map[string]int{"eth0": 1, "bond0": 2} {
		tree, sampler := ioHost(t)
		tree.Write("sys/class/net/enP1s1/device", "")
		symlink(t, tree, "../"+master, "sys/class/net/enP1s1/master")
		const line = ": 1 0 0 0 0 0 0 0 1 0 0 0 0 0 0 0\n"
		tree.Write("proc/1/net/dev", "eth0"+line+"enP1s1"+line+"bond0"+line)
		sampler.sample(start())
		if _, nics := sampler.sample(start().Add(time.Minute)); len(nics) != want {
			t.Errorf("under %s, the link is %+v", master, nics)
		}
	}
}

func TestAMultipathDiskIsReadFromItsPaths(t *testing.T) {
	tree := fixture.New(t)
	tree.Write("sys/block/nvme1n2/stat", "0 0 0 0 0 0 0 0 0 0 0")
	symlink(t, tree, "../../block/nvme1n2", "sys/dev/block/259:1")
	sampler := diskSampler{sys: tree.Root + "/sys"}
	pods := []PodSample{{DiskTraffic: []DiskTraffic{{Disk: "259:1"}}}}
	var load DiskLoad
	for second := 1; second <= 2; second++ {
		for _, path := range []string{"nvme1c0n2", "nvme1c1n2", "nvme1c0n22", "nvme11c0n2"} {
			stat := fmt.Sprintf("0 0 0 0 %d 0 %d %d 0 0 0", 10*second, 2048*second, 50*second)
			tree.Write("sys/block/"+path+"/stat", stat)
		}
		load = sampler.loads(pods, start().Add(time.Duration(second)*time.Second))["259:1"]
	}
	if load.Write != (Flow{2 * plan.MiBPerSecond, 20}) || load.Wait != 5*time.Millisecond {
		t.Errorf("got %+v", load)
	}
}
