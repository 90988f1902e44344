package metrics

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/cgroup"
	"github.com/headroom-dev/headroom/internal/workload"
)

// addStackedDisk makes sda, and dm-0 on its second partition.
func (h host) addStackedDisk(t *testing.T) {
	t.Helper()
	for folder, number := range map[string]string{"sda": "8:0", "sda/sda2": "8:2", "dm-0": "253:0"} {
		h.Write("sys/devices/"+folder+"/dev", number)
		for _, link := range []string{"sys/class/block/" + filepath.Base(folder), "sys/dev/block/" + number} {
			h.Write(filepath.Dir(link)+"/.keep", "")
			if err := os.Symlink(h.Root+"/sys/devices/"+folder, filepath.Join(h.Root, link)); err != nil {
				t.Fatal(err)
			}
		}
	}
	h.Write("sys/devices/sda/sda2/partition", "2")
	h.Write("sys/devices/dm-0/dm/name", "vg-data")
	h.Write("sys/devices/dm-0/slaves/sda2", "")
}

func TestStackedTrafficCountsOnceOnTheDiskBelow(t *testing.T) {
	for _, version := range []cgroup.Version{cgroup.V1, cgroup.V2} {
		h := newHost(t, version)
		h.addStackedDisk(t)
		pods := []*workload.Pod{{Key: workload.PodKey{UID: "p", QoS: corev1.PodQOSGuaranteed}, Class: api.ClassBatch}}
		var snap *Snapshot
		for second := 1; second <= 3; second++ {
			h.set("/kubepods/podp", counters{})
			written, writes := second<<20, 10*second
			// The first device has no traffic, and so no end to its line.
			h.Write("cgroup/kubepods/podp/io.stat", fmt.Sprintf(
				"7:0 253:0 rbytes=0 wbytes=%d rios=0 wios=%d\n8:0 rbytes=0 wbytes=%[1]d rios=0 wios=%[2]d",
				written, writes))
			for _, group := range []string{"", "/kubepods/podp"} {
				const lines = "253:0 Read 0\n253:0 Write %d\n8:0 Write %[1]d\n8:0 Total %[1]d\nTotal 1"
				h.Write("cgroup/blkio"+group+"/blkio.throttle.io_service_bytes_recursive", fmt.Sprintf(lines, written))
				h.Write("cgroup/blkio"+group+"/blkio.throttle.io_serviced_recursive", fmt.Sprintf(lines, writes))
			}
			h.Write("sys/devices/sda/stat", fmt.Sprintf("0 0 0 0 %d 0 %d %d 0 0 0", writes, written/512, 50*second))
			snap = h.sampler.Sample(start().Add(time.Duration(second)*time.Second), pods, workload.Amount{}, true)
		}
		flow := Flow{Bytes: 1 << 20, Operations: 10}
		want := []DiskTraffic{{Disk: "8:0", Write: flow, Above: []StackedDevice{{"253:0", 1}}}}
		if got := snap.Pods[0]; !reflect.DeepEqual(got.DiskTraffic, want) || got.DiskUse.Written != Some(flow.Bytes) {
			t.Errorf("on %v the pod has %+v, and in all %+v", version, got.DiskTraffic, got.DiskUse)
		}
		if got := snap.DiskLoads["8:0"]; got != (DiskLoad{Name: "sda", Write: flow, Wait: 5 * time.Millisecond}) {
			t.Errorf("on %v the disk has %+v", version, got)
		}
	}
}
