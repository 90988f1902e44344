package metrics

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/cgroup"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/test/fixture"
)

// host is a fixture node with one core of two threads.
type host struct {
	fixture.Tree
	version cgroup.Version
	sampler *Sampler
}

// counters are a cgroup's totals, in milliseconds, periods and MiB.
type counters struct{ cpu, stall, periods, throttled, memory, inactive int }

func newHost(t *testing.T, version cgroup.Version) host {
	t.Helper()
	h := host{Tree: fixture.New(t), version: version}
	h.Write("sys/devices/system/cpu/online", "0-1")
	h.Write("sys/devices/system/cpu/cpu0/topology/thread_siblings_list", "0-1")
	h.Write("proc/meminfo", "MemTotal: 1048576 kB\nMemFree:    102400 kB\nMemAvailable:  204800 kB")
	h.Write("kubelet/cpu_manager_state", `{"policyName":"none"}`)
	h.Write("cgroup/cpuset/kubepods/cpuset.effective_cpus", "0-1")
	h.Write("cgroup/kubepods/cpuset.cpus.effective", "0-1")
	h.set("/", counters{})
	h.set("/kubepods", counters{})
	var err error
	layout := cgroup.Layout{Mount: h.Root + "/cgroup", Version: version, Pods: "/kubepods"}
	host := Host{Proc: h.Root + "/proc", Sys: h.Root + "/sys", KubeletDir: h.Root + "/kubelet"}
	h.sampler, err = NewSampler(host, layout)
	if err != nil {
		t.Fatal(err)
	}
	return h
}

func (h host) set(group string, c counters) {
	write := func(controller, name, format string, args ...any) {
		if h.version == cgroup.V2 {
			controller = ""
		}
		h.Write(path.Join("cgroup", controller, group, name), fmt.Sprintf(format, args...))
	}
	write("cpu", "cpu.stat", "usage_usec %d\nnr_periods %d\nnr_throttled %d", c.cpu*1000, c.periods, c.throttled)
	if h.version == cgroup.V1 {
		write("cpuacct", "cpuacct.usage", "%d", c.cpu*1e6)
		write("memory", "memory.usage_in_bytes", "%d", c.memory<<20)
		write("memory", "memory.stat", "inactive_file 0\ntotal_inactive_file %d", c.inactive<<20)
		for _, name := range []string{"max_usage_in_bytes", "failcnt", "limit_in_bytes"} {
			write("memory", "memory."+name, "0")
		}
		write("memory", "memory.oom_control", "under_oom 0")
		return
	}
	write("", "cpu.pressure", "some avg10=0.00 avg60=0.00 avg300=0.00 total=%d\nfull avg10=0.00 total=1", c.stall*1000)
	write("", "memory.stat", "anon %d\nfile_mapped 7\nfile %d\ninactive_file %d",
		(c.memory-c.inactive)<<20, c.inactive<<20, c.inactive<<20)
	if group != "/" {
		write("", "memory.current", "%d", c.memory<<20)
	}
}

func TestSampleBothVersions(t *testing.T) {
	for _, version := range []cgroup.Version{cgroup.V1, cgroup.V2} {
		h := newHost(t, version)
		pods := []*workload.Pod{
			{
				Key: workload.PodKey{UID: "s", QoS: corev1.PodQOSGuaranteed}, Class: api.ClassLatency,
				HasCPULimit: true, Containers: []workload.ContainerSpec{{Name: "app", ID: "c1", Limit: 500}},
			},
			{Key: workload.PodKey{UID: "b", QoS: corev1.PodQOSBestEffort}, Class: api.ClassBatch},
			{Key: workload.PodKey{UID: "pending", QoS: corev1.PodQOSBestEffort}, Class: api.ClassNone},
		}
		queue := h.addRunQueue()
		// at counts tenths of a second.
		sample := func(at int, full bool) *Snapshot {
			h.set("/", counters{cpu: 150 * at, memory: 900, inactive: 100})
			h.set("/kubepods/pods", counters{cpu: 40 * at, stall: 25 * at, periods: at, memory: 300, inactive: 50})
			h.set("/kubepods/pods/crio-c1", counters{periods: at, throttled: at / 5})
			h.set("/kubepods/besteffort/podb", counters{cpu: 100 * at, memory: 200})
			queue.waited = time.Duration(25*at) * time.Millisecond
			now := start().Add(time.Duration(at) * 100 * time.Millisecond)
			return h.sampler.Sample(now, pods, workload.Amount{Memory: 800 << 20}, full)
		}

		if first := sample(0, true); first.Node.CPU.OK || first.Pods[0].CPU.OK {
			t.Errorf("v%d: one reading gave rates: %+v", version, first)
		}
		sample(5, true)
		sample(10, true)
		s := sample(20, true)
		want := Reading{
			CPU:         Some[api.Millicores](400),
			Memory:      Some[api.Bytes](250 << 20),
			Throttled:   Some[api.Percent](20),
			CPUPressure: Some[api.Percent](25),
		}
		if s.Err != nil || s.Pods[0].Reading != want || s.Pods[2].Reading != (Reading{}) {
			t.Errorf("v%d: the pods are %+v, %v", version, s.Pods, s.Err)
		}
		if want := (Reading{CPU: Some[api.Millicores](100), Memory: Some[api.Bytes](350 << 20)}); s.System() != want {
			t.Errorf("v%d: system use is %+v", version, s.System())
		}
		if fmt.Sprint(s.ProtectedLoad) != "[{1 400m}]" ||
			s.CPUSets.Usable.Size() != 2 || s.MemoryCapacity.Value != 1<<30 {
			t.Errorf("v%d: got %+v", version, s)
		}

		fast := sample(21, false)
		recent := Recent{Span: 100 * time.Millisecond, CPU: 400, Waited: Some(25 * time.Millisecond)}
		if fast.Pods[0].Recent != recent || fast.Pods[0].Reading != want ||
			fast.NodeRecent.CPU != 1500 || fast.Pods[1].Recent.CPU != 1000 {
			t.Errorf("v%d: a fast pass gave %+v", version, fast)
		}
		if !sample(25, false).Pods[0].Recent.Throttled {
			t.Errorf("v%d: a fast pass missed a container's throttling", version)
		}

		h.set("/kubepods/pods", counters{})
		reset := h.sampler.Sample(start().Add(3*time.Second), pods, workload.Amount{Memory: 800 << 20}, true)
		if reset.Pods[0].CPU.OK {
			t.Errorf("v%d: a counter that went back gave %+v", version, reset.Pods[0])
		}
	}
}

func TestBatchContainersComeAndGo(t *testing.T) {
	h := newHost(t, cgroup.V2)
	pods := []*workload.Pod{{Key: workload.PodKey{UID: "b", QoS: corev1.PodQOSGuaranteed}, Class: api.ClassBatch}}
	h.set("/kubepods/podb", counters{})
	for i, ids := range [][]string{{"a", "b"}, {"a", "b"}, {"b", "c"}, {}} {
		for _, id := range []string{"a", "b", "c"} {
			h.Remove("cgroup/kubepods/podb/" + id)
		}
		for _, id := range ids {
			h.set("/kubepods/podb/"+id, counters{})
		}
		now := start().Add(time.Duration(i) * time.Second)
		running := h.sampler.Sample(now, pods, workload.Amount{Memory: 800 << 20}, true).Pods[0].Running
		got := []string{}
		for _, c := range running {
			got = append(got, path.Base(string(c.Cgroup)))
		}
		if fmt.Sprint(got) != fmt.Sprint(ids) {
			t.Errorf("pass %d lists %v, not %v", i, got, ids)
		}
	}
}

func TestCPUSetsAreLeftToAStaticCPUManager(t *testing.T) {
	for state, want := range map[string]string{
		`{"policyName":"static"}`: `policy is "static"`,
		"{":                       "policy is unknown",
	} {
		h := newHost(t, cgroup.V2)
		h.Write("kubelet/cpu_manager_state", state)
		got := h.sampler.Sample(start(), nil, workload.Amount{Memory: 800 << 20}, true).CPUSets
		if !strings.Contains(got.UnavailableReason, want) {
			t.Errorf("%s gave %+v", state, got)
		}
	}
}

func TestContainersOutsideTheirPodsAreNoticed(t *testing.T) {
	h := newHost(t, cgroup.V2)
	var pods []*workload.Pod
	for _, uid := range []string{"a", "b"} {
		pods = append(pods, &workload.Pod{
			Key:        workload.PodKey{UID: uid, QoS: corev1.PodQOSGuaranteed},
			Containers: []workload.ContainerSpec{{Name: "app", ID: uid, Started: start()}},
		})
		h.set("/kubepods/pod"+uid, counters{memory: 1})
	}
	if s := h.sampler.Sample(start(), pods, workload.Amount{}, true); !s.CgroupDriverMismatch || !s.Pods[0].Memory.OK {
		t.Errorf("with no containers: %+v", s)
	}
	h.set("/kubepods/podb/b", counters{})
	if h.sampler.Sample(start().Add(slowInterval), pods, workload.Amount{}, true).CgroupDriverMismatch {
		t.Error("a pod's container was overlooked")
	}
}

func TestAQuietPodIsReadInFullWhenItWakesAndEveryFewSeconds(t *testing.T) {
	h := newHost(t, cgroup.V2)
	pods := []*workload.Pod{{Key: workload.PodKey{UID: "s", QoS: corev1.PodQOSGuaranteed}}}
	var seen []api.Bytes
	for second, cpu := range []int{0, 0, 0, 0, 0, 0, 0, 0, 5, 5, 5} {
		h.set("/kubepods/pods", counters{cpu: cpu, memory: second})
		s := h.sampler.Sample(start().Add(time.Duration(second)*time.Second), pods, workload.Amount{}, true)
		seen = append(seen, s.Pods[0].Memory.Value>>20)
	}
	if want := []api.Bytes{0, 1, 1, 1, 1, 1, 6, 6, 8, 9, 9}; !slices.Equal(seen, want) {
		t.Errorf("its memory is from the seconds %d, not %d", seen, want)
	}
}
