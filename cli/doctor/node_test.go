package doctor

import (
	"fmt"
	"strings"
	"testing"

	"github.com/headroom-dev/headroom/test/fixture"
)

func TestMachineChecks(t *testing.T) {
	root := fixture.New(t)
	expect := func(want string) {
		t.Helper()
		var got []string
		for _, c := range (Machine{Root: root.Root, KubeletDir: "/kubelet", NRISocket: "/nri.sock"}).Checks() {
			if c.Result != OK {
				got = append(got, fmt.Sprint(c.Name, " ", c.Result))
			}
			if c.Needs == "" || c.Found == "" || (c.Fix == "") != (c.Result == OK) {
				t.Errorf("%+v is incomplete", c)
			}
		}
		if strings.Join(got, ", ") != want {
			t.Errorf("got %v, not %s", got, want)
		}
	}
	expect("Metrics failed")

	root.Write("sys/fs/cgroup/cgroup.controllers", "cpu")
	for name := range strings.FieldsSeq("cpu.weight cpu.max cpuset.cpus.effective memory.min memory.high memory.max") {
		root.Write("sys/fs/cgroup/kubepods.slice/"+name, "1")
	}
	root.Write("sys/fs/cgroup/kubepods.slice/cpu.pressure", "some avg10=0.00 avg60=0.00 avg300=0.00 total=0")
	root.Write("kubelet/cpu_manager_state", `{"policyName": "static"}`)
	root.Write("sys/bus/pci/devices/0000:17:00.0/modalias", "pci:v000010DEd00002330sv000010DEsd000016C1bc03sc02i00")
	root.Write("proc/7/cmdline", "/koordlet\x00-v")
	const programs = "RunQueueDelay limited, RequestLatency limited, "
	expect(programs + "CPUPinning limited, Realtime limited, MemoryReclaim limited, DiskLimits limited, " +
		"DiskQoS limited, RDT limited, Parking limited, NRI limited, GPU limited, Rivals failed")

	root.Write("kubelet/cpu_manager_state", `{"policyName": "none"}`)
	root.Write("proc/7/cmdline", "grep\x00koordlet")
	for _, name := range []string{
		"sys/fs/cgroup/kubepods.slice/memory.reclaim", "sys/fs/cgroup/kubepods.slice/io.max", "nri.sock",
		"sys/fs/resctrl/info/x", "usr/lib64/libnvidia-ml.so.550.1",
	} {
		root.Write(name, "1")
	}
	// These take real cgroups.
	expect(programs + "Realtime limited, Parking limited")
}

func TestUnusualMachinesAreNamed(t *testing.T) {
	for want, files := range map[string]map[string]string{
		"": {
			"proc/sys/kernel/osrelease":     "6.2.0",
			"proc/sys/vm/min_free_kbytes":   "67584",
			"sys/kernel/mm/lru_gen/enabled": "0x0000",
		},
		"HugePages ok":           {"proc/meminfo": "MemTotal: 8000000 kB\nHugetlb: 1048576 kB"},
		"ZFS ok":                 {"proc/spl/kstat/zfs/arcstats": ""},
		"Watermarks limited":     {"proc/sys/vm/min_free_kbytes": "400000"},
		"MGLRU limited":          {"sys/kernel/mm/lru_gen/enabled": "0x0007"},
		"IsolatedCPUs ok":        {"sys/devices/system/cpu/isolated": "2-3"},
		"MemoryManager limited":  {"kubelet/memory_manager_state": `{"policyName":"Static"}`},
		"ThreadAffinity limited": {"proc/sys/kernel/osrelease": "5.15.0-91-generic"},
	} {
		root := fixture.New(t)
		root.Write("proc/meminfo", "MemTotal: 8000000 kB")
		for name, text := range files {
			root.Write(name, text)
		}
		got := ""
		for _, c := range (Machine{Root: root.Root, KubeletDir: "/kubelet"}).quirks() {
			got += fmt.Sprint(c.Name, " ", c.Result)
		}
		if got != want {
			t.Errorf("got %q, not %q", got, want)
		}
	}
}
