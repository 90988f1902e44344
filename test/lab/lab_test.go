package main

import (
	"bufio"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
)

// hostState is what a lab could leave behind, apart from its processes and folder.
func hostState(t *testing.T) []string {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), "sh", "-c", `
		find /sys/fs/cgroup -name 'headroom-lab*' -prune 2>/dev/null
		ls /sys/class/net
		ls -d /opt/containerd /opt/nri /etc/cni /usr/libexec/kubernetes \
			/var/lib/kubelet /var/lib/lab /var/log/pods /run/containerd 2>/dev/null
		grep -e headroom -e kubelet /proc/self/mounts
		cd /proc/sys; grep -H . vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops \
			kernel/keys/root_max* kernel/hostname net/ipv4/ip_forward`).Output()
	if err != nil {
		t.Fatal(err)
	}
	return strings.Split(string(out), "\n")
}

func TestCtrlCLeavesNothing(t *testing.T) {
	if os.Getenv("HEADROOM_TEST_LAB") == "" {
		t.Skip(`starts a lab: run "make e2e" as root`)
	}
	before := hostState(t)
	const script = `kubectl run pod --image=lab.local/workload:dev >&2 &&
		kubectl wait --for=condition=Ready --timeout=3m pod/pod >&2 &&
		readlink /proc/self/ns/net && sleep 600`
	cmd := exec.CommandContext(t.Context(), os.Getenv("HEADROOM_TEST_LAB"), "run", "sh", "-c", script)
	cmd.Stderr = os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	stdout, err := cmd.StdoutPipe()
	if err := errors.Join(err, cmd.Start()); err != nil {
		t.Fatal(err)
	}
	lines := bufio.NewScanner(stdout)
	if !lines.Scan() {
		t.Fatalf("the lab ran no pod: %v", cmd.Wait())
	}
	network := lines.Text()
	if slices.Equal(hostState(t), before) {
		t.Error("a running lab does not show, so this test could not see one left behind")
	}

	// A terminal sends Ctrl-C to the whole process group.
	if err := syscall.Kill(-cmd.Process.Pid, syscall.SIGINT); err != nil {
		t.Fatal(err)
	}
	err = cmd.Wait()
	if cmd.ProcessState.ExitCode() != 130 {
		t.Errorf("the lab ended with %v", err)
	}
	// A lab also removes the cgroups of one that was killed.
	before = slices.DeleteFunc(before, func(line string) bool { return strings.Contains(line, "/headroom-lab-") })
	if after := hostState(t); !slices.Equal(after, before) {
		t.Errorf("the host went from\n%q\nto\n%q", before, after)
	}
	dir, _ := runDir()
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("%s is left: %v", dir, err)
	}
	processes, _ := filepath.Glob("/proc/[0-9]*/ns/net")
	for _, process := range processes {
		if link, _ := os.Readlink(process); link == network {
			t.Errorf("%s still runs in the lab's network", process)
		}
	}
}
