package metrics

import (
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/cgroup"
	"github.com/headroom-dev/headroom/internal/workload"
)

// Whichever of the kernel's files is garbled, each reading is absent or sane.
func FuzzKernelFiles(f *testing.F) {
	for which := range uint8(32) {
		for _, seed := range []string{
			"", "-5", "0-99999999999",
			"usage_usec 9223372036854775807\nnr_periods 1\nnr_throttled -9\ninactive_file -1",
			"some total=-1",
		} {
			f.Add(which%2 == 0, which/2, []byte(seed))
			f.Add(which%2 == 0, 16+which/2, []byte(seed))
		}
	}
	f.Fuzz(func(t *testing.T, v1 bool, which uint8, data []byte) {
		version := cgroup.V2
		if v1 {
			version = cgroup.V1
		}
		h := newHost(t, version)
		pods := []*workload.Pod{
			{Key: workload.PodKey{UID: "b", QoS: corev1.PodQOSGuaranteed}, Class: api.ClassBatch, HasCPULimit: true},
		}
		h.set("/kubepods/podb", counters{cpu: 100, periods: 1, memory: 10})
		h.set("/kubepods/podb/c", counters{cpu: 100})
		var files []string
		_ = filepath.WalkDir(h.Root, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && !entry.IsDir() {
				files = append(files, path)
			}
			return err
		})
		h.sampler.Sample(start(), pods, workload.Amount{}, true)
		if err := os.WriteFile(files[int(which)%len(files)], data, 0o600); err != nil {
			t.Fatal(err)
		}
		s := h.sampler.Sample(start().Add(time.Second), pods, workload.Amount{Memory: 1 << 30}, true)
		for _, r := range []Reading{s.Node, s.Pods[0].Reading, s.System()} {
			sane := r.CPU.Value >= 0 && !math.IsInf(float64(r.CPU.Value), 0) &&
				r.Memory.Value >= 0 && s.MemoryCapacity.Value >= 0
			for _, share := range []api.Percent{r.Throttled.Value, r.CPUPressure.Value, r.MemoryPressure.Value} {
				sane = sane && share >= 0 && share <= 100
			}
			if !sane {
				t.Errorf("%s gave %+v of %v", files[int(which)%len(files)], r, s.MemoryCapacity)
			}
		}
	})
}

// One figure out of range would make the API server refuse the whole report.
func FuzzDisksAndNetwork(f *testing.F) {
	files := []string{
		"proc/1/mountinfo", "proc/1/net/dev", "proc/1/net/route",
		"sys/dev/block/8:0/stat", "sys/dev/block/8:0/dev", "sys/class/net/eth0/speed",
	}
	for which := range uint8(len(files)) {
		for _, seed := range []string{
			"", "-1", "99999999999",
			"1 0 8:0 / /var rw shared:1 - ext4 /dev/sda rw",
			"0 0 0 0 0 0 0 0 0 1099511627775 0",
			"\n\neth0: 18446744073709551615 0 0 0 0 0 0 0 18446744073709551615 0 0 0 0 0 0 0", "\n\neth0: 1",
		} {
			f.Add(which, true, seed)
			f.Add(which, false, seed)
		}
	}
	f.Fuzz(func(t *testing.T, which uint8, virtual bool, data string) {
		tree, sampler := ioHost(t)
		if virtual {
			tree.Remove("sys/class/net/eth0/device")
		}
		setTotals(tree, 1, 1)
		sampler.sample(start())
		tree.Write(files[int(which)%len(files)], data)
		disks, nics := sampler.sample(start().Add(time.Second))
		for _, d := range disks {
			if busy := ptr.Deref(d.BusyPercent, 0); busy < 0 || busy > 100 || d.Free.Sign() < 0 || len(d.Mounts) == 0 {
				t.Errorf("a disk is %d%% busy: %+v", busy, d)
			}
		}
		for _, n := range nics {
			if n.Received.Sign() < 0 || n.Transmitted.Sign() < 0 || n.SpeedMbps < 0 {
				t.Errorf("%+v", n)
			}
		}
	})
}
