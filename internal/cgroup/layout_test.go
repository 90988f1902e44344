package cgroup

import (
	"fmt"
	"path"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/test/fixture"
)

func tree(t *testing.T, version Version, cgroups ...string) fixture.Tree {
	t.Helper()
	mount := fixture.New(t)
	prefix := ""
	if version == V1 {
		prefix = "cpu"
		mount.Write("cpu/cpu.shares", "1024")
	} else {
		mount.Write("cgroup.controllers", "cpu")
	}
	for _, cgroup := range cgroups {
		mount.Write(path.Join(prefix, cgroup, "cgroup.procs"), "")
	}
	return mount
}

func TestDiscoverEveryLayout(t *testing.T) {
	const static = "0123456789abcdef0123456789abcdef"
	burstable := workload.PodKey{UID: "a-b", QoS: corev1.PodQOSBurstable}
	for _, c := range []struct {
		name      string
		pod       workload.PodKey
		cgroup    string
		container string
	}{
		{"cgroupfs, containerd", burstable, "/kubepods/burstable/poda-b", "c0ffee"},
		{
			"cgroupfs, CRI-O", workload.PodKey{UID: "a-b", QoS: corev1.PodQOSBestEffort},
			"/kubepods/besteffort/poda-b", "crio-c0ffee",
		},
		{
			"cgroupfs, Guaranteed", workload.PodKey{UID: "a-b", QoS: corev1.PodQOSGuaranteed},
			"/kubepods/poda-b", "c0ffee",
		},
		{
			"systemd, containerd", burstable,
			"/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-poda_b.slice", "cri-containerd-c0ffee.scope",
		},
		{
			"systemd, CRI-O, static", workload.PodKey{UID: static, QoS: corev1.PodQOSGuaranteed},
			"/kubepods.slice/kubepods-pod" + static + ".slice", "crio-c0ffee.scope",
		},
		{"kind, cgroupfs", burstable, "/kubelet/kubepods/burstable/poda-b", "c0ffee"},
		{
			"kind, systemd", burstable,
			"/kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-burstable.slice/" +
				"kubelet-kubepods-burstable-poda_b.slice",
			"cri-containerd-c0ffee.scope",
		},
		{
			"kind, from its host", workload.PodKey{UID: "a-b", QoS: corev1.PodQOSGuaranteed},
			"/system.slice/docker-1.scope/kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-poda_b.slice",
			"docker-c0ffee.scope",
		},
	} {
		for _, version := range []Version{V1, V2} {
			container := c.cgroup + "/" + c.container
			mount := tree(t, version, container, c.cgroup+"/crio-conmon-c0ffee.scope", "/another/kubepods/podx")
			l, err := Discover(mount.Root, "", []workload.PodKey{c.pod})
			if err != nil || l.Version != version || l.Pod(c.pod) != Path(c.cgroup) {
				t.Errorf("%s, v%d: %v puts the pod in %s, %v", c.name, version, l, l.Pod(c.pod), err)
			}
			if got := l.Containers(Path(c.cgroup)); len(got) != 1 || got[0] != (Container{"c0ffee", Path(container)}) {
				t.Errorf("%s, v%d: the containers are %v", c.name, version, got)
			}
		}
	}
}

func TestDiscoverNeverGuesses(t *testing.T) {
	pods := []workload.PodKey{{UID: "a", QoS: corev1.PodQOSGuaranteed}}
	two := tree(t, V2, "/kubepods", "/kubelet/kubepods").Root
	for _, c := range []struct {
		mount   string
		root    Path
		running []workload.PodKey
		want    string
	}{
		{t.TempDir(), "", nil, "neither a cgroup v2 mount"},
		{tree(t, V1, "/system.slice").Root, "", nil, "no kubepods cgroup within 5 levels"},
		{two, "", nil, "any of [/kubelet/kubepods /kubepods]"},
		{two, "", pods, "in none of [/kubelet/kubepods /kubepods]"},
		{two, "/typo", nil, "in none of [/typo]"},
		{two, "kubelet/kubepods/", nil, "<nil>"},
	} {
		if _, err := Discover(c.mount, c.root, c.running); !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("got %v, not %q", err, c.want)
		}
	}
}
