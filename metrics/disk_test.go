package metrics

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/cgroup"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
)

func TestDisksAreFoundByDeviceOrVolume(t *testing.T) {
	h := newHost(t, cgroup.V2)
	h.addStackedDisk(t)
	h.set("/kubepods/podp", counters{})
	h.Write("cgroup/kubepods/podp/c1/cgroup.procs", "7")
	h.Write("proc/7/mountinfo", strings.Join([]string{
		`1 0 8:2 /x /my\040data rw - ext4 /dev/sda2 rw`,
		"2 0 0:40 / /tmp rw - tmpfs tmpfs rw",
		"3 0 0:41 /y /run/app rw - btrfs /dev/mapper/vg-data rw",
	}, "\n"))
	h.Write("proc/7/root/dev/raw", "not a device")

	for _, c := range []struct {
		limits  api.DiskLimits
		disk    plan.Disk
		problem string
	}{
		{api.DiskLimits{Device: "/dev/sda"}, "8:0", ""},
		{api.DiskLimits{Device: "/dev/sda2"}, "8:0", ""},
		{api.DiskLimits{Device: "8:2"}, "8:0", ""},
		{api.DiskLimits{Device: "/dev/mapper/vg-data"}, "253:0", ""},
		{api.DiskLimits{Device: "/dev/sdz"}, "", "no such block device"},
		{api.DiskLimits{Device: "../../devices/sda"}, "", "no such block device"},
		{api.DiskLimits{Volume: "data"}, "8:0", ""},
		{api.DiskLimits{Volume: "btrfs"}, "253:0", ""},
		{api.DiskLimits{Volume: "memory"}, "", "it is on tmpfs"},
		{api.DiskLimits{Volume: "raw"}, "", "no block device at /dev/raw"},
		{api.DiskLimits{Volume: "later"}, "", ""},
		{api.DiskLimits{Volume: "typo"}, "", "no container of the pod mounts it"},
	} {
		pod := &workload.Pod{
			Key:        workload.PodKey{UID: "p", QoS: corev1.PodQOSGuaranteed},
			Containers: []workload.ContainerSpec{{Name: "app", ID: "c1"}},
			Mounts: []workload.Mount{
				{Container: "app", Volume: "data", Path: "/my data/"},
				{Container: "app", Volume: "memory", Path: "/tmp"},
				{Container: "app", Volume: "btrfs", Path: "/var/run/app"},
				{Container: "app", Volume: "raw", Path: "/dev/raw", Block: true},
				{Container: "waiting", Volume: "later", Path: "/"},
			},
		}
		pod.Overrides.Limits.Disks = []api.DiskLimits{c.limits}
		got := h.sampler.Sample(start(), []*workload.Pod{pod}, workload.Amount{}, true).Pods[0].Disks[0]
		if got.Disk != c.disk || (got.Problem == "") != (c.problem == "") || !strings.Contains(got.Problem, c.problem) {
			t.Errorf("%+v gave %+v", c.limits, got)
		}
	}
}
